//! The lifecycle as a state machine without I/O: facts and results go in, calls come out.

mod part;
#[cfg(test)]
mod properties;
mod record;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use self::{part::Part, record::Record};
use crate::PartLoad;
use crate::{NamespaceView, PartState, PartStatus, Phase, Scope, Settings, Tenant, TenantStatus};
pub(crate) use part::{Operation, PartId};

/// A change to a failed part's objects may be the fix, so it cuts the pause down to this.
const PAUSE_AFTER_CHANGE: Duration = Duration::from_secs(1);

/// A call to make. Its result goes back through [`Machine::finish`].
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub part: PartId,
    pub operation: Operation,
    pub scope: Scope,
    round: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Event {
    /// The tenant's snapshot differs, or is gone.
    Changed(Arc<str>),
    Moved {
        tenant: Arc<str>,
        from: Phase,
        to: Phase,
    },
}

/// The tenants that wait for one part. A line per part keeps a stuck part from stalling the others.
struct Line {
    name: Arc<str>,
    waiting: VecDeque<Arc<str>>,
    running: usize,
    failures: u64,
}

pub(crate) struct Machine {
    settings: Settings,
    records: BTreeMap<Arc<str>, Record>,
    lines: BTreeMap<PartId, Line>,
    parts_ever: u64,
    timers: BTreeSet<(Instant, Arc<str>)>,
    /// Tenants of the first list that are neither active nor failed yet; `None` before that list.
    booting: Option<BTreeSet<Arc<str>>>,
    events: Vec<Event>,
    rng: fastrand::Rng,
}

impl Machine {
    pub fn new(settings: Settings, rng: fastrand::Rng) -> Self {
        Self {
            settings,
            records: BTreeMap::new(),
            lines: BTreeMap::new(),
            parts_ever: 0,
            timers: BTreeSet::new(),
            booting: None,
            events: Vec::new(),
            rng,
        }
    }

    /// Adds a part, and gives it every current tenant.
    pub fn subscribe(&mut self, name: &str, now: Instant) -> PartId {
        self.parts_ever += 1;
        let id = PartId(self.parts_ever);
        self.lines.insert(
            id,
            Line { name: name.into(), waiting: VecDeque::new(), running: 0, failures: 0 },
        );
        self.update_all(now, |record| {
            let mut part = Part::new(id);
            match record.phase {
                Phase::Removed => {}
                Phase::Deregistering => part.begin(Operation::Remove),
                _ => part.begin(Operation::Add),
            }
            record.parts.push(part);
        });
        id
    }

    pub fn unsubscribe(&mut self, id: PartId, now: Instant) {
        self.lines.remove(&id);
        self.update_all(now, |record| record.parts.retain(|part| part.id != id));
    }

    /// Takes in the current state of a namespace; `None` when it is gone.
    pub fn observe(&mut self, name: &str, namespace: Option<&NamespaceView>, now: Instant) {
        if name.is_empty() {
            return;
        }
        let wanted = namespace.filter(|view| view.is_tenant).map(|view| &view.identity);
        let Some(record) = self.records.get_mut(name) else {
            if let Some(tenant) = wanted {
                self.insert(tenant.clone(), Phase::Discovered).begin_round(Operation::Add);
                self.settle(name, true, now);
            }
            return;
        };
        let stays = wanted == Some(&record.scope.tenant);
        record.scope.deleted = !namespace
            .is_some_and(|view| view.identity == record.scope.tenant && !view.terminating);
        record.successor = wanted.filter(|_| !(stays && record.phase.is_tenant())).cloned();
        let leaves = record.phase.is_tenant() && !stays;
        if leaves {
            record.scope.ends_on_leaving.cancel();
            record.begin_round(Operation::Remove);
            enter(record, Phase::Deregistering, &mut self.events);
        }
        self.settle(name, leaves, now);
    }

    /// Has one part, or all, clean up in a namespace that is not a tenant.
    pub fn clean_up(&mut self, namespace: &NamespaceView, only: Option<PartId>, now: Instant) {
        let name = &namespace.identity.name;
        let record = match self.records.get_mut(name) {
            _ if name.is_empty() || namespace.is_tenant => return,
            Some(record) if record.phase.is_tenant() => return,
            Some(record) if record.phase == Phase::Deregistering => record,
            _ => {
                let record = self.insert(namespace.identity.clone(), Phase::Deregistering);
                record.scope.deleted = namespace.terminating;
                record
            }
        };
        for part in record.parts.iter_mut().filter(|part| only.is_none_or(|id| id == part.id)) {
            if part.state == PartState::Removed {
                part.begin(Operation::Remove);
            }
            part.owed = Some(Operation::Remove);
        }
        self.settle(name, true, now);
    }

    /// Marks the end of the first full list of namespaces.
    pub fn listed(&mut self) {
        let records = &self.records;
        self.booting.get_or_insert_with(|| {
            records.iter().filter(|(_, r)| is_booting(r.phase)).map(|(n, _)| n.clone()).collect()
        });
    }

    /// Asks for a resync of a current tenant. For any other name it does nothing.
    pub fn resync(&mut self, id: PartId, name: &str, now: Instant) {
        let record = self.records.get_mut(name).filter(|record| record.phase.is_tenant());
        let Some(part) = record.and_then(|record| record.part(id)) else { return };
        part.owed.get_or_insert(Operation::Resync);
        part.retry_at = part.retry_at.map(|at| at.min(now + PAUSE_AFTER_CHANGE));
        self.settle(name, false, now);
    }

    pub fn finish(&mut self, call: &Call, result: Result<(), Arc<str>>, now: Instant) {
        let name = call.scope.namespace();
        let Some(line) = self.lines.get_mut(&call.part) else { return };
        line.running -= 1;
        line.failures += u64::from(result.is_err());
        let Some(record) = self.records.get_mut(name) else { return };
        let is_current = record.round == call.round;
        let Some(part) = record.part(call.part) else { return };
        let before = (part.state, part.failures);
        part.running = false;
        match result {
            _ if !is_current => {}
            Ok(()) => part.succeed(call.operation),
            Err(error) => {
                let failures = part.failures.saturating_add(1);
                let mut pause = self.settings.retry.pause_with(failures, &mut self.rng);
                if part.owed.is_some() {
                    pause = pause.min(PAUSE_AFTER_CHANGE);
                }
                part.fail(call.operation, error, now + pause);
            }
        }
        let changed = before != (part.state, part.failures);
        self.settle(name, changed, now);
    }

    /// Lets time pass, and hands out the calls that may start now.
    pub fn poll(&mut self, now: Instant) -> Vec<Call> {
        while let Some((_, name)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.timers.pop_first();
            self.expire(&name, now);
        }
        let mut calls = Vec::new();
        for id in self.lines.keys().copied().collect::<Vec<_>>() {
            while let Some(name) = self.next_in_line(id) {
                calls.extend(self.start(id, &name, now));
            }
        }
        calls
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    pub fn is_bootstrapped(&self) -> bool {
        self.booting.as_ref().is_some_and(BTreeSet::is_empty)
    }

    pub fn phase(&self, name: &str) -> Option<Phase> {
        self.records.get(name).map(|record| record.phase)
    }

    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.records.keys()
    }

    pub fn load(&self) -> Vec<PartLoad> {
        let load = |line: &Line| PartLoad {
            name: line.name.clone(),
            waiting: line.waiting.len(),
            failures: line.failures,
        };
        self.lines.values().map(load).collect()
    }

    pub fn status(&self, name: &str, now: Instant) -> Option<TenantStatus> {
        let record = self.records.get(name)?;
        let status = |part: &Part| {
            Some(PartStatus {
                name: self.lines.get(&part.id)?.name.clone(),
                state: part.state,
                failures: part.failures,
                last_error: part.last_error.clone(),
                retry_in: part.retry_at.map(|at| at.saturating_duration_since(now)),
            })
        };
        let mut parts: Vec<_> = record.parts.iter().filter_map(status).collect();
        parts.sort_by(|a, b| a.name.cmp(&b.name));
        Some(TenantStatus { tenant: record.scope.tenant.clone(), phase: record.phase, parts })
    }

    fn insert(&mut self, tenant: Tenant, phase: Phase) -> &mut Record {
        let name = tenant.name.clone();
        let mut record = Record::new(tenant, phase, self.lines.keys().copied());
        record.timer = self.records.remove(&name).and_then(|replaced| replaced.timer);
        self.records.entry(name).or_insert(record)
    }

    fn update_all(&mut self, now: Instant, mut update: impl FnMut(&mut Record)) {
        self.records.values_mut().for_each(&mut update);
        for name in self.names().cloned().collect::<Vec<_>>() {
            self.settle(&name, true, now);
        }
    }

    fn expire(&mut self, name: &Arc<str>, now: Instant) {
        let Some(record) = self.records.get_mut(name) else { return };
        if record.expires_at.is_some_and(|at| at <= now) {
            self.records.remove(name);
            self.events.push(Event::Changed(name.clone()));
            return;
        }
        record.timer = None;
        for part in &mut record.parts {
            part.retry_at.take_if(|at| *at <= now);
        }
        self.settle(name, false, now);
    }

    fn next_in_line(&mut self, id: PartId) -> Option<Arc<str>> {
        let limit = self.settings.calls_per_part.get();
        self.lines.get_mut(&id).filter(|line| line.running < limit)?.waiting.pop_front()
    }

    fn start(&mut self, id: PartId, name: &str, now: Instant) -> Option<Call> {
        let record = self.records.get_mut(name)?;
        let part = record.part(id)?;
        part.queued = false;
        let before = part.state;
        let operation = part.start()?;
        let changed = part.state != before;
        let call = Call { part: id, operation, scope: record.scope.clone(), round: record.round };
        self.lines.get_mut(&id)?.running += 1;
        self.settle(name, changed, now);
        Some(call)
    }

    /// Brings the phase, the lines and the timers in step with a record's parts.
    fn settle(&mut self, name: &str, changed: bool, now: Instant) {
        let Some(record) = self.records.get_mut(name) else { return };
        let name = record.scope.namespace().clone();
        let events_before = self.events.len();
        loop {
            // The same namespace may come straight back; a re-created one waits for the removal.
            let may_return =
                |next: &mut Tenant| record.phase == Phase::Removed || *next == record.scope.tenant;
            if let Some(tenant) = record.successor.take_if(may_return) {
                record.renew_scope(tenant);
                record.begin_round(Operation::Add);
                enter(record, Phase::Discovered, &mut self.events);
            }
            let Some(next) = record.next_phase() else { break };
            if next == Phase::Removed {
                record.scope.ends_on_removal.cancel();
                record.expires_at = Some(now + self.settings.keep_removed);
            }
            enter(record, next, &mut self.events);
        }
        if changed || self.events.len() > events_before {
            self.events.push(Event::Changed(name.clone()));
        }
        if let Some(booting) = self.booting.as_mut().filter(|_| !is_booting(record.phase)) {
            booting.remove(&name);
        }
        for part in record.parts.iter_mut().filter(|part| part.is_due() && !part.queued) {
            if let Some(line) = self.lines.get_mut(&part.id) {
                part.queued = true;
                line.waiting.push_back(name.clone());
            }
        }
        if let Some(at) = record.timer.take() {
            self.timers.remove(&(at, name.clone()));
        }
        record.timer = record.next_deadline();
        self.timers.extend(record.timer.map(|at| (at, name)));
    }
}

fn is_booting(phase: Phase) -> bool {
    matches!(phase, Phase::Discovered | Phase::Registering)
}

fn enter(record: &mut Record, to: Phase, events: &mut Vec<Event>) {
    debug_assert!(record.phase.may_become(to), "{} to {to}", record.phase);
    let from = std::mem::replace(&mut record.phase, to);
    events.push(Event::Moved { tenant: record.scope.namespace().clone(), from, to });
}
