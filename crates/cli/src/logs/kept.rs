//! The logs that the executor keeps of a function's earlier pods.

use serde::Deserialize;

use crate::{
    cluster::Cluster,
    events::client::{Viewer, segment},
};

/// The end of a pod's log, or the cause of its loss.
#[derive(Default, Deserialize)]
pub struct KeptEntry {
    pub pod: String,
    pub time: String,
    pub cause: String,
    pub log: String,
}

impl KeptEntry {
    /// Oldest first.
    pub async fn all_of(
        cluster: &Cluster,
        viewer: &Viewer,
        function: &str,
    ) -> anyhow::Result<Vec<Self>> {
        let mut answer = viewer.get(cluster, &format!("/logs/{}", segment(function))).await?;
        Ok(serde_json::from_value(answer["pods"].take())?)
    }
}
