//! What the CLI and people write, and what it reads as.
#![cfg(test)]

use std::time::Duration;

use fission_api::*;
use kube::Resource;
use kube::core::{ObjectList, WatchEvent};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn read<S: Spec>(spec: Value) -> Result<S, Invalid> {
    let text = json!({"metadata": {"name": "a"}, "spec": spec}).to_string();
    serde_json::from_str::<Object<S>>(&text).unwrap().spec
}

#[test]
fn an_environment_from_the_cli_keeps_none_of_its_stubs() {
    let stub = |name| json!({"name": name, "resources": {}});
    let spec: EnvironmentSpec = read(json!({
        "version": 3, "poolsize": 3, "resources": {}, "terminationGracePeriod": 360,
        "keeparchive": false, "imagepullsecret": "",
        "runtime": {"image": "py", "container": stub("py"), "podspec": {"containers": [stub("py")]}},
        "builder": {"container": stub("builder"), "podspec": {"containers": [stub("builder")]}},
    }))
    .unwrap();
    assert_eq!(spec.validate("team"), Ok(()));
    assert_eq!(spec.runtime, Runtime { image: "py".into(), ..Runtime::default() });
    assert_eq!((&spec.builder, &spec.resources), (&Builder::default(), &None));
    assert_eq!(spec.termination_grace_period(), Duration::from_secs(360));
    assert!(!spec.has_builder());
}

#[test]
fn blanks_inside_a_pod_spec_keep_their_meaning() {
    let podspec = json!({"containers": null, "volumes": [{"name": "tmp", "emptyDir": {}}]});
    let spec: EnvironmentSpec = read(json!({"runtime": {"podspec": podspec}})).unwrap();
    assert!(spec.runtime.podspec.unwrap().volumes.unwrap()[0].empty_dir.is_some());
}

#[test]
fn pool_size_and_code_path_follow_the_version() {
    for (version, per_container, pool_size, code_name) in [
        (1, "", 3, "user"),
        (2, "single", 3, "deployarchive"),
        (3, "", 7, "deployarchive"),
        (3, "infinite", 1, "uid"),
    ] {
        let json = json!({"version": version, "poolsize": 7, "allowedFunctionsPerContainer": per_container});
        let spec: EnvironmentSpec = read(json).unwrap();
        assert_eq!((spec.pool_size(), spec.code_name("uid")), (pool_size, code_name));
    }
}

#[test]
fn a_package_from_the_cli_has_one_empty_archive() {
    let package: Package = serde_json::from_value(json!({
        "metadata": {"name": "a", "managedFields": [{"manager": "fission"}]},
        "spec": {
            "environment": {"name": "py", "namespace": ""},
            "source": {"checksum": {}},
            "deployment": {"type": "literal", "literal": "aGVs\nbG8=\n", "checksum": {}},
        },
        "status": {"buildstatus": "none", "buildlog": "long", "lastUpdateTimestamp": null},
    }))
    .unwrap();
    assert_eq!(package.metadata.managed_fields, None);
    assert_eq!(package.status.build_status, Some(BuildStatus::None));
    let spec = package.spec.unwrap();
    assert_eq!(spec.validate("team"), Ok(()));
    assert!(spec.source.is_empty());
    assert_eq!(spec.deployment.content(), Some(Content::Literal(b"hello")));
}

#[test]
fn a_digest_follows_what_would_be_delivered() {
    let digest = |archive| read::<PackageSpec>(json!({"source": archive})).unwrap().source.digest();
    assert_eq!(digest(json!({"literal": "aGVsbG8="})), "e09182ae20bc5ca51adfe18e1408cf12");
    let url = digest(json!({"url": "hello", "checksum": {"sum": "ab"}}));
    assert_eq!(url, digest(json!({"url": "hello", "checksum": {"sum": "AB"}, "type": "url"})));
    assert_ne!(url, digest(json!({"url": "hello", "checksum": {"sum": "cd"}})));
    assert_ne!(url, digest(json!({"literal": "aGVsbG8=", "checksum": {"sum": "ab"}})));
}

#[test]
fn a_function_of_blanks_gets_fissions_defaults() {
    for blank in [json!(null), json!(""), json!({})] {
        let spec: FunctionSpec = read(json!({
            "InvokeStrategy": {"StrategyType": blank, "ExecutionStrategy": {"ExecutorType": blank}},
            "package": blank, "secrets": blank, "configmaps": [blank], "resources": blank,
            "podspec": blank, "idletimeout": blank, "concurrency": 0, "functionTimeout": 0,
        }))
        .unwrap();
        assert_eq!(spec, FunctionSpec::default());
    }
    let spec = FunctionSpec::default();
    assert_eq!(spec.executor_type(), ExecutorType::Poolmgr);
    assert_eq!((spec.concurrency(), spec.requests_per_pod(), spec.retain_pods()), (500, 1, 0));
    let limits = [spec.function_timeout(), spec.idle_timeout(), spec.specialization_timeout()];
    assert_eq!(limits.map(|limit| limit.as_secs()), [60, 120, 120]);
}

#[test]
fn a_zero_idle_timeout_and_an_empty_streaming_are_kept() {
    let spec: FunctionSpec = read(json!({"idletimeout": 0, "streaming": {}})).unwrap();
    assert_eq!(spec.idle_timeout(), Duration::ZERO);
    let streaming = spec.streaming.unwrap();
    assert_eq!((streaming.idle_timeout().as_secs(), streaming.max_duration()), (60, None));
}

#[test]
fn a_container_function_from_the_cli_needs_no_environment() {
    let spec: FunctionSpec = read(json!({
        "environment": {"namespace": ""},
        "package": {"packageref": {"namespace": ""}},
        "InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": {
            "ExecutorType": "container", "MinScale": 1, "MaxScale": 1, "TargetCPUPercent": 0,
        }},
        "podspec": {"containers": [{"name": "a", "image": "a"}], "imagePullSecrets": [{"name": ""}]},
    }))
    .unwrap();
    assert_eq!((spec.validate("team"), spec.idle_timeout().as_secs()), (Ok(()), 60));
    assert_eq!(spec.podspec.unwrap().image_pull_secrets, None);
}

#[test]
fn routes_from_the_cli_are_read() {
    let exact: HttpTriggerSpec = read(json!({
        "host": "", "method": "", "methods": ["GET"], "prefix": "", "relativeurl": "/a",
        "createingress": false,
        "functionref": {"type": "name", "name": "a", "functionweights": null},
        "ingressconfig": {"annotations": null, "host": "", "path": "", "tls": ""},
    }))
    .unwrap();
    assert_eq!((exact.validate("team"), exact.path()), (Ok(()), TriggerPath::Exact("/a")));
    assert_eq!(
        (exact.methods(), exact.function_ref.targets()),
        (vec![Method::Get], vec![("a", 1)])
    );
    assert_eq!(exact.ingress_config, None);

    let weighted: HttpTriggerSpec = read(json!({
        "method": "GET", "methods": ["POST", "GET"], "prefix": "/a", "relativeurl": "",
        "functionref": {"type": "function-weights", "name": "", "functionweights": {"a": 0, "b": 9}},
        "ingressconfig": {"annotations": null, "host": "*", "path": "/a", "tls": ""},
    }))
    .unwrap();
    assert_eq!((weighted.validate("team"), weighted.path()), (Ok(()), TriggerPath::Prefix("/a")));
    assert_eq!(weighted.methods(), [Method::Get, Method::Post]);
    assert_eq!(weighted.function_ref.targets(), [("a", 0), ("b", 9)]);
}

#[test]
fn a_parse_error_names_the_field_and_the_cause_briefly() {
    let error = |spec| read::<FunctionSpec>(spec).unwrap_err().to_string();
    assert_eq!(
        error(json!({"InvokeStrategy": {"ExecutionStrategy": {"MaxScale": 99_999_999_999u64}}})),
        "spec.InvokeStrategy.ExecutionStrategy.MaxScale: \
         invalid value: integer `99999999999`, expected i32"
    );
    let long = error(json!({"podspec": {"containers": [{"ports": "é".repeat(9999)}]}}));
    assert!(long.starts_with("spec.podspec.containers[0].ports: "), "{long}");
    assert!(long.ends_with("expected a sequence") && long.len() < 512, "{long}");
}

#[test]
fn deep_nesting_fails_neither_a_list_nor_a_watch() {
    let deep = format!("{}1{}", r#"{"a":"#.repeat(5000), "}".repeat(5000));
    let object = format!(
        r#"{{"metadata":{{"managedFields":[{{"fieldsV1":{deep}}}]}},
            "spec":{{"concurrency":2,"extra":{deep}}},"status":{deep}}}"#
    );
    let list = format!(r#"{{"metadata":{{}},"items":[{object}]}}"#);
    let list: ObjectList<Function> = serde_json::from_str(&list).unwrap();
    assert_eq!(list.items[0].spec.as_ref().unwrap().concurrency(), 2);
    let event = serde_json::from_str(&format!(r#"{{"type":"ADDED","object":{object}}}"#));
    assert!(matches!(event, Ok(WatchEvent::<Function>::Added(added)) if added == list.items[0]));
}

#[test]
fn a_bad_status_reads_as_empty() {
    let function: Function = serde_json::from_value(json!({"status": {"conditions": 7}})).unwrap();
    assert_eq!(function.status, Status::default());
}

#[test]
fn objects_are_found_at_fissions_paths() {
    let path = HttpTrigger::url_path(&(), Some("team"));
    assert_eq!(path, "/apis/fission.io/v1/namespaces/team/httptriggers");
}

/// Mostly the real field names, or nearly all of it would be skipped as unknown.
fn any_json() -> impl Strategy<Value = Value> {
    let key = "version|runtime|podspec|container|containers|name|namespace|resources|limits|\
               deployment|literal|checksum|oci|secrets|InvokeStrategy|ExecutionStrategy|MaxScale|\
               idletimeout|streaming|prefix|methods|functionref|functionweights|routeConfig|\
               conditions|buildstatus|type|.{0,3}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        ".{0,4}|é{400}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            4 => prop::collection::vec((key, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn verdict<S: Spec>(text: &str, validate: fn(&S, &str) -> Result<(), Invalid>) -> Option<Invalid> {
    let object: Object<S> = serde_json::from_str(text).unwrap();
    object.spec.and_then(|spec| validate(&spec, "team")).err()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_spec_and_status_can_be_read(spec in any_json(), status in any_json()) {
        let text = json!({"metadata": {"name": "a"}, "spec": spec, "status": status}).to_string();
        let verdicts = [
            verdict(&text, EnvironmentSpec::validate),
            verdict(&text, PackageSpec::validate),
            verdict(&text, FunctionSpec::validate),
            verdict(&text, HttpTriggerSpec::validate),
        ];
        for message in verdicts.iter().flatten().map(Invalid::to_string) {
            prop_assert!(message.starts_with("spec") && message.len() < 512, "{message}");
        }
    }
}

#[test]
fn a_misspelt_field_is_noted_by_its_path() {
    let podspec = json!({"containers": [{"name": "a", "envs": [1]}]});
    let spec = json!({"poolSize": 1, "poolsize": 2, "runtime": {"image": "i", "podspec": podspec}});
    let object: fission_api::Environment = serde_json::from_value(json!({"spec": spec})).unwrap();
    assert_eq!(object.unknown_fields, ["poolSize", "runtime.podspec.containers.0.envs"]);
    assert_eq!(object.spec.unwrap().pool_size, 2);
}

#[test]
fn versions_of_a_package_compare_as_numbers() {
    for (own, seen) in [("99", true), ("100", true), ("98", false), ("", false), ("newest", false)]
    {
        let reference =
            fission_api::PackageRef { resource_version: own.into(), ..Default::default() };
        assert_eq!(reference.has_seen("99"), seen, "{own}");
    }
}
