//! Onboarding, memory, watches and restarts, as sleeping tenants are added in steps.

use std::{convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
use e2e::{Audit, HOME, Pod};
use serde_json::json;
use tokio::time::sleep;

use super::{console, restarts};
use crate::{
    Bench,
    api::in_parallel,
    bare::{self, Bare},
    fleet::{NAME, SETUP_CONCURRENCY},
    load::Connection,
    processes::{Processes, quiet},
    report::{Target, percentile},
    watches::Watches,
};

pub const COMPONENTS: [&str; 3] = ["executor", "router", "buildermgr"];
const SERVING: &str = "serving";
const FIRST_STEP: usize = 10;
const SINGLE_TENANTS: usize = 15;
const IDLE_SPAN: Duration = Duration::from_secs(5);

/// What one step cost for each tenant that it added.
struct Costs {
    seconds: f64,
    restart_seconds: f64,
}

pub async fn run(bench: &Bench) -> Result<()> {
    let path = bench.add_serving_tenant(SERVING, 1).await?;
    let bare = Bare::copying(bench, SERVING).await?;
    let report = &bench.report;
    let names =
        |from: usize, count| (from..from + count).map(|n| format!("t{n}")).collect::<Vec<_>>();

    let first = names(0, FIRST_STEP);
    prepare(bench, &first).await?;
    bare::onboard(bench, &first).await?;
    add_resources(bench, &first).await?;
    let (least_memory, least_activity) = (memory(bench).await?, Activity::of(bench).await?);
    let (mut present, mut earlier) = (FIRST_STEP, None::<Costs>);
    for (step, count) in bench.settings.tenants.iter().copied().enumerate() {
        let (new, is_last) = (names(present, count), step + 1 == bench.settings.tenants.len());
        let at_the_end = |target| if is_last { target } else { Target::None };
        present += count;
        prepare(bench, &new).await?;
        let baseline = bare.onboard(bench, &new).await?;
        quiet().await?;
        let seconds = tokio::select! {
            seconds = bare::onboard(bench, &new) => seconds?,
            Err(error) = keep_calling(bench, &path) => return Err(error.context("a call failed")),
        };
        let measure = format!("onboarding {count} at once, with no failed call (s)");
        report.add(&measure, &[seconds], &[baseline], at_the_end(Target::AtMost(1.5)))?;
        add_resources(bench, &new).await?;

        for ((component, now), least) in
            COMPONENTS.iter().zip(memory(bench).await?).zip(&least_memory)
        {
            report.add(
                &format!("memory of the {component}, {present} tenants (MiB)"),
                &[now],
                &[],
                Target::None,
            )?;
            let each = (now - least) * 1024.0 / (present - FIRST_STEP) as f64;
            let measure = format!("memory of the {component} per tenant, of {present} (KiB)");
            report.add(&measure, &[each], &[], at_the_end(Target::AtMost(10.0)))?;
        }
        if is_last {
            Activity::of(bench).await?.compare(bench, &least_activity, present)?;
            one_by_one(bench, &bare, present).await?;
        }
        let restart = restarts::measure(bench, present, is_last).await?;
        if is_last {
            console::measure(bench, present).await?;
        }
        let costs =
            Costs { seconds: seconds / count as f64, restart_seconds: restart / present as f64 };
        if let Some(earlier) = earlier {
            let growth = [
                ("onboarding", costs.seconds, earlier.seconds),
                ("restart", costs.restart_seconds, earlier.restart_seconds),
            ];
            for (what, now, before) in growth {
                let measure = format!("{what} per tenant at {present}, to the step before (ms)");
                report.add(&measure, &[now * 1e3], &[before * 1e3], Target::AtMost(1.0))?;
            }
        }
        earlier = Some(costs);
    }
    Ok(())
}

/// Creates namespaces with an Environment whose pool sleeps. A sleeping pool is recorded only by a
/// condition, so writing that directly avoids starting a pod for each.
async fn prepare(bench: &Bench, names: &[String]) -> Result<()> {
    let asleep = json!({"status": {"conditions": [{
        "type": "Ready", "status": "True", "reason": "Sleeping", "observedGeneration": 1,
        "message": "it keeps no warm pods until the next call",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }]}});
    in_parallel(SETUP_CONCURRENCY, names, async |name| {
        bench.add_namespace(name).await?;
        bench.add_environment(name, 3).await?;
        bench.api.patch("environments", name, &format!("{NAME}/status"), &asleep).await
    })
    .await?;
    quiet().await
}

/// One in a hundred has nearly the largest code that a Package can hold.
async fn add_resources(bench: &Bench, names: &[String]) -> Result<()> {
    in_parallel(SETUP_CONCURRENCY, names.iter().enumerate(), async |(number, name)| {
        let bytes = if number % 100 == 99 { 250_000 } else { 1000 };
        bench.add_package(name, &vec![b'x'; bytes]).await?;
        bench.add_routed_function(name, NAME).await.map(drop)
    })
    .await?;
    in_parallel(SETUP_CONCURRENCY, names, async |name| {
        bench.await_route(&format!("/{name}/{NAME}")).await
    })
    .await?;
    quiet().await?;
    let pods = bench.api.count_all("pods", "executorType").await?;
    ensure!(pods <= 2, "{pods} function pods run, though only one tenant is awake");
    Ok(())
}

async fn keep_calling(bench: &Bench, path: &str) -> Result<Infallible> {
    let mut connection = Connection::open(bench.router).await?;
    loop {
        connection.call(path).await?;
        sleep(Duration::from_millis(50)).await;
    }
}

/// Of each component's largest replica.
async fn memory(bench: &Bench) -> Result<Vec<f64>> {
    let mut all = Vec::new();
    for component in COMPONENTS {
        let pods = bench.api.pods_of(HOME, component).await?;
        all.push(percentile(&Processes::of(&pods, |_| true)?.mebibytes()?, 100));
    }
    Ok(all)
}

/// The control plane's activity while it is idle.
struct Activity {
    watches: Watches,
    /// Uses the components' own counts, since the API server's metrics do not distinguish clients.
    own_watches: f64,
    requests: f64,
}

impl Activity {
    async fn of(bench: &Bench) -> Result<Self> {
        let audit = Audit::start()?;
        sleep(IDLE_SPAN).await;
        let mut requests = audit.entries()?;
        // Watches are renewed every few minutes and Leases every few seconds, so they would count by chance.
        requests.retain(|request| request.verb != "watch" && request.resource != "leases");
        let mut own_watches = 0.0;
        for component in COMPONENTS {
            for pod in bench.api.pods_of(HOME, component).await? {
                own_watches += Pod::from(&pod).metrics().await?.value("fissile_watches")? as f64;
            }
        }
        let watches = Watches::count(&bench.api).await?;
        Ok(Self { watches, own_watches, requests: requests.len() as f64 })
    }

    fn compare(&self, bench: &Bench, least: &Self, present: usize) -> Result<()> {
        let add = |what: &str, change, target| {
            let measure = format!("{what}: at {present} tenants, less at {FIRST_STEP}");
            bench.report.add(&measure, &[change], &[], target)
        };
        let none = Target::Equal(0.0);
        add("idle API calls, but for Leases", self.requests - least.requests, none)?;
        add("the components' watches", self.own_watches - least.own_watches, none)?;
        add("all watches", self.watches.total() - least.watches.total(), none)?;
        for (kind, change) in self.watches.changes_since(&least.watches) {
            add(&format!("watches of {kind}"), change, Target::None)?;
        }
        Ok(())
    }
}

async fn one_by_one(bench: &Bench, bare: &Bare, present: usize) -> Result<()> {
    let (mut own, mut baseline) = (Vec::new(), Vec::new());
    for number in 0..SINGLE_TENANTS {
        let name = [format!("single{number}")];
        bench.add_namespace(&name[0]).await?;
        sleep(Duration::from_millis(200)).await;
        baseline.push(bare.onboard(bench, &name).await? * 1e3);
        sleep(Duration::from_millis(200)).await;
        own.push(bare::onboard(bench, &name).await? * 1e3);
    }
    let measure = format!("label to FissionReady, {present} tenants present (ms)");
    bench.report.add(&measure, &own, &baseline, Target::AtMost(2.0))
}
