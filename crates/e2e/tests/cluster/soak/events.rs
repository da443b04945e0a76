//! Asynchronous calls on each store, while everything on their way is killed. `SOAK_EVENTS` is
//! the least number of calls that are accepted.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use e2e::{Cluster, Component, Exclusive, Function, Inbox, ensure_eq, within};
use fastrand::Rng;
use futures::future::try_join_all;
use serde_json::json;
use test_postgres::PostgresServer;
use tokio::time::sleep;

use super::{faults, setting};

const CALLERS: usize = 24;
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// Once enough calls are accepted, each caller goes on at this pace until the faults have ended.
const SLOW_PACE: Duration = Duration::from_millis(200);
const DRAIN_TIMEOUT: Duration = Duration::from_mins(15);

#[tokio::test]
#[ignore = "needs a cluster"]
async fn no_accepted_call_is_lost_on_sqlite() -> Result<()> {
    run(&Cluster::exclusive().await?, None).await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn no_accepted_call_is_lost_on_postgres() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let server = cluster.use_postgres().await?;
    run(&cluster, Some(server)).await
}

/// The ids of the calls that got a 202.
#[derive(Default)]
struct Accepted {
    ids: RefCell<HashSet<String>>,
    refused: Cell<usize>,
}

impl Accepted {
    fn count(&self) -> usize {
        self.ids.borrow().len()
    }

    /// Calls until `least` calls are accepted and `may_end` is set.
    async fn send(
        &self,
        functions: &[Function<'_>],
        least: usize,
        may_end: &Cell<bool>,
    ) -> Result<()> {
        let callers = functions.iter().cycle().take(CALLERS).map(async |function| {
            while self.count() < least || !may_end.get() {
                match function.call().post("soak").enqueue().await {
                    Ok(id) => ensure!(self.ids.borrow_mut().insert(id), "two calls have one id"),
                    Err(_) => {
                        self.refused.update(|count| count + 1);
                        sleep(RETRY_DELAY).await;
                    }
                }
                if self.count() >= least {
                    sleep(SLOW_PACE).await;
                }
            }
            Ok(())
        });
        try_join_all(callers).await.map(drop)
    }

    /// Waits until every accepted call has run and the store is empty. Returns the duplicates.
    async fn all_run(&self, cluster: &Cluster, inbox: &Inbox) -> Result<usize> {
        let mut runs = HashMap::<String, usize>::new();
        within(DRAIN_TIMEOUT, "every accepted call to run", async || {
            let metrics = cluster.leader(Component::Eventing).await?.metrics().await?;
            for call in inbox.take() {
                *runs.entry(call.header("ce-id").to_owned()).or_default() += 1;
            }
            let missing = self.ids.borrow().iter().filter(|id| !runs.contains_key(*id)).count();
            ensure!(missing == 0, "{missing} have not run");
            let mut pending = metrics.series("fissile_tenant_pending_events");
            ensure!(
                !pending.any(|(tenant, _)| tenant.contains("soak")),
                "calls are left in the store"
            );
            Ok(())
        })
        .await?;
        Ok(runs.values().map(|count| count - 1).sum())
    }
}

async fn run(cluster: &Exclusive, mut postgres: Option<PostgresServer>) -> Result<()> {
    let (least, seed) = (setting("SOAK_EVENTS", 2000)? as usize, setting("SOAK_SEED", 1)?);
    let (inbox, start) = (Inbox::start().await?, Instant::now());
    let tenants = try_join_all((0..2).map(|_| cluster.tenant("soak"))).await?;
    let functions = try_join_all(
        tenants
            .iter()
            .map(|it| inbox.function(it, "f").spec(json!({"requestsPerPod": 64})).deploy()),
    )
    .await?;

    let calm = Accepted::default();
    calm.send(&functions, least / 10, &Cell::new(true)).await?;
    ensure_eq!((calm.all_run(cluster, &inbox).await?, calm.refused.get()), (0, 0));
    println!("Without a fault: {} accepted, none refused, lost or duplicated.", calm.count());

    let (accepted, may_end, mut random) =
        (Accepted::default(), Cell::new(false), Rng::with_seed(seed));
    let kill = async {
        let mut kills = 0;
        while kills == 0 || accepted.count() < least {
            let mut targets =
                vec![Some(Component::Eventing), Some(Component::Router), Some(Component::Executor)];
            targets.extend(postgres.is_some().then_some(None));
            random.shuffle(&mut targets);
            for target in targets {
                // Each kill meets calls in flight.
                let goal = (accepted.count() + least / 20).min(least).max(accepted.count() + 50);
                let flowing = async || {
                    ensure!(accepted.count() >= goal, "there are {}", accepted.count());
                    Ok(())
                };
                within(DRAIN_TIMEOUT, "calls to be accepted", flowing).await?;
                println!(
                    "{:7.1} s  kill {:?} at {}",
                    start.elapsed().as_secs_f32(),
                    target.map_or("postgres", Component::name),
                    accepted.count()
                );
                match (target, &mut postgres) {
                    (Some(component), _) => {
                        faults::kill(cluster, component, random.bool(), &mut Default::default())
                            .await?
                    }
                    (None, Some(server)) => server.restart().await?,
                    (None, None) => {}
                }
                cluster.settled().await?;
                kills += 1;
            }
        }
        may_end.set(true);
        anyhow::Ok(kills)
    };
    let (kills, ()) = tokio::try_join!(kill, accepted.send(&functions, least, &may_end))?;
    let duplicates = accepted.all_run(cluster, &inbox).await?;
    let (count, refused) = (accepted.count(), accepted.refused.get());
    println!(
        "With {kills} kills: {count} accepted, {refused} refused, none lost, {duplicates} duplicates."
    );
    Ok(())
}
