//! What the console holds of one namespace while its pages are in use.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Context;
use fission_api::{
    CanaryConfig, Environment, Function, FunctionAlias, HttpTrigger, MessageQueueTrigger, Package,
    RoutePolicy, TimeTrigger, WatchTrigger, labels,
};
use k8s_openapi::api::{authorization::v1::SelfSubjectAccessReview, core::v1::Pod};
use kube::{Api, ResourceExt, api::PostParams};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{cache::Cache, history::History};
use crate::{
    cluster::{Cluster, is_ready, with_timeout},
    events::client::Viewer,
    logs::functions_of,
    why::{self, Facts, Link},
};

const IDLE_AFTER: Duration = Duration::from_mins(10);
const REVIEW_RIGHTS_AFTER: Duration = Duration::from_secs(30);
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Caches {
    pub functions: Cache<Function>,
    pub packages: Cache<Package>,
    pub pods: Cache<Pod>,
    environments: Cache<Environment>,
    triggers: Cache<HttpTrigger>,
    policies: Cache<RoutePolicy>,
    timers: Cache<TimeTrigger>,
    pub topic_readers: Cache<MessageQueueTrigger>,
    watches: Cache<WatchTrigger>,
    aliases: Cache<FunctionAlias>,
    canaries: Cache<CanaryConfig>,
}

pub struct Tenant {
    pub cluster: Cluster,
    pub caches: Caches,
    pub history: RefCell<History>,
    pub viewer: Viewer,
    /// The last answer, and its time.
    may_edit: Cell<Option<(bool, Instant)>>,
    visited: Cell<Instant>,
}

impl Tenant {
    pub fn new(cluster: Cluster) -> Self {
        let (caches, history, viewer, may_edit) = Default::default();
        Self { cluster, caches, history, viewer, may_edit, visited: Instant::now().into() }
    }

    pub fn name(&self) -> &str {
        self.cluster.namespace()
    }

    pub fn note_visit(&self) {
        self.visited.set(Instant::now());
    }

    pub fn is_idle(&self) -> bool {
        self.visited.get().elapsed() > IDLE_AFTER
    }

    /// It only decides which buttons work, so a user who cannot be checked may try.
    pub async fn may_edit(&self) -> bool {
        let review = async {
            let right = json!({"namespace": self.name(), "verb": "update", "group": fission_api::GROUP, "resource": "functions"});
            let review = serde_json::from_value(json!({"spec": {"resourceAttributes": right}}))?;
            let api = Api::<SelfSubjectAccessReview>::all(self.cluster.client.clone());
            anyhow::Ok(with_timeout(api.create(&PostParams::default(), &review)).await?.status)
        };
        let recent = self.may_edit.get().filter(|(_, at)| at.elapsed() < REVIEW_RIGHTS_AFTER);
        if let Some((is_allowed, _)) = recent {
            return is_allowed;
        }
        let Ok(Some(status)) = review.await else { return true };
        self.may_edit.set(Some((status.allowed, Instant::now())));
        status.allowed
    }

    pub async fn get(&self, target: &str) -> anyhow::Result<Value> {
        self.viewer.get(&self.cluster, target).await
    }

    /// The namespace's triggers, policies, aliases and canaries.
    pub async fn facts(&self) -> anyhow::Result<Facts> {
        let (cluster, caches) = (&self.cluster, &self.caches);
        let (tenant, triggers, policies, timers, topic_readers, watches, aliases, canaries) = tokio::try_join!(
            Facts::of_tenant(cluster),
            caches.triggers.get(cluster),
            caches.policies.get(cluster),
            caches.timers.get(cluster),
            caches.topic_readers.get(cluster),
            caches.watches.get(cluster),
            caches.aliases.get(cluster),
            caches.canaries.get(cluster),
        )?;
        let facts = Facts {
            triggers: triggers.to_vec(),
            policies: policies.to_vec(),
            timers: timers.to_vec(),
            topic_readers: topic_readers.to_vec(),
            watches: watches.to_vec(),
            aliases: aliases.to_vec(),
            canaries: canaries.to_vec(),
            ..tenant
        };
        Ok(facts.with_dangling(&caches.functions.get(cluster).await?))
    }

    pub async fn function(&self, name: &str) -> anyhow::Result<Function> {
        let functions = self.caches.functions.get(&self.cluster).await?;
        let found = functions.iter().find(|it| it.name_any() == name).cloned();
        found.with_context(|| format!("there is no Function {name} in namespace {}", self.name()))
    }

    /// What `why` with no name says of each Function, in their order, but with no request for each.
    pub async fn headlines(
        &self,
        all: &Facts,
        functions: &[Function],
    ) -> anyhow::Result<Vec<Link>> {
        let (cluster, caches) = (&self.cluster, &self.caches);
        let (packages, environments, pods) = tokio::try_join!(
            caches.packages.get(cluster),
            caches.environments.get(cluster),
            caches.pods.get(cluster)
        )?;
        let (packages, environments) = (by_name(&packages), by_name(&environments));
        let headline = |function: &Function| {
            let (name, spec) = (function.name_any(), function.spec.as_ref().ok());
            let is_own = |pod: &&Pod| pod.labels().get(labels::FUNCTION_NAME) == Some(&name);
            why::headline(&Facts {
                package: spec.and_then(|it| packages.get(it.package_name()).copied()).cloned(),
                environment: spec
                    .and_then(|it| environments.get(&*it.environment.name).copied())
                    .cloned(),
                pods: Some(pods.iter().filter(is_own).cloned().collect()),
                ..all.narrow(&name, Some(function.clone()), functions)
            })
        };
        Ok(functions.iter().map(headline).collect())
    }

    /// Adds the routers' counts and the ready pods to the history.
    pub async fn sample(&self) {
        let read = async {
            let (stats, pods) =
                tokio::try_join!(self.get("/stats"), self.caches.pods.get(&self.cluster))?;
            let ready = pods.iter().filter(|pod| is_ready(pod));
            let functions = ready.map(|pod| Vec::from_iter(functions_of(pod).map(str::to_owned)));
            anyhow::Ok((
                serde_json::from_value(stats)?,
                functions.filter(|it| !it.is_empty()).collect(),
            ))
        };
        let read = timeout(SAMPLE_TIMEOUT, read).await.context("the cluster does not answer");
        let mut history = self.history.borrow_mut();
        match read.flatten() {
            Ok((stats, pods)) => history.add(Instant::now(), stats, pods),
            Err(error) => history.error = Some(ns_lifecycle::describe_error(&*error)),
        }
    }
}

fn by_name<K: ResourceExt>(objects: &[K]) -> HashMap<&str, &K> {
    objects.iter().filter_map(|it| Some((it.meta().name.as_deref()?, it))).collect()
}
