//! Asynchronous calls on both stores: intake, the wait for a start, a neighbour's backlog, and
//! idle tenants.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use e2e::{Cluster, Component, Exclusive, HOME, Inbox, within};
use futures::future::try_join_all;
use tokio::time::sleep;

use crate::{
    Bench,
    api::in_parallel,
    bare_store::BareStore,
    fleet::{NAME, SETUP_CONCURRENCY, SETUP_TIMEOUT},
    load::{CONNECTIONS, Connection},
    processes::{Processes, quiet},
    report::{Target, median},
};

const SPAN: Duration = Duration::from_secs(3);
const TIMED_CALLS: usize = 200;
/// So that each timed call finds everything idle again.
const PAUSE: Duration = Duration::from_millis(10);
const IDLE_SPAN: Duration = Duration::from_secs(30);

/// One store's measurements.
struct Run<'a> {
    bench: &'a Bench,
    cluster: &'a Exclusive,
    store: &'static str,
    bare: BareStore,
}

pub async fn run(bench: &Bench) -> Result<()> {
    let cluster = &Cluster::exclusive().await?;
    Run { bench, cluster, store: "sqlite", bare: BareStore::sqlite()? }.all().await?;
    let server = cluster.use_postgres().await?;
    let bare = BareStore::postgres(&server, CONNECTIONS).await?;
    let on_postgres = Run { bench, cluster, store: "postgres", bare };
    on_postgres.all().await?;
    on_postgres.idle_tenants().await
}

impl Run<'_> {
    fn report(
        &self,
        measure: &str,
        samples: &[f64],
        baseline: &[f64],
        target: Target,
    ) -> Result<()> {
        self.bench.report.add(&format!("{}: {measure}", self.store), samples, baseline, target)
    }

    async fn all(&self) -> Result<()> {
        let (bench, inbox) = (self.bench, Inbox::start().await?);
        let [a, b] = ["a", "b"].map(|name| format!("{name}-{}", self.store));
        let no_limits = r#"{"queuedEvents": "off", "queuedEventBytes": "off"}"#;
        self.cluster.edit_settings(&format!("tenant.{a}"), Some(no_limits)).await?;
        // Its calls take long, so that they wait in the store and not for the processor.
        let slow = format!("{}?sleep=30000", bench.add_serving_tenant(&a, 0).await?);
        bench.add_tenant(&b).await?;
        bench.add_environment(&b, 0).await?;
        bench.add_package(&b, inbox.code().as_bytes()).await?;
        let timed = bench.add_routed_function(&b, NAME).await?;
        within(SETUP_TIMEOUT, "the function", async || {
            Connection::open(bench.router).await?.fetch(&timed, "").await
        })
        .await?;

        let (mut waits, mut baselines) = (Vec::new(), Vec::new());
        for _ in 0..bench.settings.rounds.get() {
            let [wait, baseline] = self.time_starts(&timed, &inbox).await?;
            waits.push(wait);
            baselines.push(baseline);
        }
        self.report(
            "202 to start, to a bare write and a warm call (µs)",
            &waits,
            &baselines,
            Target::AtMost(3.0),
        )?;

        let (mut rates, mut bare_rates, queued) = (Vec::new(), Vec::new(), Cell::new(0));
        for _ in 0..bench.settings.rounds.get() {
            quiet().await?;
            bare_rates.push(self.bare.peak(SPAN).await?);
            quiet().await?;
            let (start, before) = (Instant::now(), queued.get());
            self.flood(&slow, &queued, || start.elapsed() < SPAN).await?;
            rates.push((queued.get() - before) as f64 / start.elapsed().as_secs_f64());
        }
        self.report(
            "accepted calls per second, to a bare writer",
            &rates,
            &bare_rates,
            Target::AtLeast(0.5),
        )?;

        self.flood(&slow, &queued, || queued.get() < bench.settings.backlog).await?;
        let mut behind_backlog = Vec::new();
        for _ in 0..bench.settings.rounds.get() {
            behind_backlog.push(self.time_starts(&timed, &inbox).await?[0]);
        }
        let backlog = format!("{} calls of another tenant", bench.settings.backlog);
        self.report(
            &format!("202 to start beside {backlog} (µs)"),
            &behind_backlog,
            &waits,
            Target::AtMost(2.0),
        )?;
        let processes =
            Processes::of(&bench.api.pods_of(HOME, "eventing").await?, |name| name == "eventing")?;
        let peak = processes.peak_mebibytes()?.into_iter().fold(0.0, f64::max);
        self.report("peak memory of eventing (MiB)", &[peak], &[], Target::AtMost(64.0))?;
        self.cluster.edit_settings(&format!("tenant.{a}"), Some("suspended: true")).await
    }

    async fn flood(
        &self,
        target: &str,
        queued: &Cell<usize>,
        goes_on: impl Fn() -> bool,
    ) -> Result<()> {
        let callers = (0..CONNECTIONS).map(async |_| {
            let mut connection = Connection::open(self.bench.router).await?;
            while goes_on() {
                connection.enqueue(target).await?;
                queued.update(|count| count + 1);
            }
            anyhow::Ok(())
        });
        try_join_all(callers).await.map(drop)
    }

    /// The medians, in microseconds, of the time from a 202 to the function's start, and of a bare
    /// write plus a warm call.
    async fn time_starts(&self, path: &str, inbox: &Inbox) -> Result<[f64; 2]> {
        quiet().await?;
        let mut connection = Connection::open(self.bench.router).await?;
        let (mut waits, mut baselines) = (Vec::new(), Vec::new());
        for _ in 0..TIMED_CALLS {
            let write = self.bare.time_one().await?;
            sleep(PAUSE).await;
            let began = Instant::now();
            connection.fetch(path, "").await?;
            baselines.push((write + began.elapsed().as_secs_f64()) * 1e6);
            inbox.take();
            sleep(PAUSE).await;
            connection.enqueue(path).await?;
            let accepted = Instant::now();
            let started = inbox.calls(NAME, 1).await?[0].at;
            waits.push(started.saturating_duration_since(accepted).as_secs_f64() * 1e6);
        }
        Ok([median(&waits), median(&baselines)])
    }

    async fn idle_tenants(&self) -> Result<()> {
        let (bench, count) = (self.bench, self.bench.settings.tenants.last().copied().unwrap_or(0));
        let transactions = async || {
            let mut sum = 0;
            for pod in self.cluster.pods(Component::Eventing).await? {
                sum += pod.metrics().await?.value("fissile_event_store_transactions_total")?;
            }
            anyhow::Ok((sum as f64, Instant::now()))
        };
        let per_minute = |(from, start): (f64, Instant), (to, end): (f64, Instant)| {
            (to - from) * 60.0 / (end - start).as_secs_f64()
        };
        // The suspended tenant's last calls end first.
        sleep(IDLE_SPAN + SPAN).await;
        let first = transactions().await?;
        sleep(IDLE_SPAN).await;
        let second = transactions().await?;
        in_parallel(SETUP_CONCURRENCY, 0..count, async |n| {
            bench.add_tenant(&format!("idle{n}")).await
        })
        .await?;
        within(SETUP_TIMEOUT, "eventing to have every tenant", async || {
            let metrics = self.cluster.leader(Component::Eventing).await?.metrics().await?;
            let active =
                metrics.series("fissile_tenants").find(|(labels, _)| labels.contains("Active"));
            ensure!(
                active.is_some_and(|(_, tenants)| tenants >= count as f64),
                "it has {active:?}"
            );
            Ok(())
        })
        .await?;
        sleep(IDLE_SPAN).await;
        let (with, without) =
            (per_minute(second, transactions().await?), per_minute(first, second));
        let measure = format!("transactions a minute while {count} tenants join and idle");
        // One census more or less in the baseline's half minute makes a twelfth.
        self.report(&measure, &[with], &[without], Target::AtMost(1.2))
    }
}
