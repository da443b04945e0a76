use anyhow::{Result, ensure};
use e2e::api::{TOPIC_READER, items, text};
use e2e::{Call, Cluster, Executor, Inbox, TENANT_API_AUDIENCE, ensure_eq, eventually};
use serde_json::{Value, json};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_function_calls_and_publishes_through_its_url_and_can_do_no_more() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let (tenant, other) = tokio::try_join!(cluster.tenant("caller"), cluster.tenant("other"))?;
    tokio::try_join!(
        inbox.function(&tenant, "callee").deploy(),
        other.function("foreign").deploy()
    )?;
    let reader = json!({"messageQueueType": "statestore", "topic": "t", "functionref": {"type": "name", "name": "callee"}});
    tenant.apply(TOPIC_READER, "t", json!({"spec": reader})).await?;
    tenant.reports(TOPIC_READER, "t", true, "Subscribed").await?;

    for executor in [Executor::Poolmgr, Executor::Newdeploy] {
        let caller = tenant.function(executor.name()).on(executor).deploy().await?;
        let ask = |path: &str| caller.call().query("forward", path).post("hi");
        inbox.take();
        ensure_eq!(ask("/functions/callee/a").send().await?.expect_status(200)?.text(), "re: hi");
        let run = inbox.take().remove(0);
        ensure_eq!((&*run.target, run.header("x-fissile-token")), ("/a", ""));

        ask("/functions/callee")
            .header("forward-x-fission-invoke-mode", "async")
            .send()
            .await?
            .invocation_id()?;
        ensure_eq!(inbox.calls("callee", 1).await?[0].header("ce-type"), "io.fissile.call");
        let deep =
            |depth| ask("/topics/t").header("forward-x-fission-invocation-depth", depth).send();
        deep("15").await?.expect_status(202)?;
        ensure_eq!(inbox.calls("callee", 2).await?[1].header("x-fission-invocation-depth"), "16");
        for (answer, status) in [
            (deep("16").await?, 508),
            (ask("/functions/foreign").send().await?, 404),
            (ask(&format!("/functions/../{}/foreign", other.name)).send().await?, 404),
            (ask("/dead-letters/purge").send().await?, 403),
            (ask("/dead-letters").method("GET").send().await?, 403),
        ] {
            ensure!(answer.expect_status(status)?.json()["message"].is_string(), "{answer}");
        }
    }

    let api = tenant.tenant_api().await?;
    let outside = cluster.namespace("outside").await?;
    outside.apply(e2e::api::SERVICE_ACCOUNT, "fissile-client", json!({})).await?;
    for (token, status) in [
        (String::new(), 401),
        (tenant.token("fissile-client", "storagesvc").await?, 401),
        (outside.token("fissile-client", TENANT_API_AUDIENCE).await?, 403),
        (tenant.token("fissile-viewer", TENANT_API_AUDIENCE).await?, 403),
        (other.token("fissile-client", TENANT_API_AUDIENCE).await?, 404),
    ] {
        api.with_token(&token).call("/functions/callee").send().await?.expect_status(status)?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_plugin_works_with_a_tenants_roles_alone() -> Result<()> {
    let (cluster, inbox) = (Cluster::shared().await?, Inbox::start().await?);
    let (tenant, other) = tokio::try_join!(cluster.tenant("roles"), cluster.tenant("bystander"))?;
    let (_own, foreign) = tokio::try_join!(
        inbox.function(&tenant, "f").deploy(),
        inbox.function(&other, "g").deploy()
    )?;
    tokio::try_join!(tenant.grant("edit"), tenant.grant("view"))?;
    inbox.answer(|call| Some(if call.text() == "bad" { 400 } else { 200 }));
    let run = async |level, arguments: &str, expected| {
        let (code, [stdout, stderr]) =
            tenant.kubectl_as(level, &format!("fissile {arguments}")).await?;
        ensure!(code == expected, "`{arguments}` exited with {code}: {stdout}{stderr}");
        Ok(if expected == 0 { stdout.trim().to_owned() } else { stderr })
    };

    ensure_eq!(run("edit", "invoke f -d {} -X put --path /a?b=c", 0).await?, "re: {}");
    let call = &inbox.of("f")[0];
    ensure_eq!(
        (call.method.as_str(), &*call.target, call.header("content-type")),
        ("PUT", "/a?b=c", "application/json")
    );
    for (level, arguments, code, cause) in [
        ("edit", "invoke f -d bad", 1, "400 Bad Request"),
        ("edit", "invoke g", 2, "there is no Function g"),
        ("edit", "invoke f --async --delay soon", 2, "X-Fissile-Delay"),
        ("edit", "publish unread -d x", 1, "No MessageQueueTrigger reads"),
        ("edit", "invocation 123", 2, "32 hex digits"),
        ("view", "invoke f", 2, "fissile-tenant-edit"),
        ("view", "dlq purge --all", 2, "fissile-tenant-edit"),
    ] {
        let error = run(level, arguments, code).await?;
        ensure!(error.contains(cause), "`{arguments}`: {error}");
    }

    let good = run("edit", "invoke f --async -d good --dedup-key café -H x-shop:café", 0).await?;
    ensure!(run("view", &format!("invocation {good} --wait 1m"), 0).await?.contains("re: good"));
    let ids = [
        run("edit", "invoke f --async -d bad", 0).await?,
        run("edit", "invoke f --async -d bad", 0).await?,
    ];
    foreign.call().post("bad").enqueue().await?;
    let (api, others) = (tenant.tenant_api().await?, other.tenant_api().await?);
    tokio::try_join!(api.dead_letters(2), others.dead_letters(1))?;
    let listed: Value = serde_json::from_str(&run("view", "dlq list -o json", 0).await?)?;
    ensure!(
        items(&listed["items"]).iter().all(|it| ids.contains(&text(&it["id"]).to_owned())),
        "{listed}"
    );
    ensure!(run("view", &format!("dlq show {}", ids[0]), 0).await?.contains("Http4xx"));

    inbox.answer(|_| Some(200));
    ensure_eq!(run("edit", &format!("dlq redrive {}", ids[0]), 0).await?, "Redriven: 1");
    api.reaches(&ids[0], "succeeded").await?;
    for verb in ["show", "purge"] {
        run("edit", &format!("dlq {verb} {}", ids[0]), 1).await?;
    }
    ensure_eq!(run("edit", "dlq purge --all", 0).await?, "Purged: 1");
    others.dead_letters(1).await?;

    // Fission's own paths, for a caller with the install's key or a port-forward.
    let internal = cluster.leader(e2e::Component::Router).await?.address(8889)?;
    let list = format!("/v1/async/dlq/list?namespace={}", other.name);
    Call::get(internal, &list).send().await?.expect_status(401)?;
    let forward = format!("kubectl port-forward -n {} service/router-internal :8889", e2e::HOME);
    let mut forward = e2e::command::Running::start(&forward)?;
    let address = forward.next_line().await?.split(' ').nth(2).unwrap_or_default().parse()?;
    ensure_eq!(Call::get(address, &list).send().await?.json()["messages"][0]["function"], "g");
    let purge = Call::get(address, "/v1/async/dlq/purge").post(r#"{"all": true}"#);
    purge.send().await?.expect_status(400).map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn in_the_example_an_order_starts_a_background_job() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("orders").await?;
    tenant.grant("edit").await?;
    let (code, output) =
        tenant.kubectl_as("edit", "apply --warnings-as-errors -f examples/orders.yaml").await?;
    ensure!(code == 0, "{output:?}");
    let answer = eventually("the order to be taken", async || {
        let answer = Call::get(cluster.router, "/orders")
            .post(r#"{"item": "tea", "count": 2}"#)
            .send()
            .await?;
        Ok(answer.expect_status(202)?.json())
    });
    let job = text(&answer.await?["job"]).to_owned();
    let (code, [result, _]) =
        tenant.kubectl_as("edit", &format!("fissile invocation {job} --wait 1m")).await?;
    ensure!(code == 0 && result.contains("Shipped 2 x tea"), "{result}");
    Ok(())
}
