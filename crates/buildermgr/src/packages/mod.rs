//! The part that builds a tenant's Packages and keeps their status.

mod running;
mod writes;

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use fission_api::BuildStatus;
use k8s_openapi::api::batch::v1::Job;
use kube::{Api, Client};
use ns_lifecycle::{KeyQueue, NamespaceSubscriber, Scope, Tenant};
use parking_lot::Mutex;
use service::{Server, policy::Limit};
use workload::delete_exactly;

use crate::{
    plan::{Build, Plan, plan},
    record::{Record, State},
    references::OwnWrites,
    report::Report,
    resources::{Environment, Package, Resources},
    turns::Turns,
};

/// How often a build is looked at while no event would tell why it does not start.
const RECHECK: Duration = Duration::from_secs(2);

struct Packages {
    server: Server,
    client: Client,
    resources: Arc<Resources>,
    turns: Mutex<Turns>,
    own_writes: OwnWrites,
    /// Tenants whose turn has come.
    due: KeyQueue<Arc<str>>,
    rechecks: KeyQueue<Arc<str>>,
}

/// Subscribes at once. The future never ends, and dropping it ends the subscription.
pub fn subscribe(
    server: &Server,
    client: &Client,
    resources: &Arc<Resources>,
) -> impl Future<Output = anyhow::Result<()>> + use<> {
    let part = Arc::new(Packages {
        server: server.clone(),
        client: client.clone(),
        resources: resources.clone(),
        turns: Mutex::new(Turns::new(resources.parallel_builds)),
        own_writes: OwnWrites::default(),
        due: KeyQueue::default(),
        rechecks: KeyQueue::default(),
    });
    let subscription = server.manager.subscribe("packages", part.clone());
    subscription.depend_on(&resources.packages);
    subscription.depend_on(&resources.environments);
    subscription.depend_on(&resources.functions);
    let placement = server.placement.clone();
    subscription.own(&resources.jobs, move |namespace, job| {
        (!job.terminating).then(|| placement.tenant_of(namespace).to_owned())
    });
    let placement = server.placement.clone();
    subscription.depend_on_some(&resources.pods, move |change| {
        Some(placement.tenant_of(&change.namespace).to_owned())
    });
    async move {
        let resync = |tenant: Arc<str>| subscription.resync(&tenant);
        let mut policies = part.server.policies.changes();
        let rechecking = async {
            loop {
                let first = part.rechecks.pop().await;
                tokio::time::sleep(RECHECK).await;
                let rest: Vec<_> = std::iter::from_fn(|| part.rechecks.try_pop()).collect();
                rest.into_iter().chain([first]).for_each(resync);
            }
        };
        let waking = async {
            loop {
                tokio::select! {
                    tenant = part.due.pop() => resync(tenant),
                    Ok(()) = policies.changed() => part.with_builds().for_each(resync),
                }
            }
        };
        tokio::select! { never = rechecking => never, never = waking => never }
    }
}

/// Only the leader counts, so that a sum over replicas is right.
impl Drop for Packages {
    fn drop(&mut self) {
        self.resources.metrics.tenants.clear();
    }
}

impl Packages {
    fn home(&self, tenant: &str) -> String {
        self.server.placement.builder_namespace(tenant).to_owned()
    }

    /// The tenants that a change of limits may concern.
    fn with_builds(&self) -> impl Iterator<Item = Arc<str>> {
        self.server.manager.names().into_iter().filter(|tenant| {
            self.resources.packages.list(tenant).iter().any(|package| {
                use BuildStatus::{Pending, Running};
                matches!(package.status.build_status, Some(Pending | Running))
            })
        })
    }

    fn environment_of(&self, package: &Package) -> Option<Arc<Environment>> {
        let source = package.spec.as_ref().ok()?.source.as_ref()?;
        self.resources.environments.get(&package.namespace, &source.environment)
    }

    fn claim(&self, tenant: &Arc<str>, running: usize, wanted: usize) -> usize {
        let mut turns = self.turns.lock();
        let granted = turns.claim(tenant, running, wanted);
        turns.due().into_iter().for_each(|tenant| self.due.push(tenant));
        granted
    }

    /// Starts the oldest that may start, and says of the others what they wait for.
    fn admit<'a>(
        &self,
        tenant: &Arc<str>,
        running: usize,
        mut waiting: Vec<(&'a Package, Build)>,
    ) -> Vec<(&'a Package, Report)> {
        let policy = self.server.policies.of(tenant);
        let limit = policy.parallel_builds.map_or(usize::MAX, |most| most as usize);
        let allowed = if policy.suspended { 0 } else { limit.saturating_sub(running) };
        let granted = self.claim(tenant, running, waiting.len().min(allowed));
        let limited = !policy.suspended && waiting.len() > allowed;
        self.server.policies.reached(tenant, Limit::ParallelBuilds, limited);
        let cause = match (policy.suspended, limited) {
            (true, _) => "the tenant is suspended".to_owned(),
            (_, true) => format!("waiting for its turn: the limit parallelBuilds is {limit}"),
            _ => "waiting for its turn among all tenants' builds".to_owned(),
        };
        // One that is edited again and again must not keep the others waiting.
        let since = |package: &Package| {
            let asked = package.status.condition(fission_api::conditions::READY);
            asked.map_or(jiff::Timestamp::MAX, |condition| condition.last_transition_time.0)
        };
        waiting.sort_by_key(|(package, _)| (since(package), package.created));
        let report =
            |(place, (package, build)): (usize, (&'a Package, Build))| match place < granted {
                true => (package, Report::running(package, None, build.record)),
                false => (package, Report::queued(&cause, build.record)),
            };
        waiting.into_iter().enumerate().map(report).collect()
    }

    async fn delete_jobs_but(&self, tenant: &str, kept: &HashSet<String>) -> anyhow::Result<()> {
        let home = self.home(tenant);
        let api = Api::<Job>::namespaced(self.client.clone(), &home);
        for job in self.resources.jobs.list(&home) {
            if !job.terminating && !kept.contains(&job.name) {
                delete_exactly(&api, &job.name, &job.uid, None).await?;
            }
        }
        Ok(())
    }

    async fn carry_versions_over(&self, tenant: &str) -> anyhow::Result<()> {
        for used in
            self.resources.functions.list(tenant).iter().filter_map(|one| one.used.as_deref())
        {
            let find = |name: &str| self.resources.packages.get(tenant, name);
            self.own_writes.carry_over(&self.client, used, find).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl NamespaceSubscriber for Packages {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let (resources, tenant) = (&self.resources, scope.namespace());
        let home = self.home(tenant);
        tokio::try_join!(
            resources.packages.open(scope, tenant),
            resources.environments.open(scope, tenant),
            resources.functions.open(scope, tenant),
            resources.jobs.open(scope, &home),
            resources.pods.open(scope, &home),
        )?;
        let packages = resources.packages.list(tenant);
        let environments: Vec<_> = packages.iter().map(|one| self.environment_of(one)).collect();
        let suspended = self.server.policies.of(tenant).suspended;
        let (mut running, mut waiting, mut settled) = (Vec::new(), Vec::new(), Vec::new());
        for (package, environment) in packages.iter().zip(&environments) {
            match plan(package, environment.as_deref()) {
                Plan::Say(report) => settled.push((&**package, report)),
                Plan::Build(build @ Build { record: Record { state: State::Running, .. }, .. })
                    if !suspended =>
                {
                    running.push((&**package, build))
                }
                Plan::Build(build) => waiting.push((&**package, build)),
            }
        }
        // One Package's trouble must not hold up the others.
        let jobs = running.iter().map(|(package, build)| build.record.job_name(package)).collect();
        // This goes first, since the next `spec apply` may have begun.
        let mut outcome = self.carry_versions_over(tenant).await;
        outcome = outcome.and(self.delete_jobs_but(tenant, &jobs).await);
        resources.metrics.count(tenant, running.len(), waiting.len());
        let admitted = self.admit(tenant, running.len(), waiting);
        for (package, build) in running {
            outcome = outcome.and(self.follow(package, build).await);
        }
        for (package, report) in admitted.into_iter().chain(settled) {
            outcome = outcome.and(self.write(package, &report).await);
        }
        self.own_writes.retain(tenant, &packages);
        outcome
    }

    /// Packages and their status are the tenant's own. A build starts again if the tenant returns.
    async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
        let (tenant, home) = (scope.namespace(), self.home(scope.namespace()));
        if scope.namespace_is_deleted() && home == **tenant {
            return Ok(());
        }
        self.resources.jobs.open(scope, &home).await?;
        self.delete_jobs_but(tenant, &HashSet::new()).await
    }

    fn forget(&self, tenant: &Tenant) {
        self.claim(&tenant.name, 0, 0);
        self.resources.metrics.tenants.forget(&tenant.name);
        self.own_writes.retain(&tenant.name, &[]);
        self.server.policies.reached(&tenant.name, Limit::ParallelBuilds, false);
    }
}
