//! Warm calls compared with nginx, as the route table grows.

use std::{
    net::SocketAddr,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use serde_json::Value;

use crate::{
    Bench,
    api::in_parallel,
    fleet::{NAME, SETUP_CONCURRENCY, trigger},
    load::{Connection, Load, Shape},
    nginx::Nginx,
    processes::{Processes, quiet},
    report::{Target, median, percentile},
};

const SERVING: &str = "t0";
const MAX_TENANTS: usize = 1000;
/// Each tenant has at least this many routes, and those of one tenant are called.
const CALLED_ROUTES: usize = 10;
const ROUND: Duration = Duration::from_secs(2);
const NEW_ROUTES: usize = 31;
const ROUTE_TIMEOUT: Duration = Duration::from_secs(10);

/// A tenant's nth trigger, and a path that it takes. Exact ones, prefixes and templates alternate.
fn route(tenant: usize, number: usize) -> (Value, String) {
    let base = format!("/t{tenant}/r{number}");
    let (field, ending, called) = match number % 3 {
        _ if number % 50 == 49 => ("relativeurl", "/{id:[0-9]+}", "/7"),
        0 => ("relativeurl", "", ""),
        1 => ("prefix", "", "/rest"),
        _ => ("relativeurl", "/{id}", "/7"),
    };
    (trigger(&format!("r{number}"), NAME, field, &format!("{base}{ending}")), base + called)
}

/// One function's pod, with the router and nginx in front of it.
pub struct Proxies<'a> {
    bench: &'a Bench,
    pod: SocketAddr,
    nginx: Nginx,
    routers: Processes,
    paths: Vec<String>,
    shape: Shape,
    /// The tenants so far, and the routes of each.
    size: (usize, usize),
}

impl<'a> Proxies<'a> {
    pub async fn start(bench: &'a Bench) -> Result<Self> {
        bench.add_serving_tenant(SERVING, 1).await?;
        let pod = bench.serving_pod(SERVING).await?;
        let routers = bench.api.pods_of(&bench.settings.namespace, "router").await?;
        Ok(Self {
            nginx: Nginx::start(bench, pod, None).await?,
            routers: Processes::of(&routers, |_| true)?,
            paths: (0..CALLED_ROUTES).map(|number| route(0, number).1).collect(),
            shape: Shape::Small,
            size: (1, 0),
            bench,
            pod,
        })
    }

    pub async fn grow_to(&mut self, routes: usize) -> Result<()> {
        let (bench, (had_tenants, had_each)) = (self.bench, self.size);
        let tenants = (routes / CALLED_ROUTES).clamp(had_tenants, MAX_TENANTS);
        let each = (routes / tenants).max(CALLED_ROUTES);
        in_parallel(SETUP_CONCURRENCY, 0..tenants, async |number| {
            let name = format!("t{number}");
            let missing: Range<_> = if number < had_tenants { had_each..each } else { 0..each };
            if number >= had_tenants {
                bench.add_tenant(&name).await?;
                bench.await_account(&name).await?;
                bench.add_function(&name, NAME).await?;
            }
            for place in missing {
                bench.api.create("httptriggers", &name, &route(number, place).0).await?;
            }
            Ok(())
        })
        .await?;
        self.size = (tenants, each);
        in_parallel(SETUP_CONCURRENCY, 0..tenants, async |number| {
            bench.await_route(&route(number, each - 1).1).await
        })
        .await?;
        quiet().await
    }

    fn load(&self, address: SocketAddr) -> Load<'_> {
        Load { shape: self.shape, address, paths: &self.paths, span: ROUND }
    }

    /// Returns each round's ratio to nginx, and nginx's peak rate.
    pub async fn throughput(&self, case: &str, target: Target) -> Result<(Vec<f64>, f64)> {
        let sides =
            [(self.bench.router, &self.routers), (self.nginx.address, &self.nginx.processes)];
        let (mut per_cpu, mut per_second) = ([vec![], vec![]], [vec![], vec![]]);
        // The first round opens the connections to the pod, and does not count.
        for round in 0..=self.bench.settings.rounds.get() {
            for (side, (address, processes)) in sides.iter().enumerate() {
                let before = processes.cpu_seconds();
                let calls = self.load(*address).at_peak().await? as f64;
                if round > 0 {
                    per_cpu[side].push(calls / (processes.cpu_seconds() - before));
                    per_second[side].push(calls / ROUND.as_secs_f64());
                }
            }
        }
        let report = &self.bench.report;
        report.add(
            &format!("warm calls per CPU-second, {case}"),
            &per_cpu[0],
            &per_cpu[1],
            target,
        )?;
        report.add(
            &format!("warm calls per second, {case}"),
            &per_second[0],
            &per_second[1],
            Target::None,
        )?;
        let ratios = per_cpu[0].iter().zip(&per_cpu[1]).map(|(router, nginx)| router / nginx);
        Ok((ratios.collect(), median(&per_second[1])))
    }

    async fn latency(&self, routes: usize, nginx_peak: f64) -> Result<()> {
        let (mut added, mut tail) = ([vec![], vec![]], [vec![], vec![]]);
        for _ in 0..self.bench.settings.rounds.get() {
            let direct = median(&self.load(self.pod).one_by_one().await?);
            for (side, address) in [self.bench.router, self.nginx.address].into_iter().enumerate() {
                added[side].push((median(&self.load(address).one_by_one().await?) - direct) * 1e6);
                tail[side].push(
                    percentile(&self.load(address).at_rate(nginx_peak / 2.0).await?, 99) * 1e3,
                );
            }
        }
        let (report, target) = (&self.bench.report, Target::AtMost(1.2));
        report.add(
            &format!("added latency at 1 connection, {routes} routes (µs)"),
            &added[0],
            &added[1],
            target,
        )?;
        report.add(
            &format!("p99 at half of nginx's peak, {routes} routes (ms)"),
            &tail[0],
            &tail[1],
            target,
        )
    }

    async fn other_shapes(&mut self) -> Result<()> {
        for (shape, case) in [
            (Shape::Split, "head and body apart"),
            (Shape::Download, "1 MiB responses"),
            (Shape::Upload, "1 MiB requests"),
        ] {
            self.shape = shape;
            self.throughput(case, Target::None).await?;
        }
        self.shape = Shape::Small;
        Ok(())
    }

    async fn new_routes(&self, routes: usize) -> Result<()> {
        const NO_TENANT: &str = "nginx";
        let api = &self.bench.api;
        let mut events = api.watch("httptriggers", NO_TENANT, "").await?;
        let mut connection = Connection::open(self.bench.router).await?;
        let (mut answered, mut seen) = (Vec::new(), Vec::new());
        for number in 0..NEW_ROUTES {
            let (name, path) = (format!("new{number}"), format!("/{SERVING}/new{number}"));
            let trigger = trigger(&name, NAME, "relativeurl", &path);
            tokio::time::sleep(Duration::from_millis(100)).await;
            let began = Instant::now();
            let event = async { events.try_next().await.map(|_| began.elapsed()) };
            seen.push(
                tokio::try_join!(event, api.create("httptriggers", NO_TENANT, &trigger))?
                    .0
                    .as_secs_f64()
                    * 1e3,
            );

            tokio::time::sleep(Duration::from_millis(100)).await;
            let began = Instant::now();
            api.create("httptriggers", SERVING, &trigger).await?;
            while connection.send("GET", &path).await?.0 == 404 {
                ensure!(began.elapsed() < ROUTE_TIMEOUT, "{path} is never served");
            }
            answered.push(began.elapsed().as_secs_f64() * 1e3);
            connection.call(&path).await?;
        }
        let measure = format!("new trigger to its first answer, {routes} routes (ms)");
        self.bench.report.add(&measure, &answered, &seen, Target::AtMost(3.0))
    }
}

pub async fn run(bench: &Bench) -> Result<()> {
    let (sizes, mut proxies) = (&bench.settings.routes, Proxies::start(bench).await?);
    let mut ratios = Vec::new();
    for (step, routes) in sizes.iter().copied().enumerate() {
        proxies.grow_to(routes).await?;
        let (ratio, nginx_peak) =
            proxies.throughput(&format!("{routes} routes"), Target::AtLeast(1.0)).await?;
        ratios.push(ratio);
        if step == sizes.len() / 2 {
            proxies.latency(routes, nginx_peak).await?;
        }
        let memory = proxies.routers.mebibytes()?;
        bench.report.add(
            &format!("memory of the router, {routes} routes (MiB)"),
            &memory,
            &[],
            Target::None,
        )?;
    }
    proxies.other_shapes().await?;
    if let ([first, .., last], [fewest, .., most]) = (&ratios[..], &sizes[..]) {
        // These cannot alternate, so each is taken relative to nginx in its own rounds.
        let measure = format!("ratio to nginx at {most} routes, to that at {fewest}");
        bench.report.add(&measure, last, first, Target::AtLeast(0.9))?;
    }
    proxies.new_routes(sizes.last().copied().unwrap_or_default()).await
}
