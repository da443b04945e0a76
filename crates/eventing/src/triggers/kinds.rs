//! What differs between the three kinds of trigger: their limits and their conditions.

use fission_api::{
    MessageQueueTriggerSpec, TimeTriggerSpec, WatchTriggerSpec,
    conditions::{BINDING_READY, DesiredCondition, ON_TIME, READY, SCHEDULED, SUBSCRIBED, reasons},
    describe_ignored,
};
use kube::Client;
use model::Fault;

use super::resources::Resource;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    TopicReader,
    Watch,
    Timer,
}

impl Kind {
    /// The fault of a tenant's trigger that has this many older ones of its kind.
    pub fn limit_fault(self, older: usize) -> Option<Fault> {
        let (max, what) = match self {
            // Each is a copy of every event of its topic.
            Self::TopicReader => (256, "MessageQueueTriggers"),
            // Each is a connection to the API server.
            Self::Watch => (32, "KubernetesWatchTriggers"),
            Self::Timer => (256, "durable timers"),
        };
        let message = format_args!("a tenant may have {max} {what}, and older ones use that up");
        (older >= max).then(|| Fault::new(reasons::TRIGGER_LIMIT_REACHED, message))
    }

    /// `stopped` is why the trigger makes no calls, and `undeliverable` why its calls would wait.
    pub async fn write_conditions(
        self,
        client: &Client,
        trigger: &Resource,
        stopped: Option<&Fault>,
        undeliverable: Option<&Fault>,
    ) -> anyhow::Result<()> {
        let (first, reason, message) = match self {
            Self::TopicReader => (BINDING_READY, reasons::SUBSCRIBED, "eventing reads the topic"),
            Self::Watch => (SUBSCRIBED, reasons::SUBSCRIBED, "eventing watches the objects"),
            Self::Timer => (SCHEDULED, reasons::CRON_REGISTERED, "eventing stores each tick"),
        };
        let message = &match describe_ignored(&[], &trigger.unknown_fields) {
            Some(ignored) => format!("{message}; {ignored}"),
            None => message.to_owned(),
        };
        // The router may have left `OnTime` false before the timer became durable.
        let on_time = trigger.status.condition(ON_TIME).map(|_| (ON_TIME, None));
        let faults =
            [(first, stopped), (READY, stopped.or(undeliverable))].into_iter().chain(on_time);
        let wanted = Vec::from_iter(faults.map(|(type_, fault)| {
            let working = DesiredCondition { type_, status: true, reason, message };
            fault.map_or(working, |fault| fault.condition(type_))
        }));
        match self {
            Self::TopicReader => {
                trigger.set_conditions::<MessageQueueTriggerSpec>(client, &wanted).await
            }
            Self::Watch => trigger.set_conditions::<WatchTriggerSpec>(client, &wanted).await,
            // The router reports a timer whose spec is invalid.
            Self::Timer if trigger.spec.is_err() => Ok(()),
            Self::Timer => trigger.set_conditions::<TimeTriggerSpec>(client, &wanted).await,
        }
    }
}
