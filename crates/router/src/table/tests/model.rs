//! Holds the table equal to a matcher that tries every route in turn.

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

fn assert_same_lookup(table: &Table<String>, entries: &[NaiveEntry], host: &str, path: &str) {
    let matching: Vec<_> = entries
        .iter()
        .filter(|entry| ["", host].contains(&entry.trigger.host))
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
            (Lookup::WrongMethod, None) if !matching.is_empty() => {}
            (Lookup::NotFound, None) if matching.is_empty() => {}
            (got, _) => panic!("{method} {host}{path} gave {got:?}"),
        }
    }
}

fn naive_conflicts(model: &Model) -> BTreeMap<(&'static str, String), Conflict> {
    let entries = entries_in_order(model);
    let shape = |entry: &NaiveEntry| (entry.trigger.host, entry.is_prefix, entry.text.clone());
    let verdict = |id: &(&'static str, String)| {
        let (mut methods, mut neighbours) = (Vec::new(), BTreeSet::new());
        for method in &METHODS {
            let serving = || entries.iter().filter(|entry| entry.trigger.methods.contains(method));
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
    (0..3_i64, select(&["", "", "", "h"][..]), path, any::<bool>(), methods).prop_map(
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
        target: Arc::new(format!("{:?}", (id, trigger))),
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn the_table_agrees_with_a_naive_matcher(
        // `None` keeps the tenant's route of that name as it is.
        writes in vec((select(&TENANTS[..]), vec(weighted(0.7, trigger()), 0..8)), 1..12),
        paths in vec("(/(a|a|b|ab|)){1,4}", 12),
    ) {
        let (table, mut model) = (Table::default(), Model::new());
        let mut made = BTreeMap::new();
        for (tenant, triggers) in writes {
            let (before, earlier) = (naive_conflicts(&model), model.clone());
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

            let after = naive_conflicts(&model);
            prop_assert_eq!(table.len(), model.len());
            prop_assert!(affected.iter().all(|other| other != tenant));
            for id in model.keys() {
                prop_assert_eq!(table.conflict(id.0, &id.1), after.get(id).cloned());
                if id.0 != tenant && before.get(id) != after.get(id) {
                    prop_assert!(affected.iter().any(|other| other == id.0));
                }
            }
            let entries = entries_in_order(&model);
            for path in &paths {
                assert_same_lookup(&table, &entries, "h", path);
                assert_same_lookup(&table, &entries, "other", path);
            }
        }
        for tenant in TENANTS {
            table.set_tenant(tenant, Vec::new());
        }
        prop_assert!(table.index.load().is_empty() && table.claims.lock().is_empty());
    }
}
