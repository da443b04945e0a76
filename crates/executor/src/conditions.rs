//! The part that lets the dispatcher serve a tenant, and keeps the conditions of the tenant's
//! Functions and Environments.

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use fission_api::{
    EnvironmentSpec, ExecutorType, FunctionSpec, FunctionsPerContainer, Status,
    conditions::{READY, Wanted, reasons},
};
use ns_lifecycle::{NamespaceSubscriber, Scope, Subscription, Tenant};
use service::{Fault, Server};
use workload::{FunctionPod, object_name};

use crate::{
    dispatch::Dispatch,
    leader::Leader,
    outcomes::{Attempt, Outcome},
    packages::package_ready,
    recipe::{Blocked, Recipe},
    resources::{Environment, Function},
};

const FULLY_SUPPORTED: &str = "FullySupported";
/// Reasons that only an attempt can find, beside the fetcher's.
const POD_REASONS: [&str; 5] =
    ["ImagePullFailed", "QuotaExceeded", "PodRefused", "PodFailed", "ContainerFailed"];

struct Functions {
    leader: Arc<Leader>,
    dispatch: Dispatch,
}

pub fn subscribe(server: &Server, leader: &Arc<Leader>, dispatch: Dispatch) -> Subscription {
    let resources = &leader.resources;
    let subscription = server
        .manager
        .subscribe("functions", Arc::new(Functions { leader: leader.clone(), dispatch }));
    subscription.depend_on(&resources.functions);
    subscription.depend_on(&resources.environments);
    subscription.depend_on(&resources.packages);
    let placement = resources.placement.clone();
    subscription.depend_on_some(&resources.deployments.cache, move |change| {
        let [old, new] = [&change.old, &change.new]
            .map(|made| made.as_ref().and_then(|made| made.problem.as_ref()));
        (old != new).then(|| placement.tenant_of(&change.namespace).to_owned())
    });
    // A pod that is claimed, or does not start, makes its tenant ours to look after.
    let placement = resources.placement.clone();
    subscription.own(&resources.pods, move |namespace, pod: &FunctionPod| {
        let matters = pod.problem.is_some() || (pod.needs_slots() && !pod.terminating);
        matters.then(|| placement.tenant_of(namespace).to_owned())
    });
    subscription
}

fn ready<'a>(outcome: &'a Outcome, message: &'a str) -> Wanted<'a> {
    match outcome {
        Ok(()) => Wanted { type_: READY, status: true, reason: reasons::AVAILABLE, message },
        Err(fault) => fault.condition(READY),
    }
}

/// The condition appears with the first field that has no effect, and stays after that.
fn support<'a>(status: &Status, ignored: Option<&'a Fault>) -> Option<Wanted<'a>> {
    let fine = Wanted {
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
fn ignored(fields: &[(&str, bool)], unknown: &[String]) -> Option<Fault> {
    let names: Vec<_> = fields
        .iter()
        .filter(|(_, ignored)| *ignored)
        .map(|(field, _)| format!("spec.{field}"))
        .chain(unknown.iter().map(|field| format!("spec.{field} (unknown)")))
        .collect();
    (!names.is_empty()).then(|| {
        Fault::new(
            reasons::NOT_SUPPORTED,
            format_args!("these fields have no effect here: {}", names.join(", ")),
        )
    })
}

fn ignored_in_environment(spec: &EnvironmentSpec, unknown: &[String]) -> Option<Fault> {
    let asks_to_share = spec.allowed_functions_per_container == FunctionsPerContainer::Infinite;
    ignored(&[("allowedFunctionsPerContainer", asks_to_share && !spec.is_shared())], unknown)
}

fn ignored_in_function(spec: &FunctionSpec, unknown: &[String]) -> Option<Fault> {
    let executor = spec.executor_type();
    let pooled = executor == ExecutorType::Poolmgr;
    let fields = [
        ("tool", spec.tool.is_some()),
        ("resources", spec.resources.is_some() && pooled),
        ("podspec", spec.podspec.is_some() && executor != ExecutorType::Container),
        ("onceOnly", spec.once_only && !pooled),
        ("retainPods", spec.retain_pods() > 0 && !pooled),
    ];
    ignored(&fields, unknown)
}

impl Functions {
    async fn describe_environment(&self, environment: &Environment) -> anyhow::Result<()> {
        let Leader { resources, outcomes, client, .. } = &*self.leader;
        let (tenant, pool) = (&environment.namespace, ExecutorType::Poolmgr.as_str());
        let name = object_name(pool, &environment.name, &environment.uid);
        let fault = (environment.spec.as_ref().err().cloned())
            .or_else(|| outcomes.get(tenant, &environment.uid, Attempt::Objects(pool))?.err())
            .or_else(|| {
                resources.deployments.cache.get(resources.home(tenant), &name)?.problem.clone()
            })
            .or_else(|| resources.pool_of(environment).iter().find_map(|pod| pod.problem.clone()));
        let outcome = fault.map_or(Ok(()), Err);
        let ignored =
            environment.spec.as_ref().ok().and_then(|runtime| {
                ignored_in_environment(&runtime.spec, &environment.unknown_fields)
            });
        let mut wanted = vec![ready(&outcome, "functions can run in it")];
        wanted.extend(support(&environment.status, ignored.as_ref()));
        environment.set_conditions::<EnvironmentSpec>(client, &wanted).await
    }

    /// `None` when the stored condition knows more than this leader does.
    fn judge(&self, function: &Arc<Function>) -> Option<Outcome> {
        let Leader { resources, outcomes, configs, .. } = &*self.leader;
        let (tenant, uid) = (&function.namespace, &function.uid);
        let recipe = Recipe::of(resources, function, configs.peek(tenant).as_deref());
        if let Err(Blocked::By(fault)) = recipe {
            return Some(Err(fault));
        }
        let executor = function.spec.as_ref().ok()?.spec.executor_type().as_str();
        let tried = outcomes
            .get(tenant, uid, Attempt::Objects(executor))
            .or_else(|| outcomes.get(tenant, uid, Attempt::Pod));
        let stored = function
            .status
            .condition(READY)
            .filter(|ready| ready.observed_generation == function.generation);
        let found_earlier = stored.is_some_and(|ready| {
            use loading::Reason::{
                ConfigMapNotFound, NotSupported, PackageNotFound, SecretNotFound,
            };
            // These show without an attempt, and no longer do.
            let seen_now = |reason: &loading::Reason| match reason {
                PackageNotFound | NotSupported => true,
                SecretNotFound | ConfigMapNotFound => recipe.is_ok(),
                _ => ready.message.starts_with("Package "),
            };
            let of_loads = loading::Reason::ALL
                .iter()
                .filter(|reason| !seen_now(reason))
                .map(|reason| reason.as_str());
            of_loads.chain(POD_REASONS).any(|reason| reason == ready.reason)
        });
        tried.or((!found_earlier).then_some(Ok(())))
    }

    async fn describe_function(&self, function: &Arc<Function>) -> anyhow::Result<()> {
        let package = function.spec.as_ref().ok().and_then(|definition| {
            self.leader.resources.packages.get(&function.namespace, definition.spec.package_name())
        });
        if package.as_ref().is_some_and(|package| self.leader.package_edits.contains(package)) {
            return Ok(());
        }
        let outcome = self.judge(function);
        let mut wanted =
            Vec::from_iter(outcome.as_ref().map(|outcome| ready(outcome, "it can be called")));
        let ignored =
            function.spec.as_ref().ok().and_then(|definition| {
                ignored_in_function(&definition.spec, &function.unknown_fields)
            });
        wanted.extend(support(&function.status, ignored.as_ref()));
        wanted.extend(package.and_then(|package| package_ready(function, &package)));
        function.set_conditions::<FunctionSpec>(&self.leader.client, &wanted).await
    }
}

#[async_trait]
impl NamespaceSubscriber for Functions {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let (resources, tenant) = (&self.leader.resources, scope.namespace());
        resources.open(scope).await?;
        self.dispatch.serve(tenant);
        let (environments, functions) =
            (resources.environments.list(tenant), resources.functions.list(tenant));
        let uids: HashSet<_> =
            environments.iter().map(|e| &*e.uid).chain(functions.iter().map(|f| &*f.uid)).collect();
        self.leader.outcomes.retain(tenant, |uid| uids.contains(uid));
        for environment in &environments {
            self.describe_environment(environment).await?;
        }
        for function in &functions {
            self.describe_function(function).await?;
        }
        Ok(())
    }

    async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
        let (resources, tenant) = (&self.leader.resources, scope.namespace());
        match resources.pods.open(scope, resources.home(tenant)).await {
            Err(_) if scope.namespace_is_deleted() => Ok(()),
            Err(error) => Err(error.into()),
            Ok(()) => self.dispatch.evict(resources, tenant).await,
        }
    }

    fn forget(&self, tenant: &Tenant) {
        self.dispatch.forget(&tenant.name);
        self.leader.outcomes.retain(&tenant.name, |_| false);
    }
}
