//! A real Prometheus, set up from the chart's ServiceMonitor and PrometheusRule.

use std::{fs, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{
    Call, Cluster, NODE_IP,
    api::{ENDPOINT_SLICE, POD, SERVICE, items, text},
    eventually,
};

/// Runs until it is dropped.
pub struct Prometheus {
    address: SocketAddr,
    _process: Child,
    _folder: TempDir,
}

/// The pods that a ServiceMonitor selects, found as the Prometheus Operator finds them.
async fn targets(cluster: &Cluster, monitor: &Value) -> Result<Vec<Value>> {
    let exact = monitor["selector"]["matchLabels"].as_object().context("no matchLabels")?;
    let exact = exact.iter().map(|(key, value)| format!("{key}={}", text(value)));
    let sets = items(&monitor["selector"]["matchExpressions"]).iter().map(|set| {
        let values: Vec<_> = items(&set["values"]).iter().map(text).collect();
        format!("{}+in+({})", text(&set["key"]), values.join(","))
    });
    let api = cluster.api.namespaced(text(&monitor["namespaceSelector"]["matchNames"][0]));
    let mut targets = Vec::new();
    for service in api.list(SERVICE, &exact.chain(sets).collect::<Vec<_>>().join(",")).await? {
        let selector = format!("kubernetes.io/service-name={}", text(&service["metadata"]["name"]));
        for slice in api.list(ENDPOINT_SLICE, &selector).await? {
            let port = items(&slice["ports"])
                .iter()
                .find(|port| port["name"] == monitor["endpoints"][0]["port"]);
            let port = &port.context("a Service lacks the port")?["port"];
            for endpoint in items(&slice["endpoints"]) {
                let pod = &api.get(POD, text(&endpoint["targetRef"]["name"])).await?["metadata"];
                let labels = json!({"pod": pod["name"], "__meta_kubernetes_pod_label_svc": pod["labels"]["svc"]});
                let address = format!("{}:{port}", text(&endpoint["addresses"][0]));
                targets.push(json!({"targets": [address], "labels": labels}));
            }
        }
    }
    Ok(targets)
}

impl Prometheus {
    /// Takes the two objects' specs.
    pub async fn start(cluster: &Cluster, monitor: &Value, rules: &Value) -> Result<Self> {
        let relabelings = monitor["endpoints"][0]["relabelings"].to_string();
        let relabelings = relabelings
            .replace("targetLabel", "target_label")
            .replace("sourceLabels", "source_labels");
        let job = json!({
            "job_name": "monitor",
            "static_configs": targets(cluster, monitor).await?,
            "relabel_configs": serde_json::from_str::<Value>(&relabelings)?,
        });
        let configuration = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [job],
        });
        let folder = TempDir::new()?;
        fs::write(folder.path().join("rules.json"), rules.to_string())?;
        fs::write(folder.path().join("prometheus.json"), configuration.to_string())?;
        // Below the ephemeral ports, so that no connection has it.
        let address = SocketAddr::new(NODE_IP.parse()?, fastrand::u16(12_000..19_000));
        let process = Command::new("prometheus")
            .args(["--config.file=prometheus.json", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(&folder)
            .stderr(fs::File::create(folder.path().join("log"))?)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start prometheus; run dev/setup")?;
        let ready = eventually("Prometheus", async || {
            Call::get(address, "/-/ready").send().await?.expect_status(200).map(drop)
        });
        ready
            .await
            .with_context(|| fs::read_to_string(folder.path().join("log")).unwrap_or_default())?;
        Ok(Self { address, _process: process, _folder: folder })
    }

    /// The `data` of an answer under `/api/v1/`.
    pub async fn get(&self, target: &str) -> Result<Value> {
        let answer = Call::get(self.address, &format!("/api/v1/{target}")).send().await?;
        Ok(serde_json::from_slice::<Value>(&answer.expect_status(200)?.body)?["data"].take())
    }

    pub async fn query(&self, query: &str) -> Result<Vec<Value>> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        Ok(items(&self.get(&format!("query?query={escaped}")).await?["result"]).to_vec())
    }

    /// Waits until the query gives some series, or none.
    pub async fn finds(&self, query: &str, some: bool) -> Result<()> {
        eventually(query, async || {
            let series = self.query(query).await?;
            ensure!(series.is_empty() != some, "it gives {}", json!(series));
            Ok(())
        })
        .await
    }
}
