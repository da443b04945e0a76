//! Queues in which tenants take turns: one for cold starts, one for writes to the API server.

mod turns;

use std::{sync::Arc, time::Duration};

use http::{Method, Request};
use kube::{Client, client::Body};
use ns_lifecycle::Placement;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{sync::oneshot, time::timeout};
use tower::BoxError;

use self::turns::{Bounds, Ticket, Turns};

pub const STARTS: Bounds = Bounds { places: 512, share: 16, kept_for_newcomers: 128 };
const WRITES: Bounds = Bounds { places: 64, share: 8, kept_for_newcomers: 16 };
const LONGEST_WAIT_TO_WRITE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct FairQueue {
    turns: Arc<Mutex<Turns<oneshot::Sender<()>>>>,
    waiting: Gauge,
}

/// Dropping it frees the place.
pub struct Place(FairQueue, Ticket);

impl FairQueue {
    pub fn new(bounds: Bounds, waiting: Gauge) -> Self {
        Self { turns: Arc::new(Mutex::new(Turns::new(bounds))), waiting }
    }

    /// Waits for the tenant's turn, for up to `limit`. It is safe to cancel.
    pub async fn enter(&self, tenant: &Arc<str>, limit: Duration) -> Option<Place> {
        let (sender, admitted) = oneshot::channel();
        let place = Place(self.clone(), self.change(|turns| turns.join(tenant, sender)));
        timeout(limit, admitted).await.ok()?.ok().map(|()| place)
    }

    fn change<R>(&self, change: impl FnOnce(&mut Turns<oneshot::Sender<()>>) -> R) -> R {
        let mut turns = self.turns.lock();
        let result = change(&mut turns);
        while let Some(waiter) = turns.admit() {
            // One that has just given up is about to drop its place.
            let _ = waiter.send(());
        }
        self.waiting.set(turns.waiting() as i64);
        result
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.change(|turns| turns.leave(&self.1));
    }
}

/// A client whose writes wait for the turn of the tenant that they are for.
pub fn writing_in_turn(client: Client, placement: Arc<Placement>, waiting: Gauge) -> Client {
    let (queue, namespace) =
        (FairQueue::new(WRITES, waiting), client.default_namespace().to_owned());
    let send = move |request: Request<Body>| {
        let (client, queue) = (client.clone(), queue.clone());
        let writes_for: Option<Arc<str>> = (request.method() != Method::GET)
            .then(|| placement.tenant_of(namespace_in(request.uri().path())).into());
        async move {
            let _place = match writes_for {
                Some(tenant) => Some(
                    (queue.enter(&tenant, LONGEST_WAIT_TO_WRITE).await)
                        .ok_or("earlier writes to the API server have not ended")?,
                ),
                None => None,
            };
            Ok::<_, BoxError>(client.send(request).await?)
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

fn namespace_in(path: &str) -> &str {
    path.split('/').skip_while(|segment| *segment != "namespaces").nth(1).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_counts_for_the_namespace_in_its_path() {
        assert_eq!(namespace_in("/apis/apps/v1/namespaces/a/deployments/namespaces/scale"), "a");
        assert_eq!(namespace_in("/api/v1/namespaces/namespaces/status"), "namespaces");
        assert_eq!(namespace_in("/api/v1/nodes"), "");
    }

    #[tokio::test]
    async fn a_wait_that_is_given_up_keeps_no_place() {
        let queue =
            FairQueue::new(Bounds { places: 1, share: 1, kept_for_newcomers: 0 }, Gauge::default());
        let (tenant, limit) = ("a".into(), Duration::from_millis(1));
        let first = queue.enter(&tenant, limit).await.unwrap();
        assert!(queue.enter(&tenant, limit).await.is_none());
        drop(first);
        assert!(queue.enter(&tenant, limit).await.is_some());
    }
}
