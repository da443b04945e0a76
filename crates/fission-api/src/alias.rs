use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::rules::{dns_label, require};
use crate::version::sequence_in;
use crate::{Invalid, Spec, Status, is_digest};

/// A name for one version of a Function, or for two that share the calls.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct AliasSpec {
    /// The Function's name.
    pub function_name: String,
    /// The primary FunctionVersion, such as `hello-v3`.
    pub version: String,
    /// In place of `version`: the primary is the newest version with this `packageDigest`.
    pub package_digest: String,
    /// The primary's share of the calls, from 0 to 100. It needs `secondaryVersion`.
    pub weight: Option<i32>,
    /// The FunctionVersion that gets the rest of the calls.
    pub secondary_version: String,
}

/// A version that an alias has left.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct HistoryEntry {
    /// The FunctionVersion's name.
    pub version: String,
    /// Its `packageDigest`.
    pub package_digest: String,
    /// When the alias left it.
    pub switched_at: String,
}

impl Spec for AliasSpec {
    const KIND: &'static str = "FunctionAlias";
    const PLURAL: &'static str = "functionaliases";
}

impl AliasSpec {
    /// The merge patch of a spec that leaves the alias this one version.
    pub fn patch_to(version: &str) -> Value {
        json!({ "version": version, "packageDigest": null, "weight": null, "secondaryVersion": null })
    }

    /// `None` until the executor has found a version for `packageDigest`.
    pub fn primary<'a>(&'a self, status: &'a Status) -> Option<&'a str> {
        if self.version.is_empty() {
            status.resolved_version.as_deref()
        } else {
            Some(&self.version)
        }
    }

    /// Each version with its weight, the primary first.
    pub fn targets<'a>(&'a self, status: &'a Status) -> Vec<(&'a str, u32)> {
        let weight = self.weight.map_or(100, i32::unsigned_abs).min(100);
        let secondary = Some(&*self.secondary_version).filter(|name| !name.is_empty());
        let primary = self.primary(status).map(|name| (name, weight));
        primary.into_iter().chain(secondary.map(|name| (name, 100 - weight))).collect()
    }

    pub fn validate(&self, name: &str) -> Result<(), Invalid> {
        let function = &self.function_name;
        dns_label("spec.functionName", function)?;
        let is_version = |name| sequence_in(name, function).is_some();
        require(!is_version(name), "metadata.name", "must not be the name of a version")?;
        require(
            self.version.is_empty() != self.package_digest.is_empty(),
            "spec",
            "needs either version or packageDigest",
        )?;
        require(
            self.package_digest.is_empty() || is_digest(&self.package_digest),
            "spec.packageDigest",
            "must be sha256: and 64 hexadecimal digits",
        )?;
        for (field, version) in
            [("version", &self.version), ("secondaryVersion", &self.secondary_version)]
        {
            require(
                version.is_empty() || is_version(version),
                format_args!("spec.{field}"),
                format_args!("must name a version of {function}, such as {function}-v1"),
            )?;
        }
        let has_secondary = !self.secondary_version.is_empty();
        require(
            !has_secondary || self.secondary_version != self.version,
            "spec.secondaryVersion",
            "must differ from spec.version",
        )?;
        let Some(weight) = self.weight else { return Ok(()) };
        require(has_secondary, "spec.weight", "needs spec.secondaryVersion")?;
        require((0..=100).contains(&weight), "spec.weight", "must be from 0 to 100")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alias(mut spec: Value) -> AliasSpec {
        spec["functionName"] = "f".into();
        AliasSpec::parse(spec).unwrap()
    }

    #[test]
    fn the_weight_is_the_primarys_share() {
        let resolved = Status { resolved_version: Some("f-v9".into()), ..Status::default() };
        let split = alias(json!({"version": "f-v1", "secondaryVersion": "f-v2", "weight": 0}));
        assert_eq!(split.targets(&resolved), [("f-v1", 0), ("f-v2", 100)]);
        let by_digest = alias(json!({"packageDigest": format!("sha256:{}", "0".repeat(64))}));
        assert_eq!(by_digest.targets(&resolved), [("f-v9", 100)]);
        assert_eq!(by_digest.targets(&Status::default()), []);
        assert_eq!([split.validate("prod"), by_digest.validate("prod")], [Ok(()), Ok(())]);
    }

    #[test]
    fn a_bad_alias_is_refused_with_its_field() {
        for (name, spec, field) in [
            ("f-v2", json!({"version": "f-v1"}), "metadata.name:"),
            ("prod", json!({}), "spec:"),
            ("prod", json!({"version": "g-v1"}), "spec.version:"),
            ("prod", json!({"version": "3"}), "spec.version:"),
            ("prod", json!({"packageDigest": "abc"}), "spec.packageDigest:"),
            ("prod", json!({"version": "f-v1", "weight": 50}), "spec.weight:"),
            (
                "prod",
                json!({"version": "f-v1", "secondaryVersion": "f-v1"}),
                "spec.secondaryVersion:",
            ),
            (
                "prod",
                json!({"version": "f-v1", "secondaryVersion": "f-v2", "weight": 101}),
                "spec.weight:",
            ),
        ] {
            let found = alias(spec).validate(name).unwrap_err().to_string();
            assert!(found.starts_with(field), "{found}");
        }
    }
}
