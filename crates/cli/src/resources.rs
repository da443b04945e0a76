//! A tenant's resources as they are stored, with the fields that Fissile does not know.

use anyhow::{Context, anyhow};
use fission_api::{DEFAULT_POLICY, HttpTrigger, Object, Spec};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, PostParams},
};
use serde_json::json;

use crate::cluster::{Cluster, is_name, list, status_of, with_timeout};

/// The admission policy `dropped-fields` knows this name.
pub const FIELD_MANAGER: &str = "kubectl-fissile";

pub fn raw_api<S: Spec>(cluster: &Cluster) -> Api<DynamicObject> {
    Api::namespaced_with(
        cluster.client.clone(),
        cluster.namespace(),
        &ApiResource::erase::<Object<S>>(&()),
    )
}

pub async fn find_raw<S: Spec>(
    cluster: &Cluster,
    name: &str,
) -> anyhow::Result<Option<DynamicObject>> {
    if is_name(name) { with_timeout(raw_api::<S>(cluster).get_opt(name)).await } else { Ok(None) }
}

pub async fn get_raw<S: Spec>(cluster: &Cluster, name: &str) -> anyhow::Result<DynamicObject> {
    let missing = || format!("there is no {} {name} in namespace {}", S::KIND, cluster.namespace());
    find_raw::<S>(cluster, name).await?.with_context(missing)
}

pub fn parse<S: Spec>(raw: &DynamicObject) -> anyhow::Result<Object<S>> {
    Ok(serde_json::from_value(json!(raw))?)
}

pub async fn get<S: Spec>(cluster: &Cluster, name: &str) -> anyhow::Result<Object<S>> {
    parse(&get_raw::<S>(cluster, name).await?)
}

pub async fn list_kind<S: Spec>(cluster: &Cluster) -> anyhow::Result<Vec<Object<S>>> {
    let listed = list(&Api::namespaced(cluster.client.clone(), cluster.namespace()), "").await;
    listed.map_err(|error| match status_of(&error) {
        Some(404) => anyhow!(
            "this cluster has no CRD for {}; the operator can apply Fissile's CRDs",
            S::KIND
        ),
        _ => error,
    })
}

pub fn uses_policy(trigger: &HttpTrigger, policy: &str) -> bool {
    workload::named_policy(&trigger.metadata).as_deref().unwrap_or(DEFAULT_POLICY) == policy
}

/// An object that is not stored yet.
pub fn new_raw<S: Spec>(name: &str) -> DynamicObject {
    DynamicObject::new(name, &ApiResource::erase::<Object<S>>(&())).data(json!({"spec": {}}))
}

/// Has `change` edit the stored object, or a new one, and writes the result unless it is the same.
/// Returns the object from before, if there was one, and from after.
pub async fn edit<S: Spec>(
    cluster: &Cluster,
    name: &str,
    change: impl Fn(&mut DynamicObject) -> anyhow::Result<()>,
) -> anyhow::Result<(Option<DynamicObject>, DynamicObject)> {
    /// A server's write of a condition, or another user's edit, can come between a read and its write.
    const MAX_ATTEMPTS: u32 = 20;
    let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run: false };
    let api = raw_api::<S>(cluster);
    for _ in 0..MAX_ATTEMPTS {
        let before = find_raw::<S>(cluster, name).await?;
        let mut after = before.clone().unwrap_or_else(|| new_raw::<S>(name));
        change(&mut after)?;
        let written = match &before {
            Some(same) if *same == after => Ok(after),
            Some(_) => with_timeout(api.replace(name, &params, &after)).await,
            None => with_timeout(api.create(&params, &after)).await,
        };
        match written {
            Err(error) if status_of(&error) == Some(409) => {}
            written => return Ok((before, written?)),
        }
    }
    anyhow::bail!("something else keeps changing {} {name}; try again", S::KIND)
}
