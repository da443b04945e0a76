//! Scales a function's Deployment up from zero for a call, and down to `MinScale` once it is idle.
//! In between, an HPA or the [`Autoscaler`] decides.

use std::time::Instant;

use slots::Usage;

use super::autoscaler::Autoscaler;
use crate::{
    caches::{Deployment, FunctionSpec},
    context::Context,
    effect::Task,
};

pub struct Replicas {
    /// The number that is being written, and the task that writes it.
    scaling: Option<(i32, u64)>,
    used_at: Instant,
    /// It has been scaled down since its last use. If the autoscaler disagrees, it has its way.
    was_scaled_down: bool,
    /// The number that was last written, and the Deployment as it was cached then.
    written: Option<(i32, Deployment)>,
    autoscaler: Autoscaler,
    pub review_at: Option<Instant>,
}

impl Replicas {
    pub fn new(now: Instant) -> Self {
        let (scaling, written, autoscaler, review_at) = Default::default();
        Self { scaling, used_at: now, was_scaled_down: false, written, autoscaler, review_at }
    }

    /// `verifies` says that a pod is needed to try new code.
    pub fn scale(
        &mut self,
        deployment: &Deployment,
        spec: &FunctionSpec,
        usage: Usage,
        verifies: bool,
        cx: &mut Context,
    ) {
        let (now, needs_pod) = (cx.now.instant, usage.has_waiting_calls || verifies);
        let is_in_use = needs_pod || usage.has_running_calls;
        let used_at = if is_in_use { Some(now) } else { usage.last_use };
        if let Some(used_at) = used_at.filter(|used_at| *used_at > self.used_at) {
            (self.used_at, self.was_scaled_down) = (used_at, false);
        }
        let unseen = self.written.as_ref().filter(|(_, cached)| cached == deployment);
        let written = self.scaling.map(|(wanted, _)| wanted).or(unseen.map(|(wanted, _)| *wanted));
        let current = written.or(deployment.replicas).unwrap_or(0);
        let idle_at = self.used_at + spec.idle_timeout;
        let is_idle = !is_in_use && idle_at <= now;
        let replicas = match spec.target_concurrency {
            _ if is_idle && current > spec.min_scale && !self.was_scaled_down => {
                // Later reports of the same calls must not count as new use.
                (self.used_at, self.was_scaled_down) = (now, true);
                self.autoscaler = Autoscaler::default();
                spec.min_scale
            }
            // Calls can still reach a pod just after its Deployment has gone to zero.
            None if current == 0 && !needs_pod => return,
            Some(_) if current == 0 && !needs_pod && usage.open_calls == 0 => return,
            Some(target) => self.follow_calls(usage.open_calls.div_ceil(target), current, spec, cx),
            None if current == 0 => spec.min_scale.max(1),
            None => current,
        };
        let may_idle = replicas > spec.min_scale && !is_in_use && !self.was_scaled_down;
        self.review_at = self.review_at.into_iter().chain(may_idle.then_some(idle_at)).min();
        if replicas != current {
            cx.cancel(self.scaling.take().map(|(_, task)| task));
            let task = cx.run(Task::Scale { deployment: deployment.name.clone(), replicas });
            (self.scaling, self.written) =
                (Some((replicas, task)), Some((replicas, deployment.clone())));
        }
    }

    fn follow_calls(
        &mut self,
        needed: u32,
        current: i32,
        spec: &FunctionSpec,
        cx: &Context,
    ) -> i32 {
        let needed = needed.try_into().unwrap_or(i32::MAX).min(spec.max_scale);
        let replicas =
            self.autoscaler.replicas(needed.max(spec.min_scale).max(1), current, cx.now.instant);
        self.review_at = self.autoscaler.deadline();
        replicas.min(spec.max_scale.max(1))
    }

    pub fn task_ended(&mut self, task: u64) {
        self.scaling.take_if(|(_, number)| *number == task);
    }

    pub fn stop(&mut self, cx: &mut Context) {
        self.review_at = None;
        cx.cancel(self.scaling.take().map(|(_, task)| task));
    }

    pub fn is_idle(&self) -> bool {
        self.scaling.is_none() && self.review_at.is_none()
    }
}
