//! What holds for every type of broker.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::api::text;
use e2e::{Cluster, ensure_eq, throughout};
use serde_json::{Value, json};
use test_brokers::{Broker, Keys, MAX_BYTES, PASSWORD, Size, Sqs};

use super::{NAME, Shop, node, numbers, written};

macro_rules! on_every_broker {
    ($($test:ident: $type_:literal,)*) => {$(
        #[tokio::test]
        #[ignore = "needs a cluster"]
        async fn $test() -> Result<()> {
            let cluster = Cluster::shared().await?;
            let (shop, broker) = tokio::try_join!(Shop::open(&cluster, $type_), test_brokers::start($type_, node()?))?;
            let checked = check(&shop, &*broker, $type_).await;
            checked.context(shop.log().await.unwrap_or_default())
        }
    )*};
}

on_every_broker! {
    kafka: "kafka",
    jetstream: "nats-jetstream",
    rabbitmq: "rabbitmq",
    redis: "redis",
    sqs: "aws-sqs-queue",
}

async fn check(shop: &Shop<'_>, broker: &dyn Broker, type_: &str) -> Result<()> {
    conditions_name_each_cause(shop, broker, type_).await?;
    outcomes_reach_their_topics(shop, broker, type_).await?;
    concurrency_is_bounded_and_slow_calls_run_once(shop, broker, type_).await?;
    if type_ != "redis" {
        what_is_too_large_becomes_a_dead_letter(shop, broker).await?;
    }
    let log = shop.log().await?;
    ensure!(
        log.contains("a message failed") && !log.contains("word1") && !log.contains("poison"),
        "{log}"
    );
    Ok(())
}

async fn conditions_name_each_cause(
    shop: &Shop<'_>,
    broker: &dyn Broker,
    type_: &str,
) -> Result<()> {
    let Keys { metadata, secret } = broker.keys(PASSWORD);
    let fields =
        json!({"respTopic": "out", "errorTopic": "errors", "maxRetries": 1, "contentType": "a/b"});
    shop.set_trigger(&json!({}), json!({"secret": ""})).await?;
    shop.reports("MissingKey").await?;
    shop.set_trigger(&metadata, fields).await?;
    shop.reports("SecretNotFound").await?;
    // moto takes any login or none, so another test covers it.
    if type_ != "aws-sqs-queue" {
        shop.set_secret(&broker.keys("wrong@word1").secret).await?;
        let message = shop.reports("LoginRefused").await? + &shop.log().await?;
        ensure!(!message.contains("word1"), "{message}");
        shop.tenant.why_names(NAME, ["broker", "LoginRefused", "Secret"]).await?;
    }
    shop.set_secret(&secret).await?;
    if type_ != "redis" {
        let message = shop.reports("TopicNotFound").await?;
        ensure!(message.ends_with(" in"), "{message}");
    }
    broker.create("errors", Size::Limited).await?;
    broker.create("in", Size::Default).await?;
    shop.reports("Subscribed").await.map(drop)
}

async fn outcomes_reach_their_topics(
    shop: &Shop<'_>,
    broker: &dyn Broker,
    type_: &str,
) -> Result<()> {
    shop.inbox.answer(|call| Some(if call.text() == "poison" { 500 } else { 202 }));
    broker.write("in", &["poison", "a", "b"].map(String::from)).await?;
    if type_ != "redis" {
        let message = shop.reports("TopicNotFound").await?;
        ensure!(message.starts_with("cannot write to out"), "{message}");
    }
    broker.create("out", Size::Limited).await?;
    ensure_eq!(written(broker, "out", 2).await?, ["re: a", "re: b"]);
    let record: Value = serde_json::from_str(&written(broker, "errors", 1).await?[0])?;
    let (request, response) = (&record["FunctionHTTPRequest"], &record["FunctionHTTPResponse"]);
    ensure_eq!(
        [text(&request["Message"]), text(&response["ResponseBody"])],
        ["poison", "re: poison"]
    );
    ensure_eq!(response["StatusCode"], 500);
    ensure_eq!(shop.received(4).await?, ["a", "b", "poison", "poison"]);

    let calls: Vec<_> =
        shop.inbox.take().into_iter().filter(|call| call.text() == "poison").collect();
    ensure!(calls[1].at - calls[0].at >= Duration::from_millis(500), "the retry did not wait");
    let headers = match type_ {
        "nats-jetstream" => ["topic", "resptopic", "errortopic", "source-name"],
        _ => ["keda-topic", "keda-response-topic", "keda-error-topic", "keda-source-name"],
    };
    ensure_eq!(headers.map(|name| calls[0].header(name)), ["in", "out", "errors", NAME]);
    ensure_eq!(["content-type", "x-fissile-token"].map(|name| calls[0].header(name)), ["a/b", ""]);
    ensure_eq!(calls[0].header("shop"), if type_ == "kafka" { "1" } else { "" });
    shop.reports("Subscribed").await?;
    shop.measures("fission_mqt_messages_processed_total", "error_topic", |count| count == 1.0).await
}

async fn concurrency_is_bounded_and_slow_calls_run_once(
    shop: &Shop<'_>,
    broker: &dyn Broker,
    type_: &str,
) -> Result<()> {
    shop.inbox.answer(|_| None);
    broker.write("in", &numbers(0..10)).await?;
    shop.received(4).await?;
    // That is longer than JetStream and SQS wait for an acknowledgement here.
    throughout(Duration::from_secs(8), "four calls run", async || {
        ensure_eq!(shop.inbox.of(NAME).len(), 4);
        Ok(())
    })
    .await?;
    // RabbitMQ does not count what it has handed out.
    let lag = if type_ == "rabbitmq" { 6.0 } else { 10.0 };
    shop.measures("fission_mqt_message_lag", "", |it| it == lag).await?;
    shop.inbox.answer(|_| Some(200));
    written(broker, "out", 12).await?;
    shop.measures("fission_mqt_message_lag", "", |it| it == 0.0).await?;
    ensure_eq!(shop.received(10).await?, numbers(0..10));
    shop.inbox.take();
    Ok(())
}

/// Neither the reply nor the error record fits into its topic.
async fn what_is_too_large_becomes_a_dead_letter(
    shop: &Shop<'_>,
    broker: &dyn Broker,
) -> Result<()> {
    let large = "x".repeat(MAX_BYTES - 2);
    broker.write("in", std::slice::from_ref(&large)).await?;
    broker.write("in", &["next".to_owned()]).await?;
    let api = shop.tenant.tenant_api().await?;
    let letter = api.dead_letters(1).await?.remove(0);
    ensure_eq!([text(&letter["reason"]), text(&letter["function"])], ["ResponseRefused", NAME]);
    ensure!(
        written(broker, "out", 13).await?.contains(&"re: next".to_owned()),
        "the next message is stuck"
    );
    api.call("/dead-letters/redrive").post(r#"{"all": true}"#).send().await?.expect_status(200)?;
    let again = shop.inbox.calls(NAME, 3).await?.remove(2);
    ensure!(
        again.text() == large && again.header("content-type") == "a/b",
        "the redriven call differs"
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn sqs_names_a_refused_login() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (shop, sqs) =
        tokio::try_join!(Shop::open(&cluster, "aws-sqs-queue"), Sqs::start(node()?, true))?;
    let Keys { metadata, secret } = sqs.keys(PASSWORD);
    shop.set_secret(&secret).await?;
    shop.set_trigger(&metadata, json!({})).await?;
    shop.reports("LoginRefused").await.map(drop)
}
