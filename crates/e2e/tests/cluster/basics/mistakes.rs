//! What a new user gets wrong is named at once, by kubectl, a condition or `why`.

use anyhow::{Result, ensure};
use e2e::api::{CONFIG_MAP, FUNCTION, SECRET, TIMER, TRIGGER, items, text};
use e2e::command::exit_and_output;
use e2e::{Cluster, Namespace, ensure_eq, eventually};
use serde_json::{Value, json};

/// What kubectl warns of, whether or not another policy refuses the object.
async fn warnings(tenant: &Namespace<'_>, kind: &str, spec: &Value) -> Result<String> {
    let version = if kind == "RoutePolicy" { "fissile.io/v1" } else { "fission.io/v1" };
    let object =
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": "x"}, "spec": spec});
    let line = format!("kubectl create -n {} --dry-run=server --filename -", tenant.name);
    let (_, [_, stderr]) = exit_and_output(&line, &object.to_string()).await?;
    Ok(stderr.lines().filter(|line| line.starts_with("Warning:")).collect())
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn kubectl_warns_of_unknown_fields_in_every_kind_and_of_mistaken_routes() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("warned").await?;
    let route =
        |path: &str| json!({"relativeurl": path, "methods": ["GET"], "functionref": {"name": "f"}});
    let version = json!({"functionName": "f", "sequence": 1, "snapshott": 1});
    for (kind, spec, expected) in [
        ("Environment", json!({"runtime": {"imag": "x"}}), "spec.runtime.imag"),
        (
            "Package",
            json!({"deployment": {"checksum": {"summ": "x"}}}),
            "spec.deployment.checksum.summ",
        ),
        ("Function", json!({"configMaps": [{"name": "c"}]}), "spec.configMaps"),
        (
            "Function",
            json!({"secrets": [{"name": "a"}, {"name": "b", "path": "p"}]}),
            "spec.secrets[].path",
        ),
        ("FunctionVersion", version, "spec.snapshott"),
        ("FunctionAlias", json!({"function": "f"}), "spec.function"),
        ("CanaryConfig", json!({"newFunction": "f"}), "spec.newFunction"),
        ("TimeTrigger", json!({"schedule": "@daily"}), "spec.schedule"),
        ("MessageQueueTrigger", json!({"topik": "t"}), "spec.topik"),
        ("KubernetesWatchTrigger", json!({"kind": "pod"}), "spec.kind"),
        ("RoutePolicy", json!({"apiKeys": [{"key": "k"}]}), "spec.apiKeys[].key"),
        ("HTTPTrigger", json!({"relativeurl": "/a", "auth": true}), "without effect: spec.auth"),
        ("HTTPTrigger", json!({"relativeurl": "/a", "methods": []}), "as in `methods: [GET]`"),
        ("HTTPTrigger", route("/orders/:id"), "Write a variable as {id}"),
        ("HTTPTrigger", route("/orders/*"), "use spec.prefix"),
    ] {
        eventually(&format!("a warning for the {kind} {spec}"), async || {
            let warnings = warnings(&tenant, kind, &spec).await?;
            ensure!(warnings.contains(expected), "it is {warnings:?}");
            Ok(())
        })
        .await?;
    }
    let as_the_cli_writes = json!({"prefix": "/a", "method": "GET", "methods": null, "newer": "", "ingressconfig": null});
    for spec in [route("/orders/{id:[0-9]*}/items:count"), as_the_cli_writes] {
        ensure_eq!(warnings(&tenant, "HTTPTrigger", &spec).await?, "");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn why_names_a_dangling_trigger_an_unknown_field_and_a_mistaken_route() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("mistaken").await?;
    let path = tenant.function("hello").deploy().await?.path;
    tenant.trigger("hello", "helo", json!({"prefix": path})).await?;
    let detail = tenant.why_names("hello", ["trigger", "NoTrigger", "write hello in"]).await?;
    ensure!(detail.contains("HTTPTrigger hello names Function helo"), "{detail}");

    tenant.trigger("hello", "hello", json!({"prefix": path, "methods": []})).await?;
    tenant.why_names("hello", ["route", "NoMethods", "methods: [GET]"]).await?;
    tenant.trigger("hello", "hello", json!({"prefix": format!("{path}/:id")})).await?;
    tenant.why_names("hello", ["route", "LiteralSegment", "{id}"]).await?;
    tenant.patch(TRIGGER, "hello", json!({"spec": {"auth": "basic"}})).await?;
    let detail = tenant.why_names("hello", ["fields", "UnknownField", "RoutePolicy"]).await?;
    ensure!(detail.contains("spec.auth"), "{detail}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_missing_secret_or_config_map_shows_with_no_call_and_no_pod() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("unstarted").await?;
    let absent = json!([{"name": "absent", "namespace": tenant.name}]);
    let function = tenant.function("f").environment("late").spec(json!({"secrets": absent}));
    let function = function.apply().await?;
    tenant.reports(FUNCTION, "f", false, "EnvironmentNotFound").await?;
    tenant.environment("late", json!({"poolsize": 0})).await?;
    tenant.reports(FUNCTION, "f", false, "SecretNotFound").await?;
    tenant.apply(SECRET, "absent", json!({})).await?;
    tenant.reports(FUNCTION, "f", true, "Available").await?;

    let function = function.spec(json!({"configmaps": absent})).apply().await?;
    tenant.reports(FUNCTION, "f", false, "ConfigMapNotFound").await?;
    tenant.apply(CONFIG_MAP, "absent", json!({})).await?;
    tenant.reports(FUNCTION, "f", true, "Available").await?;
    ensure_eq!(function.pods().await?.len(), 0);

    tenant
        .function("g")
        .spec(json!({"secrets": [{"name": "other", "namespace": tenant.name}]}))
        .verified()
        .apply()
        .await?;
    tenant.reports(FUNCTION, "g", false, "SecretNotFound").await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_timer_shows_its_last_result_and_next_run_with_no_write_for_each_tick() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("last-run").await?;
    let (function, _) = tenant.function("f").warm().await?;
    let timer = |subpath: &str| {
        let function = json!({"type": "name", "name": "f"});
        json!({"spec": {"cron": "* * * * * *", "functionref": function, "subpath": subpath}})
    };
    tenant.apply(TIMER, "t", timer("/?id=tick&status=500")).await?;
    let detail = tenant.why_names("f", ["timer", "LastRunFailed", "invoke"]).await?;
    ensure!(detail.contains("with 500") && detail.contains("the next run is at 20"), "{detail}");

    let written = tenant.reports(TIMER, "t", true, "CronRegistered").await?;
    // The function counts each look as one more call with the timer's id.
    let seen = async || anyhow::Ok(function.call().query("id", "tick").echo().await?.seen);
    let mut without_ticks = seen().await?;
    eventually("three more ticks", async || {
        without_ticks += 1;
        ensure!(seen().await? >= without_ticks + 3, "there were fewer");
        Ok(())
    })
    .await?;
    ensure_eq!(
        tenant.get(TIMER, "t").await?["metadata"]["resourceVersion"],
        written["metadata"]["resourceVersion"]
    );

    tenant.apply(TIMER, "t", timer("/")).await?;
    tenant.has_condition(TIMER, "t", "LastRunSucceeded", "Succeeded").await?;
    let (code, answer) = tenant.why("f").await?;
    let shows_it =
        |link: &Value| link["link"] == "timer" && text(&link["detail"]).contains("with 200");
    ensure!(code == 0 && items(&answer["links"]).iter().any(shows_it), "{answer}");
    Ok(())
}
