//! The time from saving a file under `deploy --watch` until its code answers.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use e2e::{Pod, command::Running, eventually};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::{Bench, fleet::NAME, load::Connection, processes::quiet, report::Target};

const TENANT: &str = "t0";
const POOL: usize = 2;
const EDITS: usize = 15;
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn run(bench: &Bench) -> Result<()> {
    let (path, folder) = (bench.add_serving_tenant(TENANT, POOL).await?, TempDir::new()?);
    let file = folder.path().join("code");
    fs::write(&file, "first")?;
    let mut watch = Running::start(&format!(
        "kubectl fissile deploy {NAME} -n {TENANT} --watch --code {}",
        file.display()
    ))?;
    watch.next_line().await?;
    let (mut live, mut reported) = (Vec::new(), Vec::new());
    for edit in 0..EDITS {
        eventually("a full pool", async || {
            let pods = bench.api.list("pods", TENANT, "managed=true").await?;
            ensure!(pods.iter().filter(|pod| Pod::from(*pod).ready).count() == POOL);
            Ok(())
        })
        .await?;
        quiet().await?;
        let (code, mut connection) =
            (format!("edit {edit}"), Connection::open(bench.router).await?);
        let began = Instant::now();
        fs::write(&file, &code)?;
        while connection.send("GET", &path).await?.1 != code {
            ensure!(began.elapsed() < TIMEOUT, "{code} is never served");
            sleep(POLL_INTERVAL).await;
        }
        live.push(began.elapsed().as_secs_f64() * 1e3);
        tokio::time::timeout(TIMEOUT, watch.next_line()).await??;
        reported.push(began.elapsed().as_secs_f64() * 1e3);
    }
    bench.report.add(
        "a save under deploy --watch, to its first answer (ms)",
        &live,
        &[],
        Target::AtMost(1000.0),
    )?;
    bench.report.add(
        "the same, until the command says that it serves (ms)",
        &reported,
        &[],
        Target::None,
    )
}
