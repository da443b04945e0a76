//! Keeps a second `fission spec apply` from reporting a change.
//!
//! That command copies a Package's resourceVersion into its Functions, so each of our writes to
//! the Package would look like an edit. We carry the version of our last write over ourselves.

use std::{collections::HashMap, sync::Arc};

use anyhow::Context;
use fission_api::Function;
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
    package: String,
    package_version: String,
}

impl PackageUse {
    pub fn of(function: Function) -> Option<Box<Self>> {
        let reference = &function.spec.as_ref().ok()?.package.package_ref;
        let managed = function.annotations().contains_key(SPEC_MARK);
        (managed && !reference.resource_version.is_empty()).then(|| {
            Box::new(Self {
                function: function.name_any(),
                function_version: function.resource_version().unwrap_or_default(),
                package: reference.name.clone(),
                package_version: reference.resource_version.clone(),
            })
        })
    }
}

pub fn is_managed(package: &fission_api::Package) -> bool {
    package.annotations().contains_key(SPEC_MARK)
}

type VersionsByName = HashMap<Arc<str>, String>;

/// The version that our last write gave each managed Package, by tenant.
///
/// After anyone else's write the CLI is about to update the Functions itself, and would fail on a
/// conflict. A restart forgets these, which at worst has one `spec apply` report an update.
#[derive(Default)]
pub struct OwnWrites(Mutex<HashMap<Arc<str>, VersionsByName>>);

impl OwnWrites {
    pub fn note(&self, package: &Package, version: String) {
        let mut tenants = self.0.lock();
        tenants.entry(package.namespace.clone()).or_default().insert(package.name.clone(), version);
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
        let Some(package) = find(&used.package) else { return Ok(()) };
        let version = &package.resource_version;
        let is_ours = self.0.lock().get(&package.namespace).and_then(|all| all.get(&package.name))
            == Some(version);
        if !is_ours || used.package_version == *version {
            return Ok(());
        }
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
