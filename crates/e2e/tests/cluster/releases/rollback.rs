//! `kubectl fissile versions` and `rollback`, with a tenant's rights.

use anyhow::{Context, Result, ensure};
use e2e::api::{ALIAS, FUNCTION, JOB, PACKAGE, items};
use e2e::build::producing;
use e2e::{Cluster, Executor, FAIL_TO_LOAD, Namespace, ensure_eq, eventually, test_on};
use serde_json::{Value, json};

async fn plugin(tenant: &Namespace<'_>, arguments: &str) -> Result<Value> {
    let (code, [stdout, stderr]) =
        tenant.kubectl_as("edit", &format!("fissile {arguments} -o json")).await?;
    ensure!(code == 0, "it exited with {code}: {stdout}{stderr}");
    serde_json::from_str(&stdout).context(stdout)
}

test_on!(a_function_returns_to_an_earlier_version_with_no_failed_call: poolmgr, newdeploy, container);
async fn a_function_returns_to_an_earlier_version_with_no_failed_call(
    executor: Executor,
) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("rollback").await?;
    tenant.grant("edit").await?;
    let with = |code: &str| tenant.function("f").code(code).on(executor);
    let first = with("code").release().await?;
    let traffic = first.traffic(10).await?;
    with("code 2").spec(json!({"requestsPerPod": 33, "idletimeout": 7000})).release().await?;
    let listed = plugin(&tenant, "versions f").await?;
    let states = items(&listed["versions"]).iter().map(|it| json!([it["sequence"], it["current"]]));
    ensure_eq!(Value::from_iter(states), json!([[1, false], [2, true]]));

    let report = plugin(&tenant, "rollback f").await?;
    ensure_eq!(report["version"], "f-v1");
    let is_warned = report["warnings"].to_string().contains("Edits of Package f have no effect");
    ensure_eq!(is_warned, executor != Executor::Container);
    first.check().await?;
    let spec = tenant.get(FUNCTION, "f").await?["spec"].take();
    ensure_eq!([&spec["requestsPerPod"], &spec["idletimeout"]], [32, 7000]);
    ensure_eq!(plugin(&tenant, "rollback f --to 1").await?["changed"], false);
    tenant.patch(FUNCTION, "f", json!({"spec": {"requestsPerPod": 34}})).await?;
    plugin(&tenant, "rollback f --to 1").await?;
    ensure_eq!(tenant.get(FUNCTION, "f").await?["spec"], spec);
    traffic.flows(10).await?;
    traffic.stop().await?.expect_no_failure()
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn code_that_does_not_load_is_skipped_and_a_gitops_tool_is_named() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("undone").await?;
    tenant.grant("edit").await?;
    let good = tenant.function("f").release().await?;
    tenant.function("f").code(FAIL_TO_LOAD).verified().apply().await?;
    tenant.has_condition(FUNCTION, "f", "RolledOut", "Blocked").await?;
    let listed = plugin(&tenant, "versions f --publish").await?;
    let states =
        items(&listed["versions"]).iter().map(|it| json!([it["fallback"], it["loadFailed"]]));
    ensure_eq!(Value::from_iter(states), json!([[true, false], [false, true]]));
    tenant.apply(ALIAS, "next", json!({"spec": {"functionName": "f", "version": "f-v2"}})).await?;
    tenant.reports(ALIAS, "next", false, "LoadFailed").await?;
    tenant.delete(ALIAS, "next").await?;
    tenant.function("f").code("wrong").release().await?;
    let label = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}});
    tenant.patch(PACKAGE, "f", label).await?;

    let report = plugin(&tenant, "rollback f").await?;
    ensure!(
        report["version"] == "f-v1"
            && report["warnings"].to_string().contains("Flux manages Package f"),
        "{report}"
    );
    good.check().await?;
    let (code, [_, stderr]) = tenant.kubectl_as("edit", "fissile rollback f --to 9").await?;
    ensure!(code == 2 && stderr.contains("the versions are: 1, 2, 3"), "{stderr}");
    let (code, [stdout, _]) = tenant.kubectl_as("edit", "fissile rollback f --to 2").await?;
    ensure!(code == 1 && stdout.contains("but that does not serve"), "{stdout}");
    good.check().await?;

    let h2c = json!({"metadata": {"annotations": {"fissile.io/protocol": "h2c"}}});
    tenant.patch(FUNCTION, "f", h2c).await?;
    let warnings = plugin(&tenant, "rollback f --to 1 --no-wait").await?["warnings"].to_string();
    ensure!(warnings.contains("fissile.io/protocol=http1"), "{warnings}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn built_code_returns_with_no_build_and_an_alias_returns_to_what_it_left() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("no-rebuild").await?;
    tokio::try_join!(tenant.grant("edit"), tenant.builder(json!({})))?;
    for code in ["first", "second"] {
        tenant.source_package("f", &producing(code)).await?;
        tenant.built("f").await?;
        tenant.built_function("f", code).release().await?.check().await?;
    }
    tenant.has_no_builds().await?;
    plugin(&tenant, "rollback function/f --to f-v1").await?;
    tenant.built_function("f", "first").check().await?;
    ensure_eq!(tenant.list(JOB, "").await?.len(), 0);

    tenant.alias("prod", json!({"version": "f-v2"})).await?;
    tenant
        .alias("prod", json!({"version": "f-v1", "weight": 90, "secondaryVersion": "f-v2"}))
        .await?;
    for version in ["f-v1", "f-v2"] {
        plugin(&tenant, "rollback prod").await?;
        ensure_eq!(
            tenant.get(ALIAS, "prod").await?["spec"],
            json!({"functionName": "f", "version": version})
        );
    }
    eventually("the alias to call the second version", async || {
        let (_, [stdout, stderr]) = tenant.kubectl_as("edit", "fissile invoke f:prod").await?;
        ensure!(stdout.contains("second"), "{stdout}{stderr}");
        Ok(())
    })
    .await
}
