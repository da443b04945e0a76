use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use e2e::api::{FUNCTION, text};
use e2e::{Cluster, Witness, ensure_eq, scaled, sha256};
use futures::future::try_join_all;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_function_gets_fissions_headers_over_a_kept_alive_connection() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("headers").await?;
    let function = tenant.function("f").deploy().await?;
    let uid = text(&tenant.get(FUNCTION, "f").await?["metadata"]["uid"]).to_owned();

    let call = function.call().query("status", 200).header("host", "caller.test");
    let call = call.header("x-fission-request-id", "abc").header("authorization", "Basic e30=");
    let answer = call.header("x-fission-function-name", "another").post("hello").send().await?;
    let echo = answer.echo()?;
    ensure_eq!((echo.method.as_str(), &echo.body_sha256), ("POST", &sha256(b"hello")));
    for (name, value) in [
        ("x-fission-function-name", "f"),
        ("x-fission-function-namespace", &tenant.name),
        ("x-fission-function-uid", &uid),
        ("x-fission-full-url", &format!("{}?status=200", function.path)),
        ("x-fission-request-id", "abc"),
        ("x-forwarded-host", "caller.test"),
        ("authorization", "Basic e30="),
    ] {
        ensure_eq!((name, echo.header(name)), (name, value));
    }
    for name in ["x-fission-function-resourceversion", "x-forwarded-for"] {
        ensure!(!echo.header(name).is_empty(), "no {name} in {:?}", echo.headers);
    }
    ensure_eq!(answer.header("x-fission-request-id"), "abc");

    let own_error = function.call().query("status", 503).send().await?;
    ensure_eq!(own_error.expect_status(503)?.header("x-fission-component"), "");

    let (router, mut ports) = (cluster.routers().await?[0], BTreeSet::new());
    for _ in 0..20 {
        ports.insert(function.call().to(router).echo().await?.peer_port);
    }
    ensure!(ports.len() <= 3, "20 calls in a row came from the ports {ports:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn time_outs_and_full_functions_give_fissions_error_bodies() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("errors").await?;
    let spec = json!({"functionTimeout": 2, "requestsPerPod": 1});
    let function = tenant.function("f").spec(spec).deploy().await?;
    function.heals().await?;

    // The one slot cannot take all eight within the two seconds that each may wait.
    let calls = (0..8).map(|_| function.call().query("sleep", 700).send());
    let answers = try_join_all(calls).await?;
    let statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    ensure!(statuses.contains(&200) && statuses.contains(&429), "{statuses:?}");
    for answer in answers.iter().filter(|answer| answer.status != 200) {
        answer.expect_failure(429, "executor", "capacity_exceeded")?;
    }

    let witness = Witness::start().await?;
    let answer = witness.watch(function.call(), "slow").query("hold", true).send().await?;
    answer.expect_failure(504, "timeout", "function_timeout")?;
    ensure_eq!(witness.runs("slow").len(), 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn bodies_stream_in_both_directions() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("stream").await?;
    let spec = json!({"requestsPerPod": 1, "functionTimeout": 120});
    let (function, _) = tenant.function("f").spec(spec).warm().await?;

    // Each line is sent only after the one before has come back.
    let (lines, mut queue) = mpsc::channel::<Result<&str, Infallible>>(1);
    let body = Body::from_stream(futures::stream::poll_fn(move |cx| queue.poll_recv(cx)));
    lines.send(Ok("one\n")).await?;
    let mut echoed = function.call().query("echo", true).post(body).open().await?.into_body();
    expect_next(&mut echoed, "one\n").await?;
    lines.send(Ok("two\n")).await?;
    expect_next(&mut echoed, "two\n").await?;
    drop(lines);
    ensure_eq!(echoed.collect().await?.to_bytes().len(), 0);

    // This stream would outlast the test. Hanging up must free the only slot.
    let mut events = function.call().query("events", 100_000).open().await?.into_body();
    expect_next(&mut events, "data: 0\n\ndata: 1\n\n").await?;
    drop(events);

    let size = scaled(8 << 20, 128 << 20);
    let upload = vec![7; size];
    let echo = function.call().post(upload.clone()).echo().await?;
    ensure_eq!((echo.body_length, echo.body_sha256), (size, sha256(&upload)));
    let download = function.call().query("bytes", size).send().await?;
    ensure_eq!(download.expect_status(200)?.body.len(), size);
    Ok(())
}

async fn expect_next(body: &mut Incoming, expected: &str) -> Result<()> {
    let mut received = String::new();
    while received.len() < expected.len() {
        let frame = timeout(Duration::from_secs(30), body.frame()).await.ok().flatten();
        let frame = frame.with_context(|| format!("only {received:?} came of {expected:?}"))??;
        received += str::from_utf8(frame.data_ref().context("trailers came")?)?;
    }
    ensure!(received.starts_with(expected), "{received:?} came in place of {expected:?}");
    Ok(())
}
