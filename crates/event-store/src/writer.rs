//! Group commit: each connection has a thread that runs all waiting jobs in one transaction.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use fair_queue::{Bounds, FairQueue, Permit};
use futures::{FutureExt, future::LocalBoxFuture};
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Backend, Error, Millis, Observer, Result, Tenant, backend::Connection, transaction::Transaction,
};

/// Bounds a writer's channel.
const JOBS: Bounds = Bounds { total: 512, per_tenant: 128, reserved: 128 };
/// Once a tenant's jobs have made this many statements, the rest wait for the next transaction.
const MAX_COST: usize = 256;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(20);

pub type Clock = Arc<dyn Fn() -> Millis + Send + Sync>;
type Work = Box<dyn FnOnce(&mut Transaction) -> LocalBoxFuture<'_, Result<()>> + Send>;

struct Job {
    tenant: Option<Tenant>,
    work: Option<Work>,
    committed: oneshot::Sender<Result<()>>,
    _permit: Permit,
}

/// Every method returns only once its changes are on disk. Clones share the connections.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    writers: Vec<mpsc::UnboundedSender<Job>>,
    shards: RandomState,
    permits: FairQueue,
    clock: Clock,
    transactions: Arc<AtomicU64>,
    _listener: Option<AbortOnDropHandle<()>>,
}

struct Writer {
    backend: Arc<dyn Backend>,
    observer: Arc<dyn Observer>,
    clock: Clock,
    transactions: Arc<AtomicU64>,
}

impl Store {
    /// Connects when it is first used, and again after each failure.
    pub fn open(backend: Arc<dyn Backend>, observer: Arc<dyn Observer>) -> std::io::Result<Self> {
        Self::with_clock(backend, observer, Arc::new(|| jiff::Timestamp::now().as_millisecond()))
    }

    pub(crate) fn with_clock(
        backend: Arc<dyn Backend>,
        observer: Arc<dyn Observer>,
        clock: Clock,
    ) -> std::io::Result<Self> {
        let transactions = Arc::<AtomicU64>::default();
        let start_writer = |_| {
            let (sender, jobs) = mpsc::unbounded_channel();
            let (backend, observer, clock) = (backend.clone(), observer.clone(), clock.clone());
            let writer = Writer { backend, observer, clock, transactions: transactions.clone() };
            let runtime = Handle::current();
            let thread = std::thread::Builder::new().name("event-store".to_owned());
            thread.spawn(move || runtime.block_on(writer.run(jobs))).map(|_| sender)
        };
        Ok(Self(Arc::new(Shared {
            writers: (0..backend.writers()).map(start_writer).collect::<Result<_, _>>()?,
            shards: RandomState::new(),
            permits: FairQueue::new(JOBS),
            clock,
            transactions,
            _listener: backend.listen(observer).map(AbortOnDropHandle::new),
        })))
    }

    pub fn now(&self) -> Millis {
        (self.0.clock)()
    }

    /// How many transactions this process has begun.
    pub fn transactions(&self) -> u64 {
        self.0.transactions.load(Relaxed)
    }

    /// Runs `work` with the tenant's row locked. It may refuse only before its first write,
    /// because its transaction is shared with other jobs.
    pub(crate) fn run<T, F>(
        &self,
        tenant: Option<&Tenant>,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: AsyncFnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        let work: Work = Box::new(move |transaction| {
            let reply = async move {
                match work(transaction).await {
                    Err(error @ Error::Unavailable(_)) => return Err(error),
                    result => drop(sender.send(result)),
                }
                Ok(())
            };
            reply.boxed_local()
        });
        let (shared, tenant) = (self.0.clone(), tenant.cloned());
        async move {
            shared.submit(tenant, work).await?;
            result.await.map_err(Error::unavailable)?
        }
    }
}

impl Shared {
    async fn submit(&self, tenant: Option<Tenant>, work: Work) -> Result<()> {
        let too_slow = || Error::Unavailable("it cannot keep up".to_owned());
        let uid = tenant.as_ref().map_or("", |tenant| &tenant.uid);
        let permit = self.permits.acquire(uid, QUEUE_TIMEOUT).await.ok_or_else(too_slow)?;
        let writer = &self.writers[self.shards.hash_one(uid) as usize % self.writers.len()];
        let (committed, result) = oneshot::channel();
        // If the writer has ended, the job is dropped, and `result` says so.
        drop(writer.send(Job { tenant, work: Some(work), committed, _permit: permit }));
        timeout(COMMIT_TIMEOUT, result)
            .await
            .map_err(|_| too_slow())?
            .map_err(Error::unavailable)?
    }
}

impl Writer {
    async fn run(self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let (mut connection, mut batch) = (None, Vec::new());
        while !batch.is_empty() || jobs.recv_many(&mut batch, JOBS.total).await > 0 {
            batch.extend(std::iter::from_fn(|| jobs.try_recv().ok()));
            batch.retain(|job| !job.committed.is_closed());
            batch.sort_by(|a, b| a.tenant.cmp(&b.tenant));
            let result = self.commit(connection.take(), &mut batch).await;
            let result = result.map(|used| connection = Some(used));
            for job in batch.extract_if(.., |job| job.work.is_none() || result.is_err()) {
                drop(job.committed.send(result.clone()));
            }
        }
    }

    /// Takes the work out of the jobs that it runs. A failure drops the connection, which rolls
    /// everything back.
    async fn commit(
        &self,
        connection: Option<Box<dyn Connection>>,
        batch: &mut [Job],
    ) -> Result<Box<dyn Connection>> {
        let connection = match connection.filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => self.backend.connect().await.map_err(Error::unavailable)?,
        };
        self.transactions.fetch_add(1, Relaxed);
        let mut transaction = Transaction::begin(connection)?;
        for job in batch {
            if let Some(tenant) = &job.tenant {
                transaction.lock(tenant).await?;
            }
            if let Some(work) = job.work.take_if(|_| transaction.cost < MAX_COST) {
                transaction.now = (self.clock)();
                work(&mut transaction).await?;
            }
        }
        let (connection, wakeups) = transaction.commit().await?;
        wakeups.into_iter().for_each(|wakeup| self.observer.wake(wakeup));
        Ok(connection)
    }
}
