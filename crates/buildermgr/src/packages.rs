//! The part that says whether each Package can be run.

use std::sync::Arc;

use async_trait::async_trait;
use fission_api::{
    BuildStatus, PackageSpec,
    conditions::{self, BUILD_SUCCEEDED, READY, Wanted, reasons},
};
use jiff::Timestamp;
use kube::Client;
use ns_lifecycle::{Cache, NamespaceSubscriber, Scope, Subscription};
use serde_json::json;
use service::{Server, Stored};
use workload::PackageSummary;

type Package = Stored<PackageSummary>;

struct Packages {
    client: Client,
    packages: Cache<Package>,
}

pub fn subscribe(server: &Server, client: &Client, packages: &Cache<Package>) -> Subscription {
    let part = Packages { client: client.clone(), packages: packages.clone() };
    let subscription = server.manager.subscribe("packages", Arc::new(part));
    subscription.depend_on(packages);
    subscription
}

/// The build status, with the reason and message of the conditions.
fn judge(package: &Package) -> (BuildStatus, &str, &str) {
    let built = package.status.build_status == Some(BuildStatus::Succeeded);
    match &package.spec {
        Err(fault) => (BuildStatus::Failed, fault.reason, &fault.message),
        Ok(PackageSummary { deployment: Some(_), .. }) if built => {
            (BuildStatus::Succeeded, reasons::BUILD_SUCCEEDED, "the source has been built")
        }
        Ok(PackageSummary { deployment: Some(_), .. }) => {
            (BuildStatus::None, reasons::NO_BUILD_REQUIRED, "the deployment archive needs no build")
        }
        Ok(PackageSummary { has_source: true, .. }) => (
            BuildStatus::Failed,
            reasons::NOT_SUPPORTED,
            "building from source is not supported yet; set spec.deployment",
        ),
        Ok(_) => (
            BuildStatus::Failed,
            reasons::INVALID_SPEC,
            "spec: has neither a source nor a deployment archive",
        ),
    }
}

#[async_trait]
impl NamespaceSubscriber for Packages {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        self.packages.open(scope, scope.namespace()).await?;
        for package in self.packages.list(scope.namespace()) {
            let (build, reason, message) = judge(&package);
            let status = build != BuildStatus::Failed;
            let wanted =
                [BUILD_SUCCEEDED, READY].map(|type_| Wanted { type_, status, reason, message });
            let (stored, now) = (&package.status, Timestamp::now());
            let changed = conditions::merge(&stored.conditions, &wanted, package.generation, now);
            if changed.is_some() || stored.build_status != Some(build) {
                let conditions = changed.as_ref().unwrap_or(&stored.conditions);
                let status = json!({ "buildstatus": build, "lastUpdateTimestamp": format!("{now:.0}"), "conditions": conditions });
                package.patch_status::<PackageSpec>(&self.client, status).await?;
            }
        }
        Ok(())
    }

    /// Packages and their status are the tenant's own.
    async fn remove(&self, _: &Scope) -> anyhow::Result<()> {
        Ok(())
    }
}
