//! What the flags change in each resource. A field that no flag names stays as it is.

use anyhow::ensure;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};
use workload::keys;

use super::args::DeployArgs;
use crate::output::items;

/// Fission's CRDs require both fields. An empty namespace is the object's own.
fn refer_to(reference: &mut Value, name: &str) {
    if reference["name"] != name {
        *reference = json!({"name": name, "namespace": ""});
    }
}

/// Replaces the entry with the same name in its place, or appends it.
fn put(list: &mut Value, entry: Value) {
    let mut entries = items(list).to_vec();
    match entries.iter_mut().find(|it| it["name"] == entry["name"]) {
        Some(known) => *known = entry,
        None => entries.push(entry),
    }
    *list = entries.into();
}

fn remove(object: &mut Value, field: &str) {
    object.as_object_mut().map(|fields| fields.remove(field));
}

pub fn environment(image: &str, object: &mut DynamicObject) {
    let spec = &mut object.data["spec"];
    if spec["version"].is_null() {
        (spec["version"], spec["poolsize"]) = (3.into(), 2.into());
    }
    spec["runtime"]["image"] = image.into();
}

/// `code` is the archive, and whether it is a source.
pub fn package(environment: &str, code: Option<(&Value, bool)>, object: &mut DynamicObject) {
    let before = object.data["spec"].clone();
    let spec = &mut object.data["spec"];
    refer_to(&mut spec["environment"], environment);
    if let Some((archive, is_source)) = code {
        let was_built = !spec["source"]["literal"].is_null() || !spec["source"]["url"].is_null();
        let (field, other) =
            if is_source { ("source", "deployment") } else { ("deployment", "source") };
        spec[field] = archive.clone();
        // The last build's result stays, so that it serves during the next build.
        if is_source != was_built {
            remove(spec, other);
        }
    }
    if let Some(generation) = object.metadata.generation.filter(|_| *spec != before) {
        object
            .annotations_mut()
            .insert(keys::DEPLOYED_GENERATION.to_owned(), (generation + 1).to_string());
    }
}

pub fn function(args: &DeployArgs, environment: &str, package: &str, object: &mut DynamicObject) {
    if args.code.is_some() {
        // Otherwise a sleeping pool would load the code only at the next call.
        object.annotations_mut().entry(keys::VERIFY.to_owned()).or_insert("always".to_owned());
    }
    let spec = &mut object.data["spec"];
    if spec["environment"].is_null() {
        // Fission's own CRD requires the field of a new Function.
        spec["InvokeStrategy"] = json!({"ExecutionStrategy": {"ExecutorType": "poolmgr"}});
    }
    refer_to(&mut spec["environment"], environment);
    refer_to(&mut spec["package"]["packageref"], package);
    if let Some(entry_point) = &args.entrypoint {
        spec["package"]["functionName"] = entry_point.as_str().into();
    }
    if let Some(executor) = &args.executor {
        let strategy = &mut spec["InvokeStrategy"]["ExecutionStrategy"];
        strategy["ExecutorType"] = executor.to_lowercase().into();
        // A Deployment is invalid without it, and a pool has had no use for it.
        let least = strategy["MinScale"].as_i64().unwrap_or(0).max(1);
        if strategy["ExecutorType"] == "newdeploy" && strategy["MaxScale"].as_i64() < Some(least) {
            strategy["MaxScale"] = least.into();
        }
    }
    for (name, value) in &args.var {
        put(&mut spec["env"], json!({"name": name, "value": value}));
    }
    for (name, (secret, key)) in &args.secret_var {
        put(
            &mut spec["env"],
            json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}),
        );
    }
    if let Some(Value::Array(variables)) = spec.get_mut("env") {
        variables.retain(|it| !args.unset_var.iter().any(|name| it["name"] == *name));
    }
    for (field, names) in [("secrets", &args.secret), ("configmaps", &args.configmap)] {
        for name in names {
            if items(&spec[field]).iter().all(|it| it["name"] != *name) {
                put(&mut spec[field], json!({"name": name, "namespace": ""}));
            }
        }
    }
}

/// A trigger of the same name that calls something else is not this command's to change.
fn call(function: &str, trigger: &mut DynamicObject) -> anyhow::Result<()> {
    let (name, reference) = (trigger.name_any(), &mut trigger.data["spec"]["functionref"]);
    if reference.is_null() {
        *reference = json!({"type": "name", "name": function});
    }
    let calls_it =
        reference["name"] == function || reference["functionweights"].get(function).is_some();
    ensure!(
        calls_it,
        "the trigger {name} calls another function; delete it, or choose another name"
    );
    Ok(())
}

pub fn route(args: &DeployArgs, object: &mut DynamicObject) -> anyhow::Result<()> {
    let is_new = object.data["spec"]["functionref"].is_null();
    call(&args.name, object)?;
    if let Some(policy) = &args.policy {
        object.annotations_mut().insert(keys::POLICY.to_owned(), policy.clone());
    }
    let spec = &mut object.data["spec"];
    if is_new {
        spec["methods"] = json!(["GET", "POST"]);
    }
    match args.route.as_deref().map(|path| (path, path.strip_suffix("/*"))) {
        Some((_, Some(prefix))) => {
            (spec["prefix"], spec["relativeurl"]) = (prefix.into(), "".into())
        }
        Some((path, None)) => {
            spec["relativeurl"] = path.into();
            remove(spec, "prefix");
        }
        None => {}
    }
    if !args.method.is_empty() {
        spec["methods"] = json!(args.method);
        remove(spec, "method");
    }
    if let Some(host) = &args.host {
        spec["host"] = host.as_str().into();
    }
    Ok(())
}

pub fn timer(function: &str, schedule: &str, object: &mut DynamicObject) -> anyhow::Result<()> {
    object.data["spec"]["cron"] = schedule.into();
    call(function, object)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn args(line: &str) -> DeployArgs {
        #[derive(Parser)]
        struct Command {
            #[command(flatten)]
            args: DeployArgs,
        }
        Command::parse_from(["deploy", "f"].into_iter().chain(line.split_whitespace())).args
    }

    fn stored(spec: &Value) -> DynamicObject {
        serde_json::from_value(
            json!({"metadata": {"name": "f", "uid": "1", "generation": 4}, "spec": spec}),
        )
        .unwrap()
    }

    #[test]
    fn a_function_keeps_all_that_no_flag_names() {
        let mut spec = json!({
            "environment": {"name": "e", "namespace": "mine"},
            "package": {"packageref": {"name": "p", "namespace": "mine"}, "functionName": "main"},
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "C"}],
            "secrets": [{"name": "s", "mountPath": "own"}],
            "unknown": 1,
        });
        let mut object = stored(&spec);
        function(&args("--secret s"), "e", "p", &mut object);
        assert_eq!(object, stored(&spec));
        function(&args("--var A=x=y --unset-var C --secret-var D=db/url"), "e", "p", &mut object);
        spec["env"][0]["value"] = "x=y".into();
        spec["env"][2] =
            json!({"name": "D", "valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}});
        assert_eq!(object, stored(&spec));
    }

    #[test]
    fn a_new_function_has_the_fields_that_fissions_crd_requires() {
        let mut object = stored(&json!({}));
        function(&args(""), "e", "p", &mut object);
        let spec = json!({
            "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "poolmgr"}},
            "environment": {"name": "e", "namespace": ""},
            "package": {"packageref": {"name": "p", "namespace": ""}},
        });
        assert_eq!(object.data["spec"], spec);
    }

    #[test]
    fn a_package_has_either_a_source_and_its_result_or_plain_code() {
        let (old, new, environment) =
            (json!({"literal": "a"}), json!({"literal": "b"}), json!({"name": "e"}));
        let built = json!({"environment": environment, "source": old, "deployment": old});
        let plain = json!({"environment": environment, "deployment": old});
        for (before, is_source, after) in [
            (&built, true, json!({"environment": environment, "source": new, "deployment": old})),
            (&built, false, json!({"environment": environment, "deployment": new})),
            (&plain, true, json!({"environment": environment, "source": new})),
        ] {
            let mut object = stored(before);
            package("e", Some((&new, is_source)), &mut object);
            assert_eq!(
                (&object.data["spec"], &*object.annotations()[keys::DEPLOYED_GENERATION]),
                (&after, "5")
            );
        }
        let mut object = stored(&plain);
        package("e", Some((&old, false)), &mut object);
        assert_eq!(object, stored(&plain));
    }

    #[test]
    fn a_route_has_one_path_and_is_not_taken_from_another_function() {
        let mut object =
            stored(&json!({"relativeurl": "/a", "methods": ["PUT"], "functionref": {"name": "f"}}));
        route(&args("--route /b/*"), &mut object).unwrap();
        assert_eq!(
            object.data["spec"],
            json!({"relativeurl": "", "prefix": "/b", "methods": ["PUT"], "functionref": {"name": "f"}})
        );
        route(&args("--route /c --method get,Post"), &mut object).unwrap();
        assert_eq!(
            object.data["spec"],
            json!({"relativeurl": "/c", "methods": ["GET", "POST"], "functionref": {"name": "f"}})
        );
        assert!(
            route(&args("--route /c"), &mut stored(&json!({"functionref": {"name": "g"}})))
                .is_err()
        );
    }
}
