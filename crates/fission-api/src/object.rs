use std::borrow::Cow;
use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use model::LoadRecord;
use serde::de::{DeserializeOwned, DeserializeSeed, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::lenient::{self, DepthLimited};
use crate::{CanaryState, GROUP, HistoryEntry, Invalid, VERSION, conditions::LOAD_RECORDED};

const MAX_UNKNOWN_FIELDS: usize = 5;
const MAX_FIELD_PATH_BYTES: usize = 100;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The `spec` of one of Fission's kinds, or of Fissile's own.
pub trait Spec:
    Clone + Debug + Default + PartialEq + DeserializeOwned + Send + Sync + 'static
{
    const KIND: &'static str;
    const PLURAL: &'static str;
    const GROUP: &'static str = GROUP;

    /// Drops the optional values that are empty. [`Spec::parse`] calls it.
    fn drop_empty_parts(&mut self) {}

    /// Reads a spec. Unlike plain deserializing, this takes `null`, `""` and `{}` as absent.
    fn parse(json: Value) -> Result<Self, Invalid> {
        Self::parse_noting(json, &mut Vec::new())
    }

    /// Like [`Spec::parse`], and adds the paths of the first few unknown fields to `unknown`.
    fn parse_noting(mut json: Value, unknown: &mut Vec<String>) -> Result<Self, Invalid> {
        lenient::remove_blanks(&mut json);
        if lenient::is_blank(&json) {
            return Ok(Self::default());
        }
        if !json.is_object() {
            return Err(Invalid::new("spec", "must be an object"));
        }
        let mut note = |path: serde_ignored::Path| {
            if unknown.len() < MAX_UNKNOWN_FIELDS {
                // `serde_ignored` writes `?` for an `Option`, which is not a field of its own.
                let path = path.to_string().replace(".?", "");
                unknown.push(path[..path.floor_char_boundary(MAX_FIELD_PATH_BYTES)].to_owned());
            }
        };
        let mut spec: Self =
            serde_path_to_error::deserialize(serde_ignored::Deserializer::new(json, &mut note))
                .map_err(|error| {
                    Invalid::new(format_args!("spec.{}", error.path()), error.inner())
                })?;
        spec.drop_empty_parts();
        Ok(spec)
    }
}

/// A resource as read from the API server.
///
/// Deserializing never fails on `spec` or `status`, so one bad object cannot fail a list.
#[derive(Clone, Debug, PartialEq)]
pub struct Object<S: Spec> {
    /// Without `managedFields` and kubectl's copy of the last applied object, which are large.
    pub metadata: ObjectMeta,
    /// Parsed, but not validated.
    pub spec: Result<S, Invalid>,
    /// Fields of the spec that this kind does not have, as after a typo.
    pub unknown_fields: Vec<String>,
    /// Empty if it cannot be parsed.
    pub status: Status,
}

impl<'de, S: Spec> Deserialize<'de> for Object<S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Value::Object(mut fields) = DepthLimited::DOCUMENT.deserialize(deserializer)? else {
            return Err(D::Error::custom(format_args!("a {} must be an object", S::KIND)));
        };
        let mut unknown_fields = Vec::new();
        let mut take = |key| fields.remove(key).unwrap_or_default();
        Ok(Self {
            metadata: parse_metadata(take("metadata")).map_err(D::Error::custom)?,
            spec: S::parse_noting(take("spec"), &mut unknown_fields),
            unknown_fields,
            status: Status::parse(take("status")),
        })
    }
}

fn parse_metadata(mut json: Value) -> serde_json::Result<ObjectMeta> {
    if let Some(fields) = json.as_object_mut() {
        fields.remove("managedFields");
    }
    let mut metadata = serde_json::from_value::<Option<ObjectMeta>>(json)?.unwrap_or_default();
    metadata.annotations.take_if(|annotations| {
        annotations.remove(LAST_APPLIED);
        annotations.is_empty()
    });
    Ok(metadata)
}

impl<S: Spec> kube::Resource for Object<S> {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        S::KIND.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        S::GROUP.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        VERSION.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        S::PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Status {
    pub conditions: Vec<Condition>,
    /// Only a Package has one.
    #[serde(rename = "buildstatus")]
    pub build_status: Option<BuildStatus>,
    /// Only a CanaryConfig has one.
    #[serde(rename = "status")]
    pub canary_state: Option<CanaryState>,
    /// Only a FunctionAlias has this and `history`.
    #[serde(rename = "resolvedVersion")]
    pub resolved_version: Option<Box<str>>,
    pub history: Box<[HistoryEntry]>,
}

impl Status {
    fn parse(mut json: Value) -> Self {
        lenient::remove_blanks(&mut json);
        serde_json::from_value(json).unwrap_or_default()
    }

    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    pub fn canary_has_ended(&self) -> bool {
        self.canary_state.is_some_and(|state| state != CanaryState::Pending)
    }

    /// Only a Function has one.
    pub fn load_record(&self) -> Option<LoadRecord> {
        let stored = self.condition(LOAD_RECORDED)?;
        LoadRecord::parse(&stored.reason, &stored.message)
    }
}

/// How far the build has come. `none` means that there is nothing to build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum BuildStatus {
    Pending,
    Running,
    Succeeded,
    Failed,
    None,
}

/// Another object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Reference {
    /// The object's name.
    pub name: String,
    /// Empty, or the namespace of the object that refers to it.
    pub namespace: String,
}
