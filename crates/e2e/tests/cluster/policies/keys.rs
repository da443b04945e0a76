//! API keys, and what a policy does when it is missing, invalid or contested.

use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::api::{FUNCTION, ROUTE_POLICY, TRIGGER};
use e2e::{Call, Cluster, api_keys, ensure_eq, throughout, within};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_tenant_creates_a_key_and_revokes_it() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("keys").await?;
    let function = tenant.function("f").deploy().await?;
    tokio::try_join!(tenant.grant("edit"), tenant.grant("view"))?;
    let key = tenant.plugin_as("edit", "key create ci --policy default").await?;
    let other = tenant.plugin_as("edit", "key create laptop").await?;
    tenant.reports(ROUTE_POLICY, "default", true, "Available").await?;
    let listed = tenant.plugin_as("view", "key list").await?;
    let stored = tenant.get(ROUTE_POLICY, "default").await?.to_string();
    ensure!(listed.contains("laptop") && !(listed + &stored).contains(&key), "{stored}");
    ensure!(tenant.plugin_as("view", "key create mine").await.is_err());

    let upgrade = |call: Call| {
        call.query("upgrade", true).header("connection", "upgrade").header("upgrade", "websocket")
    };
    function.has_policy("default").await?;
    for call in [
        function.call(),
        function.call().key("guess"),
        function.call().asynchronous(),
        upgrade(function.call()),
    ] {
        let answer = call.send().await?;
        ensure!(answer.expect_status(401)?.header("www-authenticate").starts_with("ApiKey "));
    }
    ensure_eq!(function.pods().await?, []);

    cluster.routers_answer(|| function.call().key(&other), 200).await?;
    let forged = function
        .call()
        .header("x-fissile-principal", "root")
        .header("x-fissile-principal-claims", "{}");
    let echo = forged.key(&key).echo().await?;
    let seen = [
        "x-fissile-principal",
        "x-fissile-principal-type",
        "x-fissile-principal-claims",
        "x-api-key",
    ];
    ensure_eq!(seen.map(|name| echo.header(name)), ["ci", "api-key", "", ""]);
    let id = function.call().key(&key).enqueue().await?;
    tenant.tenant_api().await?.reaches(&id, "succeeded").await?;
    let mut socket =
        TokioIo::new(hyper::upgrade::on(upgrade(function.call().key(&key)).open().await?).await?);
    socket.write_u8(7).await?;
    ensure_eq!(socket.read_u8().await?, 7);

    tenant.plugin_as("edit", "key revoke ci").await?;
    cluster.routers_answer(|| function.call().key(&key), 401).await?;
    ensure!(timeout(Duration::from_secs(30), socket.read_u8()).await?.is_err(), "it stayed open");
    function.call().key(&other).echo().await?;

    tenant.plugin_as("edit", "key revoke laptop").await?;
    cluster.routers_answer(|| function.call().key(&other), 401).await?;
    function.call().send().await?.expect_status(401).map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_route_is_closed_while_its_policy_is_missing_or_invalid() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("closed").await?;
    let function = tenant.function("f").deploy().await?;
    let forged = function.call().header("x-fissile-principal", "root").echo().await?;
    ensure_eq!(forged.header("x-fissile-principal"), "");

    function.name_policy("staff").await?;
    cluster.routers_answer(|| function.call(), 403).await?;
    function.call().send().await?.expect_failure(403, "router", "route_closed")?;
    tenant.why_names("f", ["trigger", "PolicyNotFound", "create that RoutePolicy"]).await?;

    tenant.route_policy("staff", json!({"allowedAddresses": ["1::2::3"]})).await?;
    let cause = tenant.has_condition(ROUTE_POLICY, "staff", "Ready", "InvalidSpec").await?;
    ensure!(cause.contains("1::2::3"), "{cause}");
    tenant.reports(TRIGGER, "f", false, "PolicyInvalid").await?;
    function.call().send().await?.expect_failure(403, "router", "route_closed")?;

    let jwt = json!({"issuer": "https://issuer.test", "audiences": ["shop"]});
    tenant.route_policy("staff", json!({"jwt": jwt})).await?;
    tenant.reports(ROUTE_POLICY, "staff", false, "IssuerNotAllowed").await?;
    function.call().bearer("a.b.c").send().await?.expect_status(403)?;

    tenant.route_policy("staff", json!({"maxBodyBytes": 1})).await?;
    cluster.routers_answer(|| function.call(), 200).await?;
    tenant.delete(ROUTE_POLICY, "staff").await?;
    cluster.routers_answer(|| function.call(), 403).await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn another_tenant_cannot_take_a_protected_route() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (owner, thief) = tokio::try_join!(cluster.tenant("owner"), cluster.tenant("thief"))?;
    let (own, trap) = tokio::try_join!(owner.function("f").deploy(), thief.function("f").deploy())?;
    own.protect(json!({"apiKeys": api_keys(&["secret"])})).await?;
    owner.has_condition(TRIGGER, "f", "Protected", "CredentialRequired").await?;

    let inner = format!("{}/orders", own.path);
    thief.trigger("same", "f", json!({"prefix": own.path})).await?;
    thief.trigger("inner", "f", json!({"relativeurl": inner})).await?;
    thief.trigger("host", "f", json!({"prefix": own.path, "host": "shop.test"})).await?;
    thief.trigger("last", "f", json!({"prefix": format!("{}-last", trap.path)})).await?;
    cluster
        .routers_answer(|| Call::get(cluster.router, &format!("{}-last", trap.path)), 200)
        .await?;
    let calls =
        || [own.call(), Call::get(cluster.router, &inner), own.call().header("host", "shop.test")];
    for call in calls() {
        ensure_eq!(call.key("secret").echo().await?.code, own.code);
    }
    for call in calls() {
        call.key("revoked").send().await?.expect_status(401)?;
    }

    owner.delete(FUNCTION, "f").await?;
    within(Duration::from_secs(60), "the function to go", async || {
        own.call().key("secret").send().await?.expect_status(404).map(drop)
    })
    .await?;
    throughout(Duration::from_secs(2), "no key reaches the other tenant", async || {
        for call in calls() {
            ensure!(!call.key("secret").send().await?.text().contains(&trap.code));
        }
        Ok(())
    })
    .await
}
