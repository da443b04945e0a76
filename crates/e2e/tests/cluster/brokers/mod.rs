//! MessageQueueTriggers against real brokers. `faults/brokers.rs` breaks things around them.

mod contract;
mod platform;
mod positions;

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use e2e::api::{SECRET, TOPIC_READER, condition, text};
use e2e::{Cluster, Component, Inbox, NODE_IP, Namespace, Pod, eventually};
use serde_json::{Value, json};
use test_brokers::{Broker, Keys, PASSWORD};

use crate::basics::event_triggers::named;

/// The name of the trigger, its Secret and its function.
pub const NAME: &str = "orders";
pub const CONNECTORS: &str = "fissile.io/part=connectors";

pub fn node() -> Result<IpAddr> {
    Ok(NODE_IP.parse()?)
}

pub fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// A tenant with a function that relays to an inbox, and a trigger for the topic `in`.
pub struct Shop<'a> {
    pub tenant: Namespace<'a>,
    pub inbox: Inbox,
    cluster: &'a Cluster,
    type_: &'a str,
}

impl<'a> Shop<'a> {
    pub async fn open(cluster: &'a Cluster, type_: &'a str) -> Result<Self> {
        let (tenant, inbox) = (cluster.tenant(type_).await?, Inbox::start().await?);
        inbox.function(&tenant, NAME).deploy().await?;
        Ok(Self { tenant, inbox, cluster, type_ })
    }

    /// Saves each value as a Windows editor would.
    pub async fn set_secret(&self, entries: &Value) -> Result<()> {
        let saved = |(key, value): (&String, &Value)| {
            (key.clone(), json!(format!("\u{feff}{}\r\n", text(value).replace('\n', "\r\n"))))
        };
        let entries: Value = entries.as_object().into_iter().flatten().map(saved).collect();
        self.tenant.apply(SECRET, NAME, json!({"stringData": entries})).await.map(drop)
    }

    /// `fields` replace those of the spec.
    pub async fn set_trigger(&self, metadata: &Value, fields: Value) -> Result<()> {
        let mut spec = json!({
            "messageQueueType": self.type_, "mqtkind": "keda", "topic": "in", "functionref": named(NAME),
            "metadata": metadata, "secret": NAME, "pollingInterval": 1, "maxReplicaCount": 4,
        });
        fields.as_object().into_iter().flatten().for_each(|(key, value)| spec[key] = value.clone());
        self.tenant.apply(TOPIC_READER, NAME, json!({"spec": spec})).await.map(drop)
    }

    pub async fn subscribe(&self, broker: &dyn Broker, fields: Value) -> Result<()> {
        let Keys { metadata, secret } = broker.keys(PASSWORD);
        self.set_secret(&secret).await?;
        self.set_trigger(&metadata, fields).await?;
        self.reports("Subscribed").await.map(drop)
    }

    /// Waits until the current `Ready` condition has this reason, and returns its message.
    pub async fn reports(&self, reason: &str) -> Result<String> {
        let trigger =
            self.tenant.reports(TOPIC_READER, NAME, reason == "Subscribed", reason).await?;
        Ok(text(&condition(&trigger, "Ready")["message"]).to_owned())
    }

    pub async fn connector(&self) -> Result<Pod> {
        let pods = self.tenant.pods(CONNECTORS).await?;
        pods.into_iter().find(|pod| !pod.terminating).context("there is no connector")
    }

    pub async fn has_no_connector(&self) -> Result<()> {
        eventually("the connector to go", async || {
            let made = self.tenant.made().await?;
            ensure!(
                !made
                    .keys()
                    .any(|name| name.contains("/connector-") || name.ends_with("-connectors")),
                "{made:?}"
            );
            Ok(())
        })
        .await
    }

    pub async fn log(&self) -> Result<String> {
        e2e::command::run(&format!(
            "kubectl logs -n {} -l {CONNECTORS} --tail 1000",
            self.tenant.name
        ))
        .await
    }

    /// Waits until one of the trigger's series, with this text in its labels, passes the check.
    pub async fn measures(
        &self,
        metric: &str,
        label: &str,
        holds: impl Fn(f64) -> bool,
    ) -> Result<()> {
        eventually(metric, async || {
            let metrics = self.cluster.leader(Component::Executor).await?.metrics().await?;
            let own = |(labels, _): &(&str, f64)| {
                labels.contains(&self.tenant.name) && labels.contains(label)
            };
            let found = metrics.series(metric).find(own);
            ensure!(found.is_some_and(|(_, value)| holds(value)), "it is {found:?}");
            Ok(())
        })
        .await
    }

    /// Waits for this many calls, and returns their bodies, sorted.
    pub async fn received(&self, count: usize) -> Result<Vec<String>> {
        let mut bodies: Vec<_> =
            self.inbox.calls(NAME, count).await?.iter().map(e2e::Received::text).collect();
        bodies.sort();
        Ok(bodies)
    }
}

/// Waits until the topic has had this many messages, and returns them, sorted.
pub async fn written(broker: &dyn Broker, topic: &str, count: usize) -> Result<Vec<String>> {
    eventually(&format!("{count} messages in {topic}"), async || {
        let mut bodies = broker.read(topic).await?;
        bodies.sort();
        ensure!(bodies.len() >= count, "there are {:.500}", format!("{bodies:?}"));
        Ok(bodies)
    })
    .await
}
