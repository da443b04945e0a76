//! Code is loaded as soon as it changes, and code that cannot load takes nothing down.

use anyhow::{Result, ensure};
use e2e::api::{FUNCTION, POD, TRIGGER};
use e2e::{Cluster, Executor, FAIL_TO_LOAD, ensure_eq, test_on};
use serde_json::json;

test_on!(the_last_code_that_loaded_stays_startable: poolmgr, newdeploy);
async fn the_last_code_that_loaded_stays_startable(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("fallback").await?;
    let with = |code: &str| tenant.function("f").on(executor).code(code).verified();
    let good = with("good").release().await?;
    let loaded = good.pod().await?;
    ensure_eq!(good.check().await?.calls, 1);

    with(FAIL_TO_LOAD).apply().await?;
    let message = tenant.has_condition(FUNCTION, "f", "RolledOut", "Blocked").await?;
    ensure!(
        message.contains("of version f-v1 serves, because the current code cannot: "),
        "{message}"
    );
    ensure_eq!(good.check().await?.pod, loaded.name);
    tenant.delete(POD, &loaded.name).await?;
    good.leaves(&loaded.name).await?;
    ensure_eq!(tenant.why("f").await?.0, 1);

    with("mended").release().await?.check().await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_sleeping_pool_is_not_woken_to_load_new_code() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("deferred").await?;
    tenant.pool(1).await?;
    tenant.sleep_after(e2e::ENVIRONMENT, "2s").await?;
    let function = tenant.function("f").spec(json!({"idletimeout": 1})).release().await?;
    function.has_no_pods().await?;
    tenant.asleep(e2e::ENVIRONMENT).await?;
    let function = function.code("second").apply().await?;
    let message = tenant.has_condition(FUNCTION, "f", "RolledOut", "NotLoaded").await?;
    ensure!(message.contains("its pool was asleep"), "{message}");
    ensure_eq!(tenant.pods("").await?, []);
    function.check().await?;
    tenant.has_condition(FUNCTION, "f", "RolledOut", "RolledOut").await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_function_that_cannot_load_or_is_deleted_gives_its_share_to_the_others() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("shares").await?;
    let (function, _) = tenant.function("f").warm().await?;
    let other = tenant.function("g").code(FAIL_TO_LOAD).deploy().await?;
    let traffic = function.traffic(20).await?;
    function.weigh(json!({"f": 10, "g": 90})).await?;
    let message = tenant.has_condition(TRIGGER, "f", "Degraded", "FunctionCannotLoad").await?;
    ensure!(message.starts_with("Function g cannot load (LoadFailed)"), "{message}");
    tenant.why_names("f", ["weights", "FunctionCannotLoad", "mend that function"]).await?;
    traffic.flows(10).await?;

    let other = other.code(format!("{} too", function.code)).apply().await?;
    tenant.has_condition(TRIGGER, "f", "Degraded", "AsWeighted").await?;
    function.answers_with(&other.code).await?;
    tenant.delete(FUNCTION, "g").await?;
    tenant.has_condition(TRIGGER, "f", "Degraded", "FunctionNotFound").await?;
    tenant.reports(TRIGGER, "f", true, "RouteAdmitted").await?;
    traffic.flows(10).await?;
    traffic.stop().await?.expect_no_failure()
}
