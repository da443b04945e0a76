//! From the last release to this checkout, and back. `make upgrade-test` builds the release.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use e2e::api::{PACKAGE, TIMER, TRIGGER, text};
use e2e::build::producing;
use e2e::command::run;
use e2e::{Audit, Cluster, Executor, Function, HOME, Namespace, RELEASE};
use e2e::{ensure_eq, eventually, golden, required};
use futures::future::try_join_all;
use serde_json::{Value, json};

const TAG: &str = "released";

/// Gives the release's folder, once its images are on every node.
async fn load_release() -> Result<String> {
    let checkout = required("FISSILE_RELEASED")?;
    for image in ["executor", "router", "buildermgr", "storagesvc", "fetcher"] {
        run(&format!("dev/cluster load {checkout}/target/images/dev/{image}.tar")).await?;
    }
    Ok(checkout)
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_RELEASED"]
async fn the_golden_files_are_true_of_the_release() -> Result<()> {
    let checkout = load_release().await?;
    let binaries =
        format!("{checkout}/target/{}/debug", run("rustc --print host-tuple").await?.trim());
    let observed = crate::settings::golden::observe(&checkout, binaries.as_ref(), TAG).await?;
    for (name, found) in observed.into_iter().chain(golden::from_sources(Path::new(&checkout))?) {
        if std::env::var("GOLDEN").is_ok_and(|mode| mode == "record") {
            golden::record(name, &found)?;
        }
        golden::check(name, &found)?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_RELEASED"]
async fn an_upgrade_and_a_rollback_fail_no_call_and_lose_nothing() -> Result<()> {
    let chart = format!("{}/charts/fissile", load_release().await?);
    let cluster = Cluster::from_chart(&chart, json!({"image": {"tag": TAG}})).await?;
    let (tenant, limited) = (cluster.tenant("upgraded").await?, cluster.tenant("limited").await?);
    let storage = cluster.storage().await?.with_key_of(&tenant.name);
    let id = storage.upload(b"kept").await?;
    let functions = furnish(&tenant, storage.archive(b"stored").await?).await?;
    limited.set_policy(json!({"routes": 0})).await?;
    limited.function("f").apply().await?;
    let traffic = try_join_all(functions.iter().map(|function| function.traffic(10))).await?;
    let (before, audit) = (lasting(&tenant).await?, Audit::start()?);

    let upgrade = format!("upgrade {RELEASE} charts/fissile");
    for (number, step) in [
        format!("{upgrade} --reuse-values --set image.tag=dev"),
        format!("rollback {RELEASE}"),
        format!("{upgrade} --values dev/values.yaml"),
        format!("rollback {RELEASE}"),
    ]
    .iter()
    .enumerate()
    {
        println!("helm {step}");
        let old = cluster.restarts().await?;
        run(&format!("helm {step} --namespace {HOME}")).await?;
        cluster.settled().await?;
        let new = cluster.restarts().await?;
        ensure!(new.keys().all(|pod| !old.contains_key(pod)), "{old:?} became {new:?}");
        tenant.in_phase("ACTIVE").await?;

        // Its code comes from storage, and it takes a pod that either version may have made.
        let cold = tenant.function(&format!("cold-{number}")).code("stored");
        cold.archive(storage.archive(b"stored").await?).deploy().await?.check().await?;
        timer_fires(&functions[0]).await?;
        try_join_all(traffic.iter().map(|calls| calls.flows(30))).await?;
        limited.reports(TRIGGER, "f", false, "RouteLimitReached").await?;
        ensure_eq!(storage.download(&id).await?, "kept");
        ensure_eq!(lasting(&tenant).await?, before);
        ensure_eq!(tenant.jobs_made(&audit)?, 0);
        // A new claim would never be bound on a cluster with no StorageClass.
        ensure_eq!(cluster.home.find(e2e::api::CLAIM, "fissile-events").await?, None);
    }
    // The old values have no key under `eventing`, and a pod from before the upgrade gets the call.
    run(&format!(
        "helm {upgrade} --namespace {HOME} --reuse-values --set image.tag=dev,eventing.enabled=true"
    ))
    .await?;
    cluster.settled().await?;
    let id = functions[0].call().enqueue().await?;
    tenant.tenant_api().await?.reaches(&id, "succeeded").await?;
    for (calls, function) in traffic.into_iter().zip(&functions) {
        let report = calls.stop().await?;
        println!("{}: {} calls, {} failed.", function.name, report.calls, report.failures.len());
        report.expect_no_failure()?;
    }
    Ok(())
}

async fn furnish<'a>(tenant: &'a Namespace<'_>, stored: Value) -> Result<Vec<Function<'a>>> {
    let builder = json!({"image": e2e::build::BUILDER_IMAGE, "command": "sh build.sh"});
    tenant.environment(e2e::ENVIRONMENT, json!({"poolsize": 1, "builder": builder})).await?;
    tenant.source_package("built", &producing("built")).await?;
    tenant.built("built").await?;
    let functions = [
        tenant.function("poolmgr"),
        tenant.function("stored").code("stored").archive(stored),
        tenant.built_function("built", "built"),
        tenant.function("newdeploy").on(Executor::Newdeploy),
        tenant.function("container").on(Executor::Container),
    ];
    let warm = try_join_all(functions.map(Function::warm)).await?;
    let function = json!({"type": "name", "name": "poolmgr"});
    let timer = json!({"cron": "* * * * * *", "functionref": function, "subpath": "/?id=tick"});
    tenant.apply(TIMER, "t", json!({"spec": timer})).await?;
    Ok(warm.into_iter().map(|(function, _)| function).collect())
}

/// The loaded pool pods, and the result of the build.
async fn lasting(tenant: &Namespace<'_>) -> Result<BTreeMap<String, String>> {
    let pods = tenant.pods("functionName+in+(poolmgr,stored,built)").await?;
    ensure_eq!(pods.len(), 3);
    let package = tenant.get(PACKAGE, "built").await?;
    let archive = ("archive".to_owned(), text(&package["spec"]["deployment"]["url"]).to_owned());
    let status = ("status".to_owned(), package["status"].to_string());
    Ok(pods
        .iter()
        .map(|pod| (pod.name.clone(), format!("{pod:?}")))
        .chain([archive, status])
        .collect())
}

async fn timer_fires(function: &Function<'_>) -> Result<()> {
    // The function counts each look as one more call with the timer's id.
    let look = async || anyhow::Ok(function.call().query("id", "tick").echo().await?.seen);
    let mut seen = look().await?;
    eventually("a tick", async || {
        seen += 1;
        ensure!(look().await? > seen, "there was none");
        Ok(())
    })
    .await
}
