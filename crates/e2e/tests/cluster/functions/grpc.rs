//! gRPC through the router, with a generated client and with grpcurl.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::command::{exit_and_output, run};
use e2e::greeter::{Message, greeter_client::GreeterClient};
use e2e::{Cluster, Executor, Function, Namespace, api_keys, ensure_eq, eventually};
use futures::{SinkExt, StreamExt, channel::mpsc, stream};
use serde_json::json;
use tonic::{Code, transport::Channel};

fn message(text: &str) -> Message {
    Message { text: text.to_owned() }
}

/// Routes the service on a host that no other test uses, and returns that host.
async fn route(
    cluster: &Cluster,
    tenant: &Namespace<'_>,
    function: &Function<'_>,
) -> Result<String> {
    let host = format!("{}.test", tenant.name);
    tenant
        .trigger(
            "grpc",
            &function.name,
            json!({"prefix": "/test.Greeter/", "host": host, "methods": ["POST"]}),
        )
        .await?;
    cluster
        .routers_answer(
            || e2e::Call::get(cluster.router, "/test.Greeter/Unary").header("host", &host),
            405,
        )
        .await?;
    Ok(host)
}

async fn connect(cluster: &Cluster, host: &str) -> Result<GreeterClient<Channel>> {
    let endpoint = Channel::from_shared(format!("http://{}", cluster.router))?;
    Ok(GreeterClient::new(endpoint.origin(format!("http://{host}").parse()?).connect().await?))
}

fn grpcurl(cluster: &Cluster, host: &str, options: &str, text: &str) -> String {
    let (data, router) = (json!({"text": text}), cluster.router);
    format!(
        "grpcurl -plaintext -proto crates/e2e/proto/greeter.proto -authority {host} {options} -d {data} {router} test.Greeter/Unary"
    )
}

e2e::test_on!(every_kind_of_call_works_from_zero_pods: poolmgr, container);

async fn every_kind_of_call_works_from_zero_pods(executor: Executor) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("grpc").await?;
    let function = tenant.function("f").on(executor).scale(0, 1).spec(json!({"idletimeout": 3}));
    let function = function.annotation("fissile.io/protocol", "h2c").deploy().await?;
    let mut client = connect(&cluster, &route(&cluster, &tenant, &function).await?).await?;
    function.has_no_pods().await?;

    ensure_eq!(client.unary(message("you")).await?.get_ref().text, "hello you");
    let status = client.unary(message("fail")).await.err().context("it did not fail")?;
    ensure_eq!((status.code(), status.message()), (Code::NotFound, "as asked"));

    let words =
        client.split(message("a b")).await?.into_inner().map(|it| it.map_err(|it| it.code()));
    ensure_eq!(words.collect::<Vec<_>>().await, [Ok(message("a")), Ok(message("b"))]);
    let mut words = client.split(message("a fail")).await?.into_inner();
    ensure_eq!(words.message().await?, Some(message("a")));
    ensure_eq!(words.message().await.map_err(|it| it.code()), Err(Code::Aborted));

    let long = "x".repeat(1 << 20);
    let joined = client.join(stream::iter([message(&long), message("b")])).await?;
    ensure!(joined.get_ref().text == long + " b");

    let (mut sender, receiver) = mpsc::channel(1);
    let mut answers = client.chat(receiver).await?.into_inner();
    for word in ["one", "two"] {
        sender.send(message(word)).await?;
        ensure_eq!(answers.message().await?, Some(message(word)));
    }
    drop(sender);
    ensure_eq!(answers.message().await?, None);
    function.check().await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn deadlines_cancellations_and_refusals_arrive_as_grpc_has_them() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("grpc-ends").await?;
    let function = tenant.function("f").annotation("fissile.io/protocol", "h2c").deploy().await?;
    let host = route(&cluster, &tenant, &function).await?;
    ensure!(run(&grpcurl(&cluster, &host, "", "you")).await?.contains("hello you"));
    let client = connect(&cluster, &host).await?;
    let hanging = async |count: &str| {
        eventually(&format!("{count} calls to hang"), async || {
            ensure_eq!(client.clone().unary(message("hanging")).await?.get_ref().text, count);
            Ok(())
        })
        .await
    };

    let mut caller = client.clone();
    let call = tokio::spawn(async move { caller.unary(message("hang")).await });
    hanging("1").await?;
    call.abort();
    hanging("0").await?;

    let mut request = tonic::Request::new(message("grpc-timeout"));
    request.set_timeout(Duration::from_secs(50));
    let left = client.clone().unary(request).await?.into_inner().text;
    ensure!((1..=50_001).contains(&left.trim_end_matches('m').parse::<u32>()?), "{left}");
    let fails_with = async |host: &str, options: &str, text: &str, code: &str| {
        let (_, [_, error]) = exit_and_output(&grpcurl(&cluster, host, options, text), "").await?;
        ensure!(error.contains(&format!("Code: {code}")), "no {code} in {error}");
        Ok(())
    };
    fails_with(&host, "-max-time 2", "hang", "DeadlineExceeded").await?;
    hanging("0").await?;
    fails_with("nobody.test", "", "you", "Unimplemented").await?;

    let limit = json!({"requestsPerSecond": 0.001});
    tenant
        .route_policy("default", json!({"apiKeys": api_keys(&["ci"]), "rateLimit": limit}))
        .await?;
    function.has_policy("default").await?;
    fails_with(&host, "", "you", "Unauthenticated").await?;
    let with_key = async || {
        let mut request = tonic::Request::new(message("x-fissile-principal"));
        request.metadata_mut().insert("x-api-key", "ci".parse()?);
        anyhow::Ok(
            client
                .clone()
                .unary(request)
                .await
                .map(|it| it.into_inner().text)
                .map_err(|it| it.code()),
        )
    };
    ensure_eq!(with_key().await?, Ok("ci".to_owned()));
    ensure_eq!(with_key().await?, Err(Code::ResourceExhausted));
    Ok(())
}
