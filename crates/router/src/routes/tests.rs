//! Who gets a call when tenants' routes overlap, from the resources to the lookup.

use fission_api::conditions::PROTECTED;
use route_policy::{Issuers, Shared};
use serde_json::{Value, from_value, json};

use super::{policies::Policies, *};

struct Fixture {
    table: Table<Target>,
    shared: Arc<Shared>,
}

fn time(second: i64) -> String {
    jiff::Timestamp::from_second(second).unwrap().to_string()
}

/// A GET trigger of a Function that need not exist, since a protected route keeps its place anyway.
fn trigger(tenant: &str, created: i64, mut spec: Value) -> Value {
    spec["functionref"] = json!({"name": "f"});
    spec["methods"] = spec.get("methods").cloned().unwrap_or(json!(["GET"]));
    json!({"metadata": {"namespace": tenant, "name": "t", "creationTimestamp": time(created)}, "spec": spec})
}

impl Fixture {
    fn new() -> Self {
        Self {
            table: Table::default(),
            shared: Shared::new(Issuers::new(Vec::new(), || unreachable!()).unwrap()),
        }
    }

    fn resolve(&self, trigger: &Value, policy: Option<&Value>) -> TenantRoutes {
        let tenant = trigger["metadata"]["namespace"].as_str().unwrap();
        let policy = policy.map(
            |spec| json!({"metadata": {"namespace": tenant, "name": "default"}, "spec": spec}),
        );
        let stored = policy.map(|it| Arc::new(policies::policy(from_value(it).unwrap())));
        let harness = invoker::testing::Harness::new(Duration::ZERO);
        let lists = FunctionLists {
            functions: vec![harness.function.config.clone()],
            ..Default::default()
        };
        let parts = Parts {
            policies: Policies::default().next(Vec::from_iter(stored), &self.shared),
            functions: functions::Functions::default().next(&harness.invoker, lists, &[]),
            ..Parts::default()
        };
        let trigger = Arc::new(resources::trigger(from_value(trigger.clone()).unwrap()));
        TenantRoutes::default().next(parts, vec![trigger], None)
    }

    fn apply(&self, trigger: &Value, policy: Option<&Value>) {
        let tenant = trigger["metadata"]["namespace"].as_str().unwrap();
        self.table.set_tenant(tenant, self.resolve(trigger, policy).routes());
    }

    /// Applies a trigger with the condition that the leader would have written at this time.
    fn protect(&self, mut trigger: Value, key: &str, since: i64) -> Value {
        let policy = keyed(key);
        let (stored, target) = self.resolve(&trigger, Some(&policy)).triggers.remove(0);
        let message =
            target.ok().unwrap().guard.as_ref().unwrap().protection(stored.spec.as_ref().unwrap());
        let condition = json!({"type": PROTECTED, "status": "True", "reason": "R", "message": message, "lastTransitionTime": time(since)});
        trigger["status"] = json!({"conditions": [condition]});
        self.apply(&trigger, Some(&policy));
        trigger
    }

    /// The tenants that get a call with no key, and with each of these keys.
    fn winners<const N: usize>(&self, method: Method, keys: [&str; N]) -> String {
        let winner = |key: Option<&str>| {
            let headers =
                HeaderMap::from_iter(key.map(|key| (route_policy::API_KEY, key.parse().unwrap())));
            match rivals::lookup(&self.table, "shop.test", &method, "/api/orders", &headers) {
                Lookup::Found(found) => found.target.tenant.to_string(),
                Lookup::WrongMethod(_) => "405".to_owned(),
                Lookup::NotFound => "404".to_owned(),
            }
        };
        Vec::from_iter([None].into_iter().chain(keys.map(Some)).map(winner)).join(" ")
    }
}

fn keyed(key: &str) -> Value {
    json!({"apiKeys": [{"name": "k", "sha256": workload::sha256_hex(key.as_bytes())}]})
}

#[test]
fn a_key_never_reaches_another_tenants_route_however_that_is_declared() {
    for spec in [
        json!({"prefix": "/api"}),
        json!({"relativeurl": "/api/orders"}),
        json!({"prefix": "/{any}", "host": "shop.test"}),
    ] {
        for (created, anonymous) in [(20, "a"), (10, "a"), (1, "b")] {
            let routers = Fixture::new();
            routers.protect(trigger("a", 5, json!({"prefix": "/api"})), "key", 10);
            routers.apply(&trigger("b", created, spec.clone()), None);
            let expected = format!("{anonymous} a {anonymous}");
            assert_eq!(
                routers.winners(Method::GET, ["key", "other"]),
                expected,
                "{spec} {created}"
            );
        }
    }
}

#[test]
fn a_key_sent_with_another_method_gets_405() {
    let routers = Fixture::new();
    routers.protect(trigger("a", 5, json!({"prefix": "/api"})), "key", 10);
    routers.apply(&trigger("b", 20, json!({"prefix": "/api", "methods": ["POST"]})), None);
    assert_eq!(routers.winners(Method::POST, ["key"]), "b 405");
}

#[test]
fn an_old_protected_trigger_gains_nothing_by_moving_and_copying_the_policy() {
    let routers = Fixture::new();
    routers.protect(trigger("a", 5, json!({"prefix": "/api"})), "key", 10);
    let mut old = routers.protect(trigger("b", 1, json!({"prefix": "/elsewhere"})), "key", 1);
    old["spec"]["prefix"] = "/api/orders".into();
    routers.apply(&old, Some(&keyed("key")));
    assert_eq!(routers.winners(Method::GET, ["key"]), "a a");
    routers.protect(old, "own", 30);
    assert_eq!(routers.winners(Method::GET, ["key", "own"]), "a a b");
}

#[test]
fn a_broken_protected_route_keeps_its_keys() {
    let routers = Fixture::new();
    let own = routers.protect(trigger("a", 5, json!({"prefix": "/api"})), "key", 10);
    routers.apply(&trigger("b", 1, json!({"relativeurl": "/api/orders"})), None);
    let edited = |pointer, value: Value| {
        let mut trigger = own.clone();
        *trigger.pointer_mut(pointer).unwrap() = value;
        trigger
    };
    let mut names_missing = own.clone();
    names_missing["metadata"]["annotations"] = json!({"fissile.io/policy": " "});
    for (trigger, policy, reason) in [
        (own.clone(), json!({"apikeys": []}), "PolicyInvalid"),
        (names_missing, keyed("key"), "PolicyNotFound"),
        (edited("/spec/functionref/name", "gone".into()), keyed("key"), "FunctionNotFound"),
        (edited("/spec/functionref/name", "not a name".into()), keyed("key"), "InvalidSpec"),
    ] {
        routers.apply(&trigger, Some(&policy));
        assert_eq!(routers.winners(Method::GET, ["key"]), "b a", "{reason}");
        let (_, target) = routers.resolve(&trigger, Some(&policy)).triggers.remove(0);
        assert_eq!(target.ok().unwrap().fault().unwrap().reason, reason);
    }
}
