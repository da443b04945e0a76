//! Spreads many short gRPC calls over the replicas of one component.

use std::{
    collections::HashMap,
    error::Error,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::{Duration, Instant},
};

use ns_lifecycle::describe_error;
use parking_lot::Mutex;
use tonic::{Code, Status};

use crate::{Component, Connection, Peer, Peers, grpc::MAX_STREAMS_PER_CONNECTION};

/// A connection sends the token that was current when it was opened.
const MAX_CONNECTION_AGE: Duration = Duration::from_mins(5);
/// How long other replicas are preferred to one that has failed.
const AVOID_FOR: Duration = Duration::from_secs(5);

struct PooledConnection {
    connection: Connection,
    opened: Instant,
}

#[derive(Default)]
struct Replica {
    /// Each call in flight holds a reference to its connection.
    connections: tokio::sync::Mutex<Vec<Arc<PooledConnection>>>,
    failed: Mutex<Option<Instant>>,
}

pub struct PeerPool {
    peers: Peers,
    component: Component,
    replicas: Mutex<HashMap<Arc<str>, Arc<Replica>>>,
}

impl PeerPool {
    pub fn new(peers: Peers, component: Component) -> Self {
        Self { peers, component, replicas: Mutex::default() }
    }

    /// Makes the call on one replica. It tries another only if it cannot connect, so a call is
    /// never sent twice. Calls with the same `affinity` prefer the same replica.
    pub async fn call<T, F>(
        &self,
        affinity: Option<&str>,
        call: impl FnOnce(Connection) -> F,
    ) -> tonic::Result<T>
    where
        F: Future<Output = tonic::Result<tonic::Response<T>>>,
    {
        let mut cause = "none of its pods is running".to_owned();
        for (peer, replica) in self.candidates(affinity) {
            let pooled = match replica.connection(&peer).await {
                Ok(pooled) => pooled,
                Err(error) => {
                    cause = describe_error(&*error);
                    continue;
                }
            };
            return self.note_failure(&replica, call(pooled.connection.clone()).await);
        }
        Err(self.unreachable(&cause))
    }

    /// Makes the call on every replica at once. Returns the answers that came within `limit`.
    pub async fn call_each<T, F>(&self, limit: Duration, call: impl Fn(Connection) -> F) -> Vec<T>
    where
        F: Future<Output = tonic::Result<tonic::Response<T>>>,
    {
        let call = &call;
        let calls = self.candidates(None).into_iter().map(|(peer, replica)| {
            tokio::time::timeout(limit, async move {
                let pooled = replica.connection(&peer).await.ok()?;
                let answer = self.note_failure(&replica, call(pooled.connection.clone()).await);
                answer.inspect_err(|error| tracing::warn!(pod = &*peer.pod, %error, "a replica did not answer")).ok()
            })
        });
        futures::future::join_all(calls).await.into_iter().flatten().flatten().collect()
    }

    fn note_failure<T>(
        &self,
        replica: &Replica,
        result: tonic::Result<tonic::Response<T>>,
    ) -> tonic::Result<T> {
        match result {
            // Only an error of the connection itself has a source.
            Err(status) if status.source().is_some() || status.code() == Code::Unauthenticated => {
                *replica.failed.lock() = Some(Instant::now());
                Err(self.unreachable(status.message()))
            }
            result => result.map(tonic::Response::into_inner),
        }
    }

    fn unreachable(&self, cause: &str) -> Status {
        Status::unavailable(format!("cannot reach {}: {cause}", self.component.name()))
    }

    /// The best replica comes first. One that is stopping is the last resort.
    fn candidates(&self, affinity: Option<&str>) -> Vec<(Peer, Arc<Replica>)> {
        let mut peers = self.peers.all();
        peers.retain(|peer| peer.component == self.component && peer.running);
        let mut replicas = self.replicas.lock();
        replicas.retain(|pod, _| peers.iter().any(|peer| peer.pod == *pod));
        let with_state = |peer: Peer| {
            let replica = replicas.entry(peer.pod.clone()).or_default().clone();
            (peer, replica)
        };
        let mut candidates: Vec<_> = peers.into_iter().map(with_state).collect();
        candidates.sort_by_cached_key(|(peer, replica)| {
            let has_failed = replica.failed.lock().is_some_and(|at| at.elapsed() < AVOID_FOR);
            (!peer.ready, has_failed, rank(affinity, &peer.pod))
        });
        candidates
    }
}

/// Rendezvous hashing, so that every process agrees, and a lost replica moves only its own keys.
fn rank(affinity: Option<&str>, pod: &str) -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    affinity.map_or_else(|| fastrand::u64(..), |key| hasher.hash_one((key, pod)))
}

impl Replica {
    async fn connection(&self, peer: &Peer) -> anyhow::Result<Arc<PooledConnection>> {
        let asked = Instant::now();
        let mut connections = self.connections.lock().await;
        let failed = *self.failed.lock();
        // Callers that waited for a failed dial must not each wait for one of their own.
        anyhow::ensure!(failed < Some(asked), "pod {} does not accept connections", peer.pod);
        connections
            .retain(|it| failed < Some(it.opened) && it.opened.elapsed() < MAX_CONNECTION_AGE);
        let has_room = |it: &&Arc<_>| Arc::strong_count(it) <= MAX_STREAMS_PER_CONNECTION as usize;
        if let Some(pooled) = connections.iter().find(has_room) {
            return Ok(pooled.clone());
        }
        let connection =
            peer.connect().await.inspect_err(|_| *self.failed.lock() = Some(Instant::now()))?;
        let pooled = Arc::new(PooledConnection { connection, opened: Instant::now() });
        connections.push(pooled.clone());
        Ok(pooled)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_key_keeps_its_replica_and_keys_spread_over_all() {
        let best = |key: Option<&str>| ["a", "b", "c"].into_iter().min_by_key(|pod| rank(key, pod));
        let used = |pick: &dyn Fn(u32) -> _| (0..200).map(pick).collect::<HashSet<_>>().len();
        assert_eq!(used(&|_| best(Some("tenant"))), 1);
        assert_eq!(used(&|n| best(Some(&format!("tenant{n}")))), 3);
        assert_eq!(used(&|_| best(None)), 3);
    }
}
