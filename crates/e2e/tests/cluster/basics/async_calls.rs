use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use e2e::api::{FUNCTION, text};
use e2e::{Call, Cluster, FAIL_TO_LOAD, Inbox, ensure_eq, eventually};
use futures::future::try_join_all;
use serde_json::{Value, json};

fn invocation(fields: Value) -> Value {
    json!({ "invocation": fields })
}

fn to_function(name: &str) -> Value {
    json!({"function": {"type": "name", "name": name}})
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_async_call_keeps_its_path_and_headers_and_leaves_a_result() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let tenant = cluster.tenant("async").await?;
    let (function, api) =
        (inbox.function(&tenant, "f").deploy().await?, tenant.tenant_api().await?);
    let path = format!("{}/orders/7?rush=1", function.path);
    let call = Call::get(cluster.router, &path).post("order").header("content-type", "a/b");
    let call = call.header("x-shop", "north").header("authorization", "Bearer secret");
    let id = call.header("x-fission-invocation-attempt", "9").enqueue().await?;

    let run = inbox.calls("f", 1).await?.remove(0);
    ensure_eq!(
        (run.method.as_str(), &*run.target, &*run.text()),
        ("POST", "/orders/7?rush=1", "order")
    );
    for (name, value) in [
        ("content-type", "a/b"),
        ("x-shop", "north"),
        ("authorization", ""),
        ("x-fission-invoke-mode", ""),
        ("x-fission-full-url", &path),
        ("x-fission-invocation-id", &id),
        ("x-fission-invocation-attempt", "1"),
        ("x-fission-invocation-depth", "0"),
        ("ce-specversion", "1.0"),
        ("ce-id", &id),
        ("ce-type", "io.fissile.call"),
        ("ce-source", &format!("/namespaces/{}/functions/f", tenant.name)),
    ] {
        ensure_eq!((name, run.header(name)), (name, value));
    }
    let ended = api.reaches(&id, "succeeded").await?;
    ensure_eq!(
        (&ended["attempts"], &ended["response"]["body"]),
        (&json!(1), &json!("cmU6IG9yZGVy"))
    );

    // The trigger can ask for it too, and a synchronous caller cannot pass for a delivery.
    let template = format!("/{}/jobs/{{job}}", tenant.name);
    tenant
        .trigger("jobs", "f", json!({"relativeurl": template, "invocationMode": "async"}))
        .await?;
    let job = || Call::get(cluster.router, &template.replace("{job}", "42"));
    cluster.routers_answer(|| job().method("DELETE"), 405).await?;
    job().header("x-fission-invoke-mode", "sync").send().await?.invocation_id()?;
    ensure_eq!(inbox.calls("f", 2).await?[1].header("x-fission-params-job"), "42");
    function.call().header("x-fission-invocation-id", &id).send().await?.expect_status(200)?;
    ensure_eq!(inbox.of("f")[2].header("x-fission-invocation-id"), "");

    let asked = Instant::now();
    let delayed = function.call().header("x-fissile-delay", "2s").enqueue().await?;
    api.reaches(&delayed, "succeeded").await?;
    ensure!(inbox.of("f")[3].at - asked >= Duration::from_millis(1999), "it ran early");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn failures_are_retried_and_end_in_a_destination_and_a_dead_letter() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let tenant = cluster.tenant("retries").await?;
    let retry = json!({"maxAttempts": 5, "backoffBase": "50ms", "jitter": false});
    let policy =
        json!({"retry": retry, "onSuccess": to_function("done"), "onFailure": to_function("done")});
    let function = inbox.function(&tenant, "f").spec(invocation(policy)).deploy().await?;
    tenant.why_names("f", ["destination", "FunctionNotFound", "create it"]).await?;
    let (_done, api) =
        (inbox.function(&tenant, "done").deploy().await?, tenant.tenant_api().await?);
    ensure_eq!(tenant.why("done").await?.0, 0);
    inbox.answer(|call| call.text().parse().ok().or(Some(200)));

    let id = function.call().post("500").enqueue().await?;
    let dead = api.reaches(&id, "dead").await?;
    ensure_eq!(
        (text(&dead["reason"]), &dead["envelope"]["body"]),
        ("RetriesExhausted", &json!("NTAw"))
    );
    let runs = inbox.of("f");
    let attempts: Vec<_> =
        runs.iter().map(|run| run.header("x-fission-invocation-attempt")).collect();
    ensure_eq!(attempts, ["1", "2", "3", "4", "5"]);
    ensure!(runs[4].at - runs[3].at >= Duration::from_millis(390), "it did not back off");
    let context = &inbox.calls("done", 1).await?[0].json()["requestContext"];
    ensure_eq!(
        (text(&context["condition"]), text(&context["invocationId"])),
        ("RetriesExhausted", &*id)
    );

    let refused = function.call().post("422").enqueue().await?;
    ensure_eq!(api.reaches(&refused, "dead").await?["attempts"], 1);
    ensure_eq!(inbox.calls("done", 2).await?[1].json()["requestContext"]["condition"], "Http4xx");

    // A 429 uses up no attempt.
    let throttled = function.call().post("429").enqueue().await?;
    inbox.calls("f", 6 + 6).await?;
    ensure_eq!(api.look_up(&throttled).await?["attempts"], 0);
    inbox.answer(|_| Some(200));
    ensure_eq!(api.reaches(&throttled, "succeeded").await?["attempts"], 1);
    let record = &inbox.calls("done", 3).await?[2];
    ensure_eq!(
        (record.header("x-fission-invocation-depth"), &record.json()["responseContext"]),
        ("1", &json!({"statusCode": 200}))
    );
    api.dead_letters(2).await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_call_that_reaches_no_pod_expires_and_a_redrive_gives_it_a_new_age() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("expiry").await?;
    let spec = invocation(json!({"maxAge": "3s", "retry": {"maxAttempts": 1}}));
    let broken = tenant.function("f").code(FAIL_TO_LOAD).spec(spec.clone()).deploy().await?;
    let (api, id) = (tenant.tenant_api().await?, broken.call().enqueue().await?);
    let dead = api.reaches(&id, "dead").await?;
    ensure_eq!((text(&dead["reason"]), &dead["attempts"]), ("EventAgeExceeded", &json!(0)));
    ensure_eq!(dead["error"], "specialization_failed");

    tenant.function("f").spec(spec).apply().await?.heals().await?;
    let redrive = api.call("/dead-letters/redrive").post(json!({"ids": [id]}).to_string());
    ensure_eq!(redrive.send().await?.json(), json!({"count": 1}));
    api.reaches(&id, "succeeded").await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_loop_of_destinations_stops_at_depth_three() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let tenant = cluster.tenant("loop").await?;
    let spec = invocation(json!({"onSuccess": to_function("f")}));
    inbox.function(&tenant, "f").spec(spec).deploy().await?.call().enqueue().await?;
    let stopped = tenant.tenant_api().await?.dead_letters(1).await?.remove(0);
    ensure_eq!((text(&stopped["reason"]), &stopped["depth"]), ("DepthExceeded", &json!(4)));
    ensure_eq!(inbox.of("f").len(), 4);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn tenants_share_no_dedup_key_no_quota_and_no_slow_call() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let (a, b) = tokio::try_join!(cluster.tenant("full"), cluster.tenant("neighbour"))?;
    let (slow, quick) = tokio::try_join!(
        inbox.function(&a, "slow").deploy(),
        inbox.function(&b, "quick").deploy()
    )?;
    a.set_policy(json!({"queuedEvents": 40, "queuedEventBytes": "1100Ki"})).await?;
    inbox.answer(|call| (call.text() != "hold").then_some(200));
    let keyed = |function: &e2e::Function, body| {
        function.call().post(body).header("x-fission-dedup-key", "k").enqueue()
    };
    let first = keyed(&slow, "hold").await?;
    ensure_eq!(keyed(&slow, "again").await?, first);
    let (of_a, of_b) = (a.tenant_api().await?, b.tenant_api().await?);
    of_b.reaches(&keyed(&quick, "x").await?, "succeeded").await?;
    of_b.call(&format!("/invocations/{first}")).send().await?.expect_status(404)?;
    // A call that hangs does not hold back the next one of the same function.
    of_a.reaches(&first, "running").await?;
    of_a.reaches(&slow.call().enqueue().await?, "succeeded").await?;

    let large = |bytes| {
        slow.call().post(vec![b'x'; bytes]).header("x-fissile-delay", "1h").asynchronous().send()
    };
    large((1 << 20) + 1).await?.expect_failure(413, "router", "payload_too_large")?;
    large(1 << 20).await?.invocation_id()?;
    ensure_eq!(large(1 << 20).await?.expect_status(429)?.json()["limit"], "queuedEventBytes");
    let held = try_join_all((0..38).map(|_| slow.call().post("hold").enqueue())).await?;
    let refused = slow.call().asynchronous().send().await?;
    refused.expect_failure(429, "router", "tenant_limit_reached")?;
    ensure_eq!(
        (text(&refused.json()["limit"]), refused.header("retry-after")),
        ("queuedEvents", "1")
    );
    a.at_limit("queuedEvents", true).await?;
    of_b.reaches(&quick.call().enqueue().await?, "succeeded").await?;

    inbox.answer(|_| Some(200));
    slow.call().send().await?.expect_status(200)?;
    try_join_all(held.iter().map(|id| of_a.reaches(id, "succeeded"))).await?;
    a.at_limit("queuedEvents", false).await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn calls_wait_through_unlabelling_and_suspension_and_die_with_the_namespace() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let tenant = cluster.tenant("paused").await?;
    let (function, api) =
        (inbox.function(&tenant, "f").deploy().await?, tenant.tenant_api().await?);
    inbox.answer(|_| Some(429));
    let id = function.call().enqueue().await?;
    let later = function.call().header("x-fissile-delay", "1h").enqueue().await?;
    tenant.set_policy(json!({"suspended": true})).await?;
    function.call().asynchronous().send().await?.expect_failure(
        403,
        "router",
        "tenant_suspended",
    )?;
    tenant.unlabel().await?;
    tenant.offboarded().await?;
    function.unrouted().await?;
    let refused = api.call("/dead-letters").send().await?;
    ensure!([401, 403].contains(&refused.status), "{refused}");

    inbox.answer(|_| Some(200));
    tenant.set_policy(json!({})).await?;
    tenant.label().await?;
    tenant.ready().await?;
    let api = tenant.tenant_api().await?;
    ensure_eq!(api.reaches(&id, "succeeded").await?["attempts"], 1);

    tenant.start_deleting().await?;
    tenant.deleted().await?;
    tenant.create().await?;
    tenant.label().await?;
    tenant.ready().await?;
    let old = api.call(&format!("/invocations/{later}")).send().await?;
    ensure!([401, 403].contains(&old.status), "{old}");
    let new = tenant.tenant_api().await?.call(&format!("/invocations/{later}")).send().await?;
    new.expect_status(404).map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_bad_invocation_is_refused_by_field() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("bad-invocation").await?;
    let both = json!({"function": {"name": "g"}, "topic": {"topic": "t"}});
    for (fields, cause) in [
        (json!({"maxAge": "30"}), "spec.invocation.maxAge: "),
        (json!({"maxAge": "169h"}), "spec.invocation.maxAge: "),
        (json!({"retry": {"backoffCap": "soon"}}), "spec.invocation.retry.backoffCap: "),
        (json!({"retry": {"maxAttempts": -1}}), "maxAttempts: must not be negative"),
        (json!({"onSuccess": both}), "onSuccess: needs either function or topic"),
        (json!({"onFailure": {"topic": {"topic": "a b"}}}), "is not a valid topic"),
        (
            json!({"onFailure": {"topic": {"topic": "t", "messageQueueType": "kafka"}}}),
            "must be statestore",
        ),
    ] {
        eventually(cause, async || {
            let refusal = tenant.function("f").spec(invocation(fields.clone())).apply().await.err();
            ensure!(format!("{refusal:?}").contains(cause), "{refusal:?}");
            Ok(())
        })
        .await?;
    }
    // Admission cannot add up days.
    tenant.function("f").spec(invocation(json!({"maxAge": "8d"}))).apply().await?;
    tenant.reports(FUNCTION, "f", false, "InvalidSpec").await?;
    let drop_field = r#"patch function f --type merge -p {"spec":{"invocation":null}}"#;
    let warning =
        e2e::command::warnings(&format!("kubectl -n {} {drop_field}", tenant.name)).await?;
    ensure!(warning.contains("this update removes spec.invocation"), "{warning}");
    Ok(())
}
