//! Each guard is checked twice. What is stored before its namespace is labelled has passed no
//! policy, so the servers must refuse it. Once labelled, the policies must, in the same words.

use anyhow::{Result, ensure};
use e2e::api::{DEPLOYMENT, ENV, FUNCTION, Kind, PACKAGE, SECRET, TRIGGER, condition, text};
use e2e::command::warnings;
use e2e::{Cluster, Namespace, RUNTIME_IMAGE, ensure_eq, eventually, literal};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

struct Case {
    kind: Kind,
    spec: Value,
    /// How the refusal starts.
    field: String,
}

fn case(kind: Kind, spec: Value, field: impl Into<String>) -> Case {
    Case { kind, spec, field: field.into() }
}

/// Fission's CRDs refuse some of these themselves, in their own words.
fn is_refused_by_fissions_crd(error: &anyhow::Error) -> bool {
    let error = error.to_string();
    e2e::on_fissions_crds()
        && (error.contains("FieldValueInvalid") || error.contains("FieldValueForbidden"))
}

async fn refused_twice<'a>(cluster: &'a Cluster, cases: Vec<Case>) -> Result<Namespace<'a>> {
    let tenant = cluster.namespace("guards").await?;
    // Nothing runs even if a check is missing.
    tenant.limit_pods(0).await?;
    let mut stored = Vec::new();
    for (index, case) in cases.into_iter().enumerate() {
        let name = format!("case-{index}");
        match tenant.apply(case.kind, &name, json!({"spec": case.spec})).await {
            Err(error) if is_refused_by_fissions_crd(&error) => {}
            outcome => stored.push((name, outcome.map(|_| case)?)),
        }
    }
    tenant.label().await?;
    tenant.ready().await?;

    let check = async |(name, Case { kind, spec, field }): &(String, Case)| {
        let object = tenant.reports(*kind, name, false, "InvalidSpec").await?;
        let message = text(&condition(&object, "Ready")["message"]);
        ensure!(message.starts_with(field), "{message:?} does not name {field}");
        let outcome = tenant.apply(*kind, "refused", json!({"spec": spec})).await;
        let refusal = outcome.err().map(|error| error.to_string()).unwrap_or_default();
        let denial = format!("denied request: {}", json!(message).to_string().trim_matches('"'));
        ensure!(refusal.contains(&denial), "{spec} gave {refusal:?}, not {message:?}");
        Ok(())
    };
    stream::iter(&stored).map(check).buffer_unordered(4).try_collect::<()>().await?;
    ensure_eq!(tenant.list(DEPLOYMENT, "").await?.len(), 0);

    for (name, Case { kind, .. }) in stored.iter().take(1) {
        tenant.patch(*kind, name, json!({"metadata": {"finalizers": ["e2e.test/hold"]}})).await?;
        tenant.delete(*kind, name).await?;
        tenant.patch(*kind, name, json!({"metadata": {"finalizers": null}})).await?;
        ensure_eq!(tenant.find(*kind, name).await?, None::<Value>);
    }
    Ok(tenant)
}

fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    *pointer.split('/').fold(&mut object, |at, key| &mut at[key]) = value;
    object
}

fn function(namespace: &str) -> Value {
    let reference = json!({"name": "x", "namespace": namespace});
    json!({
        "environment": reference,
        "package": {"packageref": reference},
        "secrets": [reference],
        "configmaps": [reference],
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "poolmgr"}},
    })
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_reference_to_another_namespace_is_refused() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let other = json!({"name": "x", "namespace": "other"});
    let list = json!([{"name": "own", "namespace": ""}, other]);
    let mut cases = Vec::from(
        [
            ("environment", &other, "spec.environment.namespace"),
            ("package/packageref", &other, "spec.package.packageref.namespace"),
            ("secrets", &list, "spec.secrets[1].namespace"),
            ("configmaps", &list, "spec.configmaps[1].namespace"),
        ]
        .map(|(at, value, field)| case(FUNCTION, with(function(""), at, value.clone()), field)),
    );
    let package = json!({"environment": other, "deployment": literal(b"code")});
    cases.push(case(PACKAGE, package, "spec.environment.namespace"));
    let tenant = refused_twice(&cluster, cases).await?;

    for own in ["", &tenant.name] {
        tenant.apply(FUNCTION, "own", json!({"spec": function(own)})).await?;
        tenant.reports(FUNCTION, "own", false, "EnvironmentNotFound").await?;
    }
    let edit = tenant.patch(FUNCTION, "own", json!({"spec": {"environment": other}})).await;
    ensure!(format!("{edit:?}").contains("spec.environment.namespace"), "{edit:?}");
    Ok(())
}

/// Each is a path, a value, and the refused field if it is not that path.
type Asked = (&'static str, Value, Option<&'static str>);

fn unsafe_in_both() -> Vec<Asked> {
    vec![
        ("securityContext/windowsOptions/hostProcess", json!(true), None),
        ("securityContext/seccompProfile/type", json!("Unconfined"), None),
        ("securityContext/appArmorProfile/type", json!("Unconfined"), None),
        ("securityContext/seLinuxOptions/type", json!("spc_t"), None),
        ("securityContext/seLinuxOptions/user", json!("system_u"), None),
        ("securityContext/seLinuxOptions/role", json!("system_r"), None),
    ]
}

fn unsafe_in_a_pod() -> Vec<Asked> {
    let volume = |field, value| json!([{"name": "fine", "emptyDir": {}}, with(json!({"name": "v"}), field, value)]);
    let source = |source| volume("projected/sources", json!([source]));
    let certificate = json!({"podCertificate": {"signerName": "e2e.test/x", "keyType": "ED25519"}});
    let token = json!({"serviceAccountToken": {"path": "token"}});
    let mut asked = vec![
        ("hostNetwork", json!(true), None),
        ("hostPID", json!(true), None),
        ("hostIPC", json!(true), None),
        ("shareProcessNamespace", json!(true), None),
        ("automountServiceAccountToken", json!(true), None),
        ("serviceAccountName", json!("default"), None),
        ("serviceAccount", json!("default"), None),
        ("ephemeralContainers", json!([{"name": "debug"}]), None),
        ("priorityClassName", json!("system-node-critical"), None),
        ("volumes", volume("hostPath/path", json!("/absent")), Some("volumes[1].hostPath")),
        ("volumes", volume("gitRepo/repository", json!("absent")), Some("volumes[1].gitRepo")),
        ("volumes", volume("name", json!("fissile-token")), Some("volumes[1].name")),
        ("volumes", source(token), Some("volumes[1].projected.sources.serviceAccountToken")),
        ("volumes", source(certificate), Some("volumes[1].projected.sources.podCertificate")),
    ];
    asked.extend(unsafe_in_both());
    asked
}

fn unsafe_in_a_container() -> Vec<Asked> {
    let elsewhere = json!({"host": "absent.invalid", "port": 1});
    let mount = json!([{"name": "fissile-token", "mountPath": "/token"}]);
    let mut asked = vec![
        ("securityContext/privileged", json!(true), None),
        ("securityContext/allowPrivilegeEscalation", json!(true), None),
        ("securityContext/procMount", json!("Unmasked"), None),
        ("securityContext/capabilities/add", json!(["NET_BIND_SERVICE", "SYS_ADMIN"]), None),
        ("ports", json!([{"containerPort": 1, "hostPort": 1}]), Some("ports.hostPort")),
        ("volumeMounts", mount, None),
        ("livenessProbe/httpGet", elsewhere.clone(), Some("livenessProbe")),
        ("readinessProbe/tcpSocket", elsewhere.clone(), Some("readinessProbe")),
        ("startupProbe/httpGet", elsewhere.clone(), Some("startupProbe")),
        ("lifecycle/postStart/httpGet", elsewhere.clone(), Some("lifecycle.postStart")),
        ("lifecycle/preStop/httpGet", elsewhere, Some("lifecycle.preStop")),
        ("name", json!("fetcher"), Some("")),
    ];
    asked.extend(unsafe_in_both());
    asked
}

/// Puts an overlay at this path of an Environment, or as a Function's `podspec`.
fn overlaid(at: &str, overlay: Value, field: &str) -> Case {
    let (kind, spec) = match at {
        "podspec" => (FUNCTION, function("")),
        _ => (ENV, json!({"version": 3, "runtime": {"image": RUNTIME_IMAGE}})),
    };
    let field = format!("spec.{}.{}", at.replace('/', "."), field.replace('/', "."));
    case(kind, with(spec, at, overlay), field.trim_end_matches('.'))
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_unsafe_overlay_is_refused_in_every_place() -> Result<()> {
    const PODS: [&str; 3] = ["podspec", "runtime/podspec", "builder/podspec"];
    let cluster = Cluster::shared().await?;
    let pod = || json!({"containers": []});
    let mut cases = Vec::new();
    for (path, value, field) in unsafe_in_a_pod() {
        let overlay = with(pod(), path, value);
        cases.extend(PODS.map(|at| overlaid(at, overlay.clone(), field.unwrap_or(path))));
    }
    for (path, value, field) in unsafe_in_a_container() {
        let container = with(json!({"name": "c", "image": RUNTIME_IMAGE}), path, value);
        let field = field.unwrap_or(path);
        for at in ["runtime/container", "builder/container"] {
            cases.push(overlaid(at, container.clone(), field));
        }
        for list in ["containers", "initContainers"] {
            let overlay = with(pod(), list, json!([{"name": "fine"}, container]));
            cases.extend(
                PODS.map(|at| overlaid(at, overlay.clone(), &format!("{list}[1].{field}"))),
            );
        }
    }
    let tenant = refused_twice(&cluster, cases).await?;

    // What is harmless passes both, and so does a null, where the CRD takes one.
    let none = if e2e::on_fissions_crds() { json!([]) } else { Value::Null };
    let context = json!({"privileged": false, "capabilities": {"add": ["NET_BIND_SERVICE"]}});
    let main = json!({
        "name": "fine", "securityContext": context, "volumeMounts": none,
        "ports": [{"containerPort": 1, "hostPort": 0}],
        "livenessProbe": {"httpGet": {"host": "", "port": 1}},
    });
    let fetcher = json!({"name": "fetcher", "resources": {}});
    let podspec = json!({"hostPID": false, "volumes": none, "containers": [main, fetcher]});
    let runtime = json!({"image": RUNTIME_IMAGE, "podspec": podspec});
    tenant.environment("fine", json!({"runtime": runtime})).await?;
    tenant.reports(ENV, "fine", true, "Available").await?;

    for account in ["fission-fetcher", "fission-builder"] {
        let metadata = json!({"annotations": {"kubernetes.io/service-account.name": account}});
        let secret = json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"});
        let outcome = tenant.apply(SECRET, "token", secret).await.map(drop);
        ensure!(format!("{outcome:?}").contains("may not hold a token"), "{outcome:?}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_empty_or_reserved_path_is_refused() -> Result<()> {
    const PATHS: [&str; 9] = [
        "/",
        "..",
        "/..",
        "/a/../b",
        "/router-healthz",
        "/readyz",
        "/_version",
        "/auth/login",
        "/fission-function/a/f",
    ];
    let cluster = Cluster::shared().await?;
    let target = json!({"type": "name", "name": "f"});
    let trigger = json!({"relativeurl": "", "methods": ["GET"], "functionref": target});
    let mut cases = vec![case(TRIGGER, trigger.clone(), "spec.relativeurl")];
    for field in ["relativeurl", "prefix"] {
        let spec = |path| with(trigger.clone(), field, json!(path));
        cases.extend(PATHS.map(|path| case(TRIGGER, spec(path), format!("spec.{field}"))));
    }
    let tenant = refused_twice(&cluster, cases).await?;
    tenant.trigger("dots", "f", json!({"prefix": format!("/{}/a..b", tenant.name)})).await
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn kubectl_warns_of_the_missing_label() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let namespace = cluster.namespace("unlabelled").await?;
    let apply =
        format!("kubectl apply -n {} --dry-run=server -f examples/hello.yaml", namespace.name);
    eventually("the warning", async || {
        let warned = warnings(&apply).await?;
        let cause = "is not a tenant: it needs labels that match fission.io/managed=true";
        ensure!(warned.contains(cause), "kubectl said {warned:?}");
        Ok(())
    })
    .await?;

    namespace.label().await?;
    namespace.ready().await?;
    ensure_eq!(warnings(&apply).await?, "");
    Ok(())
}
