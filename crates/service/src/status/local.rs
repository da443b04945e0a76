//! This replica's own tenants, as gRPC messages.

use jiff::Timestamp;
use ns_lifecycle::{PartState, PartStatus};
use rpc::v1::{Part, Phase, Replica, Role, Synced, Tenant, part::State, tenant_event::Event};
use tokio::sync::mpsc::{Sender, error::SendError};

use crate::Server;

pub(super) fn role(server: &Server) -> Role {
    if *server.election.is_leader().borrow() { Role::Leader } else { Role::Standby }
}

pub(super) fn tenant(server: &Server, name: &str) -> Option<Tenant> {
    // A leader's parts are all there only if it led both before and after the snapshot.
    let role_before = role(server);
    let status = server.manager.status(name)?;
    let role = if role_before == Role::Leader { role(server) } else { role_before };
    let own = server.peers.own();
    let parts: Vec<_> = status.parts.iter().map(part).collect();
    let failed = parts.iter().find(|part| !part.last_error.is_empty());
    let replica = Replica {
        component: own.component.name().to_owned(),
        pod: own.pod.to_string(),
        role: role.into(),
        phase: phase(status.phase).into(),
        uid: status.tenant.uid.to_string(),
        last_error: failed
            .map(|part| format!("{}: {}", part.name, part.last_error))
            .unwrap_or_default(),
        parts,
    };
    Some(Tenant { namespace: name.to_owned(), replicas: vec![replica] })
}

pub(super) async fn send_changes(
    server: Server,
    events: Sender<Event>,
) -> Result<(), SendError<Event>> {
    let event = |name: &str| {
        tenant(&server, name).map_or_else(|| Event::Forgotten(name.to_owned()), Event::Changed)
    };
    server.manager.namespaces().listed().await;
    let (mut changes, mut is_leader) = (server.manager.changes(), server.election.is_leader());
    loop {
        is_leader.mark_unchanged();
        let role = role(&server).into();
        for name in server.manager.names() {
            events.send(event(&name)).await?;
        }
        events.send(Event::Synced(Synced { role })).await?;
        loop {
            tokio::select! {
                biased;
                Ok(()) = is_leader.changed() => break,
                name = changes.next() => events.send(event(&name)).await?,
            }
        }
    }
}

fn phase(phase: ns_lifecycle::Phase) -> Phase {
    match phase {
        ns_lifecycle::Phase::Discovered => Phase::Discovered,
        ns_lifecycle::Phase::Registering => Phase::Registering,
        ns_lifecycle::Phase::Active => Phase::Active,
        ns_lifecycle::Phase::Failed => Phase::Failed,
        ns_lifecycle::Phase::Deregistering => Phase::Deregistering,
        ns_lifecycle::Phase::Removed => Phase::Removed,
    }
}

fn part(status: &PartStatus) -> Part {
    let state = match status.state {
        PartState::Pending => State::Pending,
        PartState::Registering => State::Registering,
        PartState::Active => State::Active,
        PartState::Failed => State::Failed,
        PartState::Removing => State::Removing,
        PartState::Removed => State::Removed,
    };
    let next_retry = status.retry_in.and_then(|pause| Timestamp::now().checked_add(pause).ok());
    Part {
        name: status.name.to_string(),
        state: state.into(),
        failures: status.failures,
        last_error: status.last_error.as_deref().unwrap_or_default().to_owned(),
        next_retry: next_retry.map(|time| format!("{time:.3}")).unwrap_or_default(),
    }
}
