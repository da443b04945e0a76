use anyhow::{Result, ensure};
use e2e::command::{run, run_with_input};
use e2e::{Cluster, ensure_eq, eventually};
use serde_json::{Value, json};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_trigger_that_does_not_run_is_stored_with_a_warning() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("unsupported").await?;
    let (kubectl, kind) = (format!("kubectl --namespace {}", tenant.name), "MessageQueueTrigger");
    let spec = json!({"messageQueueType": "stan", "topic": "orders", "functionref": {"type": "name", "name": "f"}});
    let metadata = json!({"name": "x"});
    let object =
        json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": metadata, "spec": spec});
    let object = object.to_string();
    eventually("the policy to warn", async || {
        let line = format!("{kubectl} apply --dry-run=server --warnings-as-errors --filename -");
        let outcome = format!("{:?}", run_with_input(&line, &object).await);
        ensure!(
            outcome.contains(kind) && outcome.contains("is stored, and has no effect"),
            "{outcome}"
        );
        Ok(())
    })
    .await?;

    run_with_input(&format!("{kubectl} apply --filename -"), &object).await?;
    let stored = run(&format!("{kubectl} get {kind} x --output json")).await?;
    ensure_eq!(serde_json::from_str::<Value>(&stored)?["spec"], spec);
    Ok(())
}
