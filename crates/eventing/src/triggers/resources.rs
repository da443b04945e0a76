//! The three kinds of trigger, cut down to what `eventing` needs.

use fission_api::{MessageQueueTrigger, Spec, TimeTrigger, WatchTrigger};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use prost::Message;
use rpc::v1::HttpHeader;
use runtime::Stored;
use time_trigger::TimerSpec;

use crate::{
    cloud_event::Source,
    policy::{Policy, StoredTrigger},
};

pub type Resource = Stored<Definition>;

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    /// The trigger's row in the store.
    pub record: event_store::Trigger,
    pub functions: Vec<(String, u32)>,
    pub source: Source,
    pub producer: Producer,
}

/// What makes a trigger's calls.
#[derive(Clone, Debug, PartialEq)]
pub enum Producer {
    /// The store does, whenever an event is published.
    Topic,
    Watch {
        kind: &'static str,
        selector: String,
    },
    Timer {
        name: String,
        spec: TimerSpec,
    },
}

pub fn id_of(uid: &str) -> String {
    format!("trigger/{uid}")
}

impl Definition {
    fn new<S: Spec>(
        metadata: &ObjectMeta,
        functions: Vec<(String, u32)>,
        producer: Producer,
        policy: Policy,
        headers: &[(&str, &str)],
    ) -> Self {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let header = |(name, value): &(&str, &str)| HttpHeader {
            name: (*name).to_owned(),
            value: value.as_bytes().to_vec(),
        };
        let headers = headers.iter().filter(|(_, value)| !value.is_empty()).map(header).collect();
        let (names, weights) = functions.iter().cloned().unzip();
        let stored = StoredTrigger { functions: names, weights, policy, headers };
        let heaviest = functions.iter().max_by_key(|(_, weight)| *weight);
        let record = event_store::Trigger {
            id: id_of(&text(&metadata.uid)),
            function: heaviest.map(|(name, _)| name.clone()).unwrap_or_default(),
            spec: stored.encode_to_vec().into(),
            ..Default::default()
        };
        let source = Source::new(&text(&metadata.namespace), S::PLURAL, &text(&metadata.name));
        Self { record, functions, source, producer }
    }
}

/// `None` for a broker's trigger, which the executor runs.
pub fn topic_reader(trigger: MessageQueueTrigger) -> Option<Resource> {
    if trigger.spec.as_ref().is_ok_and(|spec| spec.broker().is_some()) {
        return None;
    }
    Some(Stored::of(trigger, |spec, _, metadata| {
        spec.validate()?;
        let headers = [
            ("x-fission-mqtrigger-topic", &*spec.topic),
            ("x-fission-mqtrigger-resptopic", &spec.resp_topic),
            ("x-fission-mqtrigger-errortopic", &spec.error_topic),
            ("content-type", &spec.content_type),
        ];
        let (functions, policy) =
            (spec.function_ref.owned_targets(), Policy::of_topic_reader(&spec));
        let mut definition = Definition::new::<fission_api::MessageQueueTriggerSpec>(
            metadata,
            functions,
            Producer::Topic,
            policy,
            &headers,
        );
        definition.record.topic = spec.topic;
        Ok(definition)
    }))
}

pub fn watch(trigger: WatchTrigger) -> Option<Resource> {
    Some(Stored::of(trigger, |spec, namespace, metadata| {
        spec.validate(namespace)?;
        let (kind, selector) = (spec.kind()?, spec.selector());
        let revision = format!("{kind} {selector}");
        let (functions, producer) =
            (spec.function_ref.owned_targets(), Producer::Watch { kind, selector });
        let mut definition = Definition::new::<fission_api::WatchTriggerSpec>(
            metadata,
            functions,
            producer,
            Policy::of_watch(),
            &[],
        );
        definition.record.revision = revision;
        Ok(definition)
    }))
}

/// `None` for a timer that the router fires.
pub fn timer(trigger: TimeTrigger) -> Option<Resource> {
    time_trigger::delivery(&trigger.metadata)?;
    Some(Stored::of(trigger, |spec, _, metadata| {
        let timer = TimerSpec::of(&spec, metadata)?;
        let (functions, name) =
            (timer.functions.clone(), metadata.name.clone().unwrap_or_default());
        let producer = Producer::Timer { name, spec: timer };
        let mut definition = Definition::new::<fission_api::TimeTriggerSpec>(
            metadata,
            functions,
            producer,
            Policy::standard(),
            &[],
        );
        definition.record.revision = spec.cron;
        Ok(definition)
    }))
}
