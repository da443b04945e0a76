use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::api::{PACKAGE, TRIGGER};
use e2e::{Audit, Cluster, Component, ensure_eq, throughout};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_restart_keeps_every_pod_and_writes_only_leases() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let tenant = cluster.tenant("adopt").await?;
    tenant.pool(1).await?;
    let (function, pod) = tenant.function("f").warm().await?;
    tenant.warm_pods(1).await?;
    tenant.reports(PACKAGE, "f", true, "NoBuildRequired").await?;
    tenant.reports(TRIGGER, "f", true, "RouteAdmitted").await?;
    function.published().await?;
    cluster.quiet().await?;
    let (made, audit) = (tenant.made().await?, Audit::start()?);

    for component in Component::ALL {
        cluster.roll(component).await?;
    }
    cluster.settled().await?;
    tenant.in_phase("ACTIVE").await?;
    ensure_eq!(function.check().await?.pod, pod.name);

    throughout(Duration::from_secs(2), "only Leases are written", async || {
        let mut writes = audit.entries()?;
        writes.retain(|entry| entry.is_write() && entry.resource != "leases");
        ensure!(writes.is_empty(), "{writes:#?}");
        Ok(())
    })
    .await?;
    let entries = audit.entries()?;
    for component in Component::ALL {
        let mut own = entries.iter().filter(|entry| entry.user.ends_with(&component.account()));
        ensure!(own.any(|entry| entry.verb == "list"), "the audit log missed {component:?}");
    }
    ensure_eq!(tenant.made().await?, made);
    Ok(())
}
