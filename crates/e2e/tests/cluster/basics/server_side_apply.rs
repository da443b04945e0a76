use anyhow::Result;
use e2e::api::FUNCTION;
use e2e::command::run_with_input;
use e2e::{Cluster, ensure_eq};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn two_tools_each_keep_their_secrets_and_config_maps() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("managers").await?;
    tenant.function("f").apply().await?;
    let [first, second] = ["a", "b"].map(|name| json!({"name": name, "namespace": tenant.name}));
    for (tool, entry) in [("one", &first), ("other", &second)] {
        let function = json!({
            "apiVersion": "fission.io/v1",
            "kind": "Function",
            "metadata": {"name": "f", "namespace": tenant.name},
            "spec": {"secrets": [entry], "configmaps": [entry]},
        });
        let line = format!("kubectl apply --server-side --field-manager {tool} --filename -");
        run_with_input(&line, &function.to_string()).await?;
    }
    let spec = &tenant.get(FUNCTION, "f").await?["spec"];
    ensure_eq!(spec["secrets"], json!([first, second]));
    ensure_eq!(spec["configmaps"], json!([first, second]));
    Ok(())
}
