//! One function's running starts.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use model::PodId;
use slots::StartId;

use crate::{
    context::Context,
    effect::{StartError, TaskResult},
    start::{Request, Start, Started, UnclaimedPod},
};

/// Transient failures in a row that are put down to chance, before callers are refused.
pub const MAX_TRANSIENT_FAILURES: u32 = 5;

/// Who is told how a start has ended.
pub enum Owner {
    PoolPods(StartId),
    /// `None` stands for whichever pod the shared pool has.
    DeploymentPods(Option<PodId>),
}

pub struct EndedStart {
    pub revision: Arc<str>,
    /// `None` means that the start was cancelled.
    pub result: Option<Result<Started, StartError>>,
}

#[derive(Default)]
pub struct Starts {
    running: BTreeMap<u64, (Owner, Start)>,
    spoiled: Vec<UnclaimedPod>,
}

impl Starts {
    pub fn begin(&mut self, owner: Owner, request: Request, cx: &mut Context) {
        let number = cx.shared.next_number();
        self.running.insert(number, (owner, Start::new(number, request, cx)));
    }

    pub fn admit(&mut self, number: u64, cx: &mut Context) {
        self.running.entry(number).and_modify(|(_, start)| start.admit(cx));
    }

    /// Returns whether the task belonged to a start.
    pub fn task_ended(&mut self, task: u64, result: &TaskResult, cx: &mut Context) -> bool {
        self.running.values_mut().any(|(_, start)| start.task_ended(task, result, cx))
    }

    pub fn poll(&mut self, cx: &mut Context) {
        self.running.values_mut().for_each(|(_, start)| start.poll(cx));
    }

    /// Removes the starts that have ended. With `cancels`, it removes the others too.
    pub fn finish(&mut self, cancels: bool, cx: &mut Context) -> Vec<(Owner, EndedStart)> {
        let ended = self.running.extract_if(.., |_, (_, start)| cancels || start.has_ended());
        let finish = |(_, (owner, mut start)): (_, (_, Start))| {
            let result = start.finish(cx);
            self.spoiled.append(&mut start.spoiled);
            (owner, EndedStart { revision: start.revision().clone(), result })
        };
        ended.map(finish).collect()
    }

    /// The pool pods that have had a load which failed or was cancelled.
    pub fn take_spoiled(&mut self) -> Vec<UnclaimedPod> {
        self.running.values_mut().for_each(|(_, start)| self.spoiled.append(&mut start.spoiled));
        std::mem::take(&mut self.spoiled)
    }

    pub fn any_is_long_throttled(&self) -> bool {
        self.running.values().any(|(_, start)| start.is_long_throttled())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.running.values().filter_map(|(_, start)| start.deadline()).min()
    }
}
