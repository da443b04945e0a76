//! Checks the table against a naive matcher that tries every route in turn.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::*;

const TENANTS: [&str; 4] = ["n0", "n1", "n2", "n3"];
const METHODS: [Method; 3] = [Method::GET, Method::POST, Method::PUT];
/// `@` stands for the variable's name.
const SEGMENTS: [&str; 9] = ["a", "a", "a", "b", "", "{@}", "{@}", "a{@}", "{@:(a|/)+}"];

const ASSIGNABLE: [&str; 2] = ["h", "x.n0.d"];
const RULE_HOSTS: [&str; 10] = ["", "", "", "", "", "h", "h", "n0.d", "n1.d", "x.n0.d"];
const CALLED_HOSTS: [&str; 7] = ["h", "other", "n0.d", "n1.d", "x.n0.d", "n9.d", "d"];

/// The operator's settings. The tenant domain is `d`.
#[derive(Clone, Debug)]
struct Install {
    has_domain: bool,
    shares: bool,
    /// The owner of each of `ASSIGNABLE`.
    owners: Vec<Option<&'static str>>,
}

impl Install {
    fn own_hosts(&self, tenant: &str) -> Vec<String> {
        let assigned = ASSIGNABLE.iter().zip(&self.owners).filter(|(_, to)| **to == Some(tenant));
        let assigned = assigned.map(|(host, _)| (*host).to_owned());
        assigned.chain(self.has_domain.then(|| format!("{tenant}.d"))).collect()
    }

    fn is_shared(&self, host: &str) -> bool {
        let is_owned = TENANTS.iter().any(|one| self.own_hosts(one).iter().any(|own| own == host));
        self.shares && !is_owned && !(self.has_domain && host.ends_with(".d"))
    }

    fn answers(&self, tenant: &str, trigger: &Trigger, host: &str) -> bool {
        ["", host].contains(&trigger.host)
            && (self.is_shared(host) || self.own_hosts(tenant).iter().any(|own| own == host))
    }

    /// A host of each kind that the trigger answers on: an own one, then a shared one.
    fn homes(&self, tenant: &str, trigger: &Trigger) -> Vec<String> {
        let own = self.own_hosts(tenant).into_iter().find(|own| self.answers(tenant, trigger, own));
        let shared = if trigger.host.is_empty() { "other" } else { trigger.host };
        own.into_iter().chain(self.is_shared(shared).then(|| shared.to_owned())).collect()
    }

    fn hosts(&self) -> Hosts {
        let owners = ASSIGNABLE.iter().zip(&self.owners);
        let owners = owners.filter_map(|(host, to)| Some(((*host).to_owned(), (*to)?.into())));
        Hosts::new(self.has_domain.then_some("d"), owners.collect(), self.shares)
    }
}

fn install() -> impl Strategy<Value = Install> {
    let owners = vec(weighted(0.4, select(&TENANTS[..2])), ASSIGNABLE.len());
    (any::<bool>(), prop::bool::weighted(0.8), owners)
        .prop_map(|(has_domain, shares, owners)| Install { has_domain, shares, owners })
}

#[derive(Clone, Debug)]
struct Trigger {
    created: i64,
    host: &'static str,
    path: String,
    is_prefix: bool,
    methods: Vec<Method>,
}

/// Triggers by namespace and name.
type Model = BTreeMap<(&'static str, String), Trigger>;

struct NaiveEntry<'a> {
    id: &'a (&'static str, String),
    trigger: &'a Trigger,
    text: String,
    is_prefix: bool,
}

fn entries_in_order(model: &Model) -> Vec<NaiveEntry<'_>> {
    let mut entries = Vec::new();
    for (id, trigger) in model {
        let mut add = |text, is_prefix| entries.push(NaiveEntry { id, trigger, text, is_prefix });
        if trigger.is_prefix && !trigger.path.ends_with('/') {
            add(trigger.path.clone(), false);
            add(format!("{}/", trigger.path), true);
        } else {
            add(trigger.path.clone(), trigger.is_prefix);
        }
    }
    entries.sort_by_key(|entry| {
        let length = if entry.is_prefix { -(entry.text.len() as i64) } else { 0 };
        (entry.trigger.host.is_empty(), entry.is_prefix, length, entry.trigger.created, entry.id)
    });
    entries
}

/// The variables' values, by backtracking, longest first.
fn naive_match(text: &str, is_prefix: bool, path: &str) -> Option<Vec<Vec<u8>>> {
    let Some((literal, rest)) = text.split_once('{') else {
        return (if is_prefix { path.starts_with(text) } else { path == text }).then(Vec::new);
    };
    let path = path.strip_prefix(literal)?;
    let (variable, rest) = rest.split_once('}').unwrap();
    let fits = |c| if variable.contains(':') { c == 'a' || c == '/' } else { c != '/' };
    (1..=path.chars().take_while(|c| fits(*c)).count()).rev().find_map(|len| {
        let later = naive_match(rest, is_prefix, &path[len..])?;
        Some([vec![path[..len].into()], later].concat())
    })
}

fn assert_same_lookup(
    table: &Table<String>,
    install: &Install,
    entries: &[NaiveEntry],
    host: &str,
    path: &str,
) {
    let matching: Vec<_> = entries
        .iter()
        .filter(|entry| install.answers(entry.id.0, entry.trigger, host))
        .filter_map(|entry| Some((entry, naive_match(&entry.text, entry.is_prefix, path)?)))
        .collect();
    for method in &METHODS {
        let first = matching.iter().find(|(entry, _)| entry.trigger.methods.contains(method));
        match (table.lookup(host, method, path), first) {
            (Lookup::Found(found), Some((entry, values))) => {
                assert_eq!(*found.target, format!("{:?}", (entry.id, entry.trigger)));
                assert!(found.params.iter().map(|(_, value)| value).eq(values));
                let Trigger { path, is_prefix, .. } = entry.trigger;
                let literal_len = if path.contains('{') { 0 } else { path.len() };
                assert_eq!(found.prefix_len, is_prefix.then_some(literal_len));
            }
            (Lookup::WrongMethod(allowed), None) if !matching.is_empty() => {
                let others = matching.iter().flat_map(|(entry, _)| &entry.trigger.methods);
                assert_eq!(allowed, crate::rule::sorted_set(others.cloned()));
            }
            (Lookup::NotFound, None) if matching.is_empty() => {}
            (got, _) => panic!("{method} {host}{path} gave {got:?}"),
        }
    }
}

/// `rank` picks one of each trigger's [`Install::homes`].
fn naive_conflicts(
    model: &Model,
    install: &Install,
    rank: usize,
) -> BTreeMap<(&'static str, String), Conflict> {
    let entries = entries_in_order(model);
    let shape = |entry: &NaiveEntry| (entry.trigger.host, entry.is_prefix, entry.text.clone());
    let verdict = |id: &(&'static str, String)| {
        let (mut methods, mut neighbours) = (Vec::new(), BTreeSet::new());
        let home = install.homes(id.0, &model[id]).into_iter().nth(rank)?;
        let rivals = entries.iter().filter(|one| install.answers(one.id.0, one.trigger, &home));
        let rivals: Vec<_> = rivals.collect();
        for method in &METHODS {
            let serving = || rivals.iter().filter(|entry| entry.trigger.methods.contains(method));
            for own in serving().filter(|entry| entry.id == id) {
                let first = serving().find(|entry| shape(entry) == shape(own)).unwrap();
                if first.id != id {
                    methods.push(method.clone());
                    let winner = (first.trigger.created, first.id.1.clone());
                    neighbours.extend((first.id.0 == id.0).then_some(winner));
                }
            }
        }
        methods.dedup();
        let winner = neighbours.pop_first().map(|(_, name)| name);
        (!methods.is_empty()).then(|| (id.clone(), Conflict { methods, winner }))
    };
    model.keys().filter_map(verdict).collect()
}

fn trigger() -> impl Strategy<Value = Trigger> {
    let path = vec(select(&SEGMENTS[..]), 1..3).prop_map(|segments| {
        let named = segments.iter().zip(["x", "y"]).map(|(text, name)| text.replace('@', name));
        named.map(|segment| format!("/{segment}")).collect::<String>()
    });
    let methods = subsequence(METHODS.to_vec(), 0..=3);
    (0..3_i64, select(&RULE_HOSTS[..]), path, any::<bool>(), methods).prop_map(
        |(created, host, path, is_prefix, methods)| Trigger {
            created,
            host,
            path,
            is_prefix,
            methods,
        },
    )
}

fn to_route(id: &(&'static str, String), trigger: &Trigger) -> Route<String> {
    let path = if trigger.is_prefix { Prefix(&trigger.path) } else { Exact(&trigger.path) };
    Route {
        name: id.1.clone(),
        created: Timestamp::from_second(trigger.created).unwrap(),
        rule: Arc::new(Rule::new(trigger.host, path, trigger.methods.clone()).unwrap()),
        // This must change no winner.
        is_protected: trigger.created % 2 == 0,
        target: Arc::new(format!("{:?}", (id, trigger))),
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn the_table_agrees_with_a_naive_matcher(
        // `None` keeps the tenant's route of that name as it is.
        writes in vec(
            (select(&TENANTS[..]), vec(weighted(0.7, trigger()), 0..8), weighted(0.3, install())),
            1..12,
        ),
        paths in vec("(/(a|a|b|ab|)){1,4}", 12),
    ) {
        let (table, mut model) = (Table::default(), Model::new());
        let mut made = BTreeMap::new();
        let mut install = Install { has_domain: false, shares: true, owners: Vec::new() };
        for (tenant, triggers, edit) in writes {
            if let Some(edit) = edit {
                install = edit;
                table.set_hosts(install.hosts());
            }
            let conflicts = |model: &Model| [0, 1].map(|rank| naive_conflicts(model, &install, rank));
            let (before, earlier) = (conflicts(&model), model.clone());
            model.retain(|id, _| id.0 != tenant);
            let mut routes = Vec::new();
            for (n, fresh) in triggers.into_iter().enumerate() {
                let id = (tenant, format!("r{n}"));
                made.extend(fresh.iter().map(|trigger| (id.clone(), to_route(&id, trigger))));
                let Some(trigger) = fresh.or_else(|| earlier.get(&id).cloned()) else { continue };
                routes.push(made[&id].clone());
                model.insert(id, trigger);
            }
            let affected = table.set_tenant(tenant, routes);

            let after = conflicts(&model);
            prop_assert_eq!(table.len(), model.len());
            prop_assert!(affected.iter().all(|other| other != tenant));
            for (id, trigger) in &model {
                let is_refused = table.refusal(id.0, &made[id].rule).is_some();
                prop_assert_eq!(is_refused, install.homes(id.0, trigger).is_empty());
                prop_assert_eq!(table.conflict(id.0, &id.1), after[0].get(id).cloned());
                prop_assert_eq!(table.shared_conflict(id.0, &id.1), after[1].get(id).cloned());
                if id.0 != tenant && before.iter().zip(&after).any(|(a, b)| a.get(id) != b.get(id)) {
                    prop_assert!(affected.iter().any(|other| other == id.0));
                }
            }
            let entries = entries_in_order(&model);
            for path in &paths {
                for host in CALLED_HOSTS {
                    assert_same_lookup(&table, &install, &entries, host, path);
                }
            }
        }
        for tenant in TENANTS {
            table.set_tenant(tenant, Vec::new());
        }
        prop_assert!(table.current.load().index.is_empty() && table.claims.lock().is_empty());
    }
}
