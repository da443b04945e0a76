mod model;
mod protected;
mod rules;

use proptest::test_runner::{Config, RngSeed};

use super::RulePath::{Exact, Prefix};
use super::*;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// A GET route whose target is its name.
fn route(name: &str, created: i64, host: &str, path: RulePath) -> Route<String> {
    Route {
        name: name.to_owned(),
        created: Timestamp::from_second(created).unwrap(),
        rule: Arc::new(Rule::new(host, path, [Method::GET]).unwrap()),
        is_protected: false,
        target: Arc::new(name.to_owned()),
    }
}

fn get(table: &Table<String>, host: &str, path: &str) -> Option<Found<String>> {
    match table.lookup(host, &Method::GET, path) {
        Lookup::Found(found) => Some(found),
        Lookup::WrongMethod(_) | Lookup::NotFound => None,
    }
}

fn table_of(path: RulePath) -> Table<String> {
    let table = Table::default();
    table.set_tenant("a", vec![route("r", 0, "", path)]);
    table
}

#[test]
fn host_beats_exact_beats_longest_prefix_beats_age() {
    let table = Table::default();
    let all = || {
        [
            route("host-exact", 9, "H.test", Exact("/a/b")),
            route("host-prefix", 8, "h.test:80", Prefix("/")),
            route("old-template", 6, "", Exact("/a/{x}")),
            route("literal", 7, "", Exact("/a/b")),
            route("long-prefix", 5, "", Prefix("/a")),
            route("short-prefix", 4, "", Prefix("/")),
        ]
    };
    for (skip, expected) in all().iter().enumerate() {
        table.set_tenant("a", all().into_iter().skip(skip).collect());
        assert_eq!(*get(&table, "h.TEST.:8888", "/a/b").unwrap().target, expected.name);
    }
}

#[test]
fn the_prefix_is_measured_in_the_callers_escaping() {
    let rest = |rule, path: &'static str| {
        get(&table_of(rule), "", path).map(|found| found.prefix_len.map(|len| &path[len..]))
    };
    assert_eq!(rest(Prefix("/a"), "/%61/b%2Fc%20"), Some(Some("/b%2Fc%20")));
    assert_eq!(rest(Prefix("/é%/"), "/%C3%a9%/x"), Some(Some("x")));
    assert_eq!(rest(Prefix("/a"), "/a"), Some(Some("")));
    assert_eq!(rest(Prefix("/a"), "/ab"), None);
    assert_eq!(rest(Prefix("/a/"), "/a"), None);
    assert_eq!(rest(Prefix("/{t}"), "/a/b"), Some(Some("/a/b")));
    assert_eq!(rest(Exact("/a"), "/a"), Some(None));
}

#[test]
fn deep_templates_match_and_overlong_paths_do_not() {
    let deep = "/a".repeat(500);
    let table = table_of(Exact(&deep));
    assert!(get(&table, "", &deep).is_some());
    assert!(get(&table, "", &deep[..998]).is_none());

    let table = table_of(Prefix("/"));
    assert!(get(&table, "", &"/".repeat(MAX_PATH_BYTES)).is_some());
    assert!(get(&table, "", &"/".repeat(MAX_PATH_BYTES + 1)).is_none());
}

#[test]
fn many_routes_on_one_path_affect_only_the_old_and_the_new_winner() {
    let table = Table::default();
    let hello = |created| vec![route("hello", created, "", Exact("/hello"))];
    for tenant in 1..=10_000 {
        assert!(table.set_tenant(&format!("t{tenant}"), hello(tenant)).is_empty());
    }
    assert_eq!(table.len(), 10_000);
    let lost = Conflict { methods: vec![Method::GET], winner: None };
    assert_eq!(table.conflict("t2", "hello"), Some(lost));
    assert!(table.set_tenant("t500", Vec::new()).is_empty());
    assert!(table.set_tenant("t1", hello(1)).is_empty());
    assert_eq!(table.set_tenant("t1", Vec::new()), ["t2"]);
    assert_eq!(table.conflict("t2", "hello"), None);
    assert_eq!(table.set_tenant("older", hello(0)), ["t2"]);
}

#[test]
fn a_lookup_tries_only_the_routes_along_its_path() {
    let table = Table::default();
    for n in 0..1000 {
        let paths = [format!("/{{x}}/p{n}"), format!("/t{n}/{{x}}"), format!("/t{n}/p{n}/{{x}}.z")];
        let routes = paths.iter().map(|path| route(path, n, "", Exact(path))).collect();
        table.set_tenant(&format!("t{n}"), routes);
    }
    let mut tried = 0;
    table.current.load().index.candidates(None, "", b"/t7/p7", &mut |_, _| tried += 1);
    assert_eq!(tried, 2);
}

#[test]
fn a_route_never_misses_while_its_tenant_is_replaced() {
    let table = table_of(Exact("/stay"));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for n in 0..2000 {
                let other = route("other", 1, "", Exact(&format!("/stay/{n}")));
                table.set_tenant("a", vec![other, route("r", 0, "", Exact("/stay"))]);
            }
        });
        while !writer.is_finished() {
            assert!(get(&table, "", "/stay").is_some());
        }
    });
}

#[test]
fn an_explanation_lists_the_shadowed_routes_by_precedence() {
    let table = Table::default();
    let post = Arc::new(Rule::new("", Exact("/a/b"), [Method::POST]).unwrap());
    let post = Route { rule: post, ..route("post", 0, "", Exact("/")) };
    table.set_tenant("a", vec![route("prefix", 1, "", Prefix("/a")), post]);
    table
        .set_tenant("b", vec![route("new", 3, "", Exact("/a/b")), route("no", 1, "", Exact("/c"))]);
    table.set_tenant("c", vec![route("old", 2, "", Exact("/a/b"))]);
    let names = |matches: Matches<String>| -> Vec<_> {
        matches.iter().map(|(tenant, route)| format!("{tenant}/{}", route.name)).collect()
    };
    let explanation = table.explain("h.test", &Method::GET, "/a/b");
    assert_eq!(*get(&table, "h.test", "/a/b").unwrap().target, "old");
    assert_eq!(names(explanation.matches), ["c/old", "b/new", "a/prefix"]);
    assert_eq!(names(explanation.other_methods), ["a/post"]);
    assert_eq!(explanation.host_owner, "*");

    let to_b = || table.explain_to("b", "h.test", &Method::GET, "/a/b");
    assert_eq!((names(to_b().matches), to_b().other_methods.len()), (vec!["b/new".to_owned()], 0));
    table.set_hosts(Hosts::new(None, [("h.test".to_owned(), "c".into())].into(), true));
    assert_eq!((to_b().matches.len(), to_b().host_owner), (0, String::new()));
    assert_eq!(table.explain_to("c", "h.test", &Method::GET, "/a/b").host_owner, "c");
}
