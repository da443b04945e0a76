//! What a part of an operator implements, and what it is given.

use std::sync::Arc;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

/// One life of a namespace. A namespace that is deleted and created again is another tenant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tenant {
    /// The namespace's name.
    pub name: Arc<str>,
    /// The namespace's UID.
    pub uid: Arc<str>,
}

/// The tenant that a call is about.
#[derive(Clone, Debug)]
pub struct Scope {
    pub(crate) tenant: Tenant,
    pub(crate) deleted: bool,
    pub(crate) ends_on_leaving: CancellationToken,
    pub(crate) ends_on_removal: CancellationToken,
}

impl Scope {
    /// The tenant.
    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    /// The name of the tenant's namespace.
    pub fn namespace(&self) -> &Arc<str> {
        &self.tenant.name
    }

    /// A token that is cancelled when the tenant leaves. Tie any task that outlives a call to it.
    pub fn cancellation(&self) -> CancellationToken {
        self.ends_on_leaving.child_token()
    }

    /// Whether the namespace is terminating or gone. Kubernetes then deletes all that is in it,
    /// role bindings included, so `remove` should expect to be denied there.
    pub fn namespace_is_deleted(&self) -> bool {
        self.deleted
    }
}

/// One part of an operator.
///
/// Every call must be idempotent, and act on the current state rather than on having seen an event.
/// Calls for one tenant never overlap. An error, a panic or a time-out fails this part for this
/// tenant only, and is retried.
#[async_trait]
pub trait NamespaceSubscriber: Send + Sync + 'static {
    /// Takes on a tenant. The future is dropped if the tenant leaves meanwhile.
    async fn add(&self, scope: &Scope) -> anyhow::Result<()>;

    /// Puts right whatever differs from how it should be. It follows a failed call, and
    /// [`Subscription::resync`](crate::Subscription::resync). It is dropped as `add` is.
    async fn resync(&self, scope: &Scope) -> anyhow::Result<()>;

    /// Deletes what the part made in the cluster. It may come with no `add` before it, since an
    /// earlier process may have done the adding.
    async fn remove(&self, scope: &Scope) -> anyhow::Result<()>;

    /// Frees what the part keeps in memory for the tenant. It follows a successful `remove`, and
    /// takes its place under [`TrackOnly`](crate::RemovalStrategy::TrackOnly).
    fn forget(&self, _tenant: &Tenant) {}
}
