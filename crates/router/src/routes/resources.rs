//! HTTPTriggers, Functions, and their versions and aliases, cut down to what routing needs.

use std::{sync::Arc, time::Duration};

use fission_api::{
    AliasSpec, Function, FunctionSpec, FunctionVersion, HttpTrigger, Invalid, InvocationMode,
    Status,
    conditions::{PROTECTED, READY, reasons},
};
use invoker::{CallTimeout, FunctionConfig, VersionOf, limiter::FunctionLimits};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use route_table::Rule;
use runtime::{Fault, Stored};
use slots::FunctionKey;

use super::tools::{self, ToolFunction};
use crate::{cors::Cors, ingress::IngressRequest};

/// A call waits this much longer than the specialization timeout, so that the executor times out
/// first and records the cause in the Function's condition.
const START_MARGIN: Duration = Duration::from_secs(10);

/// Reasons for which a Function is not ready that would hit any other of the tenant's too.
const SHARED_FAULTS: [&str; 7] = [
    reasons::TENANT_SUSPENDED,
    reasons::POD_LIMIT_REACHED,
    reasons::START_RATE_REACHED,
    reasons::UNSCHEDULABLE,
    "QuotaExceeded",
    "ApiUnavailable",
    "Forbidden",
];

#[derive(Debug, PartialEq)]
pub struct TriggerRule {
    /// The rule's regexes are not compiled yet, because the watch also sees namespaces that are not
    /// tenants.
    pub rule: Arc<Rule>,
    pub keep_prefix: bool,
    pub is_async: bool,
    /// The qualified name and the weight of each target Function.
    pub functions: Vec<(String, u32)>,
    pub cors: Option<Arc<Cors>>,
    pub ingress: Option<Box<IngressRequest>>,
    /// The RoutePolicy that its annotation names.
    pub policy: Option<Box<str>>,
    /// A protected trigger that an edit has made invalid serves nothing, but keeps its path.
    pub fault: Option<Box<Fault>>,
}

pub type Trigger = Stored<TriggerRule>;

pub fn trigger(trigger: HttpTrigger) -> Trigger {
    let is_protected = trigger.status.condition(PROTECTED).is_some();
    let mut stored = Stored::of(trigger, |spec, namespace, metadata| {
        let rule = Rule::uncompiled(&spec)
            .map_err(|error| Fault::new(reasons::INVALID_ROUTE_TEMPLATE, error));
        let (cors, fault) = match spec.validate(namespace).and_then(|()| Cors::of(&spec)) {
            Ok(cors) => (cors, None),
            Err(invalid) if is_protected && rule.is_ok() => (None, Some(invalid)),
            Err(invalid) => return Err(invalid.into()),
        };
        Ok(TriggerRule {
            rule: Arc::new(rule?),
            keep_prefix: spec.keep_prefix,
            is_async: spec.invocation_mode == InvocationMode::Async,
            functions: spec.function_ref.owned_targets(),
            cors: cors.map(Arc::new),
            ingress: IngressRequest::of(&spec).filter(|_| fault.is_none()).map(Box::new),
            policy: workload::named_policy(metadata).map(Box::from),
            fault: fault.map(Invalid::into).map(Box::new),
        })
    });
    let fault = match &mut stored.spec {
        Ok(rule) => rule.fault.as_deref_mut(),
        Err(fault) => Some(fault),
    };
    if let Some(fault) = fault {
        fault.reason = reason_of_field(&fault.message).unwrap_or(fault.reason);
    }
    stored
}

/// Fission uses a specific condition reason for these fields. A validation message starts with the
/// name of its field.
fn reason_of_field(message: &str) -> Option<&'static str> {
    match message.strip_prefix("spec.")?.split(['.', ':']).next()? {
        "corsConfig" => Some(reasons::INVALID_CORS_CONFIG),
        "ingressconfig" | "routeConfig" => Some(reasons::INVALID_INGRESS_CONFIG),
        _ => None,
    }
}

pub type Alias = Stored<AliasSpec>;

#[derive(PartialEq)]
pub struct CachedFunction {
    pub config: Arc<FunctionConfig>,
    pub tool: Option<Arc<ToolFunction>>,
}

/// A Function with an invalid spec still gets calls, since its old pods may be serving.
pub fn function(function: Function) -> CachedFunction {
    let tool = tools::tool_function(&function).map(Arc::new);
    let config = config(&function.spec.unwrap_or_default(), function.metadata, &function.status);
    CachedFunction { config: Arc::new(config), tool }
}

pub fn version_config(version: FunctionVersion) -> FunctionConfig {
    let spec = version.spec.unwrap_or_default();
    let mut config = config(&spec.snapshot, version.metadata, &version.status);
    let name = std::mem::replace(&mut config.key.name, spec.function_name.into());
    config.version = Some(Box::new(VersionOf { name, function_uid: spec.function_uid.into() }));
    config
}

fn load_fault(status: &Status) -> Option<Box<str>> {
    let ready = status.condition(READY).filter(|ready| ready.status == "False")?;
    (!SHARED_FAULTS.contains(&&*ready.reason)).then(|| ready.reason.as_str().into())
}

fn config(spec: &FunctionSpec, metadata: ObjectMeta, status: &Status) -> FunctionConfig {
    let text = |field: Option<String>| field.unwrap_or_default().into();
    FunctionConfig {
        protocol: workload::protocol(&metadata).unwrap_or_default(),
        key: FunctionKey {
            namespace: text(metadata.namespace),
            name: text(metadata.name),
            uid: text(metadata.uid),
        },
        version: None,
        load_fault: load_fault(status),
        has_fallback: status.load_record().is_some_and(|record| record.fallback().is_some()),
        resource_version: metadata.resource_version.unwrap_or_default(),
        limits: FunctionLimits {
            requests_per_pod: spec.requests_per_pod(),
            start: spec.specialization_timeout() + START_MARGIN,
            queue: spec.function_timeout(),
        },
        timeout: match &spec.streaming {
            Some(stream) => {
                CallTimeout::Stream { idle: stream.idle_timeout(), max: stream.max_duration() }
            }
            None => CallTimeout::Total(spec.function_timeout()),
        },
    }
}
