//! How Secrets, ConfigMaps and environment variables reach a function.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{EnvFromSource, EnvVar, EnvVarSource};
use serde::Deserialize;

use crate::rules::{Checked, dns_subdomain, require, same_namespace};
use crate::{ExecutorType, FunctionSpec, Invalid};

const RESERVED_PREFIX: &str = "FISSION_";
const RESERVED_NAMES: [&str; 11] = [
    "FISSILE_URL",
    "RESOURCE_VERSION_COUNT",
    "LD_PRELOAD",
    "NODE_OPTIONS",
    "PYTHONPATH",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConfigKind {
    Secret,
    ConfigMap,
}

impl ConfigKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
        }
    }
}

/// A Secret or ConfigMap in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigReference {
    /// The object's name.
    pub name: String,
    /// Empty, or the Function's namespace.
    pub namespace: String,
    /// The folder for its files, relative to `/secrets` or `/configs`.
    pub mount_path: String,
}

/// A Secret or ConfigMap that `env` or `envFrom` reads.
#[derive(Debug, PartialEq)]
pub struct VariableSource<'a> {
    pub kind: ConfigKind,
    pub name: &'a str,
    pub is_optional: bool,
}

impl<'a> VariableSource<'a> {
    fn new(kind: ConfigKind, name: &'a str, optional: Option<bool>) -> Self {
        Self { kind, name, is_optional: optional == Some(true) }
    }

    fn of_key(from: &'a EnvVarSource) -> Vec<Self> {
        let (secret, map) = (from.secret_key_ref.iter(), from.config_map_key_ref.iter());
        let secret = secret.map(|it| Self::new(ConfigKind::Secret, &it.name, it.optional));
        secret
            .chain(map.map(|it| Self::new(ConfigKind::ConfigMap, &it.name, it.optional)))
            .collect()
    }

    fn of_object(from: &'a EnvFromSource) -> Vec<Self> {
        let (secret, map) = (from.secret_ref.iter(), from.config_map_ref.iter());
        let secret = secret.map(|it| Self::new(ConfigKind::Secret, &it.name, it.optional));
        secret
            .chain(map.map(|it| Self::new(ConfigKind::ConfigMap, &it.name, it.optional)))
            .collect()
    }
}

impl FunctionSpec {
    pub fn has_variables(&self) -> bool {
        !self.env.is_empty() || !self.env_from.is_empty()
    }

    pub fn has_mount_paths(&self) -> bool {
        self.secrets.iter().chain(&self.configmaps).any(|it| !it.mount_path.is_empty())
    }

    pub fn variable_sources(&self) -> impl Iterator<Item = VariableSource<'_>> {
        let keys = self.env.iter().flat_map(|it| &it.value_from).flat_map(VariableSource::of_key);
        keys.chain(self.env_from.iter().flat_map(VariableSource::of_object))
    }

    /// Every Secret and ConfigMap that the function reads, as files or as variables.
    pub fn configs(&self) -> impl Iterator<Item = (ConfigKind, &str)> {
        let secrets = self.secrets.iter().map(|it| (ConfigKind::Secret, &*it.name));
        let config_maps = self.configmaps.iter().map(|it| (ConfigKind::ConfigMap, &*it.name));
        secrets.chain(config_maps).chain(self.variable_sources().map(|it| (it.kind, it.name)))
    }

    pub(crate) fn validate_configs(&self, own_namespace: &str) -> Checked {
        validate_files("spec.secrets", &self.secrets, own_namespace)?;
        validate_files("spec.configmaps", &self.configmaps, own_namespace)?;
        let mut names = BTreeSet::new();
        for (index, variable) in self.env.iter().enumerate() {
            let (at, name) = (format!("spec.env[{index}]"), &variable.name);
            validate_variable(&at, variable)?;
            require(
                names.insert(name),
                format_args!("{at}.name"),
                format_args!("{name} is set twice"),
            )?;
        }
        for (index, from) in self.env_from.iter().enumerate() {
            let at = format!("spec.envFrom[{index}]");
            validate_source(&at, &VariableSource::of_object(from), "secretRef or configMapRef")?;
            from.prefix.iter().try_for_each(|it| validate_name(&format!("{at}.prefix"), it))?;
        }
        let mut files = self.secrets.iter().chain(&self.configmaps);
        require(
            self.executor_type() != ExecutorType::Container
                || self.env_from.is_empty()
                || files.all(|it| !it.mount_path.is_empty()),
            "spec.envFrom",
            "cannot be combined with secrets or configmaps that a container function gets as variables",
        )
    }
}

fn validate_name(field: &str, name: &str) -> Checked {
    let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    // The name is not quoted, because a mistaken one may be `NAME=value`.
    require(
        is_valid,
        field,
        "must be letters, digits, '_', '-' and '.', and not start with a digit",
    )?;
    let is_reserved = name.starts_with(RESERVED_PREFIX) || RESERVED_NAMES.contains(&name);
    require(!is_reserved, field, format_args!("{name} is reserved"))
}

fn validate_variable(at: &str, variable: &EnvVar) -> Checked {
    validate_name(&format!("{at}.name"), &variable.name)?;
    let Some(from) = &variable.value_from else { return Ok(()) };
    require(variable.value.is_none(), at, "cannot have both value and valueFrom")?;
    let at = format!("{at}.valueFrom");
    let (secret_key_ref, config_map_key_ref) =
        (from.secret_key_ref.clone(), from.config_map_key_ref.clone());
    let has_no_other =
        *from == EnvVarSource { secret_key_ref, config_map_key_ref, ..Default::default() };
    let sources = if has_no_other { VariableSource::of_key(from) } else { Vec::new() };
    validate_source(&at, &sources, "secretKeyRef or configMapKeyRef")?;
    let key = from.secret_key_ref.as_ref().map(|it| &it.key);
    let key = key.or(from.config_map_key_ref.as_ref().map(|it| &it.key));
    require(key.is_some_and(|key| !key.is_empty()), at, "needs a key")
}

fn validate_source(at: &str, sources: &[VariableSource], choices: &str) -> Checked {
    match sources {
        [source] => {
            dns_subdomain(format_args!("{at}: the {}'s name", source.kind.as_str()), source.name)
        }
        _ => Err(Invalid::new(at, format_args!("needs either {choices}, and nothing else"))),
    }
}

fn validate_files(list: &str, references: &[ConfigReference], own_namespace: &str) -> Checked {
    let folder_of = |reference: &ConfigReference| match reference.mount_path.trim_end_matches('/') {
        "" => format!("{own_namespace}/{}/", reference.name),
        path => format!("{path}/"),
    };
    for (index, reference) in references.iter().enumerate() {
        let (at, path) = (format!("{list}[{index}]"), &reference.mount_path);
        dns_subdomain(format_args!("{at}.name"), &reference.name)?;
        same_namespace(format_args!("{at}.namespace"), &reference.namespace, own_namespace)?;
        if path.is_empty() {
            continue;
        }
        let is_plain = |segment: &str| {
            segment.starts_with(|first: char| first != '.')
                && segment
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        };
        require(
            path.len() <= 253 && path.trim_end_matches('/').split('/').all(is_plain),
            format_args!("{at}.mountPath"),
            "must be a relative path of letters, digits, '_', '-' and '.', in which no folder starts with '.'",
        )?;
        let own = folder_of(reference);
        let overlaps = |(other, reference): &(usize, &ConfigReference)| {
            let folder = folder_of(reference);
            *other != index && (folder.starts_with(&own) || own.starts_with(&folder))
        };
        if let Some((other, _)) = references.iter().enumerate().find(overlaps) {
            let cause = format_args!("overlaps the folder of {list}[{other}]");
            return Err(Invalid::new(format_args!("{at}.mountPath"), cause));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Spec;

    fn check(spec: Value) -> String {
        let checked = FunctionSpec::parse(spec).unwrap().validate_configs("ns");
        checked.err().map(|invalid| invalid.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_bad_variable_is_named_and_its_value_is_not() {
        let key = json!({"name": "s", "key": "k"});
        let pod_name = json!({"fieldPath": "metadata.name"});
        for (variable, cause) in [
            (json!({"name": "A=hunter2"}), "env[1].name: must be letters"),
            (json!({"value": "hunter2"}), "env[1].name: must be letters"),
            (json!({"name": "FIRST", "value": "hunter2"}), "FIRST is set twice"),
            (json!({"name": "FISSION_X"}), "FISSION_X is reserved"),
            (json!({"name": "https_proxy"}), "https_proxy is reserved"),
            (json!({"name": "A", "value": "hunter2", "valueFrom": {"secretKeyRef": key}}), "both"),
            (json!({"name": "A", "valueFrom": {"fieldRef": pod_name}}), "needs either"),
            (
                json!({"name": "A", "valueFrom": {"secretKeyRef": key, "fieldRef": pod_name}}),
                "nothing else",
            ),
            (json!({"name": "A", "valueFrom": {"secretKeyRef": {"name": "s"}}}), "needs a key"),
            (json!({"name": "A", "valueFrom": {"configMapKeyRef": {"key": "k"}}}), "is required"),
        ] {
            let found = check(json!({"env": [{"name": "FIRST", "value": ""}, variable]}));
            assert!(found.contains(cause) && !found.contains("hunter2"), "{cause}: {found}");
        }
        let from = |prefix| json!({"envFrom": [{"prefix": prefix, "secretRef": {"name": "s"}}]});
        assert_eq!(check(from("APP_")), "");
        assert!(check(from("FISSION_")).contains("reserved"));
    }

    #[test]
    fn a_mount_path_stays_in_its_volume_and_apart_from_other_folders() {
        let with =
            |path| check(json!({"secrets": [{"name": "a"}, {"name": "b", "mountPath": path}]}));
        assert_eq!(["db", "app/db/", "ns/ab"].map(with), ["", "", ""]);
        for path in ["/etc", "/", "../userfunc", "a//b", "a/./b", ".draft", "a b"] {
            assert!(with(path).contains("must be a relative path"), "{path}");
        }
        for path in ["ns", "ns/a", "ns/a/inner"] {
            assert!(with(path).contains("overlaps the folder of spec.secrets[0]"), "{path}");
        }
    }
}
