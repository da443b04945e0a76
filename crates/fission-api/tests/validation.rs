//! Each rule, broken once in an otherwise valid spec.
#![cfg(test)]

use fission_api::*;
use serde_json::{Value, json};

/// Sets each dotted path to its value in turn, and expects an error about that field or one in it.
fn assert_refused<S: Spec>(
    validate: fn(&S, &str) -> Result<(), Invalid>,
    valid: &Value,
    cases: &[(&str, Value)],
) {
    let check = |spec: Value| S::parse(spec).and_then(|spec| validate(&spec, "team"));
    assert_eq!(check(valid.clone()), Ok(()));
    for (path, value) in cases {
        let mut spec = valid.clone();
        *path.split('.').fold(&mut spec, |node, key| &mut node[key]) = value.clone();
        let error = check(spec).expect_err(path).to_string();
        assert!(error.starts_with(&format!("spec.{path}")), "{path}: {error}");
    }
}

#[test]
fn environment_rules() {
    let valid = json!({"version": 3, "runtime": {"image": "py"}});
    let cases = [
        ("version", json!(null)),
        ("version", json!(4)),
        ("runtime.image", json!("")),
        ("poolsize", json!(-1)),
        ("terminationGracePeriod", json!(-1)),
        ("imagepullsecret", json!("a/b")),
        ("allowedFunctionsPerContainer", json!("two")),
    ];
    assert_refused(EnvironmentSpec::validate, &valid, &cases);
}

#[test]
fn package_rules() {
    // This many characters of base64, and two more with padding, make the largest literal.
    let almost_full = "A".repeat(MAX_LITERAL_BYTES / 3 * 4);
    let valid = json!({
        "environment": {"name": "py", "namespace": "team"},
        "source": {"literal": format!("{almost_full}AA==")},
        "deployment": {"url": "http://a.test", "checksum": {"type": "sha256", "sum": "Ab".repeat(32)}},
    });
    let cases = [
        ("environment.namespace", json!("other")),
        ("environment.name", json!("Py")),
        ("source.literal", json!(format!("{almost_full}AAA="))),
        ("source.literal", json!("print('hi')")),
        ("source.oci", json!({"image": "a", "digest": "latest"})),
        ("deployment.checksum.type", json!("md5")),
        ("deployment.checksum.type", json!("")),
        ("deployment.checksum.sum", json!("abc")),
        ("deployment.oci", json!({"image": "a"})),
    ];
    assert_refused(PackageSpec::validate, &valid, &cases);
}

#[test]
fn function_rules() {
    let valid = json!({
        "environment": {"name": "py"},
        "package": {"packageref": {"name": "code", "namespace": "team"}},
        "secrets": [{"name": "tls.example", "namespace": ""}],
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "newdeploy", "MinScale": 2, "MaxScale": 2}},
    });
    let cases = [
        ("environment.name", json!("")),
        ("environment.name", json!("a".repeat(64))),
        ("environment.namespace", json!("other")),
        ("package.packageref.name", json!("../code")),
        ("package.packageref.namespace", json!("other")),
        ("secrets", json!([{"name": "db", "namespace": "other"}])),
        ("configmaps", json!([{"name": ".."}])),
        ("functionTimeout", json!(-1)),
        ("idletimeout", json!(-1)),
        ("concurrency", json!(-1)),
        ("requestsPerPod", json!(-1)),
        ("retainPods", json!(-1)),
        ("streaming.maxDurationSeconds", json!(-1)),
        ("tool.toolName", json!("a b")),
        ("InvokeStrategy.StrategyType", json!("other")),
        ("InvokeStrategy.ExecutionStrategy.ExecutorType", json!("other")),
        ("InvokeStrategy.ExecutionStrategy.MinScale", json!(-1)),
        ("InvokeStrategy.ExecutionStrategy.MaxScale", json!(1)),
        ("InvokeStrategy.ExecutionStrategy.TargetCPUPercent", json!(101)),
    ];
    assert_refused(FunctionSpec::validate, &valid, &cases);

    let container = json!({
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "container", "MaxScale": 1}},
        "podspec": {"containers": [{"name": "a"}]},
    });
    assert_refused(FunctionSpec::validate, &container, &[("podspec", json!({"containers": []}))]);
}

#[test]
fn http_trigger_rules() {
    let valid = json!({
        "relativeurl": "/a..b/{id}",
        "functionref": {"type": "name", "name": "a"},
        "corsConfig": {"allowOrigins": ["*"]},
        "routeConfig": {"provider": "gateway", "gateway": {"parentRefs": [{"name": "edge"}]}},
    });
    let cases = [
        ("relativeurl", json!("")),
        ("relativeurl", json!("a")),
        ("relativeurl", json!("/")),
        ("relativeurl", json!("/a/../b")),
        ("relativeurl", json!("/readyz")),
        ("prefix", json!("/fission-function/a")),
        ("prefix", json!("/a/..")),
        ("host", json!("a.test:80")),
        ("methods", json!(["get"])),
        ("functionref.name", json!("")),
        ("functionref", json!({"type": "function-weights", "functionweights": {"a": 0}})),
        ("functionref", json!({"type": "function-weights", "functionweights": {"a": -1, "b": 9}})),
        ("corsConfig.allowCredentials", json!(true)),
        ("ingressconfig.host", json!("a.*")),
        ("routeConfig.provider", json!("")),
        ("routeConfig.tls", json!("cert")),
    ];
    assert_refused(HttpTriggerSpec::validate, &valid, &cases);
}
