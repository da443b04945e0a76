//! Images in the cluster's own containerd.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::Cluster;
use crate::command::{SPACE, run};

pub const RUNTIME_IMAGE: &str = "localhost/fissile/test-runtime:dev";
const IMAGES: &str = "ctr --namespace k8s.io images";

impl Cluster {
    /// Gives [`RUNTIME_IMAGE`] under a new name.
    pub async fn another_image(&self) -> Result<String> {
        let name = crate::unique(RUNTIME_IMAGE);
        run(&format!("{IMAGES} tag {RUNTIME_IMAGE} {name}")).await?;
        Ok(name)
    }

    /// Imports an archive as `docker save` writes it, and gives the image's name.
    pub async fn import_image(&self, archive: &str) -> Result<String> {
        let word = archive.replace(' ', &SPACE.to_string());
        let manifest = run(&format!("tar -xOf {word} manifest.json")).await?;
        let manifest: Value = serde_json::from_str(&manifest)?;
        let name = manifest[0]["RepoTags"][0].as_str();
        let name = name.with_context(|| format!("the image in {archive} has no tag"))?;
        run(&format!("{IMAGES} import {word}")).await?;
        Ok(name.to_owned())
    }
}
