//! A call's way through a router to a pod, as the invoker's stages take it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use invoker::{
    CONNECT_TIMEOUT, Failure, MAX_ATTEMPTS, PROBE_TIMEOUT,
    limiter::{Endpoint, Permit},
};
use model::{FunctionKey, PodId};

use crate::{
    objects::Behaviour,
    world::{World, millis, seconds},
};

/// How long a router keeps the slot of an overdue call when no executor ends its pod.
const MAX_OVERDUE: Duration = seconds(360);

/// The revision that answered, or the failure.
pub type CallResult = Result<Arc<str>, Failure>;

#[derive(Clone, Debug)]
pub struct EndedCall {
    pub router: usize,
    pub function: FunctionKey,
    pub result: CallResult,
    pub took: Duration,
}

pub struct Call {
    pub router: usize,
    pub function: FunctionKey,
    pub began: Duration,
    pub sent: Duration,
    /// The pod on which it holds a slot.
    pub pod: Option<PodId>,
    /// Its router took the slot without the leader's word.
    pub is_exempt: bool,
    /// Its caller has had a timeout since then, and the pod still works on it.
    pub overdue_since: Option<Instant>,
    runs_for: Duration,
    time_limit: Duration,
    attempts: u32,
    /// Its ticket and its tenant's permit, while it waits for a slot.
    queued: Option<(u64, Permit)>,
    _permit: Option<Permit>,
}

impl World {
    /// Sends the router a call that keeps its pod busy for `runs_for`.
    pub fn call(&mut self, router: usize, key: &FunctionKey, runs_for: Duration) {
        let key = key.clone();
        self.on_router(router, Duration::ZERO, move |world| {
            let id = world.next_id();
            world.log(format_args!("router {router}: call {id} of {} for {runs_for:?}", key.uid));
            let (now, own) = (world.instant(), &mut world.routers[router]);
            let time_limit = own.function(&key).and_then(|function| function.spec.call_timeout);
            let tenant =
                own.watch.cache.tenants.get(&key.namespace).filter(|_| time_limit.is_some());
            let limiter = own.tenants.entry(key.namespace.clone()).or_default();
            let permit =
                tenant.ok_or(Failure::NotFound).and_then(|it| limiter.admit(it.call_limits, now));
            let rejection = permit.as_ref().err().copied();
            let call = Call {
                router,
                function: key,
                began: world.now,
                sent: world.now,
                pod: None,
                is_exempt: false,
                overdue_since: None,
                runs_for,
                time_limit: time_limit.unwrap_or_default(),
                attempts: 0,
                queued: None,
                _permit: permit.ok(),
            };
            world.calls.insert(id, call);
            match rejection {
                Some(failure) => world.end_call(id, Err(failure)),
                None => world.acquire(id),
            }
        });
    }

    /// Calls that have not ended, or still hold a slot.
    pub fn open_calls(&self) -> usize {
        self.calls.len()
    }

    fn acquire(&mut self, id: u64) {
        let Some((router, key)) = self.route_of(id) else { return };
        if let Some(endpoint) = self.with_limiter(router, &key, |it, now| it.try_acquire(now)) {
            return self.leave_queue(id, Ok(endpoint));
        }
        let own = &self.routers[router];
        let limits = own.watch.cache.tenants.get(&key.namespace).map(|it| it.call_limits);
        let permit = (own.limiters[&key].check_queue())
            .and_then(|()| own.tenants[&key.namespace].enqueue(limits.unwrap_or_default()));
        let permit = match permit {
            Ok(permit) => permit,
            Err(failure) => return self.end_call(id, Err(failure)),
        };
        let ticket = self.with_limiter(router, &key, |limiter, _| limiter.enqueue(id));
        // It may have been given a slot at once.
        if let Some(call) = self.calls.get_mut(&id).filter(|call| call.pod.is_none()) {
            call.queued = Some((ticket, permit));
            self.check_wait(id, ticket);
        }
    }

    fn check_wait(&mut self, id: u64, ticket: u64) {
        let is_queued = |call: &&Call| call.queued.as_ref().is_some_and(|it| it.0 == ticket);
        let Some(call) = self.calls.get(&id).filter(is_queued) else { return };
        let (router, key, waited) = (call.router, call.function.clone(), self.now - call.began);
        let own = &self.routers[router];
        match own.limiters[&key].check_wait(waited, own.has_executor) {
            Ok(until) => {
                self.on_router(router, until - waited, move |it| it.check_wait(id, ticket))
            }
            Err(failure) => {
                self.with_limiter(router, &key, |limiter, _| limiter.cancel(ticket));
                self.end_call(id, Err(failure));
            }
        }
    }

    pub(crate) fn leave_queue(&mut self, id: u64, endpoint: Result<Endpoint, Failure>) {
        let pod = match endpoint {
            Ok((pod, _)) => pod,
            Err(failure) => return self.end_call(id, Err(failure)),
        };
        let Some(call) = self.calls.get_mut(&id) else { return };
        call.is_exempt = self.routers[call.router].exempt.contains(&call.function);
        (call.pod, call.queued, call.attempts) = (Some(pod.clone()), None, call.attempts + 1);
        call.sent = self.now;
        let (router, time_limit) = (call.router, call.time_limit);
        self.log(format_args!("router {router}: call {id} goes to pod {pod}"));
        match (self.is_reachable(&pod), self.is_running(&pod)) {
            (true, true) => self.run_call(id, pod),
            (true, false) => {
                self.on_router(router, millis(1), move |it| {
                    it.retry(id, Failure::ConnectionRefused)
                });
            }
            (false, _) if time_limit <= CONNECT_TIMEOUT => {
                self.on_router(router, time_limit, move |world| {
                    world.begin_probe(id);
                    world.end_call(id, Err(Failure::FunctionTimeout));
                });
            }
            (false, _) => {
                self.on_router(router, CONNECT_TIMEOUT, move |it| it.retry(id, Failure::DialError));
            }
        }
    }

    /// The request was never sent, so another pod may be tried.
    fn retry(&mut self, id: u64, failure: Failure) {
        self.mark_broken(id);
        if self.calls.get(&id).is_some_and(|call| call.attempts == MAX_ATTEMPTS) {
            return self.end_call(id, Err(failure));
        }
        self.release(id);
        self.acquire(id);
    }

    fn run_call(&mut self, id: u64, pod: PodId) {
        let sent = self.instant();
        let (Some(call), Some(process)) = (self.calls.get(&id), self.processes.get_mut(&pod))
        else {
            return;
        };
        process.calls.insert(id);
        process.calls_ever += 1;
        let (router, runs_for, time_limit) = (call.router, call.runs_for, call.time_limit);
        let code = process.loaded.get(&call.function).cloned();
        self.check_call(id, &pod);
        self.on_router(router, time_limit, move |world| world.time_out(id, sent));
        let answer = move |world: &mut World, pod: PodId| {
            let Some(process) = world.processes.get_mut(&pod).filter(|it| !it.is_hung) else {
                return;
            };
            if code.as_ref().is_some_and(|code| code.1 == Behaviour::ExitsOnEachCall) {
                if process.calls.contains(&id) {
                    world.exit(&pod);
                }
            } else if process.calls.remove(&id) {
                // A runtime that has restarted has no function to call.
                let result = code.map(|(revision, _)| revision).ok_or(Failure::FunctionError);
                world.on_router(router, millis(1), move |world| world.end_call(id, result));
            }
        };
        self.after(runs_for, move |world| world.when_reachable(pod, Box::new(answer)));
    }

    fn time_out(&mut self, id: u64, sent: Instant) {
        let Some((router, key, pod)) = self.slot_of(id) else { return };
        let now = self.instant();
        self.record(id, Err(Failure::FunctionTimeout));
        self.calls.entry(id).and_modify(|call| call.overdue_since = Some(now));
        self.begin_probe(id);
        self.with_limiter(router, &key, |limiter, _| limiter.mark_overdue(&pod, sent, now));
        // Nothing is gained by waiting for a pod that is gone, or that needs no slots.
        let own = &self.routers[router];
        let waits = own.limiters[&key].slots().has_slots_on(&pod) && !own.lost_pods.contains(&pod);
        let wait = if waits { MAX_OVERDUE } else { Duration::ZERO };
        self.on_router(router, wait, move |world| {
            world.end_call(id, Err(Failure::FunctionTimeout))
        });
    }

    pub(crate) fn abandon_overdue_calls(&mut self, router: usize, pod: &PodId) {
        self.routers[router].lost_pods.insert(pod.clone());
        let overdue = self.calls.iter().filter(|(_, call)| {
            call.router == router && call.pod.as_ref() == Some(pod) && call.overdue_since.is_some()
        });
        for id in overdue.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.end_call(id, Err(Failure::FunctionTimeout));
        }
    }

    pub(crate) fn connection_broke(&mut self, id: u64) {
        let Some((router, _, pod)) = self.slot_of(id) else { return };
        if self.is_reachable(&pod) {
            self.on_router(router, millis(1), move |world| {
                if !world.is_running(&pod) {
                    world.mark_broken(id);
                }
                world.end_call(id, Err(Failure::FunctionError));
            });
        }
    }

    fn mark_broken(&mut self, id: u64) {
        self.begin_probe(id);
        if let Some((router, key, pod)) = self.slot_of(id) {
            self.with_limiter(router, &key, |limiter, now| limiter.mark_broken(&pod, now));
        }
    }

    fn begin_probe(&mut self, id: u64) {
        let Some((router, key, pod)) = self.slot_of(id) else { return };
        if self.with_limiter(router, &key, |limiter, now| limiter.begin_probe(&pod, now)) {
            self.on_router(router, millis(1), move |world| world.probe(router, key, pod));
        }
    }

    fn probe(&mut self, router: usize, key: FunctionKey, pod: PodId) {
        let is_hung = self.processes.get(&pod).is_some_and(|process| process.is_hung);
        let is_unreachable = !self.is_reachable(&pod);
        let answers = self.is_running(&pod) && !is_hung && !is_unreachable;
        if answers || !self.routers[router].limiters[&key].slots().holds(&pod) {
            return self.with_limiter(router, &key, |limiter, now| limiter.end_probe(&pod, now));
        }
        let took = match (is_unreachable, is_hung) {
            (true, _) => CONNECT_TIMEOUT,
            (_, true) => PROBE_TIMEOUT,
            _ => seconds(1),
        };
        self.on_router(router, took, move |world| {
            world.with_limiter(router, &key, |it, now| it.probe_failed(&pod, is_unreachable, now));
            world.probe(router, key, pod);
        });
    }

    fn end_call(&mut self, id: u64, result: CallResult) {
        self.record(id, result);
        self.release(id);
        self.calls.remove(&id);
    }

    /// Notes what the caller gets, unless the caller has had a timeout already.
    fn record(&mut self, id: u64, result: CallResult) {
        let Some(call) = self.calls.get(&id).filter(|call| call.overdue_since.is_none()) else {
            return;
        };
        let (router, function, took) = (call.router, call.function.clone(), self.now - call.began);
        self.log(format_args!("router {router}: call {id} gives {result:?}"));
        self.stats.ended.push(EndedCall { router, function, result, took });
    }

    fn release(&mut self, id: u64) {
        let Some((router, key, pod)) = self.slot_of(id) else { return };
        self.processes.entry(pod.clone()).and_modify(|process| _ = process.calls.remove(&id));
        let Some(call) = self.calls.get_mut(&id) else { return };
        let (overdue_since, held) = (call.overdue_since, self.now - call.sent);
        call.pod = None;
        self.with_limiter(router, &key, |it, now| it.release(&pod, now - held, overdue_since, now));
    }

    fn route_of(&self, id: u64) -> Option<(usize, FunctionKey)> {
        self.calls.get(&id).map(|call| (call.router, call.function.clone()))
    }

    fn slot_of(&self, id: u64) -> Option<(usize, FunctionKey, PodId)> {
        let call = self.calls.get(&id)?;
        Some((call.router, call.function.clone(), call.pod.clone()?))
    }
}
