use anyhow::{Result, ensure};
use e2e::{Cluster, ensure_eq, eventually, render};
use serde_json::json;
use test_brokers::{Broker, Kafka, Size};

use crate::brokers::{NAME, Shop, node, written};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_installs_kafka_serves_only_named_tenants_and_needs_no_event_store() -> Result<()> {
    let cluster = Cluster::exclusive().await?;
    let open = || Shop::open(&cluster, "kafka");
    let (shop, other, kafka) = tokio::try_join!(open(), open(), Kafka::start(node()?))?;
    for topic in ["in", "out", "errors"] {
        kafka.create(topic, Size::Default).await?;
    }
    let tls = json!({"enabled": true, "caCert": kafka.certificate, "userCert": kafka.certificate, "userKey": kafka.key});
    let own = json!({"enabled": true, "brokers": kafka.mutual, "tenants": [shop.tenant.name], "authentication": {"tls": tls}});
    let mut values = json!({"kafka": own, "eventing": {"enabled": false}});
    cluster.upgrade(values.clone()).await?;
    cluster.settled().await?;
    values["kafka"]["authentication"]["tls"]["caCert"] = "auth/kafka/ca.crt".into();
    let refusal = format!("{:?}", render(&values, "").await.err());
    ensure!(refusal.contains("--set-file"), "{refusal}");

    // The kind ignores a trigger's own broker, and an empty kind with no broker means this one.
    other
        .set_trigger(&json!({"bootstrapServers": kafka.plain}), json!({"mqtkind": "fission"}))
        .await?;
    other.tenant.why_names(NAME, ["broker", "BrokerNotGranted", "kafka.tenants"]).await?;
    let mut fields = json!({"mqtkind": "", "secret": "", "respTopic": "out"});
    shop.set_trigger(&json!({}), fields.clone()).await?;
    shop.reports("Subscribed").await?;

    // Only 200 is a success. With nowhere to keep a failed message, it stays with the broker.
    shop.inbox.answer(|call| Some(if call.text() == "good" { 200 } else { 202 }));
    kafka.write("in", &["good", "bad"].map(String::from)).await?;
    shop.reports("EventingDisabled").await?;
    fields["errorTopic"] = "errors".into();
    shop.set_trigger(&json!({}), fields).await?;
    ensure_eq!(written(&kafka, "errors", 1).await?, ["bad"]);
    eventually("the records' headers", async || {
        let (error, reply) = (kafka.records("errors").await?, kafka.records("out").await?);
        let has = |records: &[(String, Vec<String>)], start| {
            records.iter().flat_map(|it| &it.1).any(|it| it.starts_with(start))
        };
        ensure!(
            has(&error, "MessageSource: in") && has(&reply, "Content-Type: text/plain"),
            "{error:?} {reply:?}"
        );
        Ok(())
    })
    .await?;
    let call = shop.inbox.of(NAME).remove(0);
    ensure_eq!(
        ["topic", "resptopic"].map(|name| call.header(&format!("x-fission-mqtrigger-{name}"))),
        ["in", "out"]
    );
    ensure_eq!((other.inbox.take().len(), other.connector().await.is_err()), (0, true));
    Ok(())
}
