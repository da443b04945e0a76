//! The least examples work as they are written, apart from their paths, which tests must not share.

use anyhow::{Result, ensure};
use e2e::api::{FUNCTION, TIMER, TRIGGER};
use e2e::command::{REPOSITORY, run, run_with_input};
use e2e::{Call, Cluster, Namespace, eventually};

async fn apply(tenant: &Namespace<'_>, yaml: &str) -> Result<()> {
    let yaml = yaml.replace("relativeurl: /", &format!("relativeurl: /{}/", tenant.name));
    let line = format!("kubectl apply -n {} --warnings-as-errors --filename -", tenant.name);
    // The API server may see the tenant's label late, and warn of that.
    eventually("an apply with no warning", async || {
        run_with_input(&format!("{line} --dry-run=server"), &yaml).await
    })
    .await?;
    run_with_input(&line, &yaml).await.map(drop)
}

async fn answers(cluster: &Cluster, path: &str, expected: &str) -> Result<()> {
    eventually(&format!("{path} to answer"), async || {
        let answer = Call::get(cluster.router, path).send().await?;
        ensure!(answer.expect_status(200)?.text().contains(expected), "{}", answer.text());
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn each_least_example_serves() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("examples").await?;
    for name in ["hello", "zip", "secret", "path-parameter", "weights", "timer"] {
        apply(&tenant, &std::fs::read_to_string(format!("{REPOSITORY}/examples/{name}.yaml"))?)
            .await?;
    }
    for (path, expected) in [
        ("zipped", "Hello from a zip"),
        ("pay", "The key has 9 characters"),
        ("items/caf%C3%A9", "You asked for café"),
        ("greeting", "Hello, world"),
    ] {
        answers(&cluster, &format!("/{}/{path}", tenant.name), expected).await?;
    }
    tenant.has_condition(FUNCTION, "howdy", "RolledOut", "RolledOut").await?;
    tenant.reports(TRIGGER, "greeting", true, "RouteAdmitted").await?;
    tenant.reports(TIMER, "hello", true, "CronRegistered").await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn kustomize_renames_references_with_their_targets() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("kustomized").await?;
    let yaml = run("kubectl kustomize examples/kustomize").await?;
    ensure!(yaml.matches("name: staging-payments-").count() == 2, "{yaml}");
    apply(&tenant, &yaml).await?;
    answers(&cluster, &format!("/{}/staging/pay", tenant.name), "The key has 9 characters").await
}
