use anyhow::{Context, Result, ensure};
use e2e::api::{DEPLOYMENT, ENV, FUNCTION, SECRET, condition, items, text};
use e2e::{
    Cluster, Executor, Function, RUNTIME_IMAGE, ensure_eq, eventually, literal, test_on, zip,
};
use serde_json::{Value, json};

const USER: u32 = 4321;

fn container<'a>(pod: &'a Value, name: &str) -> Result<&'a Value> {
    let containers = &pod["spec"]["containers"];
    let found = items(containers).iter().find(|container| container["name"] == name);
    found.with_context(|| format!("no container {name} in {containers}"))
}

fn marks(owner: &str) -> Value {
    json!({"labels": {owner: "label"}, "annotations": {owner: "annotation"}})
}

fn expect_marks(pod: &Value, owner: &str) -> Result<()> {
    let metadata = &pod["metadata"];
    let marked =
        metadata["labels"][owner] == "label" && metadata["annotations"][owner] == "annotation";
    ensure!(
        marked,
        "the {owner}'s are not in {} and {}",
        metadata["labels"],
        metadata["annotations"]
    );
    Ok(())
}

async fn expect_user(function: &Function<'_>) -> Result<()> {
    let status = function.call().query("read", "/proc/self/status").echo().await?.file;
    let status = status.unwrap_or_default();
    ensure!(status.contains(&format!("Uid:\t{USER}\t")), "the process has {status}");
    Ok(())
}

test_on!(an_environments_settings_and_overlays_reach_the_pod: poolmgr, newdeploy);
async fn an_environments_settings_and_overlays_reach_the_pod(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("overlay").await?;
    tenant.apply(SECRET, "s", json!({"stringData": {"key": "hush"}})).await?;
    let variable = |name, value| json!({"name": name, "value": value});
    let main = json!({
        "name": "e",
        "env": [variable("BOTH", "pod")],
        "securityContext": {"runAsUser": USER, "runAsGroup": USER},
        "volumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    });
    let fetcher = json!({"name": "fetcher", "resources": {"limits": {"memory": "200Mi"}}});
    let spec = json!({
        "version": 3,
        "poolsize": 0,
        "resources": {"requests": {"cpu": "5m"}, "limits": {"memory": "100Mi"}},
        "imagepullsecret": "registry",
        "terminationGracePeriod": 17,
        "runtime": {
            "image": RUNTIME_IMAGE,
            "container":
                {"name": "e", "env": [variable("ONE", "container"), variable("BOTH", "container")]},
            "podspec": {
                "containers": [fetcher, main],
                "volumes": [{"name": "extra", "secret": {"secretName": "s"}}],
            },
        },
    });
    tenant.apply(ENV, "e", json!({"metadata": marks("environment"), "spec": spec})).await?;
    let function = tenant.function("f").environment("e").on(executor).spec(json!({
        "secrets": [{"name": "s", "namespace": tenant.name}],
        "resources": {"limits": {"memory": "150Mi"}},
    }));
    let function = function.archive(literal(&zip(&[("lib/main", "code")])?)).code("lib/main=code");
    let function = function.deploy().await?;

    let pod = function.answering_pod().await?;
    ensure_eq!(items(&pod["spec"]["containers"]).len(), 2);
    let resources = &container(&pod, "e")?["resources"];
    let memory = if executor == Executor::Poolmgr { "100Mi" } else { "150Mi" };
    ensure!(
        resources["requests"]["cpu"] == "5m" && resources["limits"]["memory"] == memory,
        "{resources}"
    );
    ensure_eq!(container(&pod, "fetcher")?["resources"]["limits"]["memory"], "200Mi");
    ensure_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "registry"}]));
    ensure_eq!(pod["spec"]["terminationGracePeriodSeconds"], 17);
    expect_marks(&pod, "environment")?;

    expect_user(&function).await?;
    for (name, value) in [("ONE", "container"), ("BOTH", "pod")] {
        let echo = function.call().query("variable", name).echo().await?;
        ensure_eq!(echo.variable.as_deref(), Some(value));
    }
    for path in ["/extra/key".to_owned(), format!("/secrets/{}/s/key", tenant.name)] {
        ensure_eq!(function.call().query("read", path).echo().await?.file.as_deref(), Some("hush"));
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_container_functions_settings_reach_the_pod() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("podspec").await?;
    let function = tenant.function("f").on(Executor::Container).edit(|spec| {
        spec["resources"] = json!({"limits": {"memory": "150Mi"}});
        spec["podspec"]["securityContext"] = json!({"runAsUser": USER});
        spec["podspec"]["imagePullSecrets"] = json!([{"name": "registry"}]);
        spec["podspec"]["terminationGracePeriodSeconds"] = 7.into();
    });
    let function = function.deploy().await?;

    let pod = function.answering_pod().await?;
    ensure_eq!(items(&pod["spec"]["containers"]).len(), 1);
    ensure_eq!(container(&pod, "f")?["resources"]["limits"]["memory"], "150Mi");
    ensure_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "registry"}]));
    ensure_eq!(pod["spec"]["terminationGracePeriodSeconds"], 7);
    expect_user(&function).await
}

test_on!(a_functions_labels_and_annotations_reach_its_pods: newdeploy, container);
async fn a_functions_labels_and_annotations_reach_its_pods(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("marks").await?;
    // The Deployment's template shows enough.
    tenant.limit_pods(0).await?;
    let function = tenant.function("f").on(executor).apply().await?;
    let mut metadata = marks("function");
    metadata["labels"]["functionUid"] = "forged".into();
    let object = tenant.patch(FUNCTION, "f", json!({"metadata": metadata})).await?;

    eventually("the pod template to be marked", async || {
        let template = &function.object(DEPLOYMENT).await?["spec"]["template"];
        ensure_eq!(template["metadata"]["labels"]["functionUid"], object["metadata"]["uid"]);
        expect_marks(template, "function")
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_unsafe_overlay_is_refused_by_name_and_makes_no_deployment() -> Result<()> {
    let cluster = Cluster::shared().await?;
    // The admission policies would refuse these in a tenant, so the label comes last.
    let tenant = cluster.namespace("unsafe").await?;
    // Nothing runs even if a check is missing.
    tenant.limit_pods(0).await?;
    let privileged =
        json!({"name": "init", "image": RUNTIME_IMAGE, "securityContext": {"privileged": true}});
    let mut cases = vec![
        ("hostNetwork", json!(true), "hostNetwork"),
        ("serviceAccountName", json!("default"), "serviceAccountName"),
        ("volumes", json!([{"name": "node", "hostPath": {"path": "/absent"}}]), "hostPath"),
        ("initContainers", json!([privileged]), "privileged"),
    ];
    if e2e::on_fissions_crds() {
        // Fission's own CRDs refuse to store the first two.
        cases.drain(..2);
    }

    for (index, (field, value, _)) in cases.clone().into_iter().enumerate() {
        let name = format!("unsafe-{index}");
        let runtime = json!({"image": RUNTIME_IMAGE, "podspec": {"containers": [], field: value}});
        tenant.environment(&name, json!({"poolsize": 1, "runtime": runtime})).await?;
        let function = tenant.function(&name).on(Executor::Container);
        function.edit(|spec| spec["podspec"][field] = value).apply().await?;
    }
    tenant.label().await?;
    tenant.ready().await?;

    for (index, (_, _, cause)) in cases.into_iter().enumerate() {
        let name = format!("unsafe-{index}");
        for (kind, label) in [(ENV, "environmentName"), (FUNCTION, "functionName")] {
            let object = tenant.reports(kind, &name, false, "InvalidSpec").await?;
            let message = text(&condition(&object, "Ready")["message"]);
            ensure!(message.contains(cause), "{message:?} does not name {cause}");
            let made = tenant.list(DEPLOYMENT, &format!("{label}={name}")).await?;
            ensure!(made.is_empty(), "the {} with {cause} has {}", kind.name, json!(made));
        }
    }
    Ok(())
}
