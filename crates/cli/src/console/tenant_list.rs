//! An operator's copy of every tenant's status, kept current by one watch, so that a search asks no server.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use anyhow::bail;
use ns_lifecycle::describe_error;
use rpc::v1::{Tenant, WatchTenantsRequest, status_client::StatusClient, tenant_event::Event};
use tokio::{
    sync::{Notify, OnceCell, watch},
    time::{sleep, timeout},
};

use crate::{
    cluster::{Cluster, status_of},
    forward::{GrpcChannel, grpc_error},
    tenants::{self, Row, StoredBytes},
};

const RECONNECT_DELAY: Duration = Duration::from_secs(2);
/// After this, a page says that the list is loading.
const FIRST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Rows {
    /// `None` until the first watch has sent every tenant.
    pub by_name: Option<BTreeMap<String, Row>>,
    /// Why the rows are not current.
    pub error: Option<String>,
}

#[derive(Default)]
pub struct TenantList {
    is_operator: OnceCell<bool>,
    wanted: Notify,
    rows: watch::Sender<Rows>,
    client: RefCell<Option<StatusClient<GrpcChannel>>>,
}

impl TenantList {
    /// Whether the user may list Fissile's pods. It is asked again until there is a clear answer.
    pub async fn is_operator(&self, cluster: &Cluster) -> bool {
        let ask = async || match cluster.component_pods("router").await {
            Err(error) if status_of(&error) == Some(403) => Ok(false),
            Err(error) if error.downcast_ref::<kube::Error>().is_some() => Err(error),
            _ => Ok(true),
        };
        self.is_operator.get_or_try_init(ask).await.is_ok_and(|it| *it)
    }

    /// The first use starts the watch.
    pub async fn rows(&self) -> watch::Ref<'_, Rows> {
        self.wanted.notify_one();
        let mut rows = self.rows.subscribe();
        _ = timeout(FIRST_WAIT, rows.wait_for(|it| it.by_name.is_some() || it.error.is_some()))
            .await;
        self.rows.borrow()
    }

    /// Unlike the watch, this has the tenant's current usage.
    pub async fn get(&self, cluster: &Cluster, name: &str) -> anyhow::Result<Tenant> {
        let client = match self.client.take() {
            Some(client) => client,
            None => tenants::connect(cluster).await?,
        };
        let tenant = tenants::fetch(client.clone(), Some(name)).await?.pop().unwrap_or_default();
        self.client.replace(Some(client));
        Ok(tenant)
    }

    /// Never returns.
    pub async fn follow(&self, cluster: &Cluster) {
        loop {
            self.wanted.notified().await;
            if let Err(error) = self.watch(cluster).await {
                self.rows.send_modify(|rows| rows.error = Some(describe_error(&*error)));
            }
            sleep(RECONNECT_DELAY).await;
        }
    }

    async fn watch(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let request = WatchTenantsRequest { all_components: true, brief: false };
        let events = tenants::connect(cluster).await?.watch_tenants(request).await;
        let mut events = events.map_err(grpc_error)?.into_inner();
        // The rows of an earlier watch are shown until this one has sent them all.
        let mut first = Some(BTreeMap::new());
        while let Some(message) = events.message().await.map_err(grpc_error)? {
            self.rows.send_modify(|rows| {
                match (message.event, first.as_mut().or(rows.by_name.as_mut())) {
                    (Some(Event::Changed(tenant)), Some(all)) => {
                        all.insert(
                            tenant.namespace.clone(),
                            Row::of(tenant, &StoredBytes::default()),
                        );
                    }
                    (Some(Event::Forgotten(name)), Some(all)) => drop(all.remove(&name)),
                    _ => {
                        *rows = Rows { by_name: first.take().or(rows.by_name.take()), error: None }
                    }
                }
            });
        }
        bail!("the pod that was watched has stopped")
    }
}
