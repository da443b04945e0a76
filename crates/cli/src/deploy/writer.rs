//! Writes a deploy's edits, or under `--dry-run` only notes them.

use fission_api::Spec;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    resources::{edit, find_raw, new_raw},
};

/// Annotations that describe one cluster's copy of an object.
const LOCAL_ANNOTATIONS: [&str; 2] =
    ["kubectl.kubernetes.io/last-applied-configuration", workload::keys::DEPLOYED_GENERATION];

pub struct Writer<'a> {
    pub cluster: &'a Cluster,
    pub is_dry_run: bool,
    /// As `kubectl apply` reports them, as in `function/hello created`.
    pub changes: Vec<String>,
    pub manifests: Vec<Value>,
}

impl Writer<'_> {
    /// Returns whether the object's spec has changed, and the object as it is now.
    pub async fn write<S: Spec>(
        &mut self,
        name: &str,
        change: impl Fn(&mut DynamicObject) -> anyhow::Result<()>,
    ) -> anyhow::Result<(bool, DynamicObject)> {
        let (before, after) = if self.is_dry_run {
            let before = find_raw::<S>(self.cluster, name).await?;
            let mut after = before.clone().unwrap_or_else(|| new_raw::<S>(name));
            change(&mut after)?;
            (before, after)
        } else {
            edit::<S>(self.cluster, name, change).await?
        };
        let verb = match &before {
            None => "created",
            Some(same) if *same == after => "unchanged",
            Some(_) => "configured",
        };
        let line = format!("{}/{name} {verb}", S::KIND.to_lowercase());
        eprintln!("{line}{}", if self.is_dry_run { " (dry run)" } else { "" });
        self.changes.push(line);
        if self.is_dry_run {
            self.manifests.push(manifest::<S>(&after));
        }
        Ok((before.is_none_or(|before| before.data["spec"] != after.data["spec"]), after))
    }
}

/// The object as one would keep it in git.
fn manifest<S: Spec>(object: &DynamicObject) -> Value {
    let (mut metadata, mut annotations) =
        (json!({"name": object.name_any()}), object.annotations().clone());
    annotations.retain(|key, _| !LOCAL_ANNOTATIONS.contains(&key.as_str()));
    for (field, entries) in [("labels", object.labels()), ("annotations", &annotations)] {
        if !entries.is_empty() {
            metadata[field] = json!(entries);
        }
    }
    let mut spec = object.data["spec"].clone();
    // A build's result belongs to one cluster, and applying it would prevent the build.
    if let Some(fields) =
        spec.as_object_mut().filter(|it| it.get("source").is_some_and(|it| !it["type"].is_null()))
    {
        fields.remove("deployment");
    }
    json!({"apiVersion": format!("{}/v1", S::GROUP), "kind": S::KIND, "metadata": metadata, "spec": spec})
}
