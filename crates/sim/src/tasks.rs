//! The scheduler's tasks: probes, loads, and writes that may fail before or after they take effect.

use std::{sync::Arc, time::Duration};

use fetcher_api::Reason;
use model::{Fault, FunctionKey, FunctionPod, HostedFunction, PodId, reasons};
use scheduler::{Event, Grace, PodPatch, Retry, StartError, Task, TaskId, TaskResult};

use crate::{
    controllers::GRACE_PERIOD,
    objects::{Behaviour, POOL, SHARED},
    world::{World, millis, seconds},
};

const PROBE_TIMEOUT: Duration = millis(500);
const LOAD_CONNECT_TIMEOUT: Duration = seconds(30);

fn transient(reason: &'static str, message: &str) -> TaskResult {
    TaskResult::Failed(StartError::transient(reason, message))
}

impl World {
    pub(crate) fn run_task(&mut self, id: TaskId, task: Task) {
        if self.trace.is_some() {
            let (number, function) = (id.number, &id.function.uid);
            self.log(format_args!("executor: task {number} of {function}: {}", describe(&task)));
        }
        let cached = self.executor_watch.cache.functions.get(&id.function);
        let behaviour = match &task {
            Task::Claim { revision, .. }
            | Task::Create { revision, .. }
            | Task::Load { revision, .. } => {
                let record = cached.and_then(|it| it.load_record(self.loads.get(&id.function)));
                let is_fallback = record.is_some_and(|it| it.fallback() == Some(revision));
                let known = cached.filter(|it| is_fallback || it.revision_id() == *revision);
                known.and_then(|it| it.behaviour_of(revision))
            }
            _ => Some(Behaviour::Works),
        };
        let Some(behaviour) = behaviour else {
            return self.end_task(id, Duration::ZERO, transient(reasons::POD_FAILED, "outdated"));
        };
        match task {
            Task::ProbePod(pod) => self.end_probe(id, self.is_reachable(&pod.uid)),
            Task::ProbeNode(node) => {
                let is_up = self.nodes.iter().any(|it| it.name == node && it.lost_at.is_none());
                self.end_probe(id, is_up);
            }
            Task::Load { pod, revision, .. } => {
                self.stats.loads += 1;
                let deadline = self.now + LOAD_CONNECT_TIMEOUT;
                self.load(id, pod, (revision, behaviour), deadline);
            }
            write => self.send_write(id, write, 0),
        }
    }

    fn end_probe(&mut self, id: TaskId, answers: bool) {
        match answers {
            true => self.end_task(id, millis(1), TaskResult::Done),
            false => self.end_task(id, PROBE_TIMEOUT, TaskResult::Unreachable),
        }
    }

    fn end_task(&mut self, id: TaskId, delay: Duration, result: TaskResult) {
        self.on_leader(delay, move |world| {
            if world.leader.as_mut().is_some_and(|leader| leader.tasks.remove(&id.number)) {
                world.log(format_args!("executor: task {} gives {result:?}", id.number));
                world.handle(Event::TaskEnded(id, result));
            }
        });
    }

    fn is_wanted(&self, id: &TaskId) -> bool {
        self.leader.as_ref().is_some_and(|leader| leader.tasks.contains(&id.number))
    }

    fn load(
        &mut self,
        id: TaskId,
        pod: Arc<FunctionPod>,
        code: (Arc<str>, Behaviour),
        deadline: Duration,
    ) {
        let no_answer = || transient(reasons::POD_FAILED, "the fetcher did not answer");
        let is_up = self.is_reachable(&pod.uid);
        let Some(process) = self.processes.get_mut(&pod.uid).filter(|it| is_up && it.is_running)
        else {
            return self.on_leader(millis(100), move |world| match world.is_wanted(&id) {
                true if world.now < deadline => world.load(id, pod, code, deadline),
                _ => world.end_task(id, Duration::ZERO, no_answer()),
            });
        };
        // A fetcher takes one load, and that of a shared pod takes one of each function.
        let is_taken = pod.environment_uid != SHARED && !process.fetched.is_empty();
        if is_taken || !process.fetched.insert(id.function.clone()) {
            return self.end_task(id, millis(1), transient(Reason::AlreadyLoaded.as_str(), ""));
        }
        let (delay, term) = (self.delay(2..120), self.leader.as_ref().map(|leader| leader.term));
        let finish = move |world: &mut World, pod: PodId| {
            let result = match world.processes.get_mut(&pod).filter(|it| it.is_running) {
                None => no_answer(),
                Some(process) if process.is_hung => return,
                Some(_) if code.1 == Behaviour::FailsToLoad => {
                    TaskResult::Failed(StartError::permanent(Fault::new("LoadFailed", "bad code")))
                }
                Some(process) => {
                    process.loaded.insert(id.function.clone(), code);
                    TaskResult::Done
                }
            };
            if world.leader.as_ref().map(|leader| leader.term) == term {
                world.end_task(id, millis(1), result);
            }
        };
        self.after(delay, move |world| world.when_reachable(pod.uid.clone(), Box::new(finish)));
    }

    /// A request that has been sent takes effect even if its task is cancelled or its leader is gone.
    fn send_write(&mut self, id: TaskId, task: Task, failures: u32) {
        let fails = self.rng.f64() < self.write_failure_rate;
        let takes_effect = !fails || (self.rng.bool() && !self.drops_failed_writes);
        let (delay, term) = (self.delay(2..30), self.leader.as_ref().map(|leader| leader.term));
        self.after(delay, move |world| {
            let result = takes_effect.then(|| world.apply_write(&id.function, &task));
            if world.leader.as_ref().map(|leader| leader.term) != term {
                return;
            }
            let retries = match task {
                Task::Patch(.., retry) | Task::Delete(.., retry) => retry != Retry::Never,
                Task::Claim { is_loaded, .. } => is_loaded,
                ref other => matches!(other, Task::Scale { .. }),
            };
            let delay = world.delay(1..20);
            match result.filter(|_| !fails) {
                Some(result) => world.end_task(id, delay, result),
                None if !retries => {
                    world.end_task(
                        id,
                        delay,
                        transient(Reason::ApiUnavailable.as_str(), "timeout"),
                    );
                }
                None => world.on_leader(millis(200 << failures.min(6)), move |world| {
                    if world.is_wanted(&id) {
                        world.send_write(id, task, failures + 1);
                    }
                }),
            }
        });
    }

    fn apply_write(&mut self, key: &FunctionKey, task: &Task) -> TaskResult {
        match task.clone() {
            Task::Claim { pod, revision, is_loaded, .. } => {
                let live = self.api.pods.get(&pod.name);
                if !is_loaded && live.is_none_or(|it| it.resource_version != pod.resource_version) {
                    return TaskResult::Conflict;
                }
                self.edit_pod(&pod.name, |pod| apply_claim(pod, key, &revision));
            }
            Task::Create { name, revision, avoid_nodes, .. } => {
                let (namespace, environment_uid) = (key.namespace.clone(), POOL.to_owned());
                let mut pod =
                    FunctionPod { namespace, name, environment_uid, ..Default::default() };
                apply_claim(&mut pod, key, &revision);
                self.create_pod(pod, avoid_nodes);
            }
            Task::Patch(seen, patch, _) => {
                self.edit_pod(&seen.name, |pod| apply_patch(pod, patch, key, seen.restarts));
            }
            Task::Delete(pod, Grace::Full, _) => self.delete_pod(&pod.name, GRACE_PERIOD),
            Task::Delete(pod, Grace::Short, _) => {
                self.delete_pod(&pod.name, seconds(Grace::SHORT_SECONDS.into()));
            }
            Task::Scale { replicas, .. } if self.api.deployments.contains_key(key) => {
                self.set_replicas(key, Some(replicas));
            }
            Task::Scale { .. } | Task::ProbePod(_) | Task::ProbeNode(_) | Task::Load { .. } => {}
        }
        TaskResult::Done
    }
}

pub fn apply_claim(pod: &mut FunctionPod, key: &FunctionKey, revision: &Arc<str>) {
    (pod.in_pool, pod.function, pod.revision) = (false, Some(key.clone()), revision.clone());
    pod.has_owner = true;
}

pub fn apply_patch(pod: &mut FunctionPod, patch: PodPatch, key: &FunctionKey, restarts: i32) {
    if matches!(patch, PodPatch::MarkServed | PodPatch::AddHosted(_)) {
        (pod.served, pod.loaded_at_restart) = (true, Some(restarts));
    }
    if matches!(patch, PodPatch::RemoveHosted | PodPatch::AddHosted(_)) {
        pod.hosted.retain(|hosted| hosted.function != *key);
    }
    match patch {
        PodPatch::AddHosted(revision) => {
            pod.hosted.push(HostedFunction { function: key.clone(), revision })
        }
        PodPatch::ClearServed => pod.served = false,
        PodPatch::SetProvisioned(is_provisioned) => pod.provisioned = is_provisioned,
        PodPatch::Detach => pod.in_pool = false,
        PodPatch::SetOwner => pod.has_owner = true,
        PodPatch::MarkServed | PodPatch::RemoveHosted => {}
    }
}

fn describe(task: &Task) -> String {
    match task {
        Task::ProbePod(pod) => format!("probe pod {}", pod.name),
        Task::ProbeNode(node) => format!("probe {node}"),
        Task::Claim { pod, revision, .. } => format!("claim pod {} for {revision}", pod.name),
        Task::Create { name, revision, .. } => format!("create pod {name} for {revision}"),
        Task::Load { pod, revision, .. } => format!("load {revision} into pod {}", pod.name),
        Task::Patch(pod, patch, _) => format!("patch pod {}: {patch:?}", pod.name),
        Task::Delete(pod, ..) => format!("delete pod {}", pod.name),
        Task::Scale { replicas, .. } => format!("scale to {replicas}"),
    }
}
