//! Decides when a Function gets a new version.

use fission_api::{BuildStatus, VersioningMode};
use model::{LoadRecord, LoadState};

use crate::{caches::Caches, definition::Function, loads::code_of_version, versions::Version};

/// The subscriber that publishes versions.
pub const VERSIONS: &str = "versions";

/// Whether the version is the Function as it is now.
pub fn is_current(
    caches: &Caches,
    version: &Version,
    function: &Function,
    record: &LoadRecord,
) -> bool {
    let part = |it: &Function| Some(it.spec.as_ref().ok()?.spec.versioned_part());
    code_of_version(caches, version).as_ref() == Some(&record.code)
        && (Some(version.function_generation) == function.generation
            || part(&version.function) == part(function))
}

pub fn is_due(caches: &Caches, function: &Function, record: &LoadRecord) -> bool {
    let (tenant, Ok(definition)) = (&function.namespace, &function.spec) else { return false };
    let is_building =
        caches.packages.get(tenant, definition.spec.package_name()).is_some_and(|package| {
            package.spec.as_ref().is_ok_and(|summary| summary.has_source)
                && matches!(
                    package.status.build_status,
                    Some(BuildStatus::Pending | BuildStatus::Running)
                )
        });
    if record.code.is_empty() || is_building || caches.versions.cache.is_absent(tenant) {
        return false;
    }
    let newest = caches.versions.of(function).pop();
    let answered = newest
        .as_ref()
        .and_then(|it| it.function.spec.as_ref().ok()?.annotations.publish_request.as_ref());
    let is_requested =
        definition.annotations.publish_request.as_ref().is_some_and(|it| Some(it) != answered);
    // Waiting for the load skips the moment in which only one of a Package and its Function is updated.
    let is_wanted = match definition.spec.versioning.map(|versioning| versioning.mode) {
        None => record.state == LoadState::Loaded,
        Some(VersioningMode::Auto) => record.state != LoadState::Pending,
        Some(VersioningMode::Manual) => false,
    };
    is_requested
        || (is_wanted && newest.is_none_or(|it| !is_current(caches, &it, function, record)))
}
