use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::api::{SECRET, TRIGGER, text};
use e2e::command::Running;
use e2e::{Call, Cluster, Component, HOME, ensure_eq, eventually, hex, sha256};
use hyper_util::rt::{TokioExecutor, TokioIo};
use ring::{hkdf, hmac};
use serde_json::{Value, json};
use tokio::net::TcpStream;

const ORIGIN: &str = "https://app.test";

#[tokio::test]
#[ignore = "needs a cluster"]
async fn weights_share_calls_and_every_router_keeps_one_precedence() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("weights").await?;
    let path = |rest: &str| format!("/{}/{rest}", tenant.name);
    let weights = json!({"type": "function-weights", "name": "", "functionweights": {"a": 1, "b": 1, "c": 0}});
    tenant
        .trigger("split", "", json!({"relativeurl": path("split"), "functionref": weights}))
        .await?;
    tenant.trigger("short", "a", json!({"prefix": path("p")})).await?;
    tenant.trigger("long", "b", json!({"prefix": path("p/q")})).await?;
    tenant.trigger("exact", "a", json!({"relativeurl": path("p/q/r")})).await?;
    let both = json!({"relativeurl": path("p/q/r"), "methods": ["GET", "PUT"]});
    tenant.trigger("later", "b", both).await?;
    let (a, b) = (tenant.function("a").deploy().await?, tenant.function("b").deploy().await?);
    tenant.function("c").deploy().await?;
    tokio::try_join!(a.check(), b.check())?;

    let mut codes = std::collections::BTreeSet::new();
    for _ in 0..40 {
        codes.insert(Call::get(cluster.router, &path("split")).echo().await?.code);
    }
    ensure_eq!(Vec::from_iter(&codes), [&a.code, &b.code]);
    tenant.reports(TRIGGER, "later", false, "RouteConflict").await?;
    for router in cluster.routers().await? {
        for (method, rest, code) in [
            ("GET", "p/x", &a.code),
            ("GET", "p/q/x", &b.code),
            ("GET", "p/q/r", &a.code),
            ("PUT", "p/q/r", &b.code),
        ] {
            ensure_eq!(Call::get(router, &path(rest)).method(method).echo().await?.code, *code);
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn browsers_and_http2_clients_are_served() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("cors").await?;
    let path = format!("/{}/web", tenant.name);
    let cors = json!({"allowOrigins": [ORIGIN], "maxAge": "10m"});
    tenant.trigger("web", "f", json!({"relativeurl": path, "corsConfig": cors})).await?;
    let cors = json!({"allowOrigins": ["app.test"]});
    tenant.trigger("bad", "f", json!({"relativeurl": path, "corsConfig": cors})).await?;
    tenant.function("f").deploy().await?;
    tenant.reports(TRIGGER, "bad", false, "InvalidCorsConfig").await?;

    let from = |origin| Call::get(cluster.router, &path).header("origin", origin);
    let preflight =
        |origin| from(origin).method("OPTIONS").header("access-control-request-method", "POST");
    let answer = preflight(ORIGIN).send().await?;
    ensure_eq!(answer.expect_status(204)?.header("access-control-max-age"), "600");
    preflight("https://other.test").send().await?.expect_status(403)?;
    for (origin, allowed) in [(ORIGIN, ORIGIN), ("https://other.test", "")] {
        let answer = from(origin).header("x-fission-timer-name", "forged").send().await?;
        ensure_eq!(answer.header("access-control-allow-origin"), allowed);
        ensure_eq!(answer.echo()?.header("x-fission-timer-name").len(), 0);
    }

    let io = TokioIo::new(TcpStream::connect(cluster.router).await?);
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), io).await?;
    tokio::spawn(connection);
    let request =
        http::Request::post(format!("http://h2.test{path}?echo")).body(Body::from("two"))?;
    let body = Body::new(sender.send_request(request).await?.into_body());
    ensure_eq!(axum::body::to_bytes(body, 1024).await?, "two");

    let version = Call::get(cluster.router, "/_version").send().await?;
    let version: Value = serde_json::from_slice(&version.expect_status(200)?.body)?;
    ensure!(text(&version["Build"]["Version"]).starts_with('v'), "{version}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_direct_call_needs_a_signature_or_a_port_forward() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("direct").await?;
    let function = tenant.function("f").deploy().await?;
    let path = format!("/fission-function/{}/f/sub?a=1", tenant.name);
    let router = cluster.leader(Component::Router).await?;
    let internal = router.address(8889)?;
    Call::get(cluster.router, &path).send().await?.expect_status(404)?;
    Call::get(internal, &path).send().await?.expect_status(401)?;

    let secret = cluster.home.get(SECRET, "fission-internal-auth").await?;
    let secret = BASE64_STANDARD.decode(text(&secret["data"]["secret"]))?;
    let master = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(&secret);
    let info = [&b"fission-internal-v1:router-internal"[..]];
    let key = hmac::Key::from(master.expand(&info, hmac::HMAC_SHA256).ok().context("no key")?);
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let signed = format!("POST\n{path}\n{}\n{}", sha256(b"hello"), now - now % 60);
    let post = |body: &'static str| {
        let call = Call::get(internal, &path).header("x-fission-auth-timestamp", &now.to_string());
        call.header("x-fission-auth-signature", &hex(hmac::sign(&key, signed.as_bytes())))
            .post(body)
    };
    post("other").send().await?.expect_status(401)?;
    let echo = post("hello").echo().await?;
    ensure_eq!((echo.target.as_str(), echo.body_length), ("/sub?a=1", 5));

    let line = format!("kubectl port-forward -n {HOME} --address 127.0.0.1 {} :8888", router.name);
    let mut forward = Running::start(&line)?;
    let line = forward.next_line().await?;
    let local = line.split(' ').find_map(|word| word.parse().ok()).context(line.clone())?;
    let echo = eventually("the forwarded call", async || Call::get(local, &path).echo().await);
    ensure_eq!(echo.await?.code, function.code);
    Ok(())
}
