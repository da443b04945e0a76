//! The links from a MessageQueueTrigger to its broker: the connector's pod, and its connection.

use connector_api::TriggerKind;
use fission_api::{
    MessageQueueTrigger, MessageQueueTriggerSpec,
    conditions::{BINDING_READY, READY, reasons},
};
use kube::ResourceExt;

use super::chain::{Verdict, broken};

/// The link that a reason of a broker's trigger points to. `None` is the trigger itself, or its function.
pub fn link_of(reason: &str) -> Option<&'static str> {
    use reasons::*;
    match reason {
        BROKER_UNREACHABLE | LOGIN_REFUSED | TOPIC_NOT_FOUND | BROKER_REFUSED
        | BROKER_NOT_GRANTED => Some("broker"),
        INVALID_SPEC | NOT_SUPPORTED | MISSING_KEY | INVALID_KEY | "SecretNotFound"
        | TENANT_SUSPENDED | FUNCTION_NOT_FOUND => None,
        _ => Some("connector"),
    }
}

pub fn spec_of(trigger: &MessageQueueTrigger) -> Option<&MessageQueueTriggerSpec> {
    trigger.spec.as_ref().ok().filter(|spec| spec.broker().is_some())
}

/// An address without its login and its options, which may hold a password.
fn hosts(address: &str) -> String {
    let rest = address.rsplit('@').next().unwrap_or_default().split('?').next().unwrap_or_default();
    Vec::from_iter(rest.trim().split(',').take_while(|part| !part.contains('='))).join(",")
}

/// Only the links that the trigger's conditions say something about.
pub fn links(trigger: &MessageQueueTrigger) -> Vec<(&'static str, Verdict)> {
    let (Some(spec), Some(ready)) = (spec_of(trigger), trigger.status.condition(READY)) else {
        return Vec::new();
    };
    let place = match (spec.kind(), spec.address()) {
        (TriggerKind::Fission, _) => " of the install".to_owned(),
        (_, Some(address)) => format!(" at {}", hosts(address)),
        (_, None) => String::new(),
    };
    let name = trigger.name_any();
    let (connector, broker) = (
        format!("MessageQueueTrigger {name}"),
        format!("{}{place}, for {name}", spec.message_queue_type),
    );
    let fault = |subject: &str| broken(&ready.reason, format_args!("{subject}: {}", ready.message));
    let (runs, connected) =
        (Verdict::Ok(format!("{connector}: it runs")), Verdict::Ok(format!("{broker}: connected")));
    let is_bound = trigger.status.condition(BINDING_READY).is_some_and(|it| it.status == "True");
    let (connector, broker) = match link_of(&ready.reason).filter(|_| ready.status != "True") {
        Some("broker") => {
            ((ready.reason != reasons::BROKER_NOT_GRANTED).then_some(runs), Some(fault(&broker)))
        }
        Some(_) => (Some(fault(&connector)), is_bound.then_some(connected)),
        None => (is_bound.then_some(runs), is_bound.then_some(connected)),
    };
    [("connector", connector), ("broker", broker)]
        .into_iter()
        .filter_map(|(link, it)| Some((link, it?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::hosts;

    #[test]
    fn an_address_is_shown_without_its_password() {
        for address in ["amqp://me:p@ss@a:1,b:2\n", "a:1,b:2?password=x", "a:1,b:2,password=x,y"] {
            assert_eq!(hosts(address), "a:1,b:2");
        }
    }
}
