//! Kills, rolls, evictions, frozen pods and lost nodes, one at a time.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use e2e::api::POD;
use e2e::{Component, Exclusive, Function, Namespace, Traffic, eventually};
use fastrand::Rng;
use futures::future::try_join_all;
use serde_json::json;
use tokio::{net::TcpStream, time::timeout};

use super::Clock;
use crate::nodes::POD_LOSS_NOTICED;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(Component),
    Roll(Component),
    StopApiServer,
    EvictPods,
    FreezePods,
    LoseNode,
}

/// The function whose pods are evicted and frozen.
pub struct Victim<'a> {
    pub tenant: &'a Namespace<'a>,
    pub function: &'a Function<'a>,
}

#[derive(Default)]
pub struct Faults {
    pub count: usize,
    /// From just before each signal until the process had closed its port.
    pub router_kills: Vec<(Instant, Instant)>,
    /// While the victim's pods were frozen.
    pub freezes: Vec<(Instant, Instant)>,
    /// From just before each loss until routers must have noticed it.
    pub node_losses: Vec<(Instant, Instant)>,
    pub lost_nodes: Vec<String>,
}

pub async fn run(
    cluster: &Exclusive,
    victim: Victim<'_>,
    traffic: &[&Traffic],
    clock: &Clock,
    mut random: Rng,
) -> Result<Faults> {
    let (mut faults, mut deck) = (Faults::default(), Vec::new());
    while clock.is_running() {
        // Each fault comes once before any comes again.
        let Some(fault) = deck.pop() else {
            deck.extend(Component::ALL.map(Fault::Kill));
            deck.extend(Component::ALL.map(Fault::Roll));
            deck.extend([Fault::StopApiServer, Fault::EvictPods, Fault::FreezePods]);
            deck.extend((e2e::node_count() > 1).then_some(Fault::LoseNode));
            random.shuffle(&mut deck);
            continue;
        };
        clock.log(format_args!("{fault:?}"));
        match fault {
            Fault::Kill(component) => kill(cluster, component, random.bool(), &mut faults).await?,
            Fault::Roll(component) => cluster.roll(component).await?,
            Fault::StopApiServer => cluster.stop_api_server(random.u64(1..=5)).await?,
            Fault::EvictPods => evict(&victim).await?,
            Fault::FreezePods => faults.freezes.push(freeze(victim.function).await?),
            Fault::LoseNode => lose_node(cluster, traffic, &mut random, &mut faults).await?,
        }
        cluster.settled().await.with_context(|| format!("after {fault:?}"))?;
        faults.count += 1;
    }
    Ok(faults)
}

/// The kubelet ends the warm pods and leaves them there, and the loaded ones go as in a drain.
async fn evict(Victim { tenant, function }: &Victim<'_>) -> Result<()> {
    for pod in tenant.warm_pods(1).await? {
        tenant.patch(POD, &pod.name, json!({"spec": {"activeDeadlineSeconds": 1}})).await?;
        eventually("the warm pod to be cleared away", async || {
            ensure!(tenant.find(POD, &pod.name).await?.is_none(), "it is there");
            Ok(())
        })
        .await?;
    }
    for pod in function.live_pods().await?.iter().filter(|pod| pod.served) {
        tenant.evict(&pod.name).await?;
    }
    function.check().await.map(drop)
}

async fn freeze(function: &Function<'_>) -> Result<(Instant, Instant)> {
    function.check().await?;
    let (from, mut pods) = (Instant::now(), function.live_pods().await?);
    pods.retain(|pod| pod.ready);
    let frozen = try_join_all(pods.iter().map(|pod| pod.freeze())).await?;
    eventually("a frozen pod to be replaced", async || {
        let live = function.live_pods().await?;
        ensure!(pods.iter().any(|old| live.iter().all(|pod| pod.name != old.name)), "{live:?}");
        Ok(())
    })
    .await?;
    drop(frozen);
    Ok((from, Instant::now()))
}

async fn lose_node(
    cluster: &Exclusive,
    traffic: &[&Traffic],
    random: &mut Rng,
    faults: &mut Faults,
) -> Result<()> {
    let (node, from) = (format!("node-{}", random.usize(2..=e2e::node_count())), Instant::now());
    let lost = if random.bool() {
        cluster.cut_node(&node).await?
    } else {
        cluster.stop_node(&node).await?
    };
    faults.node_losses.push((from, Instant::now() + POD_LOSS_NOTICED));
    cluster.node_is_ready(&node, false).await?;
    // They must serve again before the node is back.
    try_join_all(traffic.iter().map(|calls| calls.flows(10))).await?;
    drop(lost);
    cluster.node_is_ready(&node, true).await?;
    faults.lost_nodes.push(node);
    Ok(())
}

pub async fn kill(
    cluster: &Exclusive,
    component: Component,
    prefer_standby: bool,
    faults: &mut Faults,
) -> Result<()> {
    let has_standby = cluster.pods(component).await?.len() > 1;
    let victim = if prefer_standby && has_standby {
        cluster.standby(component).await?
    } else {
        cluster.leader(component).await?
    };
    let from = Instant::now();
    cluster.signal(&victim, "SIGKILL").await?;
    if component == Component::Router {
        faults.router_kills.push((from, port_closed(victim.address(8888)?).await));
    }
    if victim.restarts == 0 {
        cluster.restarted(&victim).await
    } else {
        // The kubelet would wait longer before each further restart.
        cluster.home.delete(POD, &victim.name).await
    }
}

/// A killed process ends a moment after the signal is sent, and takes connections until then.
async fn port_closed(address: SocketAddr) -> Instant {
    let asked = Instant::now();
    let refused_or_reset = async { TcpStream::connect(address).await?.peek(&mut [0]).await };
    // A connection that stays open has reached the next process, so the old one was gone already.
    timeout(Duration::from_secs(2), refused_or_reset).await.map_or(asked, |_| Instant::now())
}
