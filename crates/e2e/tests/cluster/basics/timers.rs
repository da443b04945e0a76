use std::time::Instant;

use anyhow::{Result, ensure};
use e2e::api::TIMER;
use e2e::{Cluster, ensure_eq, eventually};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn two_routers_fire_each_tick_once() -> Result<()> {
    let cluster = Cluster::shared().await?;
    ensure_eq!(cluster.routers().await?.len(), 2);
    let tenant = cluster.tenant("timer").await?;
    let timer = |cron: &str| {
        let function = json!({"type": "name", "name": "f"});
        json!({"spec": {"cron": cron, "functionref": function, "subpath": "/?id=tick"}})
    };
    tenant.apply(TIMER, "t", timer("61 * * * *")).await?;
    tenant.reports(TIMER, "t", false, "InvalidCron").await?;
    tenant.apply(TIMER, "t", timer("@every 1000h")).await?;
    tenant.reports(TIMER, "t", false, "FunctionNotFound").await?;
    let (function, _) = tenant.function("f").warm().await?;

    let start = Instant::now();
    tenant.apply(TIMER, "t", timer("* * * * * *")).await?;
    tenant.reports(TIMER, "t", true, "CronRegistered").await?;
    // The function counts each look as one more call with the timer's id.
    let mut looks = 0;
    let ticks = eventually("six ticks", async || {
        looks += 1;
        let ticks = function.call().query("id", "tick").echo().await?.seen.saturating_sub(looks);
        ensure!(ticks >= 6, "there were {ticks}");
        Ok(ticks as u64)
    })
    .await?;
    ensure!(ticks <= start.elapsed().as_secs() + 1, "{ticks} ticks in {:?}", start.elapsed());
    Ok(())
}
