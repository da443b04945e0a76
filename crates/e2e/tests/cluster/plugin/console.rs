//! `kubectl fissile console`, in Chromium. The scenarios are in `programs/console/`.

use anyhow::{Result, ensure};
use e2e::api::{ALIAS, FUNCTION, PACKAGE, TIMER, TOPIC_READER, WATCH_TRIGGER};
use e2e::api_keys;
use e2e::build::{HANG, producing};
use e2e::command::{Running, exit_and_output, run};
use e2e::{Cluster, Inbox, Namespace, ensure_eq, eventually, required};
use serde_json::json;

/// Markup that runs a script, wherever it is not escaped.
const MARKUP: &str = "<img src=x onerror=window.ran=1>";

/// Starts a console with these flags, and has the browser go through a scenario.
async fn browse(scenario: &str, flags: &str, arguments: &str) -> Result<()> {
    let mut console = Running::start(&format!("kubectl fissile console --no-open {flags}"))?;
    let url = console.next_line().await?;
    ensure!(url.starts_with("http://127.0.0.1:"), "{url}");
    let modules = format!("{}/node/node_modules", required("FISSILE_TOOLS")?);
    let program = format!("crates/e2e/programs/console/{scenario}.cjs");
    run(&format!("env NODE_PATH={modules} node {program} {url} {arguments}")).await.map(drop)
}

async fn browse_as(
    tenant: &Namespace<'_>,
    level: &str,
    scenario: &str,
    arguments: &str,
) -> Result<()> {
    tenant.grant(level).await?;
    let name = &tenant.name;
    browse(scenario, &format!("-n {name} --as {name}-{level}"), &format!("{name} {arguments}"))
        .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_editor_watches_calls_and_rolls_back_a_function() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("console").await?;
    let function = || tenant.function("orders").spec(json!({"requestsPerPod": 10}));
    function().code("first").release().await?.published().await?;
    let orders = function().code("second").release().await?;
    eventually("the second version", async || tenant.get(PACKAGE, "orders-v2-pkg").await).await?;
    for version in ["orders-v1", "orders-v2"] {
        let spec = json!({"functionName": "orders", "version": version});
        tenant.apply(ALIAS, "prod", json!({"spec": spec})).await?;
        tenant.reports(ALIAS, "prod", true, "Resolved").await?;
    }
    let secrets = json!({"secrets": [{"name": "stripe", "namespace": tenant.name}]});
    tenant.function("payments").spec(secrets).apply().await?;
    tenant.reports(FUNCTION, "payments", false, "SecretNotFound").await?;
    let routers = Vec::from_iter(
        cluster.routers().await?.iter().map(|it| format!("http://{it}{}", orders.path)),
    );
    ensure_eq!(routers.len(), 2);

    browse_as(&tenant, "edit", "function", &routers.join(" ")).await?;
    orders.answers_with("first").await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_editor_sees_triggers_builds_and_a_canary_and_redrives_a_dead_letter() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let tenant = cluster.tenant("console-all").await?;
    tenant.builder(json!({})).await?;
    tenant.set_policy(json!({"routes": 4, "parallelBuilds": 2})).await?;
    tenant.source_package("failing", &format!("echo '{MARKUP}'; exit 3")).await?;
    tenant.source_package("working", &producing("built")).await?;

    let tool = json!({"tool": {"description": MARKUP}});
    let mailer = inbox.function(&tenant, "mailer").spec(tool).deploy().await?;
    inbox.answer(|_| Some(422));
    let api = tenant.tenant_api().await?;
    let mut ids = Vec::new();
    for _ in 0..3 {
        let id = mailer.call().post(MARKUP).enqueue().await?;
        api.reaches(&id, "dead").await?;
        ids.push(id);
    }
    inbox.answer(|_| Some(200));
    mailer.protect(json!({"apiKeys": api_keys(&["shop"])})).await?;
    for (kind, name, mut spec) in [
        (TIMER, "yearly", json!({"cron": "@yearly"})),
        (TOPIC_READER, "mails", json!({"messageQueueType": "statestore", "topic": "mail"})),
        (WATCH_TRIGGER, "services", json!({"type": "SERVICE", "labelselector": {"app": "none"}})),
    ] {
        spec["functionref"] = json!({"type": "name", "name": "mailer"});
        tenant.apply(kind, name, json!({"spec": spec})).await?;
    }
    let (old, _new) =
        tokio::try_join!(tenant.function("cart").deploy(), tenant.function("new-cart").deploy())?;
    old.weigh(json!({"cart": 100, "new-cart": 0})).await?;
    let slowly = json!({"weightincrement": 20, "duration": "1h"});
    tenant.canary("next", ["cart", "cart", "new-cart"], slowly).await?;
    tokio::try_join!(tenant.built("working"), tenant.failed_build("failing", "BuildFailed"))?;
    tenant.source_package("running", HANG).await?;

    browse_as(&tenant, "edit", "resources", &ids.join(" ")).await?;
    for id in [&ids[0], &ids[2]] {
        api.reaches(id, "succeeded").await?;
    }
    api.dead_letters(0).await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_viewer_changes_nothing_and_no_other_page_gets_in() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (tenant, other) =
        tokio::try_join!(cluster.tenant("console-view"), cluster.namespace("console-other"))?;
    browse_as(&tenant, "view", "viewer", &other.name).await?;

    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let line = format!("kubectl fissile console --no-open --port {}", taken.local_addr()?.port());
    let (code, [_, error]) = exit_and_output(&line, "").await?;
    ensure!(code == 2 && error.contains("leave out --port"), "{error}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_operator_finds_a_tenant_and_sees_it_change() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (tenant, later) =
        tokio::try_join!(cluster.tenant("console-halted"), cluster.namespace("console-later"))?;
    tenant.set_policy(json!({"suspended": true})).await?;
    browse("operator", "", &format!("{} {}", tenant.name, later.name)).await
}
