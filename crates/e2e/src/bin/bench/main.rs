//! `make bench`. It runs one part, inside `dev/cluster exec`; `docs/operators/performance.md` has the method.

mod api;
mod bare;
mod bare_store;
mod fleet;
mod load;
mod nginx;
mod parts;
mod processes;
mod report;
mod watches;

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use e2e::{Cluster, HOME};

use crate::{api::Api, report::Report};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Connectors beside bare consumers, for Kafka and Redis, and idle connectors' memory.
    Brokers,
    /// Warm calls beside nginx, and new routes.
    Calls,
    /// Cold starts, and the memory of an empty install.
    Cold,
    /// Default settings: a client that alternates between two routers, and bursts.
    Defaults,
    /// A saved edit under `kubectl fissile deploy --watch`.
    Deploys,
    /// Asynchronous calls on SQLite and on PostgreSQL.
    Events,
    /// What API keys, tokens and TLS add to a warm call, and memory under a million callers.
    Policies,
    /// The scheduler with 10,000 tenants that have pods. It needs no cluster.
    Scheduler,
    /// Onboarding, restarts, watches and memory, as tenants grow in number.
    Tenants,
    /// What any install of Fission's API can be measured by.
    Portable,
}

#[derive(Parser)]
struct Settings {
    part: Part,
    /// The results of other parts in it are kept.
    #[arg(long)]
    results: PathBuf,
    /// How many tenants `tenants` adds in each step.
    #[arg(long, env = "BENCH_TENANTS", value_delimiter = ',', default_value = "100,1000,10000")]
    tenants: Vec<usize>,
    /// The numbers of routes at which `calls` measures.
    #[arg(long, env = "BENCH_ROUTES", value_delimiter = ',', default_value = "100,10000,100000")]
    routes: Vec<usize>,
    #[arg(long, env = "BENCH_ROUNDS", default_value = "5")]
    rounds: std::num::NonZeroUsize,
    #[arg(long, env = "BENCH_COLD_STARTS", default_value = "100")]
    cold_starts: std::num::NonZeroUsize,
    /// How many calls of one tenant wait in `events`.
    #[arg(long, env = "BENCH_BACKLOG", default_value = "1000000")]
    backlog: usize,
    /// The router of an install that is there already. Without it, the chart is installed.
    #[arg(long, env = "BENCH_ROUTER")]
    router: Option<SocketAddr>,
    /// Another build's program `router`, with which `policies` compares a call that has no policy.
    #[arg(long, env = "BENCH_OTHER_ROUTER")]
    other_router: Option<PathBuf>,
    /// The label that makes a tenant.
    #[arg(long, env = "BENCH_TENANT_LABEL", default_value = "fission.io/managed=true")]
    tenant_label: String,
    /// The namespace of that install's pods, which have Fission's label `svc`.
    #[arg(long, env = "BENCH_NAMESPACE", default_value = HOME)]
    namespace: String,
}

/// The install that is measured.
struct Bench {
    settings: Settings,
    api: Api,
    router: SocketAddr,
    report: Report,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let settings = Settings::parse();
    if settings.part == Part::Scheduler {
        let report = Report::new("scheduler".to_owned(), settings.results);
        return parts::scheduler::run(&report, settings.rounds.get());
    }
    ensure!(e2e::is_inside_cluster(), "run this with `make bench`");
    let router = match settings.router {
        Some(router) => router,
        // This benchmark replaces the routers' pods.
        None if settings.part == Part::Tenants => Cluster::shared().await?.router,
        // One pod, as nginx is one. The Service would add its own cost to only one side.
        None => Cluster::shared().await?.routers().await?.pop().context("no router")?,
    };
    let part = settings.part;
    let name = part.to_possible_value().context("no name")?.get_name().to_owned();
    let name = if settings.router.is_some() { format!("{name}-other") } else { name };
    let report = Report::new(name, settings.results.clone());
    let bench = Bench { api: Api::connect().await?, router, settings, report };
    match part {
        Part::Brokers => parts::brokers::run(&bench).await,
        Part::Calls => parts::calls::run(&bench).await,
        Part::Cold => parts::cold::run(&bench).await,
        Part::Defaults => parts::defaults::run(&bench).await,
        Part::Deploys => parts::deploys::run(&bench).await,
        Part::Events => parts::events::run(&bench).await,
        Part::Policies => parts::policies::run(&bench).await,
        Part::Scheduler => Ok(()),
        Part::Tenants => parts::tenants::run(&bench).await,
        Part::Portable => parts::portable::run(&bench).await,
    }
}
