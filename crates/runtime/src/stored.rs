//! The cached form of a tenant's resource, and writes to its status.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Context;
use fission_api::{
    AliasSpec, FunctionAlias, Object, Spec, Status,
    conditions::{self, DesiredCondition},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use model::Fault;
use serde_json::{Value, json};

/// `T` is what a component needs of the spec.
#[derive(Debug, PartialEq)]
pub struct Stored<T> {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub created: Timestamp,
    pub status: Status,
    pub unknown_fields: Vec<String>,
    pub spec: Result<T, Fault>,
    pub superseded: Superseded,
}

/// Set once our own write has replaced this version. Until the watch delivers the new version, any
/// further write would conflict. The flag is not resource state, so all values compare equal.
#[derive(Debug, Default)]
pub struct Superseded(AtomicBool);

impl PartialEq for Superseded {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Stored<T> {
    /// `digest` validates the parsed spec, and reduces it and the metadata to a `T`.
    pub fn of<S: Spec>(
        object: Object<S>,
        digest: impl FnOnce(S, &str, &ObjectMeta) -> Result<T, Fault>,
    ) -> Self {
        let Object { metadata, spec, status, unknown_fields } = object;
        let namespace: Arc<str> = metadata.namespace.as_deref().unwrap_or_default().into();
        Self {
            spec: spec.map_err(Fault::from).and_then(|spec| digest(spec, &namespace, &metadata)),
            namespace,
            name: metadata.name.unwrap_or_default().into(),
            uid: metadata.uid.unwrap_or_default().into(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation,
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            status,
            unknown_fields,
            superseded: Superseded::default(),
        }
    }

    /// Writes the conditions if they differ from those stored.
    pub async fn set_conditions<S: Spec>(
        &self,
        client: &Client,
        wanted: &[DesiredCondition<'_>],
    ) -> anyhow::Result<()> {
        self.replace_conditions::<S>(client, None, wanted).await
    }

    /// Like [`Self::set_conditions`], but first removes the condition of the type `outdated`.
    pub async fn replace_conditions<S: Spec>(
        &self,
        client: &Client,
        outdated: Option<&str>,
        wanted: &[DesiredCondition<'_>],
    ) -> anyhow::Result<()> {
        let mut kept = self.status.conditions.clone();
        kept.retain(|condition| Some(&*condition.type_) != outdated);
        let all =
            conditions::merge(&kept, wanted, self.generation, Timestamp::now()).unwrap_or(kept);
        if all != self.status.conditions {
            self.patch_status::<S>(client, json!({ "conditions": all })).await?;
        }
        Ok(())
    }

    /// Returns false, and changes nothing, if the resource was changed or deleted meanwhile.
    pub async fn patch_spec<S: Spec>(&self, client: &Client, spec: Value) -> anyhow::Result<bool> {
        let api = Api::<Object<S>>::namespaced(client.clone(), &self.namespace);
        let patch =
            json!({ "metadata": { "resourceVersion": self.resource_version }, "spec": spec });
        let written = api.patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)).await;
        let written = ignore_conflict_or_gone(written)
            .with_context(|| format!("cannot change {} {}", S::KIND, self.name))?;
        Ok(written.is_some())
    }

    /// Returns the resource as written, or `None` if it was changed or deleted meanwhile. In that
    /// case its watch event triggers another reconcile.
    pub async fn patch_status<S: Spec>(
        &self,
        client: &Client,
        status: Value,
    ) -> anyhow::Result<Option<Object<S>>> {
        if self.superseded.0.load(Relaxed) {
            return Ok(None);
        }
        let api = Api::<Object<S>>::namespaced(client.clone(), &self.namespace);
        let patch =
            json!({ "metadata": { "resourceVersion": self.resource_version }, "status": status });
        let written =
            api.patch_status(&self.name, &PatchParams::default(), &Patch::Merge(patch)).await;
        let written = ignore_conflict_or_gone(written)
            .with_context(|| format!("cannot write the status of {} {}", S::KIND, self.name))?;
        let version = written.as_ref().and_then(|object| object.metadata.resource_version.as_ref());
        // A write that changes nothing makes no new version, and no event.
        self.superseded
            .0
            .fetch_or(version.is_some_and(|new| *new != self.resource_version), Relaxed);
        Ok(written)
    }
}

impl Stored<AliasSpec> {
    pub fn of_alias(alias: FunctionAlias) -> Self {
        Self::of(alias, |spec, _, metadata| {
            spec.validate(metadata.name.as_deref().unwrap_or_default())?;
            Ok(spec)
        })
    }
}

/// Whether a write failed because its object was changed or deleted meanwhile. A contended
/// ResourceQuota also causes a 409, but that does not count, since no watch event follows to
/// trigger a retry.
pub fn is_conflict_or_gone(refusal: &kube::core::Status) -> bool {
    let is_about = |kind| refusal.details.as_ref().is_some_and(|details| details.kind == kind);
    refusal.code == 404 || (refusal.code == 409 && !is_about("resourcequotas"))
}

/// `None` if a write failed because its object was changed or deleted meanwhile.
pub fn ignore_conflict_or_gone<T>(written: kube::Result<T>) -> kube::Result<Option<T>> {
    match written {
        Err(kube::Error::Api(refusal)) if is_conflict_or_gone(&refusal) => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_over_a_quota_is_no_sign_of_an_outdated_object() {
        let outdated = |code: u16, kind: &str| {
            let status = json!({ "code": code, "details": { "kind": kind } });
            is_conflict_or_gone(&serde_json::from_value(status).unwrap())
        };
        assert!(outdated(404, "pods") && outdated(409, "pods"));
        assert!(!outdated(409, "resourcequotas") && !outdated(422, "Pod"));
    }
}
