//! `kubectl fissile`, as its users run it.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    Namespace,
    api::{ROLE, ROLE_BINDING, items, text},
    command::exit_and_output,
    ensure_eq, eventually,
};

/// Returns the exit code, and what it printed with `-o json`.
pub async fn plugin(arguments: &str) -> Result<(i32, Value)> {
    let (code, [stdout, stderr]) =
        exit_and_output(&format!("kubectl fissile {arguments} -o json"), "").await?;
    Ok((
        code,
        serde_json::from_str(&stdout)
            .with_context(|| format!("it exited with {code}: {stderr}"))?,
    ))
}

impl Namespace<'_> {
    /// Runs `kubectl fissile` as the user of [`Self::grant`], and returns what it printed.
    pub async fn plugin_as(&self, level: &str, arguments: &str) -> Result<String> {
        let (code, [stdout, stderr]) =
            self.kubectl_as(level, &format!("fissile {arguments}")).await?;
        ensure!(code == 0, "`{arguments}` exited with {code}: {stdout}{stderr}");
        Ok(stdout.trim().to_owned())
    }

    /// The last day's usage records, one for each function, as a viewer reads them.
    pub async fn usage(&self) -> Result<Vec<Value>> {
        let report = self.plugin_as("view", "usage --by total -o json").await?;
        Ok(items(&serde_json::from_str::<Value>(&report)?["items"]).to_vec())
    }

    /// Asks `why` as a user who may only read this namespace.
    pub async fn why(&self, function: &str) -> Result<(i32, Value)> {
        let rules = json!([
            {"apiGroups": ["fission.io", "fissile.io"], "resources": ["*"], "verbs": ["get", "list"]},
            {"apiGroups": [""], "resources": ["namespaces", "pods"], "verbs": ["get", "list"]},
        ]);
        self.apply(ROLE, "reader", json!({"rules": rules})).await?;
        let subjects = json!([{"kind": "User", "name": self.name}]);
        let binding = json!({"roleRef": {"kind": "Role", "name": "reader"}, "subjects": subjects});
        self.apply(ROLE_BINDING, "reader", binding).await?;
        plugin(&format!("why {function} -n {0} --as {0}", self.name)).await
    }

    /// Waits until `why` names this first broken link, with `advice` in its fix. Returns the detail.
    pub async fn why_names(
        &self,
        function: &str,
        [link, reason, advice]: [&str; 3],
    ) -> Result<String> {
        eventually(&format!("`why` to name {reason}"), async || {
            let (code, answer) = self.why(function).await?;
            let broken = &answer["broken"];
            ensure!(broken["link"] == link && broken["reason"] == reason, "{answer}");
            ensure!(text(&broken["fix"]).contains(advice), "{broken}");
            ensure_eq!(code, 1);
            Ok(text(&broken["detail"]).to_owned())
        })
        .await
    }
}
