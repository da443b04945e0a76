//! Each broker's place through a move from Fission or an edit, and Kafka's ways to log in.

use anyhow::{Result, ensure};
use e2e::{Cluster, api::TOPIC_READER, ensure_eq};
use serde_json::json;
use test_brokers::{Broker, JetStream, Kafka, Keys, PASSWORD, Redis, Size};

use super::{NAME, Shop, node, numbers};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn kafka_keeps_a_groups_position_and_starts_a_new_group_by_its_policy() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (shop, kafka) = tokio::try_join!(Shop::open(&cluster, "kafka"), Kafka::start(node()?))?;
    kafka.create("in", Size::Default).await?;
    kafka.write("in", &numbers(0..8)).await?;
    kafka.commit("moved", "in", 1).await?;
    let Keys { mut metadata, mut secret } = kafka.keys(PASSWORD);

    // A `ca` that did not sign the broker's certificate must not let it pass.
    secret["ca"] = rcgen::generate_simple_self_signed([node()?.to_string()])?.cert.pem().into();
    shop.set_secret(&secret).await?;
    shop.set_trigger(&metadata, json!({})).await?;
    let message = shop.reports("BrokerUnreachable").await?;
    ensure!(message.contains("certificate"), "{message}");

    secret["ca"] = kafka.certificate.clone().into();
    for (sasl, group, policy, expected) in [
        ("plaintext", "moved", "latest", numbers(4..8)),
        ("scram_sha256", "whole", "Earliest", numbers(0..8)),
        ("scram_sha512", "new", "latest", Vec::new()),
    ] {
        (secret["sasl"], metadata["consumerGroup"], metadata["offsetResetPolicy"]) =
            (sasl.into(), group.into(), policy.into());
        shop.tenant.delete(TOPIC_READER, NAME).await?;
        shop.set_secret(&secret).await?;
        shop.set_trigger(&metadata, json!({})).await?;
        shop.reports("Subscribed").await?;
        shop.measures("fission_mqt_message_lag", "", |lag| lag == 0.0).await?;
        let mut received = shop.received(expected.len()).await?;
        received.dedup();
        ensure_eq!(received, expected);
        shop.inbox.take();
    }

    // The new group has acknowledged nothing, and still does not skip what comes while it is down.
    shop.tenant.set_policy(json!({"suspended": true})).await?;
    shop.has_no_connector().await?;
    kafka.write("in", &numbers(8..9)).await?;
    shop.tenant.set_policy(json!({})).await?;
    ensure_eq!(shop.received(1).await?, ["8"]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn jetstream_goes_on_with_fissions_push_consumer_and_acknowledges_without_a_reply()
-> Result<()> {
    let cluster = Cluster::shared().await?;
    let (shop, nats) =
        tokio::try_join!(Shop::open(&cluster, "nats-jetstream"), JetStream::start(node()?))?;
    nats.create("in", Size::Default).await?;
    nats.write("in", &numbers(0..3)).await?;
    nats.consume_as_fission("in", "durable", 3).await?;
    nats.write("in", &numbers(3..9)).await?;
    shop.subscribe(&nats, json!({})).await?;
    shop.measures("fission_mqt_message_lag", "", |lag| lag == 0.0).await?;
    ensure_eq!(shop.received(6).await?, numbers(3..9));

    let mut metadata = nats.keys(PASSWORD).metadata;
    metadata["consumer"] = "wildcard".into();
    shop.set_trigger(&metadata, json!({"topic": "*", "respTopic": "in"})).await?;
    let message = shop.reports("InvalidKey").await?;
    ensure!(message.contains("would loop"), "{message}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn redis_gets_its_messages_back_when_the_topic_is_edited_during_an_outage() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (shop, redis) = tokio::try_join!(Shop::open(&cluster, "redis"), Redis::start(node()?))?;
    let missing = json!({"type": "name", "name": "missing"});
    let Keys { metadata, secret } = redis.keys(PASSWORD);
    shop.set_secret(&secret).await?;
    shop.set_trigger(&metadata, json!({"functionref": missing})).await?;
    redis.write("in", &numbers(0..3)).await?;
    shop.measures("fission_mqt_inprocess", "", |count| count == 3.0).await?;
    redis.kill().await?;
    shop.set_trigger(&metadata, json!({"topic": "other"})).await?;
    shop.reports("BrokerUnreachable").await?;
    redis.restart().await?;
    shop.reports("Subscribed").await?;
    ensure_eq!(redis.read("in").await?, numbers(0..3));
    Ok(())
}
