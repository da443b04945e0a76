use std::collections::BTreeMap;

use serde::Deserialize;

use crate::rules::{require, same_namespace};
use crate::{FunctionRef, Invalid, Spec};

const KINDS: [&str; 4] = ["Pod", "Service", "ReplicationController", "Job"];

/// Calls a function whenever an object of one kind changes in this namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct WatchTriggerSpec {
    /// Empty, or the trigger's own namespace.
    pub namespace: String,
    /// `pod`, `service`, `replicationcontroller` or `job`, in any letter case.
    #[serde(rename = "type")]
    pub type_: String,
    /// Watch only the objects that have all of these labels.
    #[serde(rename = "labelselector")]
    pub label_selector: BTreeMap<String, String>,
    #[serde(rename = "functionref")]
    pub function_ref: FunctionRef,
}

impl Spec for WatchTriggerSpec {
    const KIND: &'static str = "KubernetesWatchTrigger";
    const PLURAL: &'static str = "kuberneteswatchtriggers";
}

impl WatchTriggerSpec {
    /// The watched kind, as Kubernetes spells it.
    pub fn kind(&self) -> Result<&'static str, Invalid> {
        let kind = KINDS.into_iter().find(|kind| kind.eq_ignore_ascii_case(&self.type_));
        kind.ok_or_else(|| {
            let cause =
                format_args!("{:?} is not pod, service, replicationcontroller or job", self.type_);
            Invalid::new("spec.type", cause)
        })
    }

    pub fn selector(&self) -> String {
        let pairs = self.label_selector.iter().map(|(key, value)| format!("{key}={value}"));
        pairs.collect::<Vec<_>>().join(",")
    }

    pub fn validate(&self, own_namespace: &str) -> Result<(), Invalid> {
        same_namespace("spec.namespace", &self.namespace, own_namespace)?;
        self.kind()?;
        for text in self.label_selector.iter().flat_map(|(key, value)| [key, value]) {
            require(
                text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./_-".contains(&byte)),
                "spec.labelselector",
                format_args!("{text:?} is not the key or the value of a label"),
            )?;
        }
        self.function_ref.validate()
    }
}
