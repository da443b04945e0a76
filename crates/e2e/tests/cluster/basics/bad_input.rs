use anyhow::{Result, ensure};
use e2e::api::{DEPLOYMENT, ENV, FUNCTION, POD, TRIGGER, condition, items, text};
use e2e::command::run_with_input;
use e2e::{Call, Cluster, Component, Namespace, Pod, ensure_eq, eventually};
use serde_json::{Value, json};

/// The CRDs accept it, but it does not fit its field.
const HUGE: u64 = 99_999_999_999;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_bad_resource_fails_alone_and_says_why() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.namespace("bad-spec").await?;
    tenant.pool(0).await?;
    tenant.function("unparsed").spec(json!({"concurrency": HUGE})).apply().await?;
    tenant.label().await?;
    tenant.ready().await?;
    tenant.environment("unparsed", json!({"poolsize": HUGE})).await?;
    let template = format!("/{}/{{id:[}}", tenant.name);
    tenant.trigger("template", "good", json!({"relativeurl": template})).await?;
    tenant.function("no-env").environment("absent").apply().await?;
    let package = json!({"packageref": {"name": "absent", "namespace": tenant.name}});
    tenant.function("no-package").spec(json!({"package": package})).apply().await?;

    tenant.function("good").deploy().await?.check().await?;
    for (kind, name, reason, cause) in [
        (FUNCTION, "unparsed", "InvalidSpec", "concurrency"),
        (ENV, "unparsed", "InvalidSpec", "poolsize"),
        (TRIGGER, "template", "InvalidRouteTemplate", "id"),
        (FUNCTION, "no-env", "EnvironmentNotFound", "absent"),
        (FUNCTION, "no-package", "PackageNotFound", "absent"),
    ] {
        let object = tenant.reports(kind, name, false, reason).await?;
        let message = text(&condition(&object, "Ready")["message"]);
        ensure!(message.contains(cause), "{name}: {message:?} does not name {cause:?}");
    }
    ensure_eq!(tenant.readiness().await?["status"], "True");

    tenant.function("unparsed").deploy().await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_bad_setting_stops_the_process_with_a_message_that_names_it() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let scratch = cluster.namespace("bad-setting").await?;
    for (component, variable, value) in [
        (Component::Executor, "FISSILE_WATCH_SCOPE", "galaxy"),
        (Component::Router, "FISSION_RESOURCE_NAMESPACES", "fine,Not_A_Name"),
        (Component::Buildermgr, "FISSILE_TENANT_SELECTOR", "a in ("),
    ] {
        start_copy(&cluster, &scratch, component, variable, value).await?;
        let end = eventually(&format!("{component:?} to stop"), async || {
            let status = &scratch.get(POD, component.name()).await?["status"];
            let end = &status["containerStatuses"][0]["state"]["terminated"];
            ensure!(end.is_object(), "{status}");
            Ok(end.clone())
        })
        .await?;
        ensure!(end["exitCode"] != 0 && text(&end["message"]).contains(variable), "{end}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_process_accepts_spaces_empty_items_and_repeats_in_a_namespace_list() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let scratch = cluster.namespace("untidy").await?;
    let (variable, list) = ("FISSION_RESOURCE_NAMESPACES", " a, ,b,,a ,");
    start_copy(&cluster, &scratch, Component::Buildermgr, variable, list).await?;

    eventually("it to be live", async || {
        let pod = scratch.get(POD, Component::Buildermgr.name()).await?;
        let probe = async { Call::get(Pod::from(&pod).address(8080)?, "/healthz").send().await };
        let live = probe.await.is_ok_and(|answer| answer.status == 200);
        ensure!(live, "{}", pod["status"]["containerStatuses"]);
        Ok(())
    })
    .await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_chart_refuses_bad_values_by_name() -> Result<()> {
    let render =
        "helm template charts/fissile --namespace fission --kube-version 1.34.0 --values -";
    run_with_input(render, "{}").await?;
    for (values, name) in [
        (json!({"watchScope": "galaxy"}), "watchScope"),
        (json!({"tenantSelector": "a in (b"}), "tenantSelector"),
        (json!({"router": {"replica": 3}}), "replica"),
        (json!({"additionalFissionNamespaces": "fine,Not_A_Name"}), "additionalFissionNamespaces"),
        (json!({"defaultNamespace": "a", "functionNamespace": "a"}), "functionNamespace"),
    ] {
        let refusal = run_with_input(render, &values.to_string()).await.err();
        let refusal = refusal.map(|error| error.to_string()).unwrap_or_default();
        ensure!(refusal.contains(name), "{values} gave {refusal:?}");
    }
    Ok(())
}

/// Runs the component's pod once with one setting changed, under an account that has no rights.
async fn start_copy(
    cluster: &Cluster,
    scratch: &Namespace<'_>,
    component: Component,
    variable: &str,
    value: &str,
) -> Result<()> {
    let deployment = cluster.home.get(DEPLOYMENT, component.name()).await?;
    let pod = &deployment["spec"]["template"]["spec"];
    let mut container = pod["containers"][0].clone();

    let mut env = items(&container["env"]).to_vec();
    env.retain(|setting| setting["name"] != variable);
    env.push(json!({"name": variable, "value": value}));
    // The install's Secrets are not in this namespace.
    for setting in env.iter_mut().filter(|setting| setting["valueFrom"]["secretKeyRef"].is_object())
    {
        *setting = json!({"name": setting["name"], "value": "k".repeat(32)});
    }
    container["env"] = Value::from(env);
    let spec =
        json!({"restartPolicy": "Never", "containers": [container], "volumes": pod["volumes"]});
    // A new namespace gets its default account a moment later.
    eventually("the pod to be accepted", async || {
        scratch.apply(POD, component.name(), json!({"spec": spec})).await.map(drop)
    })
    .await
}
