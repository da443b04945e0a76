//! The operator's settings for tenants.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::api::{CONFIG_MAP, items, text};
use crate::{Cluster, Namespace, eventually};

impl Cluster {
    /// Sets or removes one key of the settings, and waits until every replica has read the edit.
    pub async fn edit_settings(&self, key: &str, content: Option<&str>) -> Result<()> {
        let patch = json!({"data": {key: content}});
        let map = self.home.patch(CONFIG_MAP, "fissile-tenants", patch).await?;
        let written: u64 = text(&map["metadata"]["resourceVersion"]).parse()?;
        eventually("every replica to read the settings", async || {
            for pod in self.home.pods("svc").await?.iter().filter(|pod| !pod.terminating) {
                let read = pod.metrics().await?.value("fissile_settings_version")?;
                ensure!(read >= written, "{} is at {read}, not {written}", pod.name);
            }
            Ok(())
        })
        .await
    }
}

impl Namespace<'_> {
    /// Replaces this tenant's overrides, as in `{"pods": 2}`, and waits until they are in force.
    /// It touches no other tenant's, so tests may do it in parallel.
    pub async fn set_policy(&self, overrides: Value) -> Result<()> {
        let key = format!("tenant.{}", self.name);
        self.cluster.edit_settings(&key, Some(&overrides.to_string())).await
    }

    /// Waits until gRPC status does, or does not, name a limit such as `pods` on some replica.
    pub async fn at_limit(&self, limit: &str, reached: bool) -> Result<()> {
        eventually(&format!("{} at its {limit} limit to be {reached}", self.name), async || {
            let status = self.cluster.status(&self.name).await?;
            let names = |replica: &Value| items(&replica["limitsReached"]).contains(&json!(limit));
            ensure!(items(&status["replicas"]).iter().any(names) == reached, "{status}");
            Ok(())
        })
        .await
    }
}
