//! Writes to a Package. Each is dropped if the Package has changed, whose event brings another try.

use anyhow::Context;
use fission_api::BuildStatus::{Failed, Running, Succeeded};
use fission_api::PackageSpec;
use jiff::Timestamp;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use loading::build::Artifact;
use serde_json::json;
use service::unless_outdated;

use super::Packages;
use crate::{report::Report, resources::Package};

impl Packages {
    /// Writes the status, or else puts back a deployment archive that a tool has cleared, so that
    /// the old code serves until there is new. The status goes first, to note the need for a build.
    pub(super) async fn write(&self, package: &Package, report: &Report) -> anyhow::Result<()> {
        if let Some(status) = report.patch(package, Timestamp::now()) {
            let written = package.patch_status::<PackageSpec>(&self.client, status).await?;
            let Some(written) = written else { return Ok(()) };
            self.own_writes.note(package, &written);
            match (package.status.build_status, report.status) {
                (Some(Running), Succeeded) => self.resources.metrics.count_end("succeeded"),
                (Some(Running), Failed) => self.resources.metrics.count_end("failed"),
                _ => {}
            }
            return Ok(());
        }
        let cleared = package.spec.as_ref().is_ok_and(|archives| archives.deployment.is_none());
        match report.record.as_ref().and_then(|record| record.archive.as_ref()) {
            Some(archive) if cleared => self.deploy(package, archive).await,
            _ => Ok(()),
        }
    }

    pub(super) async fn deploy(&self, package: &Package, archive: &Artifact) -> anyhow::Result<()> {
        let checksum = json!({ "type": "sha256", "sum": archive.sha256 });
        let deployment = json!({
            "type": "url", "url": archive.url, "checksum": checksum, "literal": null, "oci": null,
        });
        let patch = json!({
            "metadata": { "resourceVersion": package.resource_version },
            "spec": { "deployment": deployment },
        });
        let api = Api::<fission_api::Package>::namespaced(self.client.clone(), &package.namespace);
        let written = api.patch(&package.name, &PatchParams::default(), &Patch::Merge(patch)).await;
        let what = || format!("cannot write Package {}", package.name);
        if let Some(written) = unless_outdated(written).with_context(what)? {
            self.own_writes.note(package, &written);
        }
        Ok(())
    }
}
