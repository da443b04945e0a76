//! Reconciles the conditions of a tenant's Functions, FunctionVersions and Environments, and writes nothing else.

mod condition;
mod config_checks;
mod deployments;
mod dirty;
mod functions;
mod provisioned;
mod quota;
mod rollout;
mod settling;
mod subscription;

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use dashmap::DashSet;
use fission_api::{EnvironmentSpec, ExecutorType, Status};
use futures::future::try_join_all;
use model::{DesiredCondition, Fault, Limit, reasons};
use ns_lifecycle::{KeyQueue, NamespaceSubscriber, Scope, Tenant};
use workload::keys;

use self::{
    condition::Condition,
    config_checks::ConfigChecks,
    dirty::{Backlog, Batch, Dirty},
    quota::QuotaStatus,
    settling::Settling,
};
use crate::{
    context::Context,
    outcomes::Attempt,
    pools::{self, Pool},
};
pub use subscription::{Conditions, subscribe};

const FULLY_SUPPORTED: &str = "FullySupported";

/// Half of a tenant's concurrent API writes, so that its cold starts never wait behind status
/// writes.
const MAX_CONCURRENT_WRITES: usize = 4;
/// A tenant that has Functions left after this long is requeued behind the other tenants.
const MAX_RECONCILE_TIME: Duration = Duration::from_secs(1);

struct Controller {
    cx: Arc<Context>,
    /// The tenants that have been reconciled at least once.
    tenants: DashSet<Arc<str>>,
    backlog: Backlog,
    /// Tenants whose reconcile ran out of time with work left.
    unfinished: KeyQueue<Arc<str>>,
    settling: Settling,
    config_checks: ConfigChecks,
}

/// The `FullySupported` condition. It is added when a field first has no effect, and stays after
/// that.
fn support<'a>(status: &Status, ignored: Option<&'a Fault>) -> Option<DesiredCondition<'a>> {
    let fine = DesiredCondition {
        type_: FULLY_SUPPORTED,
        status: true,
        reason: "Supported",
        message: "every field has its effect",
    };
    ignored
        .map(|fault| fault.condition(FULLY_SUPPORTED))
        .or(status.condition(FULLY_SUPPORTED).map(|_| fine))
}

/// Names the fields that are set and have no effect.
fn ignored(fields: Vec<&str>, unknown: &[String]) -> Option<Fault> {
    let message = fission_api::describe_ignored(&fields, unknown)?;
    Some(Fault::new(reasons::NOT_SUPPORTED, message))
}

impl Controller {
    /// Marks Functions as dirty, except before the tenant's first reconcile, which covers them all
    /// anyway.
    fn mark(&self, tenant: &Arc<str>, mark: impl FnOnce(&mut Dirty)) {
        if self.tenants.contains(tenant) {
            self.backlog.mark(tenant, mark);
        }
    }

    async fn reconcile_environment(&self, pool: &Pool, quota: &QuotaStatus) -> anyhow::Result<()> {
        let Context { caches, outcomes, client, .. } = &*self.cx;
        let (environment, objects) =
            (&pool.environment, Attempt::Objects(ExecutorType::Poolmgr.as_str()));
        let fault = (environment.spec.as_ref().err().cloned())
            .or_else(|| outcomes.get(&environment.namespace, &environment.uid, objects)?.err())
            .or_else(|| pool.deployment.as_ref()?.problem.clone())
            .or_else(|| {
                // A pool that has some pods works, even if no node fits the rest.
                let pods = caches.pool_pods(environment);
                let is_empty = !pods.iter().any(|pod| pod.started);
                let mut problems = pods.iter().filter_map(|pod| pod.problem.clone());
                problems.find(|problem| is_empty || problem.reason != reasons::UNSCHEDULABLE)
            });
        let outcome = fault.map_or(Ok(()), Err);
        let ignored = environment.spec.as_ref().ok().and_then(|runtime| {
            ignored(runtime.spec.ignored_fields(), &environment.unknown_fields)
        });
        let ignored = ignored.or_else(|| {
            let cause = environment.spec.as_ref().ok()?.sleep_annotation?.err()?;
            let message =
                format_args!("annotation {} has no effect: it {cause}", keys::SLEEP_AFTER);
            Some(Fault::new(reasons::NOT_SUPPORTED, message))
        });
        // A fault takes priority over a pool that the limit has shrunk. Sleep overrides both, since
        // the pool's Deployment is deleted only once the condition says `Sleeping`.
        let condition = quota.on_pool(pool).filter(|condition| {
            outcome.is_ok() || condition.why.reason != reasons::POD_LIMIT_REACHED
        });
        let ready =
            condition.unwrap_or_else(|| Condition::ready(outcome, "functions can run in it"));
        let mut desired = vec![ready.desired()];
        desired.extend(support(&environment.status, ignored.as_ref()));
        environment.set_conditions::<EnvironmentSpec>(client, &desired).await
    }
}

#[async_trait]
impl NamespaceSubscriber for Controller {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let (caches, tenant) = (&self.cx.caches, scope.namespace());
        caches.open(scope).await?;
        let is_new = self.tenants.insert(tenant.clone());
        let dirty = self.backlog.take(tenant);
        let (quota, mut functions) =
            (QuotaStatus::of(&self.cx, tenant), caches.functions.list(tenant));
        let pools = pools::of(&self.cx, tenant, quota.quota.as_ref());
        let environments = pools.iter().map(|pool| &*pool.environment.uid);
        let versions = caches.active_versions(tenant);
        let all = functions.iter().chain(versions.iter().map(|version| &version.function));
        let uids: HashSet<_> = environments.chain(all.map(|function| &*function.uid)).collect();
        self.cx.loads.retain(tenant, |uid| uids.contains(uid));
        self.cx.outcomes.retain(tenant, |uid| uids.contains(uid));
        self.settling.retain(tenant, |uid| uids.contains(uid));
        self.config_checks.retain(tenant, |uid| uids.contains(uid));
        caches.tenant_configs.set_limit_reached(tenant, Limit::Pods, quota.is_reached(&pools));
        if !quota.full {
            self.cx.outcomes.set_refusals(tenant, Attempt::Quota, Vec::new());
        }

        functions
            .retain(|function| is_new || dirty.contains(function) || quota.may_affect(function));
        // Batches are taken from the end, so the newest dirty Function goes first: a user is
        // probably waiting for it.
        functions.sort_by_key(|function| (is_new || dirty.contains(function), function.created));
        let mut taken = Batch { backlog: &self.backlog, functions };
        for pool in &pools {
            self.reconcile_environment(pool, &quota).await?;
        }
        for version in &versions {
            self.reconcile_version(version, &quota).await?;
        }
        let began = Instant::now();
        while !taken.functions.is_empty() && began.elapsed() < MAX_RECONCILE_TIME {
            let rest = taken.functions.len().saturating_sub(MAX_CONCURRENT_WRITES);
            let batch = taken.functions.iter().skip(rest);
            let writes: Vec<_> =
                batch.map(|function| self.reconcile_function(function, &quota)).collect();
            try_join_all(writes).await?;
            taken.functions.truncate(rest);
            tokio::task::consume_budget().await;
        }
        if !taken.functions.is_empty() {
            self.unfinished.push(tenant.clone());
        }
        Ok(())
    }

    /// A former tenant's resources keep their conditions.
    async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
        self.tenants.remove(scope.namespace());
        self.config_checks.retain(scope.namespace(), |_| false);
        Ok(())
    }

    fn forget(&self, tenant: &Tenant) {
        self.tenants.remove(&tenant.name);
        self.backlog.take(&tenant.name);
        self.settling.retain(&tenant.name, |_| false);
        self.config_checks.retain(&tenant.name, |_| false);
        self.cx.caches.tenant_configs.set_limit_reached(&tenant.name, Limit::Pods, false);
        self.cx.outcomes.retain(&tenant.name, |_| false);
        self.cx.loads.retain(&tenant.name, |_| false);
    }
}
