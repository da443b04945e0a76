//! The conditions of a broker's trigger.

use connector_api::Health;
use fission_api::{
    MessageQueueTriggerSpec,
    conditions::{BINDING_READY, READY},
    describe_ignored,
};
use model::{DesiredCondition, Fault, reasons};

use super::reports::Latest;
use crate::{broker_triggers::BrokerTrigger, context::Context};

/// How far a trigger has got.
pub enum State {
    /// Not known yet, as just after a change of leader. The conditions stay as they are.
    Unknown,
    /// It reads no message.
    Stopped(Fault),
    /// It reads the broker. The fault is what holds up a message.
    Reading(Option<Fault>),
}

pub fn starting() -> State {
    State::Stopped(Fault::new(reasons::STARTING, "its connector is starting"))
}

impl From<&Latest> for State {
    fn from(latest: &Latest) -> Self {
        match latest {
            Latest::NotYet => Self::Unknown,
            Latest::Silent => Self::Stopped(Fault::new(
                reasons::CONNECTOR_UNREACHABLE,
                format_args!(
                    "the executor gets no answer from port {} of its connector's pod",
                    connector_api::PORT
                ),
            )),
            Latest::Report(report) => match &report.health {
                Health::Connecting => starting(),
                Health::Disconnected(cause) => Self::Stopped(cause.fault()),
                Health::Subscribed => Self::Reading(None),
                Health::Blocked(cause) => Self::Reading(Some(cause.fault())),
            },
        }
    }
}

fn exists(cx: &Context, tenant: &str, qualified_name: &str) -> bool {
    let (name, qualifier) = model::split_qualifier(qualified_name);
    let function = cx.caches.functions.get(tenant, name);
    function.is_some_and(|function| {
        qualifier.is_none_or(|it| cx.caches.versions.qualifies(&function, it))
    })
}

pub async fn write(cx: &Context, trigger: &BrokerTrigger, state: State) -> anyhow::Result<()> {
    let (stopped, blocked) = match state {
        State::Unknown => return Ok(()),
        State::Stopped(fault) => (Some(fault), None),
        State::Reading(blocked) => (None, blocked),
    };
    let connector = trigger.spec.as_ref().ok();
    let mut functions = connector.iter().flat_map(|it| &it.trigger.functions);
    let missing =
        functions.find(|(name, weight)| *weight > 0 && !exists(cx, &trigger.namespace, name));
    let unready =
        stopped.clone().or(missing.map(|(name, _)| Fault::missing_function(name))).or(blocked);
    let ignored =
        describe_ignored(connector.map_or(&[], |it| &it.ignored_fields), &trigger.unknown_fields);
    let message =
        &Vec::from_iter(["its connector reads the broker".to_owned()].into_iter().chain(ignored))
            .join("; ");
    let wanted = [(BINDING_READY, &stopped), (READY, &unready)].map(|(type_, fault)| {
        let working =
            DesiredCondition { type_, status: true, reason: reasons::SUBSCRIBED, message };
        fault.as_ref().map_or(working, |fault| fault.condition(type_))
    });
    trigger.set_conditions::<MessageQueueTriggerSpec>(&cx.client, &wanted).await
}
