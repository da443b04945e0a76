//! The router's TLS port.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use e2e::api::{POD, SECRET, items, text};
use e2e::command::{run, run_with_input};
use e2e::{
    Certificate, Cluster, Component, Echo, Prometheus, ensure_eq, eventually, render, unique,
};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::json;

use super::{AUTHORITY, install};

/// A change to a pod has the kubelet update its volumes now, and not in up to a minute.
async fn nudge(cluster: &Cluster) -> Result<()> {
    for pod in cluster.pods(Component::Router).await? {
        let patch = json!({"metadata": {"annotations": {"e2e/nudge": unique("nudge")}}});
        cluster.home.patch(POD, &pod.name, patch).await?;
    }
    Ok(())
}

async fn serves(cluster: &Cluster, host: &str, certificate: &Certificate) -> Result<()> {
    eventually(&format!("the certificate for {host}"), async || {
        nudge(cluster).await?;
        for router in cluster.routers().await? {
            let stream = AUTHORITY.connect(SocketAddr::new(router.ip(), 8443), host).await?;
            let chain = stream.get_ref().1.peer_certificates().context("no certificate")?;
            ensure!(chain[0] == certificate.der, "another is served");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn certificates_are_chosen_by_name_and_renewed_with_no_restart() -> Result<()> {
    let cluster = install().await?;
    let (tenant, restarts) = (cluster.tenant("tls").await?, cluster.restarts().await?);
    let (function, _) = tenant.function("f").warm().await?;
    let (wildcard, shop) =
        (AUTHORITY.issue("*.example.test")?, AUTHORITY.issue("shop.example.test")?);
    cluster.home.apply(SECRET, "wildcard", wildcard.secret()).await?;
    cluster.home.apply(SECRET, "shop", shop.secret()).await?;
    serves(&cluster, "shop.example.test", &shop).await?;
    serves(&cluster, "Other.example.test", &wildcard).await?;

    let (authority, service) = (tempfile::NamedTempFile::new()?, cluster.router.ip());
    std::fs::write(&authority, AUTHORITY.pem())?;
    for (option, version) in [("--http2", "2"), ("--http1.1", "1.1")] {
        let output = run(&format!(
            "curl -sS --noproxy * --cacert {} --resolve shop.example.test:443:{service} {option} \
             --write-out |%{{http_version}} https://shop.example.test{}",
            authority.path().display(),
            function.path
        ))
        .await?;
        let (echo, used) = output.rsplit_once('|').context("no version")?;
        let echo: Echo = serde_json::from_str(echo).context(output.clone())?;
        ensure_eq!((used, echo.header("x-forwarded-proto")), (version, "https"));
    }

    tenant.grant("edit").await?;
    for (scheme, host) in [("https", "shop.example.test"), ("http", "a.b.example.test")] {
        let url = tenant
            .plugin_as(
                "edit",
                &format!("deploy hosted --env test --code LICENSE --route /hosted --host {host}"),
            )
            .await?;
        ensure_eq!(url, format!("{scheme}://{host}/hosted"));
    }

    let limited = tenant.function("limited").deploy().await?;
    limited.protect(json!({"maxBodyBytes": 1})).await?;
    let upload = format!(
        "curl -sS --noproxy * --cacert {} --resolve shop.example.test:443:{service} --http2 \
         --data-binary @- https://shop.example.test{}",
        authority.path().display(),
        limited.path
    );
    ensure!(run_with_input(&upload, &"x".repeat(200_000)).await?.contains("payload_too_large"));

    let stream = AUTHORITY.connect(SocketAddr::new(service, 443), "shop.example.test").await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request =
        http::Request::post(format!("{}?echo", function.path)).header("host", "shop.example.test");
    let (upload, rest) = futures::channel::mpsc::unbounded::<Result<&str>>();
    upload.unbounded_send(Ok("before "))?;
    let in_flight = sender.send_request(request.body(axum::body::Body::from_stream(rest))?).await?;
    let renewed = AUTHORITY.issue("shop.example.test")?;
    cluster.home.apply(SECRET, "shop", renewed.secret()).await?;
    serves(&cluster, "shop.example.test", &renewed).await?;
    upload.unbounded_send(Ok("after"))?;
    drop(upload);
    ensure_eq!(in_flight.into_body().collect().await?.to_bytes(), "before after");

    let mismatched =
        Certificate { key_pem: wildcard.key_pem, ..AUTHORITY.issue("shop.example.test")? };
    cluster.home.apply(SECRET, "shop", mismatched.secret()).await?;
    eventually("the routers to report the bad Secret", async || {
        nudge(&cluster).await?;
        for router in cluster.pods(Component::Router).await? {
            ensure_eq!(router.metrics().await?.value("fissile_tls_secret_usable")?, 1);
        }
        Ok(())
    })
    .await?;
    serves(&cluster, "shop.example.test", &renewed).await?;
    ensure_eq!(cluster.restarts().await?, restarts);
    only_the_alert_for_a_bad_secret_is_due(&cluster).await
}

async fn only_the_alert_for_a_bad_secret_is_due(cluster: &Cluster) -> Result<()> {
    let on = json!({"enabled": true});
    let objects =
        render(&json!({"serviceMonitor": on, "prometheusRule": on}), "fissile-monitoring").await?;
    let spec = |kind: &str| {
        objects.iter().find(|it| it["kind"] == kind).map(|it| &it["spec"]).context("not rendered")
    };
    let rules = spec("PrometheusRule")?;
    let prometheus = Prometheus::start(cluster, spec("ServiceMonitor")?, rules).await?;
    let query = |name: &str| {
        let alert = items(&rules["groups"][0]["rules"]).iter().find(|it| it["alert"] == name);
        alert.map(|it| text(&it["expr"])).context("no such alert")
    };
    prometheus.finds(query("FissileCertificateUnusable")?, true).await?;
    let expiring = query("FissileCertificateExpiring")?;
    prometheus.finds(&expiring.replace('<', ">"), true).await?;
    prometheus.finds(expiring, false).await
}
