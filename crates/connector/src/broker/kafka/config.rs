//! librdkafka's settings, from a trigger's keys.

use connector_api::TriggerKind;
use model::Fault;
use rdkafka::ClientConfig;

use crate::settings::Settings;

/// Where the brokers are, and how to log in. Certificates are always verified.
pub fn common(settings: &Settings) -> Result<ClientConfig, Fault> {
    let servers = settings.get("brokerList").filter(|_| settings.get("bootstrapServers").is_none());
    let servers = servers.map_or_else(|| settings.require("bootstrapServers"), Ok)?;
    let has_tls = settings.choice("tls", [("disable", false), ("enable", true)])?;
    let mechanism = settings.choice(
        "sasl",
        [
            ("none", None),
            ("plaintext", Some("PLAIN")),
            ("scram_sha256", Some("SCRAM-SHA-256")),
            ("scram_sha512", Some("SCRAM-SHA-512")),
        ],
    )?;
    let protocol = match (mechanism, has_tls) {
        (None, false) => "plaintext",
        (None, true) => "ssl",
        (Some(_), false) => "sasl_plaintext",
        (Some(_), true) => "sasl_ssl",
    };
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers).set("security.protocol", protocol);
    config.set("client.id", "fissile-connector").set("enable.metrics.push", "false");
    config.set("socket.keepalive.enable", "true").set("reconnect.backoff.max.ms", "2000");
    if let Some(mechanism) = mechanism {
        config.set("sasl.mechanism", mechanism);
        config.set("sasl.username", settings.require("username")?);
        config.set("sasl.password", settings.require("password")?);
    }
    if has_tls {
        match settings.get("ca") {
            Some(authority) => config.set("ssl.ca.pem", authority),
            None => config.set("ssl.ca.location", "probe"),
        };
        if settings.get("cert").or(settings.get("key")).is_some() {
            config.set("ssl.certificate.pem", settings.require("cert")?);
            config.set("ssl.key.pem", settings.require("key")?);
            config.extend(
                settings
                    .get("keyPassword")
                    .map(|it| ("ssl.key.password".to_owned(), it.to_owned())),
            );
        }
    }
    Ok(config)
}

pub fn consumer(mut config: ClientConfig, settings: &Settings) -> Result<ClientConfig, Fault> {
    let group = match settings.trigger.kind {
        TriggerKind::Keda => settings.require("consumerGroup")?,
        TriggerKind::Fission => &settings.trigger.uid,
    };
    config.set("group.id", group);
    // Only acknowledged offsets are stored, and so committed.
    config.set("enable.auto.offset.store", "false").set("auto.commit.interval.ms", "1000");
    // A partition that is added later is read whole. A new group is given its offsets beforehand.
    config.set("auto.offset.reset", "earliest");
    // The partitions of a killed pod wait this long for its successor.
    config.set("session.timeout.ms", "10000").set("heartbeat.interval.ms", "2000");
    // These bounds apply to each partition's queue.
    config.set("queued.min.messages", "1000").set("queued.max.messages.kbytes", "1024");
    config.set("max.partition.fetch.bytes", "262144").set("fetch.queue.backoff.ms", "10");
    config.set("topic.metadata.refresh.interval.ms", "30000");
    Ok(config)
}

pub fn producer(mut config: ClientConfig) -> ClientConfig {
    config.set("acks", "all").set("message.timeout.ms", "10000");
    config.set("topic.metadata.propagation.max.ms", "5000");
    // The broker decides what is too large. It refuses whole batches, so each has one record.
    config
        .set("message.max.bytes", "100000000")
        .set("batch.num.messages", "1")
        .set("linger.ms", "0");
    config
}
