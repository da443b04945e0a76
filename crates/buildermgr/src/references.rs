//! Keeps a second `fission spec apply` from reporting a change.
//!
//! That command copies a Package's resourceVersion into its Functions, so each of our writes to
//! the Package would look like an edit. We carry the version of our last write over ourselves.

use std::{collections::HashMap, sync::Arc};

use anyhow::Context;
use fission_api::{BuildStatus, Function, PackageRef};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::json;

use crate::resources::Package;

/// `fission spec apply` puts it on all that it manages.
const SPEC_MARK: &str = "fission-uid";

/// A Function that `fission spec apply` manages.
#[derive(Debug, PartialEq)]
pub struct PackageUse {
    function: String,
    function_version: String,
    package: PackageRef,
}

impl PackageUse {
    pub fn of(function: Function) -> Option<Box<Self>> {
        let reference = &function.spec.as_ref().ok()?.package.package_ref;
        let managed = function.annotations().contains_key(SPEC_MARK);
        (managed && !reference.resource_version.is_empty()).then(|| {
            Box::new(Self {
                function: function.name_any(),
                function_version: function.resource_version().unwrap_or_default(),
                package: reference.clone(),
            })
        })
    }
}

/// Writes of ours to one Package, with nobody else's in between.
struct Run {
    /// The version that the first replaced.
    after: String,
    /// The version that the last made.
    last: String,
}

type RunsByName = HashMap<Arc<str>, Run>;

/// Our last writes to each managed Package, by tenant.
///
/// After its own write to a Package the CLI updates the Functions itself, and would fail on a
/// conflict, so we touch only one that has seen that write. A restart forgets these, which at worst
/// has one `spec apply` report an update.
#[derive(Default)]
pub struct OwnWrites(Mutex<HashMap<Arc<str>, RunsByName>>);

impl OwnWrites {
    pub fn note(&self, replaced: &Package, written: &fission_api::Package) {
        if !written.annotations().contains_key(SPEC_MARK) {
            return;
        }
        let mut tenants = self.0.lock();
        let runs = tenants.entry(replaced.namespace.clone()).or_default();
        let before =
            runs.remove(&replaced.name).filter(|run| run.last == replaced.resource_version);
        let after = before.map_or_else(|| replaced.resource_version.clone(), |run| run.after);
        let last = written.resource_version().unwrap_or_default();
        runs.insert(replaced.name.clone(), Run { after, last });
    }

    fn alone_outdate(&self, reference: &PackageRef, package: &Package) -> bool {
        let tenants = self.0.lock();
        let run = tenants.get(&package.namespace).and_then(|runs| runs.get(&package.name));
        run.is_some_and(|run| {
            run.last == package.resource_version
                && reference.has_seen(&run.after)
                && !reference.has_seen(&run.last)
        })
    }

    /// Forgets all but these Packages of the tenant, which are sorted by name.
    pub fn retain(&self, tenant: &str, packages: &[Arc<Package>]) {
        let mut tenants = self.0.lock();
        let Some(versions) = tenants.get_mut(tenant) else { return };
        versions.retain(|name, _| packages.binary_search_by_key(&name, |one| &one.name).is_ok());
        if versions.is_empty() {
            tenants.remove(tenant);
        }
    }

    pub async fn carry_over(
        &self,
        client: &Client,
        used: &PackageUse,
        find: impl FnOnce(&str) -> Option<Arc<Package>>,
    ) -> anyhow::Result<()> {
        let Some(package) = find(&used.package.name) else { return Ok(()) };
        let settled =
            matches!(package.status.build_status, Some(BuildStatus::Succeeded | BuildStatus::None));
        if !settled || !self.alone_outdate(&used.package, &package) {
            return Ok(());
        }
        let version = &package.resource_version;
        let patch = json!({
            "metadata": { "resourceVersion": used.function_version },
            "spec": { "package": { "packageref": { "resourceversion": version } } },
        });
        let api = Api::<Function>::namespaced(client.clone(), &package.namespace);
        match api.patch(&used.function, &PatchParams::default(), &Patch::Merge(patch)).await {
            // Changed or gone, or stored before a policy that refuses it. Nothing depends on this.
            Err(kube::Error::Api(refusal)) if matches!(refusal.code, 404 | 409 | 422) => Ok(()),
            result => {
                result.map(drop).with_context(|| format!("cannot write Function {}", used.function))
            }
        }
    }
}
