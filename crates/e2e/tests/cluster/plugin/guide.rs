//! Runs the commands of the tenant's guide, with a tenant's rights.

use std::fs;

use anyhow::{Context, Result, ensure};
use e2e::Cluster;
use e2e::command::{run, run_with_input};
use serde_json::Value;
use tempfile::TempDir;

const GUIDE: &str = include_str!("../../../../../docs/tenants/guide.md");
const SEPARATOR: &str = "--next-command--";

/// Each command of the `console` blocks, with the output that is shown for it.
fn commands() -> Vec<(&'static str, &'static str)> {
    let blocks = GUIDE.split("```console").skip(1).filter_map(|rest| rest.split("```").next());
    let commands = blocks.flat_map(|block| block.split("\n$ ").skip(1));
    commands.map(|text| text.split_once('\n').unwrap_or((text, ""))).collect()
}

/// Whether the words that the guide shows are there, in order. Times and ids differ in each run.
fn shows(output: &str, shown: &str) -> bool {
    let varies = |word: &&str| {
        *word == "..." || (word.contains(|it: char| it.is_ascii_digit()) && !word.starts_with('"'))
    };
    let mut words = output.split_whitespace();
    shown.split_whitespace().filter(|word| !varies(word)).all(|word| words.any(|it| it == word))
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_guide_builds_the_shop() -> Result<()> {
    let (cluster, folder) = (Cluster::shared().await?, TempDir::new()?);
    let (tenant, file) = (cluster.tenant("guide").await?, folder.path().join("kubeconfig"));
    tenant.grant("edit").await?;
    let mut config: Value =
        serde_json::from_str(&run("kubectl config view --raw --minify --flatten -o json").await?)?;
    config["users"][0]["user"]["as"] = format!("{}-edit", tenant.name).into();
    config["contexts"][0]["context"]["namespace"] = tenant.name.as_str().into();
    fs::write(&file, config.to_string())?;

    let commands = commands();
    let lines = commands.iter().map(|(command, _)| format!("{command}\necho {SEPARATOR}\n"));
    let script = format!(
        "exec 2>&1; set -e; export KUBECONFIG={}\n\
         ROUTER=http://router.fission.svc.cluster.local IMAGE=localhost/fissile/python-env:dev\n{}",
        file.display(),
        String::from_iter(lines).replace("/tmp/", &format!("{}/", folder.path().display()))
    );
    let outputs = run_with_input("bash", &script).await?;
    let mut outputs = outputs.split(SEPARATOR);
    ensure!(commands.len() > 15, "the guide has only {commands:?}");
    for (command, shown) in commands {
        let output = outputs.next().context("the script ended early")?;
        ensure!(shows(output, shown), "`{command}` printed:{output}and the guide shows:\n{shown}");
    }
    Ok(())
}
