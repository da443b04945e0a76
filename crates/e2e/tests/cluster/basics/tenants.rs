use anyhow::{Result, ensure};
use e2e::api::{FUNCTION, PACKAGE, SERVICE_ACCOUNT, TRIGGER, condition};
use e2e::command::run;
use e2e::{Call, Cluster, ensure_eq, scaled};
use futures::future::try_join_all;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn resources_applied_before_and_after_the_label_both_serve() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let restarts = cluster.restarts().await?;
    let tenant = cluster.namespace("label").await?;
    tenant.pool(0).await?;
    let early = tenant.function("early").apply().await?;
    early.call().send().await?.expect_status(404)?;
    ensure_eq!(tenant.made().await?.len(), 0);

    tenant.label().await?;
    let name = &tenant.name;
    run(&format!("kubectl wait --for=condition=FissionReady ns/{name} --timeout=60s")).await?;
    // The condition promises that every router has the tenant's routes.
    for router in cluster.routers().await? {
        ensure_eq!(early.call().to(router).echo().await?.code, early.code);
    }
    tenant.function("late").deploy().await?.check().await?;

    ensure_eq!(cluster.restarts().await?, restarts);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn onboarding_creates_accounts_and_reports_on_every_resource() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("onboard").await?;
    ensure_eq!(tenant.readiness().await?["reason"], "Ready");
    tenant.has_event("TenantReady").await?;
    let made = tenant.made().await?;
    for object in [
        "ServiceAccount/fission-fetcher",
        "ServiceAccount/fission-builder",
        "RoleBinding/fissile-fetcher",
        "RoleBinding/fissile-build-logs",
        "RoleBinding/fissile-builder",
        "RoleBinding/fissile-config-reader",
    ] {
        ensure!(made.contains_key(object), "{object} is not among {made:?}");
    }

    tenant.function("f").apply().await?;
    tenant.reports(FUNCTION, "f", true, "Available").await?;
    let package = tenant.reports(PACKAGE, "f", true, "NoBuildRequired").await?;
    ensure_eq!(package["status"]["buildstatus"], "none");
    ensure_eq!(condition(&package, "BuildSucceeded")["status"], "True");
    let trigger = tenant.reports(TRIGGER, "f", true, "RouteAdmitted").await?;
    ensure_eq!(condition(&trigger, "RouteAdmitted")["status"], "True");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn labelling_many_namespaces_at_once_disturbs_no_tenant() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let steady = cluster.tenant("steady").await?;
    let (function, pod) = steady.function("f").warm().await?;
    let crowd = try_join_all((0..scaled(12, 200)).map(|_| cluster.namespace("crowd"))).await?;
    let mut early = Vec::new();
    for namespace in crowd.iter().step_by(4) {
        namespace.pool(0).await?;
        early.push(namespace.function("f").apply().await?);
    }
    let restarts = cluster.restarts().await?;
    let traffic = function.traffic(20).await?;
    traffic.flows(5).await?;

    try_join_all(crowd.iter().map(|namespace| namespace.label())).await?;
    for namespace in &crowd {
        namespace.ready().await?;
    }
    for function in &early {
        function.routed().await?;
    }
    early[0].serves().await?;

    traffic.stop().await?.expect_no_failure()?;
    ensure_eq!(function.pods().await?, [pod]);
    ensure_eq!(cluster.restarts().await?, restarts);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_refused_onboarding_is_visible_and_heals() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.namespace("refused").await?;
    tenant.refuse_accounts("create", "no accounts today").await?;
    tenant.label().await?;

    let condition = tenant.unready("no accounts today").await?;
    ensure_eq!(condition["reason"], "Failed");
    ensure!(condition["message"].to_string().contains("service-accounts"), "{condition}");
    tenant.has_event("TenantFailed").await?;

    tenant.stop_refusing().await?;
    tenant.ready().await?;
    tenant.get(SERVICE_ACCOUNT, "fission-fetcher").await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn the_hello_example_serves() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("hello").await?;
    run(&format!("kubectl apply --namespace {} -f examples/hello.yaml", tenant.name)).await?;
    tenant.reports(FUNCTION, "hello", true, "Available").await?;
    let call = || Call::get(cluster.router, "/hello?name=tests");
    cluster.routers_answer(|| call().method("DELETE"), 405).await?;

    let answer = call().send().await?;
    ensure_eq!(answer.expect_status(200)?.text(), format!("Hello, tests, from {}!\n", tenant.name));
    Ok(())
}
