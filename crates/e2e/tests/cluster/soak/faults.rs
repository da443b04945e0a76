//! Kills and rolls, one at a time.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use e2e::api::POD;
use e2e::{Component, Exclusive};
use fastrand::Rng;
use tokio::{net::TcpStream, time::timeout};

use super::Clock;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(Component),
    Roll(Component),
    StopApiServer,
}

#[derive(Default)]
pub struct Faults {
    pub count: usize,
    /// From just before each signal until the process had closed its port.
    pub router_kills: Vec<(Instant, Instant)>,
}

pub async fn run(cluster: &Exclusive, clock: &Clock, mut random: Rng) -> Result<Faults> {
    let (mut faults, mut deck) = (Faults::default(), Vec::new());
    while clock.is_running() {
        // Each fault comes once before any comes again.
        let Some(fault) = deck.pop() else {
            deck.extend(Component::ALL.map(Fault::Kill));
            deck.extend(Component::ALL.map(Fault::Roll));
            deck.push(Fault::StopApiServer);
            random.shuffle(&mut deck);
            continue;
        };
        clock.log(format_args!("{fault:?}"));
        match fault {
            Fault::Kill(component) => kill(cluster, component, random.bool(), &mut faults).await?,
            Fault::Roll(component) => cluster.roll(component).await?,
            Fault::StopApiServer => cluster.stop_api_server(random.u64(1..=5)).await?,
        }
        cluster.settled().await.with_context(|| format!("after {fault:?}"))?;
        faults.count += 1;
    }
    Ok(faults)
}

async fn kill(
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
