use serde::Deserialize;

use crate::rules::{positive_or, require};
use crate::{FunctionSpec, Invalid, PackageRef, Spec};

/// The fields of a Function's spec whose change makes no version, and which a rollback leaves alone.
pub const UNVERSIONED_FIELDS: [&str; 5] =
    ["idletimeout", "retainPods", "tool", "provisionedConcurrency", "versioning"];

/// When versions of the function are published, and how many are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Versioning {
    pub mode: VersioningMode,
    /// How many of the newest versions to keep, beside those in use. Default 10.
    pub retain: i32,
}

/// `auto` (the default) publishes each change, and `manual` only on request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum VersioningMode {
    #[default]
    Auto,
    Manual,
}

/// A Function as it was at one time. It cannot be changed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct VersionSpec {
    /// The Function's name.
    pub function_name: String,
    /// The Function's UID.
    #[serde(rename = "functionUID")]
    pub function_uid: String,
    /// The Function's generation when the version was published.
    pub function_generation: i64,
    /// The version's number, from 1.
    pub sequence: i64,
    /// The Function's spec. It names the version's own copy of the Package.
    #[cfg_attr(test, schemars(with = "crate::crds::Opaque"))]
    pub snapshot: FunctionSpec,
    /// `sha256:` and the digest of the code.
    pub package_digest: String,
    /// When the version was published.
    pub published_at: String,
    /// The Environment's generation at that time. The Environment is not pinned.
    pub env_observed_generation: i64,
    /// The Environment's image at that time.
    pub env_runtime_image: String,
}

pub fn version_name(function: &str, sequence: i64) -> String {
    format!("{function}-v{sequence}")
}

/// The number in the name of one of the function's versions.
pub fn sequence_in(name: &str, function: &str) -> Option<i64> {
    let sequence = name.rsplit_once("-v")?.1.parse().ok()?;
    (version_name(function, sequence) == name).then_some(sequence)
}

impl Spec for VersionSpec {
    const KIND: &'static str = "FunctionVersion";
    const PLURAL: &'static str = "functionversions";

    fn drop_empty_parts(&mut self) {
        self.snapshot.drop_empty_parts();
    }
}

impl VersionSpec {
    /// Checks all but the snapshot.
    pub fn validate(&self, name: &str) -> Result<(), Invalid> {
        require(
            self.sequence > 0 && name == version_name(&self.function_name, self.sequence),
            "metadata.name",
            "must be spec.functionName, '-v' and spec.sequence",
        )
    }
}

impl FunctionSpec {
    pub fn retained_versions(&self) -> usize {
        positive_or(self.versioning.unwrap_or_default().retain, 10) as usize
    }

    /// The spec without [`UNVERSIONED_FIELDS`] and the name of its Package.
    pub fn versioned_part(&self) -> Self {
        let mut part = Self {
            idle_timeout: None,
            retain_pods: 0,
            tool: None,
            provisioned_concurrency: None,
            versioning: None,
            ..self.clone()
        };
        part.package.package_ref = PackageRef::default();
        part
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_the_listed_fields_and_the_packages_name_make_no_version() {
        let part = |spec: Value| FunctionSpec::parse(spec).unwrap().versioned_part();
        let mut spec = json!({"package": {"packageref": {"name": "p", "resourceversion": "7"}}});
        let values = [json!(5), json!(2), json!({}), json!({"target": 1}), json!({})];
        UNVERSIONED_FIELDS.into_iter().zip(values).for_each(|(field, value)| spec[field] = value);
        assert_eq!(part(spec), FunctionSpec::default());
        assert_ne!(part(json!({"functionTimeout": 5})), FunctionSpec::default());
    }

    #[test]
    fn a_versions_name_belongs_to_one_function() {
        let names = ["a-v3", "a-v3-v1", "a-v03", "a-v", "b-v3"];
        assert_eq!(names.map(|name| sequence_in(name, "a")), [Some(3), None, None, None, None]);
    }
}
