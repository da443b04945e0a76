//! An in-process invoker, with scripted pods on loopback.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "only tests use it")]

mod sockets;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use model::{FunctionKey, FunctionPod, Limit};
use parking_lot::Mutex;
use slots::{Assignment, Capacity, Grant, Report};
use telemetry::Metrics;
use tokio::sync::watch;

use crate::{
    CallTimeout, CallUsage, ControlPlane, Function, FunctionConfig, Invoker,
    limiter::{FunctionLimits, TenantLimits},
};
pub use sockets::*;

#[derive(Default)]
pub struct FakeControlPlane {
    pub limits: Mutex<TenantLimits>,
    pub pods: Mutex<Vec<Arc<FunctionPod>>>,
    pub reached: watch::Sender<Option<Limit>>,
    pub usage: Mutex<Vec<CallUsage>>,
    reports: watch::Sender<()>,
}

impl ControlPlane for FakeControlPlane {
    fn tenant_limits(&self, _: &str) -> TenantLimits {
        *self.limits.lock()
    }

    fn set_limit_reached(&self, _: &str, limit: Limit, is_reached: bool) {
        self.reached.send_replace(is_reached.then_some(limit));
    }

    fn pods(&self, _: &str) -> Vec<Arc<FunctionPod>> {
        self.pods.lock().clone()
    }

    fn record_usage(&self, _: &FunctionKey, usage: CallUsage) {
        self.usage.lock().push(usage);
    }

    fn report_changed(&self, _: &FunctionKey) {
        self.reports.send_replace(());
    }
}

pub fn config(name: &str, uid: &str, timeout: Duration) -> FunctionConfig {
    FunctionConfig {
        key: FunctionKey { namespace: "ns".into(), name: name.into(), uid: uid.into() },
        version: None,
        load_fault: None,
        has_fallback: false,
        resource_version: "1".into(),
        limits: FunctionLimits { requests_per_pod: 1, start: 10 * MAX_WAIT, queue: timeout },
        timeout: CallTimeout::Total(timeout),
        protocol: model::Protocol::Http1,
    }
}

/// An invoker with one function, `ns/f`. The test acts as the executor.
pub struct Harness {
    pub control_plane: Arc<FakeControlPlane>,
    pub invoker: Arc<Invoker>,
    pub function: Arc<Function>,
}

impl Harness {
    /// `timeout` is the function's time limit, and also the longest wait for a busy pod.
    pub fn new(timeout: Duration) -> Self {
        let control_plane = Arc::<FakeControlPlane>::default();
        let invoker = Invoker::new(control_plane.clone(), &Metrics::default());
        let function = invoker.register(Arc::new(config("f", "u", timeout)));
        Self { control_plane, invoker, function }
    }

    /// The same invoker, with another function.
    pub fn with_function(&self, name: &str, load_fault: Option<&str>) -> Self {
        let config = FunctionConfig {
            load_fault: load_fault.map(Box::from),
            ..config(name, name, MAX_WAIT)
        };
        let (control_plane, invoker) = (self.control_plane.clone(), self.invoker.clone());
        Self { control_plane, function: invoker.register(Arc::new(config)), invoker }
    }

    pub fn key(&self) -> &FunctionKey {
        &self.function.config.key
    }

    /// Grants one slot on each pod. The pods are named `0`, `1` and so on, and are used in that order.
    pub fn grant(&self, pods: &[SocketAddr], capacity: Capacity) {
        let grant = |(index, address): (usize, &SocketAddr)| Grant {
            pod: index.to_string().into(),
            address: *address,
            slots: 1,
        };
        let grants = pods.iter().enumerate().map(grant).collect();
        self.invoker
            .assign(self.key().clone(), Assignment { grants, capacity, ..Assignment::default() });
    }

    pub fn report(&self) -> Report {
        self.invoker.report(self.key()).0
    }

    /// Waits until the function's report satisfies `wanted`.
    pub async fn reports(&self, wanted: impl Fn(&Report) -> bool) {
        let mut changes = self.control_plane.reports.subscribe();
        while !wanted(&self.report()) {
            soon(changes.changed()).await.unwrap();
        }
    }
}
