use super::*;

fn protected(name: &str, path: RulePath) -> Route<String> {
    Route { is_protected: true, ..route(name, 5, "", path) }
}

fn rivals(table: &Table<String>, method: Method, path: &str) -> Vec<(String, bool)> {
    let rivals = table.rivals("b", "Shop.test:80", &method, path);
    rivals.iter().map(|it| (it.found().target.to_string(), it.takes_method)).collect()
}

#[test]
fn a_protected_route_is_reported_however_another_tenant_shadows_it() {
    for (created, host, path) in [
        (1, "", Prefix("/api")),
        (9, "", Exact("/api/orders/7")),
        (9, "", Exact("/{a}/{b}/{c:[0-9]+}")),
        (9, "shop.test", Prefix("/{any}")),
    ] {
        let table = Table::default();
        let own = [protected("api", Prefix("/api")), protected("orders", Prefix("/api/orders"))];
        table.set_tenant("a", own[..if created == 1 { 1 } else { 2 }].to_vec());
        assert!(!get(&table, "shop.test", "/api/orders/7").unwrap().has_rivals);
        table.set_tenant("b", vec![route("thief", created, host, path)]);
        let found = get(&table, "shop.test", "/api/orders/7").unwrap();
        assert!(*found.target == "thief" && found.has_rivals, "{path:?}");
        let best = if created == 1 { "api" } else { "orders" }.to_owned();
        assert_eq!(rivals(&table, Method::GET, "/api/%6Frders/7"), [(best.clone(), true)]);
        assert_eq!(rivals(&table, Method::POST, "/api/orders/7"), [(best, false)]);
        table.set_tenant("a", vec![route("api", 5, "", Prefix("/api"))]);
        assert!(!get(&table, "shop.test", "/api/orders/7").unwrap().has_rivals);
    }
}

#[test]
fn a_tenants_own_host_has_no_rivals() {
    let table = Table::default();
    table.set_hosts(Hosts::new(Some("fn.test"), HashMap::new(), true));
    table.set_tenant("a", vec![protected("api", Prefix("/api"))]);
    table.set_tenant("b", vec![route("own", 1, "", Prefix("/api"))]);
    assert!(!get(&table, "b.fn.test", "/api").unwrap().has_rivals);
    assert!(get(&table, "shared.test", "/api").unwrap().has_rivals);
}
