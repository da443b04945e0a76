//! One term as the leader. Dropping it ends all that the leader does.

use std::sync::Arc;

use anyhow::bail;
use kube::Client;
use service::{Server, Term};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    conditions,
    configs::Configs,
    dispatch::{Dispatcher, SlotsService},
    executors,
    jobs::Reservations,
    outcomes::Outcomes,
    packages::RecentEdits,
    resources::Resources,
    tenant_ready,
};

/// What the leader's parts share.
pub struct Leader {
    /// It works only during this term.
    pub client: Client,
    pub resources: Arc<Resources>,
    pub configs: Configs,
    pub outcomes: Outcomes,
    pub package_edits: RecentEdits,
    pub reservations: Reservations,
}

pub async fn lead(
    server: &Server,
    resources: &Arc<Resources>,
    slots: &SlotsService,
    term: Term,
) -> anyhow::Result<()> {
    let leader = Arc::new(Leader {
        client: term.client.clone(),
        resources: resources.clone(),
        configs: Configs::new(term.client.clone()),
        outcomes: Outcomes::default(),
        package_edits: RecentEdits::follow(&resources.packages),
        reservations: Reservations::follow(&resources.pods),
    });
    let (dispatcher, dispatch) = Dispatcher::new(server, leader.clone(), term.number);
    let _accounts = resources.accounts.subscribe(server, &term.client);
    let executors = executors::subscribe_all(server, &leader);
    let functions = conditions::subscribe(server, &leader, dispatch.clone());
    let _streams = slots.accept(dispatch.clone());
    let _leading = term.announce();

    let dispatching = AbortOnDropHandle::new(tokio::spawn(dispatcher.run()));
    let reporting = AbortOnDropHandle::new(tokio::spawn(tenant_ready::keep(
        server.clone(),
        term.client.clone(),
    )));
    let relaying = async {
        loop {
            tokio::select! {
                tenant = leader.outcomes.changed.pop() => functions.resync(&tenant),
                tenant = leader.package_edits.settled() => functions.resync(&tenant),
                tenant = leader.configs.changed.pop() => {
                    dispatch.review_tenant(&tenant);
                    executors.iter().chain([&functions]).for_each(|part| part.resync(&tenant));
                }
            }
        }
    };
    tokio::select! {
        result = dispatching => bail!("the dispatcher ended: {result:?}"),
        result = reporting => bail!("the writer of FissionReady ended: {result:?}"),
        result = relaying => result,
    }
}
