//! Resolves a Function's references into everything that goes into its pod.

use std::sync::Arc;

use fetcher_api::{ConfigId, FunctionId, Load, PackageId, Reason};
use fission_api::{
    BuildStatus, ConfigKind, ConfigReference, ExecutorType, FunctionSpec, conditions::reasons,
};
use model::{Fault, FunctionKey};
use workload::{PackageSummary, digest};

use crate::{
    caches::{Caches, Environment},
    configs::{Configs, Content},
    definition::{Function, key_of},
};

#[derive(Clone, Debug)]
pub enum Blocked {
    /// The Function's Secrets and ConfigMaps have not been read yet.
    ConfigsUnread,
    By(Fault),
}

impl From<Fault> for Blocked {
    fn from(fault: Fault) -> Self {
        Self::By(fault)
    }
}

pub struct Revision {
    pub key: FunctionKey,
    pub function: Arc<Function>,
    /// What goes into the pod. It is `function` itself, or the version that it falls back on.
    pub source: Arc<Function>,
    /// A hash of everything that a loaded pod depends on.
    pub id: Arc<str>,
    /// `None` for a `container` function.
    pub code: Option<Code>,
}

pub struct Code {
    pub environment: Arc<Environment>,
    pub load: Load,
    /// See [`scheduler::Code::needs_own_pod`].
    pub needs_own_pod: bool,
}

impl Revision {
    pub fn of(
        caches: &Caches,
        function: &Arc<Function>,
        configs: &Configs,
    ) -> Result<Self, Blocked> {
        Self::from_source(caches, function, function, configs)
    }

    /// Resolves the references of `source`. Secrets and ConfigMaps come last, so that any other
    /// fault is reported without reading them.
    pub fn from_source(
        caches: &Caches,
        function: &Arc<Function>,
        source: &Arc<Function>,
        configs: &Configs,
    ) -> Result<Self, Blocked> {
        let spec = &source.spec.as_ref().map_err(Fault::clone)?.spec;
        let (mut code, mut inputs) = if spec.executor_type() == ExecutorType::Container {
            let pod = caches.templates.container_pod(&function.name, spec).map_err(Fault::from)?;
            (None, vec![digest(&pod)])
        } else {
            let (code, environment_hash) = find_code(caches, function, spec)?;
            let inputs = vec![
                environment_hash,
                code.load.package.digest.clone(),
                code.load.entry_point.clone(),
            ];
            (Some(code), inputs)
        };
        let mut find = |kind, references| {
            find_files(&function.namespace, configs, kind, references, &mut inputs)
        };
        let secrets = find(ConfigKind::Secret, &spec.secrets)?;
        let config_maps = find(ConfigKind::ConfigMap, &spec.configmaps)?;
        find_variables(caches, &function.namespace, configs, spec, &mut inputs)?;
        if let Some(Code { load, .. }) = &mut code {
            (load.secrets, load.config_maps) = (secrets, config_maps);
        }
        // The hash is keyed, since anyone who can read a pod could otherwise test guesses at a
        // Secret's value.
        let id = caches.signer.keyed_hash(inputs).into();
        Ok(Self {
            key: key_of(function),
            function: function.clone(),
            source: source.clone(),
            id,
            code,
        })
    }
}

/// Also returns the Environment's `revision_hash`.
fn find_code(
    caches: &Caches,
    function: &Function,
    spec: &FunctionSpec,
) -> Result<(Code, String), Fault> {
    let absent = |reason, kind: &str, name: &str| {
        Fault::new(reason, format_args!("there is no {kind} {name} in this namespace"))
    };
    let (name, tenant) = (&spec.environment.name, &function.namespace);
    let environment = caches.environments.get(tenant, name);
    let environment =
        environment.ok_or_else(|| absent(reasons::ENVIRONMENT_NOT_FOUND, "Environment", name))?;
    let runtime = environment.spec.as_ref().map_err(|fault| {
        Fault::new("EnvironmentNotReady", format_args!("Environment {name}: {}", fault.message))
    })?;

    let name = spec.package_name();
    let package = caches
        .packages
        .get(tenant, name)
        .ok_or_else(|| absent(reasons::PACKAGE_NOT_FOUND, "Package", name))?;
    let summary = package.spec.as_ref().map_err(|fault| {
        let reason = if fault.reason == reasons::INVALID_SPEC {
            reasons::PACKAGE_NOT_READY
        } else {
            fault.reason
        };
        Fault::new(reason, format_args!("Package {name}: {}", fault.message))
    })?;
    let digest = summary.deployment.clone();
    let digest = digest.ok_or_else(|| {
        let message = format_args!("Package {name} has no deployment archive; its status says why");
        Fault::new(reasons::PACKAGE_NOT_READY, message)
    })?;
    // In a shared pod, another function could choose the same path.
    let needs_own_pod = spec.executor_type() == ExecutorType::Poolmgr
        && (spec.has_variables() || (runtime.spec.is_shared() && spec.has_mount_paths()));
    let load = Load {
        function: FunctionId {
            name: function.name.to_string(),
            namespace: tenant.to_string(),
            uid: function.uid.to_string(),
            resource_version: function.resource_version.clone(),
        },
        entry_point: spec.entry_point().to_owned(),
        environment_version: runtime.spec.version(),
        keep_archive: runtime.spec.keep_archive,
        shared: runtime.spec.is_shared() && !needs_own_pod,
        package: PackageId { name: name.to_owned(), uid: package.uid.to_string(), digest },
        archive: summary.archive.clone(),
        secrets: Vec::new(),
        config_maps: Vec::new(),
        time_limit: spec.specialization_timeout(),
    };
    let environment_hash = runtime.revision_hash.clone();
    Ok((Code { environment, load, needs_own_pod }, environment_hash))
}

/// `None` if the object does not exist.
fn find_config(
    tenant: &str,
    configs: &Configs,
    kind: ConfigKind,
    name: &str,
) -> Result<Option<Arc<Content>>, Blocked> {
    let listed = configs.get(tenant, kind, name).ok_or(Blocked::ConfigsUnread)?;
    Ok(listed.map_err(|cause| Fault::new(Reason::Forbidden.as_str(), cause))?)
}

fn missing_config(kind: ConfigKind, name: &str) -> Fault {
    let reason = match kind {
        ConfigKind::Secret => Reason::SecretNotFound,
        ConfigKind::ConfigMap => Reason::ConfigMapNotFound,
    };
    Fault::new(
        reason.as_str(),
        format_args!("there is no {} {name} in this namespace", kind.as_str()),
    )
}

fn find_files(
    tenant: &str,
    configs: &Configs,
    kind: ConfigKind,
    references: &[ConfigReference],
    inputs: &mut Vec<String>,
) -> Result<Vec<ConfigId>, Blocked> {
    let find = |ConfigReference { name, mount_path, .. }: &ConfigReference| {
        let content =
            find_config(tenant, configs, kind, name)?.ok_or_else(|| missing_config(kind, name))?;
        let mount_path = mount_path.trim_end_matches('/').to_owned();
        inputs.push(format!("{}/{name}/{}", kind.as_str(), content.digest));
        inputs.extend((!mount_path.is_empty()).then(|| mount_path.clone()));
        Ok(ConfigId {
            name: name.clone(),
            resource_version: content.resource_version.clone(),
            mount_path,
        })
    };
    references.iter().map(find).collect()
}

fn find_variables(
    caches: &Caches,
    tenant: &str,
    configs: &Configs,
    spec: &FunctionSpec,
    inputs: &mut Vec<String>,
) -> Result<(), Blocked> {
    let is_container = spec.executor_type() == ExecutorType::Container;
    let kubelet_reads =
        spec.variable_sources().next().is_some() || (is_container && spec.has_mount_paths());
    let pod_namespace = caches.function_namespace(tenant);
    if kubelet_reads && pod_namespace != tenant {
        let message = format_args!(
            "its pods run in namespace {pod_namespace}, where the kubelet cannot read this namespace's Secrets and ConfigMaps"
        );
        return Err(Fault::new(reasons::INVALID_SPEC, message).into());
    }
    inputs.extend(spec.has_variables().then(|| digest(&(&spec.env, &spec.env_from))));
    for source in spec.variable_sources() {
        inputs.push(match find_config(tenant, configs, source.kind, source.name)? {
            Some(content) => content.digest.clone(),
            None if source.is_optional => String::new(),
            None => return Err(missing_config(source.kind, source.name).into()),
        });
    }
    Ok(())
}

/// Whether the Function's Package has no deployment archive yet, and a build will produce it.
pub fn awaits_build(caches: &Caches, tenant: &str, spec: &FunctionSpec) -> bool {
    caches.packages.get(tenant, spec.package_name()).is_some_and(|package| {
        let is_unbuilt = |it: &PackageSummary| it.has_source && it.deployment.is_none();
        package.spec.as_ref().is_ok_and(is_unbuilt)
            && package.status.build_status != Some(BuildStatus::Failed)
            && caches.environments.get(tenant, &spec.environment.name).is_some()
    })
}
