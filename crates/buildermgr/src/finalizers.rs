//! The part that takes Fission's finalizer off the Functions of a tenant that has moved here.
//!
//! Nobody else would, and neither they nor their namespace could be deleted.

use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use fission_api::{FISSION_FINALIZER, Function};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use ns_lifecycle::{NamespaceSubscriber, Scope, Subscription};
use serde_json::json;
use service::{Server, unless_outdated};

use crate::resources::Resources;

/// A Function that has the finalizer.
#[derive(Debug, PartialEq)]
pub struct Held {
    name: String,
    version: String,
    other_finalizers: Vec<String>,
}

impl Held {
    pub fn of(function: &Function) -> Option<Box<Self>> {
        let (fissions, other_finalizers): (Vec<_>, _) =
            function.finalizers().iter().cloned().partition(|name| name == FISSION_FINALIZER);
        let (name, version) = (function.name_any(), function.resource_version()?);
        (!fissions.is_empty()).then(|| Box::new(Self { name, version, other_finalizers }))
    }
}

struct Finalizers {
    client: Client,
    resources: Arc<Resources>,
}

pub fn subscribe(server: &Server, client: &Client, resources: &Arc<Resources>) -> Subscription {
    let part = Finalizers { client: client.clone(), resources: resources.clone() };
    let subscription = server.manager.subscribe("finalizers", Arc::new(part));
    subscription.depend_on_some(&resources.functions, |change| {
        change.new.as_ref()?.held.as_ref().map(|_| change.namespace.to_string())
    });
    subscription
}

#[async_trait]
impl NamespaceSubscriber for Finalizers {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let (functions, tenant) = (&self.resources.functions, scope.namespace());
        functions.open(scope, tenant).await?;
        let api = Api::<Function>::namespaced(self.client.clone(), tenant);
        let mut outcome = Ok(());
        for function in functions.list(tenant) {
            let Some(Held { name, version, other_finalizers }) = function.held.as_deref() else {
                continue;
            };
            let metadata = json!({ "resourceVersion": version, "finalizers": other_finalizers });
            let patch = Patch::Merge(json!({ "metadata": metadata }));
            let written = unless_outdated(api.patch(name, &PatchParams::default(), &patch).await);
            let what = || format!("cannot take Fission's finalizer off Function {name}");
            outcome = outcome.and(written.map(drop).with_context(what));
        }
        outcome
    }

    /// Fission adds it again if the tenant returns there.
    async fn remove(&self, _: &Scope) -> anyhow::Result<()> {
        Ok(())
    }
}
