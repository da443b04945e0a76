//! A KubernetesWatchTrigger. Its checkpoint is the resourceVersion up to which events are stored,
//! or 0 if the objects must be listed and compared with those that were reported.

use std::{collections::HashMap, pin::pin, time::Duration};

use event_store::{NewCall, Object, Progress};
use fission_api::conditions::reasons;
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchEvent, WatchParams},
};
use model::Fault;
use ns_lifecycle::describe_error;
use rpc::v1::HttpRequest;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::task::{Task, store_fault};
use crate::policy::Payload;

const PAGE_SIZE: u32 = 32;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// A longer silence may mean a dead connection, so the watch is renewed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(100);
/// A refusal arrives as the first item of the watch.
const REFUSAL_WINDOW: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Added,
    Modified,
    Deleted,
}

fn api_fault(error: impl std::error::Error + 'static) -> Fault {
    Fault::new(reasons::WATCH_START_FAILED, describe_error(&error))
}

fn version_of(text: Option<&str>) -> i64 {
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// One transaction's worth of events.
struct Step<'a> {
    task: &'a Task,
    kind: &'a str,
    progress: Progress,
}

impl Step<'_> {
    fn add(&mut self, change: Change, mut object: DynamicObject) -> i64 {
        let version = version_of(object.metadata.resource_version.as_deref());
        let (uid, name) = (object.uid().unwrap_or_default(), object.name_any());
        object.types = None;
        let known = Object { uid, name, version: (change != Change::Deleted).then_some(version) };
        self.push(change, known, &json!(object));
        version
    }

    /// For an object that was deleted unseen, only its identity is known.
    fn add_missing(&mut self, object: Object) {
        let metadata =
            json!({ "name": object.name, "namespace": &*self.task.tenant.name, "uid": object.uid });
        self.push(
            Change::Deleted,
            Object { version: None, ..object },
            &json!({ "metadata": metadata }),
        );
    }

    fn push(&mut self, change: Change, object: Object, body: &Value) {
        let Task { definition, store, .. } = self.task;
        let (mut request, change) = (HttpRequest::post(format!("{body:#}")), format!("{change:?}"));
        request.set_header("content-type", "application/json");
        request.set_header("x-kubernetes-event-type", change.to_uppercase());
        request.set_header("x-kubernetes-object-type", self.kind);
        request.set_header("ce-subject", &object.name);
        definition.source.describe(
            &mut request,
            &format!("watch.{}", change.to_lowercase()),
            store.now(),
        );
        self.progress.calls.push(NewCall {
            function: definition.record.function.clone(),
            trigger: Some(definition.record.id.clone()),
            // By name, so that an object's deletion comes before its successor's creation.
            order_key: Some(format!("{}/{}", definition.record.id, object.name)),
            payload: Payload::pack(request, None),
            ..NewCall::default()
        });
        self.progress.objects.push(object);
    }

    /// Returns the new checkpoint.
    async fn store(self) -> Result<i64, Fault> {
        let Progress { from, to, .. } = self.progress;
        if from != to || !self.progress.calls.is_empty() {
            self.task.advance("watch", self.progress).await?;
        }
        Ok(to)
    }
}

impl Task {
    fn step<'a>(&'a self, kind: &'a str, from: i64) -> Step<'a> {
        Step { task: self, kind, progress: Progress { from, to: from, ..Progress::default() } }
    }

    /// Returns when the watch ends.
    pub async fn watch(
        &self,
        kind: &str,
        selector: &str,
        mut checkpoint: i64,
    ) -> Result<(), Fault> {
        let group = if kind == "Job" { "batch" } else { "" };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let api = Api::namespaced_with(self.client.clone(), &self.tenant.name, &resource);
        if checkpoint == 0 {
            checkpoint = self.list(&api, kind, selector).await?;
        }
        let (params, from) = (WatchParams::default().labels(selector), checkpoint.to_string());
        let events = api.watch(&params, &from).await.map_err(api_fault)?;
        let (mut chunks, mut patience) =
            (pin!(events.ready_chunks(PAGE_SIZE as usize)), REFUSAL_WINDOW);
        loop {
            let events = match timeout(patience, chunks.next()).await {
                Ok(Some(events)) => events,
                Err(_) if patience == REFUSAL_WINDOW => Vec::new(),
                Ok(None) | Err(_) => return Ok(()),
            };
            let mut step = self.step(kind, checkpoint);
            let failure = events.into_iter().try_for_each(|event| {
                step.progress.to = match event? {
                    WatchEvent::Added(object) => step.add(Change::Added, object),
                    WatchEvent::Modified(object) => step.add(Change::Modified, object),
                    WatchEvent::Deleted(object) => step.add(Change::Deleted, object),
                    WatchEvent::Bookmark(mark) => version_of(Some(&mark.metadata.resource_version)),
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                };
                Ok(())
            });
            if failure.as_ref().is_err_and(ns_lifecycle::needs_relist) {
                step.progress.to = 0;
                return step.store().await.map(drop);
            }
            checkpoint = step.store().await?;
            failure.map_err(api_fault)?;
            self.report(Ok(()));
            patience = IDLE_TIMEOUT;
        }
    }

    /// Stores the differences from what was reported before, and returns the list's version.
    async fn list(
        &self,
        api: &Api<DynamicObject>,
        kind: &str,
        selector: &str,
    ) -> Result<i64, Fault> {
        let reported =
            self.store.objects(&self.tenant, &self.definition.record).await.map_err(store_fault)?;
        let mut unseen: HashMap<_, _> =
            reported.into_iter().map(|it| (it.name.clone(), it)).collect();
        let mut params = ListParams::default().labels(selector).limit(PAGE_SIZE);
        let version = loop {
            let page = timeout(LIST_TIMEOUT, api.list(&params))
                .await
                .map_err(api_fault)?
                .map_err(api_fault)?;
            let mut step = self.step(kind, 0);
            for object in page.items {
                let version = Some(version_of(object.metadata.resource_version.as_deref()));
                let change = match unseen.remove(&object.name_any()) {
                    Some(old) if Some(&old.uid) != object.metadata.uid.as_ref() => {
                        step.add_missing(old);
                        Change::Added
                    }
                    Some(old) if old.version == version => continue,
                    Some(_) => Change::Modified,
                    None => Change::Added,
                };
                step.add(change, object);
            }
            step.store().await?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break version_of(page.metadata.resource_version.as_deref());
            }
        };
        for missing in Vec::from_iter(unseen.into_values()).chunks(PAGE_SIZE as usize) {
            let mut step = self.step(kind, 0);
            missing.iter().for_each(|object| step.add_missing(object.clone()));
            step.store().await?;
        }
        let mut step = self.step(kind, 0);
        step.progress.to = version;
        step.store().await
    }
}
