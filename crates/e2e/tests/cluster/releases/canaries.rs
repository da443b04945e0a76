//! CanaryConfigs.

use anyhow::{Result, ensure};
use e2e::api::{ALIAS, CANARY, FUNCTION};
use e2e::{Cluster, FAIL_TO_LOAD, Inbox, ensure_eq, eventually};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_good_function_gets_all_calls_and_only_after_enough_of_them() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("canary").await?;
    tenant.canary("c", ["f", "f", "g"], json!({})).await?;
    tenant.has_condition(CANARY, "c", "Progressing", "TriggerNotFound").await?;
    let old = tenant.function("f").code("code").deploy().await?;
    tenant.function("g").code("code 2").deploy().await?;
    tenant.why_names("g", ["canary", "TriggerNotWeighted", "CanaryConfig's spec"]).await?;
    old.weigh(json!({"f": 100, "g": 0})).await?;
    eventually("the first step to lack calls", async || {
        let seen = tenant.has_condition(CANARY, "c", "Progressing", "InProgress").await?;
        ensure_eq!(seen, "at 50 %, 0 of 0 calls of g failed; a step is judged on at least 5 calls");
        Ok(())
    })
    .await?;
    ensure_eq!(old.weights().await?, json!({"f": 50, "g": 50}));

    let traffic = old.traffic(20).await?;
    let seen = tenant.canary_ends("c", "succeeded").await?;
    ensure!(seen.starts_with("at 100 %, 0 of "), "{seen}");
    ensure_eq!(old.weights().await?, json!({"f": 0, "g": 100}));
    traffic.stop().await?.expect_no_failure()
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_function_that_fails_only_in_the_last_step_is_rolled_back() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let tenant = cluster.tenant("last-step").await?;
    let old = tenant.function("f").deploy().await?;
    inbox.function(&tenant, "g").deploy().await?;
    inbox.answer(|_| Some(400));
    old.weigh(json!({"f": 1, "g": 0})).await?;
    tenant.canary("c", ["f", "f", "g"], json!({"weightincrement": 100})).await?;
    let _traffic = old.traffic(20).await?;
    let seen = tenant.canary_ends("c", "failed").await?;
    ensure!(seen.starts_with("at 100 %") && seen.ends_with("more than 10 %"), "{seen}");
    ensure_eq!(old.weights().await?, json!({"f": 100, "g": 0}));
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_function_that_cannot_load_or_is_deleted_fails_its_canary_and_no_call() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("bad-canary").await?;
    let (old, _) = tenant.function("f").warm().await?;
    tenant.function("g").code(FAIL_TO_LOAD).deploy().await?;
    old.weigh(json!({"f": 100, "g": 0})).await?;
    let traffic = old.traffic(20).await?;
    tenant.canary("broken", ["f", "f", "g"], json!({"weightincrement": 100})).await?;
    tenant.canary_ends("broken", "failed").await?;

    for name in ["edited", "deleted"] {
        tenant.canary(name, ["f", "f", "g"], json!({"duration": "1h"})).await?;
        tenant.has_condition(CANARY, name, "StepRecorded", "Observing").await?;
        if name == "edited" {
            old.weigh(json!({"f": 100, "g": 0})).await?;
            ensure_eq!(
                tenant.canary_ends(name, "aborted").await?,
                "something else changed the weight of g from 50 to 0"
            );
        }
    }
    tenant.delete(FUNCTION, "g").await?;
    ensure_eq!(tenant.canary_ends("deleted", "failed").await?, "g was deleted");
    traffic.flows(10).await?;
    traffic.stop().await?.expect_no_failure()
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn a_canary_moves_an_alias_to_a_new_version() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("alias-canary").await?;
    let function = tenant.function("f").code("code").release().await?;
    tenant.function("f").code("code 2").release().await?;
    tenant.alias("prod", json!({"version": "f-v1"})).await?;
    function.route_to(json!({"type": "name", "name": "f", "alias": "prod"})).await?;
    function.answers_with("code").await?;
    let traffic = function.traffic(20).await?;
    tenant.canary("c", ["f", "f-v1", "f-v2"], json!({})).await?;
    tenant.canary_ends("c", "succeeded").await?;
    ensure_eq!(
        tenant.get(ALIAS, "prod").await?["spec"],
        json!({"functionName": "f", "version": "f-v2"})
    );
    function.answers_with("code 2").await?;
    traffic.stop().await?.expect_no_failure()
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn earlier_code_does_not_pass_for_new_code_and_a_mistaken_canary_blocks_no_other()
-> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("stand-in").await?;
    let old = tenant.function("f").code("code").deploy().await?;
    tenant.function("g").code("code 2").release().await?.code(FAIL_TO_LOAD).apply().await?;
    tenant.reports(FUNCTION, "g", false, "LoadFailed").await?;
    old.weigh(json!({"f": 100, "g": 0})).await?;
    tenant.canary("typo", ["f", "f", "g"], json!({"failureThreshold": 5})).await?;
    let message = tenant.has_condition(CANARY, "typo", "Progressing", "InvalidSpec").await?;
    ensure!(message.starts_with("spec.failureThreshold"), "{message}");
    tenant.canary("mistaken", ["f", "other", "g"], json!({})).await?;
    tenant.has_condition(CANARY, "mistaken", "Progressing", "TriggerNotWeighted").await?;

    let traffic = old.traffic(20).await?;
    tenant.canary("right", ["f", "f", "g"], json!({})).await?;
    ensure_eq!(tenant.canary_ends("right", "failed").await?, "g cannot load: LoadFailed");
    traffic.stop().await?.expect_no_failure()
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_canary_waits_for_its_new_functions_build() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("canary-build").await?;
    tenant.builder(json!({})).await?;
    let old = tenant.function("f").deploy().await?;
    tenant.source_package("g", e2e::build::HANG).await?;
    tenant.built_function("g", "never").apply().await?;
    tenant.reports(FUNCTION, "g", false, "PackageNotReady").await?;
    old.weigh(json!({"f": 100, "g": 0})).await?;
    tenant.canary("c", ["f", "f", "g"], json!({})).await?;
    tenant.has_condition(CANARY, "c", "Progressing", "BuildRunning").await?;
    ensure_eq!(old.weights().await?, json!({"f": 100, "g": 0}));
    Ok(())
}
