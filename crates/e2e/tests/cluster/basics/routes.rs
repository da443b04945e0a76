use anyhow::{Result, ensure};
use e2e::api::{FUNCTION, TRIGGER};
use e2e::{Call, Cluster, ensure_eq};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn exact_prefix_and_template_paths_match_as_in_fission() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("paths").await?;
    let base = format!("/{}", tenant.name);
    let triggers = [
        json!({"relativeurl": format!("{base}/exact")}),
        json!({"prefix": format!("{base}/cut")}),
        json!({"prefix": format!("{base}/kept"), "keepPrefix": true}),
        json!({"relativeurl": format!("{base}/users/{{name}}/{{id:[0-9]+}}")}),
    ];
    for (number, fields) in triggers.into_iter().enumerate() {
        tenant.trigger(&format!("t{number}"), "f", fields).await?;
    }
    // Its own trigger comes last, so a router that has that one has them all.
    tenant.function("f").deploy().await?;
    let get = |path: &str| Call::get(cluster.router, &format!("{base}{path}"));

    ensure_eq!(get("/exact?a=1").echo().await?.target, "/?a=1");
    ensure_eq!(get("/cut").echo().await?.target, "/");
    ensure_eq!(get("/cut/a%20b/c?d").echo().await?.target, "/a%20b/c?d");
    ensure_eq!(get("/kept/a").echo().await?.target, format!("{base}/kept/a"));
    let echo = get("/users/ada%20l/42").echo().await?;
    ensure_eq!(echo.header("x-fission-params-name"), "ada l");
    ensure_eq!(echo.header("x-fission-params-id"), "42");
    for unrouted in ["/exact/", "/exact/more", "/cutlery", "/users/ada/x", "/users/42"] {
        get(unrouted).send().await?.expect_status(404)?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn methods_and_hosts_choose_between_functions() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("choose").await?;
    let (path, host) = (format!("/{}/shared", tenant.name), format!("{}.test", tenant.name));
    tenant.trigger("get", "a", json!({"relativeurl": path, "methods": ["GET"]})).await?;
    tenant.trigger("put", "b", json!({"relativeurl": path, "methods": ["PUT"]})).await?;
    tenant.trigger("host", "b", json!({"relativeurl": path, "host": host})).await?;
    let (a, b) = (tenant.function("a").deploy().await?, tenant.function("b").deploy().await?);
    let call = || Call::get(cluster.router, &path);

    ensure_eq!(call().echo().await?.code, a.code);
    ensure_eq!(call().method("PUT").echo().await?.code, b.code);
    call().method("POST").send().await?.expect_status(405)?;
    ensure_eq!(call().header("host", &host).echo().await?.code, b.code);
    let loud_host = format!("{}:80", host.to_uppercase());
    ensure_eq!(call().header("host", &loud_host).echo().await?.code, b.code);
    ensure_eq!(call().header("host", "other.test").echo().await?.code, a.code);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_trigger_says_why_it_is_not_admitted_and_heals() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("admit").await?;
    let path = format!("/{}/wanted", tenant.name);
    tenant.trigger("first", "f", json!({"relativeurl": path})).await?;
    let trigger = tenant.reports(TRIGGER, "first", false, "FunctionNotFound").await?;
    ensure!(trigger["status"].to_string().contains("RouteAdmitted"), "{trigger}");
    Call::get(cluster.router, &path).send().await?.expect_status(404)?;

    let function = tenant.function("f").deploy().await?;
    tenant.reports(TRIGGER, "first", true, "RouteAdmitted").await?;
    tenant.trigger("second", "f", json!({"relativeurl": path})).await?;
    tenant.reports(TRIGGER, "second", false, "RouteConflict").await?;
    tenant.delete(TRIGGER, "first").await?;
    tenant.reports(TRIGGER, "second", true, "RouteAdmitted").await?;

    tenant.delete(FUNCTION, "f").await?;
    function.unrouted().await?;
    Ok(())
}
