//! Deletes a Function's old versions, except those that something still needs.

use std::{collections::HashSet, sync::Arc};

use anyhow::Context as _;
use fission_api::{
    CanarySpec, FunctionVersion, HttpTriggerSpec, MessageQueueTriggerSpec, Object, Spec, Status,
    TimeTriggerSpec, WatchTriggerSpec,
};
use kube::{Api, api::ListParams};
use model::LoadRecord;
use workload::delete_by_uid;

use crate::{caches::Caches, context::Context, definition::Function, loads, versions::Version};

const PAGE_SIZE: u32 = 500;

/// The versions beyond `retain` that no alias points to, and that are not the last to have loaded.
pub fn surplus(caches: &Caches, function: &Function, record: &LoadRecord) -> Vec<Arc<Version>> {
    let Ok(definition) = &function.spec else { return Vec::new() };
    let mut versions = caches.versions.of(function);
    versions.truncate(versions.len().saturating_sub(definition.spec.retained_versions()));
    if !versions.is_empty() {
        let aliased = caches.versions.aliased(&function.namespace);
        let loaded =
            record.loaded.as_ref().and_then(|code| loads::version_with(caches, function, code));
        versions.retain(|version| {
            let is_loaded = loaded.as_ref().is_some_and(|it| it.object.uid == version.object.uid);
            version.is_ours && !is_loaded && !aliased.contains(&*version.object.name)
        });
    }
    versions
}

/// The versions that the tenant's triggers, destinations and running canaries name. They are listed
/// only when a version is due to go, which costs less than watching them.
pub async fn pinned(cx: &Context, tenant: &str) -> anyhow::Result<HashSet<String>> {
    let mut names = HashSet::new();
    let mut pin = |name: Option<&str>| names.extend(name.map(str::to_owned));
    visit(cx, tenant, |it: &HttpTriggerSpec, _| pin(it.function_ref.qualifier())).await?;
    visit(cx, tenant, |it: &TimeTriggerSpec, _| pin(it.function_ref.qualifier())).await?;
    visit(cx, tenant, |it: &WatchTriggerSpec, _| pin(it.function_ref.qualifier())).await?;
    visit(cx, tenant, |it: &MessageQueueTriggerSpec, _| pin(it.function_ref.qualifier())).await?;
    visit(cx, tenant, |it: &CanarySpec, status| {
        if !status.canary_has_ended() {
            [&it.old_function, &it.new_function].into_iter().for_each(|name| pin(Some(name)));
        }
    })
    .await?;
    for function in cx.caches.functions.list(tenant) {
        let configs = function.spec.iter().flat_map(|definition| &definition.spec.invocation);
        configs.flat_map(|it| it.destination_functions()).for_each(|it| pin(it.qualifier()));
    }
    Ok(names)
}

async fn visit<S: Spec>(
    cx: &Context,
    tenant: &str,
    mut each: impl FnMut(&S, &Status),
) -> anyhow::Result<()> {
    let api = Api::<Object<S>>::namespaced(cx.client.clone(), tenant);
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let page = match api.list(&params).await {
            Err(kube::Error::Api(refusal)) if refusal.code == 404 => return Ok(()),
            page => page.with_context(|| format!("cannot list {}", S::PLURAL))?,
        };
        for object in &page.items {
            object.spec.iter().for_each(|spec| each(spec, &object.status));
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// Kubernetes then deletes each version's Package.
pub async fn delete(cx: &Context, versions: &[Arc<Version>]) -> anyhow::Result<()> {
    for Version { object, .. } in versions.iter().map(Arc::as_ref) {
        let api = Api::<FunctionVersion>::namespaced(cx.client.clone(), &object.namespace);
        let deleted = delete_by_uid(&api, &object.name, &object.uid, None).await;
        deleted.with_context(|| format!("cannot delete FunctionVersion {}", object.name))?;
    }
    Ok(())
}
