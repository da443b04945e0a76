//! Usage records, as a tenant and an operator read them.

use anyhow::{Result, ensure};
use e2e::api::items;
use e2e::build::producing;
use e2e::{Cluster, ensure_eq, eventually, plugin};
use serde_json::{Value, json};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_tenant_reads_its_own_usage_and_an_operator_everybodys() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (tenant, other) = tokio::try_join!(cluster.tenant("usage"), cluster.tenant("no-usage"))?;
    tokio::try_join!(tenant.grant("view"), other.grant("view"), tenant.builder(json!({})))?;
    tenant.source_package("f", &format!("sleep 2; {}", producing("built"))).await?;
    let function = tenant.built_function("f", "built").deploy().await?;
    for status in [200, 200, 404, 500] {
        function
            .call()
            .query("sleep", 250)
            .query("status", status)
            .send()
            .await?
            .expect_status(status)?;
    }

    let rows = eventually("all of it to be recorded", async || {
        let rows = tenant.usage().await?;
        let sum = |field: &str| rows.iter().filter_map(|row| row[field].as_f64()).sum::<f64>();
        let least = [
            ("runSeconds", 1.0),
            ("podSeconds", 1.0),
            ("memoryMebibyteSeconds", 16.0),
            ("buildSeconds", 1.0),
            ("storedBytes", 1.0),
        ];
        ensure!(
            sum("calls") == 4.0 && least.iter().all(|(field, least)| sum(field) >= *least),
            "{rows:?}"
        );
        Ok(rows)
    })
    .await?;
    let own = |row: &&Value| row["function"] == "f" && row["namespace"] == tenant.name;
    ensure_eq!(rows.iter().find(own).map(|row| &row["errors"]), Some(&json!(2)));
    let csv = tenant.plugin_as("view", "usage --by total -o csv").await?;
    ensure!(csv.starts_with("start,namespace,") && csv.contains(",f,4,2,"), "{csv}");
    ensure!(tenant.plugin_as("view", "usage").await?.contains("CALLS"));

    ensure_eq!(other.usage().await?, [] as [Value; 0]);
    let (code, _) = e2e::command::exit_and_output(
        &format!("kubectl fissile usage -A --as {}-view", other.name),
        "",
    )
    .await?;
    ensure!(code != 0, "a tenant read the usage of all");
    let (_, all) = plugin("usage -A --by total").await?;
    ensure_eq!(items(&all["items"]).iter().find(own).map(|row| &row["calls"]), Some(&json!(4)));
    Ok(())
}
