//! Writes a FunctionVersion, and its copy of the Package. The copy keeps the archive from the pruner.

use anyhow::Context as _;
use fission_api::{
    ExecutorType, FunctionVersion, GROUP, PackageSpec, Spec, VERSION, labels, version_name,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams, PostParams},
};
use model::{LoadRecord, LoadState};
use runtime::ignore_conflict_or_gone;
use serde_json::{Value, json};
use workload::{content_digest, keys, safety::fits_label, sha256_hex};

use crate::{
    context::Context,
    definition::{Definition, Function, HALF_DIGEST},
    publishing::{self, VERSIONS},
};

/// The caches keep neither a spec as it was written, nor large archives.
fn raw_api<K: Resource<DynamicType = ()>>(cx: &Context, tenant: &str) -> Api<DynamicObject> {
    Api::namespaced_with(cx.client.clone(), tenant, &ApiResource::erase::<K>(&()))
}

/// Gives the new object's UID, or `None` if the cache has yet to show one of this name.
async fn create<K: Resource<DynamicType = ()>>(
    cx: &Context,
    metadata: ObjectMeta,
    spec: Value,
) -> anyhow::Result<Option<String>> {
    let api = raw_api::<K>(cx, metadata.namespace.as_deref().unwrap_or_default());
    let object =
        DynamicObject { metadata, ..DynamicObject::new("", &ApiResource::erase::<K>(&())) };
    let object = object.data(json!({ "spec": spec }));
    let created = ignore_conflict_or_gone(api.create(&PostParams::default(), &object).await);
    let created =
        created.with_context(|| format!("cannot create {} {}", K::kind(&()), object.name_any()))?;
    Ok(created.and_then(|object| object.uid()))
}

fn metadata(cx: &Context, tenant: &str, name: &str, [kind, owner, uid]: [&str; 3]) -> ObjectMeta {
    let owner = OwnerReference {
        api_version: format!("{GROUP}/{VERSION}"),
        kind: kind.to_owned(),
        name: owner.to_owned(),
        uid: uid.to_owned(),
        controller: Some(true),
        block_owner_deletion: None,
    };
    ObjectMeta {
        owner_references: Some(vec![owner]),
        ..cx.caches.install.metadata(VERSIONS, tenant, name)
    }
}

fn package_name(version: &str) -> String {
    format!("{version}-pkg")
}

/// A Package without its source.
struct PackageCopy {
    spec: Value,
    digest: String,
}

impl PackageCopy {
    /// `None` if the Package no longer has the record's code. Its watch event then follows.
    async fn read(
        cx: &Context,
        tenant: &str,
        definition: &Definition,
        record: &LoadRecord,
    ) -> anyhow::Result<Option<Self>> {
        let live = raw_api::<fission_api::Package>(cx, tenant)
            .get_opt(definition.spec.package_name())
            .await;
        let Some(mut live) = live.context("cannot read its Package")? else { return Ok(None) };
        let mut spec = live.data["spec"].take();
        spec.as_object_mut().map(|fields| fields.remove("source"));
        let archive = PackageSpec::parse(spec.clone()).unwrap_or_default().deployment;
        let is_same = archive.digest().get(..HALF_DIGEST) == record.code.get(HALF_DIGEST..);
        Ok(content_digest(&archive).filter(|_| is_same).map(|digest| Self { spec, digest }))
    }

    async fn create(
        self,
        cx: &Context,
        tenant: &str,
        version: &str,
        uid: &str,
    ) -> anyhow::Result<()> {
        let mut metadata =
            metadata(cx, tenant, &package_name(version), ["FunctionVersion", version, uid]);
        let value = if fits_label(version) { version } else { "" };
        metadata
            .labels
            .get_or_insert_default()
            .insert(labels::FUNCTION_VERSION.to_owned(), value.to_owned());
        create::<fission_api::Package>(cx, metadata, self.spec).await.map(drop)
    }
}

/// `None` if the caches have yet to show a version that has just been published.
async fn next_name(cx: &Context, function: &Function) -> anyhow::Result<Option<(i64, String)>> {
    let (caches, tenant) = (&cx.caches, &function.namespace);
    let last =
        caches.versions.named(tenant, &function.name).pop().map_or(0, |it| it.sequence.max(0));
    let sequences = std::iter::successors(last.checked_add(1), |sequence| sequence.checked_add(1));
    let is_free = |name: &str| {
        caches.versions.cache.get(tenant, name).is_none()
            && caches.packages.get(tenant, &package_name(name)).is_none()
    };
    let mut names = sequences.map(|sequence| (sequence, version_name(&function.name, sequence)));
    let next =
        names.find(|(_, name)| is_free(name)).context("its versions have used up all numbers")?;
    // A name that is taken may be that very version's, or its Package's.
    if next.0 - last > 1 {
        let own = ListParams::default().labels(&format!(
            "{}={}",
            labels::VERSION_FUNCTION_UID,
            function.uid
        ));
        let live = raw_api::<FunctionVersion>(cx, tenant).list_metadata(&own).await;
        let skipped = version_name(&function.name, last + 1);
        if live.context("cannot list its versions")?.iter().any(|it| it.name_any() == skipped) {
            return Ok(None);
        }
    }
    Ok(Some(next))
}

fn version_metadata(
    cx: &Context,
    function: &Function,
    definition: &Definition,
    record: &LoadRecord,
    name: &str,
) -> ObjectMeta {
    let mut metadata =
        metadata(cx, &function.namespace, name, ["Function", &function.name, &function.uid]);
    // The version's pods inherit what the Function's would have.
    let (mut labels, mut annotations) =
        (definition.inherited.labels.clone(), definition.inherited.annotations.clone());
    labels.extend(metadata.labels.take().unwrap_or_default());
    labels.insert(labels::VERSION_FUNCTION_NAME.to_owned(), function.name.to_string());
    labels.insert(labels::VERSION_FUNCTION_UID.to_owned(), function.uid.to_string());
    annotations.extend(metadata.annotations.take().unwrap_or_default());
    let own = &definition.annotations;
    for (key, value) in [
        (keys::CODE, Some(record.code.to_string())),
        (keys::LOAD_FAILED, (record.state == LoadState::Failed).then(|| "true".to_owned())),
        (keys::PUBLISH, own.publish_request.as_deref().map(str::to_owned)),
        (keys::PROTOCOL, (own.protocol == model::Protocol::H2c).then(|| "h2c".to_owned())),
        (keys::TARGET_CONCURRENCY, own.target_concurrency.map(|target| target.to_string())),
    ] {
        annotations.extend(value.map(|value| (key.to_owned(), value)));
    }
    ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..metadata }
}

/// It does nothing if the Function or its Package has changed since it was cached.
pub async fn publish(cx: &Context, function: &Function, record: &LoadRecord) -> anyhow::Result<()> {
    let (tenant, Ok(definition)) = (&function.namespace, &function.spec) else { return Ok(()) };
    // The version may have reached the cache since the caller found it due.
    let next =
        next_name(cx, function).await?.filter(|_| publishing::is_due(&cx.caches, function, record));
    let Some((sequence, name)) = next else { return Ok(()) };
    let live = raw_api::<fission_api::Function>(cx, tenant).get_opt(&function.name).await;
    let live = live.context("cannot read the Function")?.filter(|live| {
        live.uid().as_deref() == Some(&function.uid)
            && live.metadata.generation == function.generation
    });
    let Some(mut snapshot) = live.map(|mut live| live.data["spec"].take()) else { return Ok(()) };
    let mut copy = None;
    if definition.spec.executor_type() != ExecutorType::Container {
        let Some(read) = PackageCopy::read(cx, tenant, definition, record).await? else {
            return Ok(());
        };
        snapshot["package"]["packageref"] =
            json!({"name": package_name(&name), "namespace": tenant});
        copy = Some(read);
    }
    // A container has no archive, so its pod spec stands in.
    let of_pod =
        || format!("sha256:{}", sha256_hex(json!(definition.spec.podspec).to_string().as_bytes()));
    let environment = cx.caches.environments.get(tenant, &definition.spec.environment.name);
    let image =
        environment.as_ref().and_then(|it| Some(&it.spec.as_ref().ok()?.spec.runtime.image));
    let spec = json!({
        "functionName": function.name,
        "functionUID": function.uid,
        "functionGeneration": function.generation,
        "sequence": sequence,
        "snapshot": snapshot,
        "packageDigest": copy.as_ref().map_or_else(of_pod, |copy| copy.digest.clone()),
        "publishedAt": format!("{:.0}", Timestamp::now()),
        "envObservedGeneration": environment.as_ref().and_then(|it| it.generation).unwrap_or(0),
        "envRuntimeImage": image.map_or("", |image| image),
    });
    let metadata = version_metadata(cx, function, definition, record, &name);
    let Some(uid) = create::<FunctionVersion>(cx, metadata, spec).await? else { return Ok(()) };
    cx.caches.metrics.versions.inc();
    match copy {
        Some(copy) => copy.create(cx, tenant, &name, &uid).await,
        None => Ok(()),
    }
}

/// If the newest version is the Function as it is now, gives it a Package that it lacks, and marks
/// whether its code has failed to load.
pub async fn repair_newest(
    cx: &Context,
    function: &Function,
    record: &LoadRecord,
) -> anyhow::Result<()> {
    let (caches, tenant) = (&cx.caches, &function.namespace);
    let newest = caches.versions.of(function).pop();
    let newest =
        newest.filter(|it| it.is_ours && publishing::is_current(caches, it, function, record));
    let Some((version, definition)) = newest.zip(function.spec.as_ref().ok()) else {
        return Ok(());
    };
    let name = &version.object.name;
    if definition.spec.executor_type() != ExecutorType::Container
        && caches.packages.get(tenant, &package_name(name)).is_none()
        && let Some(copy) = PackageCopy::read(cx, tenant, definition, record).await?
    {
        copy.create(cx, tenant, name, &version.object.uid).await?;
    }
    let has_failed = record.state == LoadState::Failed;
    if version.load_failed != has_failed {
        let patch = Patch::Merge(
            json!({"metadata": {"annotations": {keys::LOAD_FAILED: has_failed.then_some("true")}}}),
        );
        let patched = raw_api::<FunctionVersion>(cx, tenant)
            .patch_metadata(name, &PatchParams::default(), &patch)
            .await;
        ignore_conflict_or_gone(patched)
            .with_context(|| format!("cannot annotate FunctionVersion {name}"))?;
    }
    Ok(())
}
