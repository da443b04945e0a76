//! Writes an alias's status: the version that it resolves to, its history and its conditions.

use std::sync::Arc;

use fission_api::{
    AliasSpec, HistoryEntry,
    conditions::{self, ENV_DRIFT, READY, RESOLVED},
};
use jiff::Timestamp;
use model::{DesiredCondition, Fault, reasons};
use serde_json::json;

use crate::{
    caches::Caches,
    context::Context,
    versions::{Alias, Version},
};

const MAX_HISTORY: usize = 10;

/// The primary version, if there is one, and what is wrong with the alias.
fn resolve(caches: &Caches, alias: &Alias) -> (Option<Arc<Version>>, Option<Fault>) {
    let spec = match &alias.spec {
        Ok(spec) => spec,
        Err(fault) => return (None, Some(fault.clone())),
    };
    let Some(function) = caches.functions.get(&alias.namespace, &spec.function_name) else {
        return (None, Some(Fault::missing_function(&spec.function_name)));
    };
    let versions = caches.versions.of(&function);
    let named = |name: &str| {
        let missing = || {
            Fault::new(
                reasons::VERSION_NOT_FOUND,
                format_args!("there is no FunctionVersion {name} in this namespace"),
            )
        };
        versions.iter().find(|it| *it.object.name == *name).cloned().ok_or_else(missing)
    };
    let primary = if spec.version.is_empty() {
        let digest = &spec.package_digest;
        let found = versions.iter().rev().find(|it| it.package_digest.eq_ignore_ascii_case(digest));
        let message = "no version has this packageDigest, so the alias stays where it was";
        found.cloned().ok_or_else(|| Fault::new("DigestUnmatched", message))
    } else {
        named(&spec.version)
    };
    let secondary = Some(&spec.secondary_version).filter(|name| !name.is_empty());
    let fault = primary.clone().err().or_else(|| named(secondary?).err());
    (primary.ok(), fault)
}

fn environment_has_changed(caches: &Caches, version: &Version) -> Option<bool> {
    let name = &version.function.spec.as_ref().ok()?.spec.environment.name;
    let generation = caches.environments.get(&version.object.namespace, name)?.generation?;
    Some(version.environment_generation > 0 && generation != version.environment_generation)
}

/// Why one of the alias's versions cannot serve.
fn unready_version(caches: &Caches, alias: &Alias) -> Option<(String, String)> {
    alias.spec.as_ref().ok()?.targets(&alias.status).into_iter().find_map(|(name, _)| {
        let version = caches.versions.cache.get(&alias.namespace, name)?;
        if version.load_failed && version.object.status.condition(READY).is_none() {
            return Some((
                "LoadFailed".to_owned(),
                format!("FunctionVersion {name} has failed to load"),
            ));
        }
        let ready = version.object.status.condition(READY).filter(|it| it.status != "True")?;
        Some((ready.reason.clone(), format!("FunctionVersion {name}: {}", ready.message)))
    })
}

pub async fn reconcile(cx: &Context, alias: &Alias) -> anyhow::Result<()> {
    let (caches, stored, now) = (&cx.caches, &alias.status, Timestamp::now());
    let (primary, fault) = resolve(caches, alias);
    let fine = |type_| DesiredCondition {
        type_,
        status: true,
        reason: RESOLVED,
        message: "its versions exist",
    };
    let [resolved, mut ready] =
        [RESOLVED, READY].map(|type_| fault.as_ref().map_or(fine(type_), |it| it.condition(type_)));
    let unready = unready_version(caches, alias).filter(|_| fault.is_none());
    if let Some((reason, message)) = &unready {
        ready = DesiredCondition { type_: READY, status: false, reason, message };
    }
    let has_drifted = primary.as_ref().and_then(|version| environment_has_changed(caches, version));
    let drift = has_drifted.map(|status| {
        let (reason, message) = match status {
            true => (
                "EnvironmentChanged",
                "its version runs in an Environment that has changed since it was published",
            ),
            false => (
                "EnvironmentUnchanged",
                "the Environment is as it was when its version was published",
            ),
        };
        DesiredCondition { type_: ENV_DRIFT, status, reason, message }
    });
    let desired: Vec<_> = [resolved, ready].into_iter().chain(drift).collect();

    let mut status = json!({});
    if let Some(conditions) = conditions::merge(&stored.conditions, &desired, alias.generation, now)
    {
        status["conditions"] = json!(conditions);
    }
    let before = stored.resolved_version.as_deref();
    if let Some(name) =
        primary.as_ref().map(|it| &*it.object.name).filter(|name| Some(*name) != before)
    {
        let left = before.map(|version| HistoryEntry {
            version: version.to_owned(),
            package_digest: (caches.versions.cache.get(&alias.namespace, version))
                .map(|it| it.package_digest.clone())
                .unwrap_or_default(),
            switched_at: format!("{now:.0}"),
        });
        let history: Vec<_> = stored.history.iter().cloned().chain(left).collect();
        status["resolvedVersion"] = name.into();
        status["history"] = json!(history[history.len().saturating_sub(MAX_HISTORY)..]);
    }
    if status == json!({}) {
        return Ok(());
    }
    alias.patch_status::<AliasSpec>(&cx.client, status).await.map(drop)
}
