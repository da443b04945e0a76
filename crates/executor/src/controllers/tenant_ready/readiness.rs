//! Derives a tenant's readiness from the states of the replicas.

use rpc::v1::{Phase, Role};
use runtime::{Component, status::PeerView};

#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    Failed(String),
    /// A replica is missing, or does not serve the tenant yet. This usually lasts only a moment.
    Registering(String),
    /// The tenant is being removed. Holds the error if the removal has failed.
    Deregistering(Option<String>),
    /// All of Fissile's objects have been removed from the namespace.
    Removed,
}

/// `uid` is the namespace's UID, so that state from an earlier namespace of the same name is
/// ignored.
pub fn evaluate(is_tenant: bool, uid: &str, views: &[PeerView]) -> Readiness {
    let counts = |view: &&PeerView| match view.peer.component {
        Component::Router => view.peer.ready,
        // Synchronous calls do not need it.
        Component::Eventing => false,
        Component::Executor | Component::Buildermgr => view.replica.role() == Role::Leader,
    };
    let counted: Vec<_> = views.iter().filter(counts).collect();
    let failed = counted.iter().find(|view| {
        !view.replica.last_error.is_empty() && view.replica.phase() != Phase::Unreachable
    });
    let failure =
        failed.map(|view| format!("{}: {}", view.peer.component.name(), view.replica.last_error));
    let lacking = |done: &dyn Fn(&PeerView) -> bool, components: &[Component]| {
        components.iter().copied().find(|component| {
            let mut replicas =
                counted.iter().filter(|view| view.peer.component == *component).peekable();
            replicas.peek().is_none() || !replicas.all(|view| done(view))
        })
    };
    if !is_tenant {
        let done =
            |view: &PeerView| matches!(view.replica.phase(), Phase::Removed | Phase::NotATenant);
        return lacking(&done, &[Component::Executor, Component::Buildermgr])
            .map_or(Readiness::Removed, |_| Readiness::Deregistering(failure));
    }
    let active = |view: &PeerView| view.replica.phase() == Phase::Active && view.replica.uid == uid;
    match (
        failure,
        lacking(&active, &[Component::Executor, Component::Buildermgr, Component::Router]),
    ) {
        (Some(failure), _) => Readiness::Failed(failure),
        (None, Some(component)) => {
            Readiness::Registering(format!("waiting for the {}", component.name()))
        }
        (None, None) => Readiness::Ready,
    }
}

#[cfg(test)]
mod tests {
    use rpc::v1::Replica;
    use runtime::Peer;

    use super::*;

    fn view(component: Component, counts: bool, phase: Phase) -> PeerView {
        let role = if counts { Role::Leader } else { Role::Standby };
        PeerView {
            peer: Peer {
                component,
                pod: "pod".into(),
                ip: None,
                node: None,
                running: true,
                ready: counts,
            },
            replica: Replica {
                role: role.into(),
                phase: phase.into(),
                uid: "1".into(),
                ..Replica::default()
            },
        }
    }

    fn all(phase: Phase) -> Vec<PeerView> {
        [Component::Executor, Component::Buildermgr, Component::Router]
            .map(|component| view(component, true, phase))
            .into()
    }

    #[test]
    fn ready_needs_both_leaders_and_every_ready_router() {
        let mut views = all(Phase::Active);
        views.extend([
            view(Component::Router, false, Phase::Unreachable),
            view(Component::Executor, false, Phase::Failed),
        ]);
        assert_eq!(evaluate(true, "1", &views), Readiness::Ready);
        assert_eq!(
            evaluate(true, "2", &views),
            Readiness::Registering("waiting for the executor".into())
        );
        views.push(view(Component::Router, true, Phase::Registering));
        assert_eq!(
            evaluate(true, "1", &views),
            Readiness::Registering("waiting for the router".into())
        );
        assert_eq!(
            evaluate(true, "1", &all(Phase::Active)[..2]),
            Readiness::Registering("waiting for the router".into())
        );
    }

    #[test]
    fn a_failure_stays_while_its_retry_runs() {
        let mut views = all(Phase::Registering);
        views[1].replica.last_error = "packages: denied".into();
        assert_eq!(
            evaluate(true, "1", &views),
            Readiness::Failed("buildermgr: packages: denied".into())
        );
    }

    #[test]
    fn the_condition_is_removed_only_when_both_leaders_have_cleaned_up() {
        assert_eq!(evaluate(false, "1", &all(Phase::Removed)), Readiness::Removed);
        assert_eq!(evaluate(false, "1", &all(Phase::Removed)[..1]), Readiness::Deregistering(None));
        assert_eq!(
            evaluate(false, "1", &all(Phase::Deregistering)),
            Readiness::Deregistering(None)
        );
    }
}
