//! Holds the logs in memory, within a bound for each tenant and one for all.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use rpc::v1::{KeptLog, KeptLogList, ListKeptLogsRequest, kept_logs_server::KeptLogs};
use tonic::{Request, Response};

const KEEP_MILLIS: i64 = 3_600_000;
const MAX_TENANT_BYTES: usize = 256 << 10;
const MAX_TOTAL_BYTES: usize = 32 << 20;
/// What an entry costs besides its log.
const OVERHEAD_BYTES: usize = 512;

struct Entry {
    functions: Vec<Arc<str>>,
    log: KeptLog,
}

impl Entry {
    fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.log.log.len() + self.log.cause.len() + 16 * self.functions.len()
    }
}

/// One tenant's bytes, and its entries with the oldest first.
type Entries = (usize, VecDeque<Entry>);

/// By the UID of the namespace.
#[derive(Default)]
pub struct LogStore(Mutex<HashMap<Arc<str>, Entries>>);

impl LogStore {
    pub fn add(&self, tenant_uid: Arc<str>, functions: Vec<Arc<str>>, log: KeptLog) {
        let (mut tenants, entry) = (self.0.lock(), Entry { functions, log });
        let drop_oldest = |(bytes, entries): &mut Entries| {
            let freed = entries.pop_front().map_or(0, |it| it.bytes());
            *bytes -= freed;
            freed
        };
        let own = tenants.entry(tenant_uid).or_default();
        own.0 += entry.bytes();
        own.1.push_back(entry);
        while own.0 > MAX_TENANT_BYTES {
            drop_oldest(own);
        }
        let mut total: usize = tenants.values().map(|(bytes, _)| bytes).sum();
        while total > MAX_TOTAL_BYTES {
            total -=
                tenants.values_mut().max_by_key(|(bytes, _)| *bytes).map_or(total, drop_oldest);
        }
    }

    /// `now` is in milliseconds since 1970.
    pub fn drop_expired(&self, now: i64) {
        self.0.lock().retain(|_, (bytes, entries)| {
            entries.retain(|it| now - it.log.time < KEEP_MILLIS);
            *bytes = entries.iter().map(Entry::bytes).sum();
            !entries.is_empty()
        });
    }

    fn of(&self, tenant_uid: &str, function: &str) -> Vec<KeptLog> {
        let tenants = self.0.lock();
        let entries = tenants.get(tenant_uid).into_iter().flat_map(|(_, entries)| entries);
        entries
            .filter(|it| it.functions.iter().any(|name| **name == *function))
            .map(|it| it.log.clone())
            .collect()
    }
}

#[tonic::async_trait]
impl KeptLogs for LogStore {
    async fn list(
        &self,
        request: Request<ListKeptLogsRequest>,
    ) -> tonic::Result<Response<KeptLogList>> {
        let ListKeptLogsRequest { tenant, function } = request.into_inner();
        Ok(Response::new(KeptLogList { logs: self.of(&tenant.unwrap_or_default().uid, &function) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(store: &LogStore, tenant: &str, time: i64, bytes: usize) {
        store.add(
            tenant.into(),
            vec!["f".into()],
            KeptLog { time, log: "x".repeat(bytes), ..Default::default() },
        );
    }

    fn times(store: &LogStore, tenant: &str) -> Vec<i64> {
        store.of(tenant, "f").iter().map(|it| it.time).collect()
    }

    #[test]
    fn a_tenant_keeps_its_newest_logs_for_an_hour() {
        let store = LogStore::default();
        (0..5).for_each(|time| add(&store, "a", time, 100 << 10));
        assert_eq!(
            (times(&store, "a"), times(&store, "b"), store.of("a", "g")),
            (vec![3, 4], vec![], vec![])
        );
        store.drop_expired(KEEP_MILLIS + 3);
        assert_eq!(times(&store, "a"), [4]);
        store.drop_expired(KEEP_MILLIS + 4);
        assert!(store.0.lock().is_empty());
    }

    #[test]
    fn the_tenants_that_keep_the_most_make_room() {
        let store = LogStore::default();
        add(&store, "quiet", 0, 100);
        (0..2000).for_each(|number| add(&store, &(number % 200).to_string(), 1, 24 << 10));
        assert_eq!(times(&store, "quiet"), [0]);
        let total: usize = store.0.lock().values().map(|(bytes, _)| bytes).sum();
        assert!((MAX_TOTAL_BYTES - (32 << 10)..=MAX_TOTAL_BYTES).contains(&total), "{total}");
    }
}
