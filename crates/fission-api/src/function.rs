use std::time::Duration;

use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec};
use k8s_openapi::api::core::v1::{EnvFromSource, EnvVar, PodSpec, ResourceRequirements};
use model::ExecutorType;
use serde::Deserialize;

use crate::lenient::drop_if_default;
use crate::rules::{
    Checked, dns_label, dns_subdomain, not_negative, positive_or, require, same_namespace,
    seconds_or,
};
use crate::{
    ConfigReference, Invalid, InvocationConfig, ProvisionedConcurrency, Reference, Spec, Tool,
    Versioning,
};

/// Code, the Environment it runs in, and how it scales.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionSpec {
    /// The Environment to run in.
    pub environment: Reference,
    pub package: FunctionPackage,
    /// Secrets whose keys appear as files under `/secrets/<namespace>/<name>`.
    pub secrets: Vec<ConfigReference>,
    /// ConfigMaps whose keys appear as files under `/configs/<namespace>/<name>`.
    pub configmaps: Vec<ConfigReference>,
    /// Environment variables, as in a container. `valueFrom` may name a Secret or a ConfigMap.
    #[cfg_attr(test, schemars(with = "Vec<crate::crds::Variable>"))]
    pub env: Vec<EnvVar>,
    /// Secrets and ConfigMaps whose keys become environment variables, as in a container.
    #[cfg_attr(test, schemars(with = "Vec<crate::crds::Opaque>"))]
    pub env_from: Vec<EnvFromSource>,
    /// Requests and limits, in place of the Environment's. Not for `poolmgr`.
    #[cfg_attr(test, schemars(with = "crate::crds::Opaque"))]
    pub resources: Option<Box<ResourceRequirements>>,
    #[serde(rename = "InvokeStrategy")]
    pub invoke_strategy: InvokeStrategy,
    /// Seconds that one call may take. Default 60.
    pub function_timeout: i32,
    /// Seconds after which an unused pod is removed. Default 120, or 60 for `container`.
    #[serde(rename = "idletimeout")]
    pub idle_timeout: Option<i32>,
    /// The most pods that `poolmgr` gives the function. Default 500.
    pub concurrency: i32,
    /// Calls that one pod serves at a time. Default 1.
    pub requests_per_pod: i32,
    /// Use each pod for a single call.
    pub once_only: bool,
    /// How many pods stay however long they are idle.
    pub retain_pods: i32,
    /// If present, even empty, responses are long-lived streams.
    pub streaming: Option<Box<Streaming>>,
    /// If present, describes the function as an MCP tool.
    pub tool: Option<Box<Tool>>,
    pub invocation: Option<Box<InvocationConfig>>,
    pub versioning: Option<Versioning>,
    pub provisioned_concurrency: Option<Box<ProvisionedConcurrency>>,
    /// The Kubernetes pod spec of a `container` function.
    #[cfg_attr(test, schemars(with = "crate::crds::Opaque"))]
    pub podspec: Option<Box<PodSpec>>,
}

/// The code to run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct FunctionPackage {
    #[serde(rename = "packageref")]
    pub package_ref: PackageRef,
    /// The entry point, in the form that the Environment's server expects.
    #[serde(rename = "functionName")]
    pub function_name: String,
}

/// The Package that holds the code.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct PackageRef {
    /// The Package's name.
    pub name: String,
    /// Empty, or the Function's namespace.
    pub namespace: String,
    /// Written by the CLI to signal a change. It does not pin the Package.
    #[serde(rename = "resourceversion")]
    pub resource_version: String,
}

impl PackageRef {
    /// Whether it names this version of the Package, or a later one.
    pub fn has_seen(&self, version: &str) -> bool {
        // Versions of one kind are whole numbers with no leading zero, and of any length.
        let own = self.resource_version.as_str();
        own.bytes().all(|byte| byte.is_ascii_digit())
            && (own.len(), own) >= (version.len(), version)
    }
}

/// How calls reach the function.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "PascalCase")]
pub struct InvokeStrategy {
    pub strategy_type: StrategyType,
    pub execution_strategy: ExecutionStrategy,
}

/// Only `execution`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum StrategyType {
    #[default]
    Execution,
}

/// Where the function's pods come from, and how many there are.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "PascalCase")]
pub struct ExecutionStrategy {
    pub executor_type: ExecutorType,
    /// The fewest replicas. Not for `poolmgr`.
    pub min_scale: i32,
    /// The most replicas. Not for `poolmgr`.
    pub max_scale: i32,
    /// The CPU use at which to add replicas. Not for `poolmgr`.
    #[serde(rename = "TargetCPUPercent")]
    pub target_cpu_percent: i32,
    /// Seconds that loading the code may take. At least 120.
    pub specialization_timeout: i32,
    /// The `metrics` of an autoscaling/v2 HorizontalPodAutoscaler.
    #[serde(rename = "hpaMetrics")]
    #[cfg_attr(test, schemars(with = "Vec<crate::crds::Opaque>"))]
    pub hpa_metrics: Vec<MetricSpec>,
    /// The `behavior` of an autoscaling/v2 HorizontalPodAutoscaler.
    #[serde(rename = "hpaBehavior")]
    #[cfg_attr(test, schemars(with = "crate::crds::Opaque"))]
    pub hpa_behavior: Option<Box<HorizontalPodAutoscalerBehavior>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Streaming {
    pub protocol: StreamingProtocol,
    /// Seconds of silence that end a stream. Default 60.
    #[cfg_attr(test, schemars(range(min = 0)))]
    pub idle_timeout_seconds: i32,
    /// Seconds that a stream may last. No limit by default.
    #[cfg_attr(test, schemars(range(min = 0)))]
    pub max_duration_seconds: i32,
}

impl Streaming {
    pub fn idle_timeout(&self) -> Duration {
        seconds_or(self.idle_timeout_seconds, 60)
    }

    pub fn max_duration(&self) -> Option<Duration> {
        Some(seconds_or(self.max_duration_seconds, 0)).filter(|limit| !limit.is_zero())
    }
}

/// The kind of stream. Default `auto`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum StreamingProtocol {
    #[default]
    Auto,
    Sse,
    Chunked,
    Websocket,
}

impl Spec for FunctionSpec {
    const KIND: &'static str = "Function";
    const PLURAL: &'static str = "functions";

    fn drop_empty_parts(&mut self) {
        if let Some(pod) = &mut self.podspec {
            // The CLI writes one nameless entry when no pull secret is given.
            pod.image_pull_secrets.take_if(|secrets| {
                secrets.retain(|secret| !secret.name.is_empty());
                secrets.is_empty()
            });
        }
        drop_if_default(&mut self.podspec);
    }
}

impl FunctionSpec {
    pub fn execution(&self) -> &ExecutionStrategy {
        &self.invoke_strategy.execution_strategy
    }

    pub fn executor_type(&self) -> ExecutorType {
        self.execution().executor_type
    }

    pub fn package_name(&self) -> &str {
        &self.package.package_ref.name
    }

    pub fn entry_point(&self) -> &str {
        &self.package.function_name
    }

    pub fn function_timeout(&self) -> Duration {
        seconds_or(self.function_timeout, 60)
    }

    /// Unlike in the other fields, an explicit zero does not mean the default.
    pub fn idle_timeout(&self) -> Duration {
        let default = if self.executor_type() == ExecutorType::Container { 60 } else { 120 };
        seconds_or(self.idle_timeout.unwrap_or(default), 0)
    }

    pub fn specialization_timeout(&self) -> Duration {
        seconds_or(self.execution().specialization_timeout, 0).max(Duration::from_secs(120))
    }

    pub fn concurrency(&self) -> u32 {
        positive_or(self.concurrency, 500)
    }

    pub fn requests_per_pod(&self) -> u32 {
        positive_or(self.requests_per_pod, 1)
    }

    pub fn retain_pods(&self) -> u32 {
        positive_or(self.retain_pods, 0)
    }

    /// Checks all but the content of the pod spec.
    pub fn validate(&self, own_namespace: &str) -> Result<(), Invalid> {
        self.validate_references(own_namespace)?;
        self.validate_configs(own_namespace)?;
        self.validate_numbers()?;
        not_negative("spec.versioning.retain", self.versioning.map_or(0, |it| it.retain))?;
        self.provisioned_concurrency.as_deref().map_or(Ok(()), ProvisionedConcurrency::validate)?;
        self.invocation.as_deref().map_or(Ok(()), InvocationConfig::validate)?;
        self.tool.as_deref().map_or(Ok(()), Tool::validate_name)
    }

    fn validate_references(&self, own: &str) -> Checked {
        if self.executor_type() == ExecutorType::Container {
            require(self.podspec.is_some(), "spec.podspec", "is required for type container")?;
        } else {
            dns_label("spec.environment.name", &self.environment.name)?;
            dns_subdomain("spec.package.packageref.name", self.package_name())?;
        }
        same_namespace("spec.environment.namespace", &self.environment.namespace, own)?;
        let package = &self.package.package_ref;
        same_namespace("spec.package.packageref.namespace", &package.namespace, own)
    }

    fn validate_numbers(&self) -> Checked {
        not_negative("spec.functionTimeout", self.function_timeout)?;
        not_negative("spec.idletimeout", self.idle_timeout.unwrap_or(0))?;
        not_negative("spec.concurrency", self.concurrency)?;
        not_negative("spec.requestsPerPod", self.requests_per_pod)?;
        not_negative("spec.retainPods", self.retain_pods)?;
        if let Some(streaming) = &self.streaming {
            not_negative("spec.streaming.idleTimeoutSeconds", streaming.idle_timeout_seconds)?;
            not_negative("spec.streaming.maxDurationSeconds", streaming.max_duration_seconds)?;
        }

        let execution = self.execution();
        let field = |name| format!("spec.InvokeStrategy.ExecutionStrategy.{name}");
        not_negative(field("SpecializationTimeout"), execution.specialization_timeout)?;
        if execution.executor_type == ExecutorType::Poolmgr {
            return Ok(());
        }
        not_negative(field("MinScale"), execution.min_scale)?;
        require(
            execution.max_scale >= execution.min_scale.max(1),
            field("MaxScale"),
            "must be at least 1 and at least MinScale",
        )?;
        require(
            (0..=100).contains(&execution.target_cpu_percent),
            field("TargetCPUPercent"),
            "must be from 0 to 100",
        )
    }
}
