//! A map whose keys callers choose, and whose memory is bounded per tenant and in all.

use std::{
    borrow::Borrow,
    collections::HashMap,
    hash::Hash,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const MAX_TENANT_BYTES: usize = 4 << 20;
const MAX_SHARED_BYTES: usize = 32 << 20;
/// A tenant may use this much even while others have used up the shared bytes.
const RESERVED_TENANT_BYTES: usize = 64 << 10;
/// A map may keep this many entries whatever the budget, so that its limit never lapses entirely.
const MIN_ENTRIES: usize = 4;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// The bytes in use by one tenant's maps, and by those of all tenants. Clones share both.
#[derive(Clone, Default)]
pub struct Budget {
    tenant: Arc<AtomicUsize>,
    shared: Arc<AtomicUsize>,
}

impl Budget {
    pub fn for_another_tenant(&self) -> Self {
        Self { tenant: Arc::default(), shared: self.shared.clone() }
    }

    pub fn shared_bytes(&self) -> usize {
        self.shared.load(Relaxed)
    }

    fn is_exhausted(&self) -> bool {
        let is_crowded = self.shared_bytes() >= MAX_SHARED_BYTES;
        self.tenant.load(Relaxed)
            >= if is_crowded { RESERVED_TENANT_BYTES } else { MAX_TENANT_BYTES }
    }

    fn change(&self, from: usize, to: usize) {
        for used in [&self.tenant, &self.shared] {
            used.fetch_add(to.wrapping_sub(from), Relaxed);
        }
    }
}

pub(crate) trait Entry: Send + 'static {
    /// From then on, nothing is lost by dropping it.
    fn expiry(&self) -> Instant;
    /// What it and its key hold outside the map.
    fn heap_bytes(&self) -> usize;
}

pub(crate) struct BoundedMap<K, V>(Arc<Mutex<Entries<K, V>>>);

struct Entries<K, V> {
    map: HashMap<K, V>,
    bytes: usize,
    budget: Budget,
    is_swept: bool,
}

impl<K, V> Clone for BoundedMap<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Eq + Hash + Send + 'static, V: Entry> BoundedMap<K, V> {
    pub fn new(budget: &Budget) -> Self {
        let entries =
            Entries { map: HashMap::new(), bytes: 0, budget: budget.clone(), is_swept: false };
        Self(Arc::new(Mutex::new(entries)))
    }

    pub fn get<Q: Eq + Hash + ?Sized, R>(
        &self,
        key: &Q,
        read: impl FnOnce(&V) -> Option<R>,
    ) -> Option<R>
    where
        K: Borrow<Q>,
    {
        self.0.lock().map.get(key).and_then(read)
    }

    /// Replaces a key's entry with what `next` makes of it, and returns the other result of `next`.
    pub fn update<R>(&self, key: K, next: impl FnOnce(Option<&V>) -> (R, V)) -> R {
        let entries = &mut *self.0.lock();
        let (known, before) = (entries.map.get_mut(&key), entries.bytes);
        let (result, value) = next(known.as_deref());
        let added = Entries::<K, V>::bytes_of(&value);
        match known {
            Some(known) => {
                entries.bytes -= Entries::<K, V>::bytes_of(&std::mem::replace(known, value))
            }
            None => {
                if entries.map.len() >= MIN_ENTRIES && entries.budget.is_exhausted() {
                    entries.halve();
                }
                entries.map.insert(key, value);
            }
        }
        entries.bytes += added;
        if entries.bytes != before {
            entries.budget.change(before, entries.bytes);
        }
        if !std::mem::replace(&mut entries.is_swept, true) {
            tokio::spawn(sweep_until_empty(Arc::downgrade(&self.0)));
        }
        result
    }
}

impl<K: Eq + Hash, V: Entry> Entries<K, V> {
    /// A hash table is about half empty.
    fn bytes_of(value: &V) -> usize {
        2 * size_of::<(K, V)>() + value.heap_bytes()
    }

    /// Drops the entries that expire first. Of token buckets, the emptiest therefore stay.
    fn halve(&mut self) {
        let mut all = Vec::from_iter(self.map.drain());
        let half = all.len() / 2;
        all.select_nth_unstable_by_key(half, |(_, value)| value.expiry());
        self.map = all.drain(half..).collect();
        self.recount();
    }

    fn recount(&mut self) {
        self.bytes = self.map.values().map(Self::bytes_of).sum();
    }
}

impl<K, V> Drop for Entries<K, V> {
    fn drop(&mut self) {
        self.budget.change(self.bytes, 0);
    }
}

/// Runs only while the map has entries, so an unused policy costs no task.
async fn sweep_until_empty<K: Eq + Hash, V: Entry>(entries: Weak<Mutex<Entries<K, V>>>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(entries) = entries.upgrade() else { return };
        let (entries, now) = (&mut *entries.lock(), Instant::now());
        let before = entries.bytes;
        entries.map.retain(|_, value| now < value.expiry());
        entries.map.shrink_to_fit();
        entries.recount();
        entries.budget.change(before, entries.bytes);
        entries.is_swept = !entries.map.is_empty();
        if !entries.is_swept {
            return;
        }
    }
}
