//! All the gates of a router, and what they have to tell the executor.

use std::sync::{Arc, Weak};

use dashmap::DashMap;
use ns_lifecycle::KeyQueue;
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use rpc::v1::SlotReport;
use service::{Server, policy::Policies};
use slots::{Assignment, FunctionKey, Report, Version};
use tokio::time::{MissedTickBehavior, interval};

use super::{Allowance, Gate, REPORT_USE_EVERY};
use crate::supply::Supply;

pub struct Gates {
    pub supply: Supply,
    pub(super) policies: Policies,
    pub(super) failures: Family<[(&'static str, &'static str); 2], Counter>,
    allowances: DashMap<Arc<str>, Weak<Allowance>>,
    /// A gate lives for as long as a route or a call refers to it.
    gates: DashMap<FunctionKey, Weak<Gate>>,
    pub unreported: KeyQueue<FunctionKey>,
    /// Assignments for functions that have no gate here. They are answered all the same.
    declined: DashMap<FunctionKey, Version>,
    in_use: Mutex<Vec<Arc<Gate>>>,
}

impl Gates {
    pub fn new(supply: Supply, server: &Server) -> Arc<Self> {
        let help = "Calls that the platform failed, by cause.";
        let gates = Arc::new(Self {
            supply,
            policies: server.policies.clone(),
            failures: server.metrics.add("fission_invocation_failures", help, Family::default()),
            allowances: DashMap::new(),
            gates: DashMap::new(),
            unreported: KeyQueue::default(),
            declined: DashMap::new(),
            in_use: Mutex::default(),
        });
        super::metrics::export(&gates, server);
        gates
    }

    pub fn get(&self, function: &FunctionKey) -> Option<Arc<Gate>> {
        self.gates.get(function)?.upgrade()
    }

    pub fn get_or_create(self: &Arc<Self>, function: &FunctionKey) -> Arc<Gate> {
        let mut entry = self.gates.entry(function.clone()).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let gate = Arc::new(Gate {
                function: function.clone(),
                allowance: self.allowance(&function.namespace),
                gates: self.clone(),
                state: Mutex::default(),
            });
            *entry = Arc::downgrade(&gate);
            gate
        })
    }

    fn allowance(self: &Arc<Self>, tenant: &Arc<str>) -> Arc<Allowance> {
        let mut entry = self.allowances.entry(tenant.clone()).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let allowance = Arc::new(Allowance::new(tenant.clone(), self.clone()));
            *entry = Arc::downgrade(&allowance);
            allowance
        })
    }

    pub(super) fn find_allowance(&self, tenant: &str) -> Option<Arc<Allowance>> {
        self.allowances.get(tenant)?.upgrade()
    }

    pub(super) fn allowances(&self) -> Vec<Arc<Allowance>> {
        self.allowances.iter().filter_map(|allowance| allowance.upgrade()).collect()
    }

    pub fn all(&self) -> Vec<Arc<Gate>> {
        self.gates.iter().filter_map(|gate| gate.upgrade()).collect()
    }

    pub fn assign(&self, function: FunctionKey, assignment: Assignment) {
        match self.get(&function) {
            Some(gate) => gate.assign(assignment),
            None => {
                self.declined.insert(function.clone(), assignment.version);
                self.unreported.push(function);
            }
        }
    }

    pub fn report(&self, function: &FunctionKey) -> SlotReport {
        let seen = self.declined.remove(function).map(|(_, version)| version);
        match self.get(function) {
            Some(gate) => SlotReport::pack(function, gate.report(), gate.take_trace()),
            None => SlotReport::pack(function, Report { seen, ..Report::default() }, None),
        }
    }

    /// Forgets what was to be said on a stream that has ended: the next one starts with everything.
    pub fn discard_reports(&self) {
        while self.unreported.try_pop().is_some() {}
        self.declined.clear();
    }

    /// Lets each gate that is in use report, now and then. It never returns.
    pub async fn keep_time(&self) {
        let mut ticks = interval(REPORT_USE_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let in_use = std::mem::take(&mut *self.in_use.lock());
            in_use.iter().for_each(Gate::tick);
        }
    }

    pub(super) fn schedule_tick(&self, gate: &Arc<Gate>) {
        self.in_use.lock().push(gate.clone());
    }

    pub(super) fn unregister_tenant(&self, tenant: &str) {
        self.allowances.remove_if(tenant, |_, allowance| allowance.strong_count() == 0);
    }

    pub(super) fn unregister(&self, function: &FunctionKey) {
        self.gates.remove_if(function, |_, gate| gate.strong_count() == 0);
    }
}
