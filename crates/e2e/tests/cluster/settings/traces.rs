//! Traces and logs.

use anyhow::{Context, Result, ensure};
use e2e::{
    Cluster, Collector, Component, HOME,
    api::{SECRET, text},
    command::run,
    ensure_eq, eventually, hex,
};
use serde_json::{Value, json};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";
const CONFIDENTIAL: &str = "confidential-7f3a";

#[tokio::test]
#[ignore = "needs a cluster"]
async fn one_trace_shows_a_cold_start_and_the_logs_name_it_but_no_secret() -> Result<()> {
    let collector = Collector::start().await?;
    let values = json!({
        "logLevel": "debug",
        "openTelemetry": {"otlpCollectorEndpoint": collector.address, "tracesSamplingRate": 0},
    });
    let cluster = Cluster::with_values(values).await?;
    let tenant = cluster.tenant("traced").await?;
    tenant.apply(SECRET, "key", json!({"stringData": {"key": CONFIDENTIAL}})).await?;
    let secrets = json!({"secrets": [{"name": "key", "namespace": tenant.name}]});
    let function = tenant.function("f").spec(secrets).deploy().await?;
    let call = function.call().query("token", CONFIDENTIAL).header("authorization", CONFIDENTIAL);
    let call =
        call.header("traceparent", &format!("00-{TRACE}-{CALLER}-01")).header("tracestate", "a=b");
    let echo = call.header("x-fission-request-id", "the-request").echo().await?;

    let spans = eventually("the spans", async || {
        let spans = collector.spans_of(TRACE);
        let names: Vec<_> = spans.iter().map(|span| &*span.name).collect();
        ensure_eq!(names, ["call", "queue", "turn", "claim", "start", "fetch", "load", "run"]);
        Ok(spans)
    })
    .await?;
    let [call, queue, .., run_span] = &spans[..] else { anyhow::bail!("too few spans") };
    ensure_eq!(hex(&call.parent_span_id), CALLER);
    for span in &spans[1..] {
        let parent = if span == queue || span == run_span { call } else { queue };
        ensure_eq!(span.parent_span_id, parent.span_id);
    }
    ensure_eq!(echo.header("traceparent"), format!("00-{TRACE}-{}-01", hex(&run_span.span_id)));
    ensure_eq!(echo.header("tracestate"), "a=b");

    let mut log = run(&format!("kubectl logs -n {} {} -c fetcher", tenant.name, echo.pod)).await?;
    for component in Component::ALL {
        for pod in cluster.pods(component).await? {
            log += &run(&format!("kubectl logs -n {HOME} {}", pod.name)).await?;
        }
    }
    let lines = log.lines().map(|line| serde_json::from_str(line).with_context(|| line.to_owned()));
    let lines: Vec<Value> = lines.collect::<Result<_>>()?;
    let line = lines
        .iter()
        .find(|line| line["request_id"] == "the-request")
        .context("the call is not logged")?;
    ensure_eq!((text(&line["tenant"]), text(&line["function"])), (&*tenant.name, "f"));

    let stored = tenant.get(SECRET, "key").await?;
    // A service account's token starts with the last.
    for secret in [CONFIDENTIAL, text(&stored["data"]["key"]), "eyJhbGci"] {
        let leak = log.lines().find(|line| line.contains(secret));
        ensure!(leak.is_none(), "the log holds {leak:?}");
    }
    Ok(())
}
