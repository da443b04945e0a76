//! What the parts of the router share in following the operator's settings.

use service::{Server, policy::PolicyBook};

/// Calls `on_edit` with the settings before and after each edit from now on. It never resolves.
pub fn follow<F: FnMut(&PolicyBook, &PolicyBook)>(
    server: &Server,
    mut on_edit: F,
) -> impl Future<Output = ()> + use<F> {
    let policies = server.policies.clone();
    let (mut changes, mut book) = (policies.changes(), policies.book());
    async move {
        // `policies` holds the sender, so this cannot fail.
        while changes.changed().await.is_ok() {
            let before = std::mem::replace(&mut book, policies.book());
            on_edit(&before, &book);
        }
    }
}
