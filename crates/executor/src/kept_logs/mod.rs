//! Reads the end of a function pod's log before the pod goes, for `kubectl fissile logs`.

mod store;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use fair_queue::{Bounds, FairQueue};
use futures::AsyncReadExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::LogParams};
use model::{FunctionKey, FunctionPod, PodId};
use ns_lifecycle::Listener;
use parking_lot::Mutex;
use rpc::v1::KeptLog;
use tokio::time::{Instant, sleep, timeout};

use crate::caches::Caches;
pub use store::LogStore;

const MAX_LINES: i64 = 200;
const MAX_BYTES: usize = 16 << 10;
/// The API server can limit a log only from its start.
const MAX_READ_BYTES: i64 = 1 << 20;
const READS: Bounds = Bounds { total: 16, per_tenant: 4, reserved: 4 };
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a pod's deletion waits for its log. The kubelet of a lost node never answers.
const MAX_DELAY: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct LogKeeper {
    client: Client,
    caches: Arc<Caches>,
    store: Arc<LogStore>,
    reads: FairQueue,
    /// The pods that were read before their deletion, so that the watch does not read them again.
    recent: Mutex<HashMap<PodId, Instant>>,
}

impl LogKeeper {
    /// Until the listener is dropped, it also reads the pods that others delete, such as a ReplicaSet.
    pub fn follow(
        client: Client,
        caches: Arc<Caches>,
        store: Arc<LogStore>,
    ) -> (Arc<Self>, Listener) {
        let keeper = Arc::new(Self {
            client,
            caches,
            store,
            reads: FairQueue::new(READS),
            recent: Mutex::default(),
        });
        let weak = Arc::downgrade(&keeper);
        let listener = keeper.caches.pods.on_change(move |change| {
            let (Some(old), Some(new), Some(keeper)) =
                (&change.old, &change.new, Weak::upgrade(&weak))
            else {
                return;
            };
            // The kubelet often reports an exit only after the executor has deleted the pod.
            if let Some(loss) = new.loss.as_ref().filter(|_| new.loss != old.loss) {
                keeper.add(
                    new,
                    None,
                    KeptLog { cause: loss.message.clone(), ..KeptLog::default() },
                );
            }
            if new.terminating && !old.terminating && new.functions().next().is_some() {
                tokio::spawn(keeper.keep(new.clone(), None));
            }
        });
        (keeper, listener)
    }

    /// A warm pod whose load has failed never got its function's labels, so the caller names that.
    pub async fn keep_before_deletion(self: &Arc<Self>, function: &FunctionKey, pod: &FunctionPod) {
        let reading =
            tokio::spawn(self.clone().keep(Arc::new(pod.clone()), Some(function.name.clone())));
        drop(timeout(MAX_DELAY, reading).await);
    }

    async fn keep(self: Arc<Self>, pod: Arc<FunctionPod>, function: Option<Arc<str>>) {
        let tenant = self.caches.placement.tenant_of(&pod.namespace);
        // The executor may read logs only in tenants' own namespaces.
        if *tenant != *pod.namespace || !self.is_first_time(&pod.uid) {
            return;
        }
        let Some(_permit) = self.reads.acquire(tenant, READ_TIMEOUT).await else { return };
        let mut log = String::new();
        let may_have_restarted = pod.restarts > 0 || pod.loss.is_some();
        for previous in [true, false].into_iter().filter(|previous| may_have_restarted || !previous)
        {
            match timeout(READ_TIMEOUT, self.read(&pod, previous))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                // Until a container runs again, both requests give the same lines.
                Ok(more) if more != log => log += &more,
                Ok(_) => {}
                Err(error) => {
                    tracing::debug!(tenant, pod = &*pod.name, %error, "cannot keep a log")
                }
            }
        }
        if !log.is_empty() {
            self.add(
                &pod,
                function,
                KeptLog { log: end_of(&log).to_owned(), ..KeptLog::default() },
            );
        }
    }

    fn add(&self, pod: &FunctionPod, function: Option<Arc<str>>, kept: KeptLog) {
        let functions =
            Vec::from_iter(function.into_iter().chain(pod.functions().map(|it| it.name.clone())));
        let tenant =
            self.caches.namespaces.get("", self.caches.placement.tenant_of(&pod.namespace));
        if let Some(tenant) = tenant.filter(|_| !functions.is_empty()) {
            let kept = KeptLog {
                pod: pod.name.to_string(),
                time: Timestamp::now().as_millisecond(),
                ..kept
            };
            self.store.add(tenant.identity.uid.clone(), functions, kept);
        }
    }

    fn is_first_time(&self, pod: &PodId) -> bool {
        let mut recent = self.recent.lock();
        if recent.len() == recent.capacity() {
            recent.retain(|_, read| read.elapsed() < SWEEP_INTERVAL);
        }
        recent.insert(pod.clone(), Instant::now()).is_none()
    }

    async fn read(&self, pod: &FunctionPod, previous: bool) -> anyhow::Result<String> {
        let params = LogParams {
            container: Some(pod.container.to_string()),
            tail_lines: Some(MAX_LINES),
            limit_bytes: Some(MAX_READ_BYTES),
            timestamps: true,
            previous,
            ..LogParams::default()
        };
        let (api, mut bytes) =
            (Api::<Pod>::namespaced(self.client.clone(), &pod.namespace), Vec::new());
        std::pin::pin!(api.log_stream(&pod.name, &params).await?).read_to_end(&mut bytes).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// Whole lines, since each begins with its time. Of one line that is too long, the start.
fn end_of(log: &str) -> &str {
    let mut starts =
        std::iter::once(0).chain(log.trim_end().match_indices('\n').map(|(at, _)| at + 1));
    let start = starts.clone().find(|start| log.len() - start <= MAX_BYTES).or(starts.next_back());
    let rest = &log[start.unwrap_or_default()..];
    &rest[..rest.floor_char_boundary(MAX_BYTES)]
}

/// Never returns.
pub async fn expire(store: Arc<LogStore>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        store.drop_expired(Timestamp::now().as_millisecond());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_log_begins_with_a_line() {
        let long = "é".repeat(MAX_BYTES);
        assert_eq!(end_of("a\nb\n"), "a\nb\n");
        assert_eq!(end_of(&format!("a\n{long}\nb\n")), "b\n");
        assert_eq!(end_of(&format!("a\nb{long}\n")), format!("b{}", &long[..MAX_BYTES - 2]));
    }
}
