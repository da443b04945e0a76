//! The part that says whether each Environment's builder can be used.

use std::sync::Arc;

use async_trait::async_trait;
use fission_api::{
    EnvironmentSpec,
    conditions::{Wanted, reasons},
};
use kube::Client;
use ns_lifecycle::{NamespaceSubscriber, Scope, Subscription};
use service::{Fault, Server};

use crate::{builder::NO_BUILDER, resources::Resources};

const BUILDER_READY: &str = "BuilderReady";

struct Environments {
    client: Client,
    resources: Arc<Resources>,
}

pub fn subscribe(server: &Server, client: &Client, resources: &Arc<Resources>) -> Subscription {
    let part = Environments { client: client.clone(), resources: resources.clone() };
    let subscription = server.manager.subscribe("environments", Arc::new(part));
    subscription.depend_on(&resources.environments);
    subscription
}

#[async_trait]
impl NamespaceSubscriber for Environments {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let environments = &self.resources.environments;
        environments.open(scope, scope.namespace()).await?;
        let none = Fault::new(NO_BUILDER, "spec.builder.image is not set");
        for environment in environments.list(scope.namespace()) {
            let wanted = match &environment.spec {
                Ok(Some(_)) => Wanted {
                    type_: BUILDER_READY,
                    status: true,
                    reason: reasons::AVAILABLE,
                    message: "spec.builder is valid",
                },
                Ok(None) if environment.status.condition(BUILDER_READY).is_none() => continue,
                Ok(None) => none.condition(BUILDER_READY),
                Err(fault) => fault.condition(BUILDER_READY),
            };
            environment.set_conditions::<EnvironmentSpec>(&self.client, &[wanted]).await?;
        }
        Ok(())
    }

    /// Environments and their status are the tenant's own.
    async fn remove(&self, _: &Scope) -> anyhow::Result<()> {
        Ok(())
    }
}
