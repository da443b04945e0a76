//! `move-archives`: copies a namespace's archives from one install's storagesvc to another's.
//!
//! Fission and Fissile have the same storage API, so it works in either direction. Nothing is
//! deleted.

pub mod form;
mod storage;

use anyhow::{Context, ensure};
use fission_api::{Package, conditions::BUILD_RECORDED};
use http::Uri;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use ns_lifecycle::{NamespaceName, describe_error};
use serde_json::json;

use self::storage::Storage;
use crate::{
    Outcome,
    cluster::{Cluster, list, with_timeout},
    output::{self, Format, printable},
};

#[derive(clap::Args)]
pub struct MoveArgs {
    /// The namespace of the install to copy the archives from.
    #[arg(long, value_name = "NAMESPACE")]
    from: NamespaceName,
    /// The namespace of the install to copy the archives to.
    #[arg(long, value_name = "NAMESPACE")]
    to: NamespaceName,
}

/// The install's namespace and the path with its query, if `url` points to a storagesvc.
pub fn stored_in(url: &str) -> Option<(String, String)> {
    let uri: Uri = url.parse().ok()?;
    let name = uri.host()?.strip_prefix("storagesvc.")?;
    let (install_namespace, domain) = name.split_once('.').unwrap_or((name, "svc"));
    let is_archive = uri.path() == form::ROUTE && uri.query()?.starts_with("id=");
    let target = uri.path_and_query()?.to_string();
    (is_archive && domain.starts_with("svc")).then(|| (install_namespace.to_owned(), target))
}

pub async fn run(
    cluster: &Cluster,
    MoveArgs { from, to }: MoveArgs,
    format: Format,
) -> anyhow::Result<Outcome> {
    let tenant = cluster.named_namespace().context("name the tenant with -n")?;
    ensure!(from != to, "--from and --to name the same install");
    let namespace = with_timeout(Api::<Namespace>::all(cluster.client.clone()).get(tenant)).await?;
    let mut conditions = namespace.status.iter().flat_map(|status| &status.conditions).flatten();
    ensure!(
        conditions.all(|condition| condition.type_ != runtime::FISSION_READY),
        "Fissile serves {tenant}, and would take the new URLs for edits. Take its label off first."
    );
    let storages =
        [Storage::of(cluster, &from, tenant).await?, Storage::of(cluster, &to, tenant).await?];
    let api = Api::<Package>::namespaced(cluster.client.clone(), tenant);
    let (mut results, mut overall) = (Vec::new(), Outcome::Success);
    for package in list(&api, "").await? {
        let outcome = match move_one(&api, &package, &storages).await {
            Ok(0) => "unchanged".to_owned(),
            Ok(count) => format!("moved ({count} of its archives)"),
            Err(error) => {
                overall = Outcome::Fault;
                format!("failed: {}", describe_error(&*error))
            }
        };
        if format == Format::Table {
            output::print(&printable(&format!("package/{} {outcome}", package.name_any())))?;
        }
        results.push(json!({ "package": package.name_any(), "outcome": outcome }));
    }
    if format == Format::Json {
        output::print_json(&json!({ "items": results }))?;
    }
    Ok(overall)
}

/// Returns the number of archives moved. The Package is updated only after all have been copied.
async fn move_one(
    api: &Api<Package>,
    package: &Package,
    [from, to]: &[Storage<'_>; 2],
) -> anyhow::Result<usize> {
    let spec = package.spec.as_ref().map_err(Clone::clone)?;
    let mut urls = serde_json::Map::new();
    for (field, archive) in [("source", &spec.source), ("deployment", &spec.deployment)] {
        if let Some((_, target)) = stored_in(&archive.url)
            .filter(|(install_namespace, _)| install_namespace == from.install_namespace)
        {
            let url =
                to.upload(from.download(&target).await.context(field)?).await.context(field)?;
            urls.insert(field.to_owned(), json!({ "url": url }));
        }
    }
    if urls.is_empty() {
        return Ok(0);
    }
    let (name, params, mut version) =
        (package.name_any(), PatchParams::default(), package.resource_version());
    // The build record names the old URLs. Without a record, buildermgr accepts the existing build.
    let mut conditions = package.status.conditions.clone();
    conditions.retain(|condition| condition.type_ != BUILD_RECORDED);
    if conditions.len() < package.status.conditions.len() {
        let patch = json!({ "metadata": { "resourceVersion": version }, "status": { "conditions": conditions } });
        version = with_timeout(api.patch_status(&name, &params, &Patch::Merge(patch)))
            .await?
            .resource_version();
    }
    let patch = json!({ "metadata": { "resourceVersion": version }, "spec": urls });
    with_timeout(api.patch(&name, &params, &Patch::Merge(patch))).await?;
    Ok(urls.len())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_archives_of_a_storagesvc_are_moved() {
        let install_namespace =
            |url: &str| super::stored_in(url).map(|(install_namespace, _)| install_namespace);
        assert_eq!(install_namespace("http://storagesvc.old/v1/archive?id=%2Fa").unwrap(), "old");
        assert_eq!(
            install_namespace("http://storagesvc.old.svc.cluster.local/v1/archive?id=a").unwrap(),
            "old"
        );
        assert_eq!(install_namespace("http://storagesvc.example.com/v1/archive?id=a"), None);
        assert_eq!(install_namespace("http://storagesvc.old/v1/archive"), None);
        assert_eq!(install_namespace(""), None);
    }
}
