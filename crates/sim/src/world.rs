//! The virtual clock, the queue of jobs, and everything that is simulated.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use model::{Fault, FunctionKey, LoadRecord, PodId};

use crate::{
    calls::{Call, EndedCall},
    executor::Leader,
    kubelet::{Node, Process},
    objects::Objects,
    router::Router,
    watch::Watch,
};

/// More jobs than this within one virtual second mean that something spins.
const MAX_JOBS_PER_SECOND: u32 = 200_000;

pub type Job = Box<dyn FnOnce(&mut World)>;

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// What has happened. A scenario may reset it.
#[derive(Debug, Default)]
pub struct Stats {
    pub ended: Vec<EndedCall>,
    /// Starts that have left their queue.
    pub starts: u32,
    pub loads: u32,
    pub reports: u32,
    pub faults: u32,
    /// What the scheduler has recorded for the condition `PodReplaced`.
    pub lost_pods: Vec<Fault>,
    /// What it has last recorded for the condition `Ready`.
    pub last_start: Option<Result<(), Fault>>,
}

pub struct World {
    pub rng: fastrand::Rng,
    /// The time since the beginning.
    pub now: Duration,
    pub stats: Stats,
    /// Set it to keep a line for each event.
    pub trace: Option<Vec<String>>,
    /// The most that a watch event is late.
    pub max_watch_lag: Duration,
    /// The share of the executor's writes that fail. Half of those take effect all the same.
    pub write_failure_rate: f64,
    /// No failed write takes effect, as when the API server is down.
    pub drops_failed_writes: bool,

    pub(crate) api: Objects,
    pub(crate) nodes: Vec<Node>,
    pub(crate) processes: BTreeMap<PodId, Process>,
    /// The executors' cache. It outlives a leader, as a standby's does.
    pub(crate) executor_watch: Watch,
    pub(crate) leader: Option<Leader>,
    /// The conditions `LoadRecorded`.
    pub(crate) loads: BTreeMap<FunctionKey, LoadRecord>,
    pub(crate) routers: Vec<Router>,
    pub(crate) calls: BTreeMap<u64, Call>,
    /// Tenants that the controllers are about to reconcile.
    pub(crate) dirty_tenants: BTreeSet<Arc<str>>,

    began: Instant,
    jobs: BTreeMap<(Duration, u64), Job>,
    last_id: u64,
}

impl World {
    /// Three nodes, no router and no leader.
    pub fn new(seed: u64) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            stats: Stats::default(),
            trace: None,
            max_watch_lag: millis(10),
            write_failure_rate: 0.0,
            drops_failed_writes: false,
            api: Objects::default(),
            nodes: (0..3).map(Node::new).collect(),
            processes: BTreeMap::new(),
            executor_watch: Watch::default(),
            leader: None,
            loads: BTreeMap::new(),
            routers: Vec::new(),
            calls: BTreeMap::new(),
            dirty_tenants: BTreeSet::new(),
            // Only differences from it are ever used.
            began: Instant::now(),
            jobs: BTreeMap::new(),
            last_id: 0,
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        let (mut second, mut count) = (0, 0);
        while let Some(entry) = self.jobs.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((at, _), job) = entry.remove_entry();
            self.now = at;
            (second, count) = (at.as_secs(), if at.as_secs() == second { count + 1 } else { 0 });
            assert!(count < MAX_JOBS_PER_SECOND, "something spins without letting time pass");
            job(self);
        }
        self.now = end;
    }

    pub fn after(&mut self, delay: Duration, job: impl FnOnce(&mut Self) + 'static) {
        let id = self.next_id();
        self.jobs.insert((self.now + delay, id), Box::new(job));
    }

    /// A random time, from a range of milliseconds.
    pub fn delay(&mut self, range: Range<u64>) -> Duration {
        Duration::from_micros(self.rng.u64(range.start * 1000..range.end * 1000))
    }

    pub(crate) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(crate) fn instant(&self) -> Instant {
        self.began + self.now
    }

    pub(crate) fn wall(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.now
    }

    pub(crate) fn log(&mut self, line: fmt::Arguments) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:9.4} {line}", self.now.as_secs_f64()));
        }
    }
}
