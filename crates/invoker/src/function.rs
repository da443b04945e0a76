//! A function that can be called.

use std::{sync::Arc, time::Duration};

use model::{FunctionKey, Protocol};

use crate::{headers::FunctionHeaders, limiter::FunctionLimits, registry::FunctionQueue};

/// What the invoker needs of a Function's spec.
#[derive(Debug, PartialEq)]
pub struct FunctionConfig {
    /// A FunctionVersion has its Function's name, and its own UID.
    pub key: FunctionKey,
    pub version: Option<Box<VersionOf>>,
    /// The reason why no pod can load its current code.
    pub load_fault: Option<Box<str>>,
    /// Whether pods can be started with earlier code.
    pub has_fallback: bool,
    pub resource_version: String,
    pub limits: FunctionLimits,
    pub timeout: CallTimeout,
    pub protocol: Protocol,
}

#[derive(Debug, PartialEq)]
pub struct VersionOf {
    /// The FunctionVersion's name.
    pub name: Arc<str>,
    pub function_uid: Arc<str>,
}

impl FunctionConfig {
    /// `NAME`, or `NAME:VERSION`.
    pub fn qualified_name(&self) -> String {
        let name = &self.key.name;
        self.version.as_ref().map_or(name.to_string(), |it| format!("{name}:{}", it.name))
    }

    /// Whether it may answer before a request's body has ended, as in a gRPC stream.
    pub fn may_stream_requests(&self) -> bool {
        self.protocol == Protocol::H2c || matches!(self.timeout, CallTimeout::Stream { .. })
    }

    /// The reason why no pod can be started for it.
    pub fn blocking_fault(&self) -> Option<&str> {
        self.load_fault.as_deref().filter(|_| !self.has_fallback)
    }

    /// The UID of the Function, also for one of its versions.
    pub fn function_uid(&self) -> &str {
        self.version.as_ref().map_or(&self.key.uid, |version| &version.function_uid)
    }
}

/// How long a call may take, counted from the moment that it gets a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallTimeout {
    Total(Duration),
    Stream { idle: Duration, max: Option<Duration> },
}

/// A function with one config, from [`Invoker::register`](crate::Invoker::register). All that have
/// the same key share their slots and their queue.
pub struct Function {
    pub config: Arc<FunctionConfig>,
    pub(crate) headers: FunctionHeaders,
    pub(crate) queue: Arc<FunctionQueue>,
}

impl Function {
    /// Closes a deleted function: rejects its queued calls, releases its slots and drops its
    /// metrics.
    pub fn close(&self) {
        self.queue.close();
        if self.config.version.is_none() {
            self.queue.tenant.calls.forget_function(&self.config.key.name);
        }
    }

    /// Whether no pod can load it, and this router has none that has loaded it earlier.
    pub fn cannot_load(&self) -> bool {
        self.config.blocking_fault().is_some() && !self.queue.has_pods()
    }
}
