//! `kubectl fissile logs`, with a viewer's rights.

use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::command::Running;
use e2e::{Cluster, Executor, FAIL_TO_LOAD, Namespace, ensure_eq, eventually};
use serde_json::json;
use tokio::time::timeout;

/// Waits until the log's lines, without their times and pods, are as wanted.
async fn has_lines(
    tenant: &Namespace<'_>,
    arguments: &str,
    wanted: impl Fn(&[&str]) -> bool,
) -> Result<()> {
    eventually("the log", async || {
        let log = tenant.plugin_as("view", &format!("logs {arguments}")).await?;
        ensure!(
            wanted(&Vec::from_iter(log.lines().filter_map(|line| line.splitn(3, ' ').nth(2)))),
            "it is {log:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_lines_of_all_pods_come_in_order_and_once_even_after_the_pods_have_gone() -> Result<()>
{
    let cluster = Cluster::shared().await?;
    let (tenant, other) = tokio::try_join!(cluster.tenant("logs"), cluster.tenant("no-logs"))?;
    tokio::try_join!(tenant.grant("view"), other.grant("view"), other.function("f").apply())?;
    let function = tenant.function("f").spec(json!({"idletimeout": 2})).deploy().await?;
    let mut follower =
        Running::start(&format!("kubectl fissile logs f -f -n {0} --as {0}-view", tenant.name))?;
    for line in ["first", "second"] {
        function.has_no_pods().await?;
        function.call().query("print", line).echo().await?;
        let followed = timeout(Duration::from_secs(60), follower.next_line()).await??;
        ensure!(followed.ends_with(line), "{followed}");
    }
    function.call().query("print", "third").echo().await?;
    has_lines(&tenant, "f", |lines| lines == ["first", "second", "third"]).await?;
    has_lines(&tenant, "f --request-id second --since 1h", |lines| lines == ["second"]).await?;
    ensure_eq!(tenant.plugin_as("view", "logs f --since 2999-01-01").await?, "");
    ensure_eq!(other.plugin_as("view", "logs f").await?, "");
    ensure!(
        format!("{:?}", tenant.plugin_as("view", "logs g").await)
            .contains("there is no Function g")
    );
    Ok(())
}

e2e::test_on!(a_crash_and_a_failed_load_leave_their_logs: poolmgr, newdeploy);

async fn a_crash_and_a_failed_load_leave_their_logs(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("crash-logs").await?;
    tenant.grant("view").await?;
    let function = tenant.function("f").on(executor).deploy().await?;
    function.heals().await?;
    function.call().query("print", "dying").query("exit", true).send().await?.expect_status(500)?;
    let has_cause = |lines: &[&str]| {
        lines.iter().any(|it| it.starts_with("[fissile]") && it.contains("code 1"))
    };
    has_lines(&tenant, "f", |lines| {
        lines.iter().filter(|it| **it == "dying").count() == 1 && has_cause(lines)
    })
    .await?;
    why_prints(&tenant, "f", &["code 1", "\n  dying\n"]).await?;

    tenant.function("g").on(executor).code(FAIL_TO_LOAD).verified().apply().await?;
    has_lines(&tenant, "g", |lines| lines.contains(&FAIL_TO_LOAD)).await?;
    why_prints(&tenant, "g", &[&format!("\n  {FAIL_TO_LOAD}\n")]).await
}

async fn why_prints(tenant: &Namespace<'_>, function: &str, parts: &[&str]) -> Result<()> {
    eventually("`why` to print the kept log", async || {
        let (_, [answer, _]) =
            tenant.kubectl_as("view", &format!("fissile why {function}")).await?;
        ensure!(parts.iter().all(|part| answer.contains(part)), "{answer}");
        Ok(())
    })
    .await
}
