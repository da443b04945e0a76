//! The links from a MessageQueueTrigger to its broker: the connector's pod, and its connection.

use connector_api::{TriggerKind, normalize_key};
use fission_api::{
    MessageQueueTrigger, MessageQueueTriggerSpec,
    conditions::{BINDING_READY, READY, reasons},
};
use kube::ResourceExt;

use super::chain::{Verdict, broken};

/// The keys that may hold a broker's address.
const ADDRESS_KEYS: [&str; 6] =
    ["bootstrapservers", "brokerlist", "natsserver", "host", "address", "queueurl"];

/// The link that a reason of a broker's trigger points to. `None` is the trigger itself, or its function.
pub fn link_of(reason: &str) -> Option<&'static str> {
    match reason {
        reasons::BROKER_UNREACHABLE
        | reasons::LOGIN_REFUSED
        | reasons::TOPIC_NOT_FOUND
        | reasons::BROKER_REFUSED
        | reasons::BROKER_NOT_GRANTED
        | reasons::MISSING_KEY
        | reasons::INVALID_KEY
        | "SecretNotFound" => Some("broker"),
        reasons::INVALID_SPEC
        | reasons::NOT_SUPPORTED
        | reasons::TENANT_SUSPENDED
        | reasons::FUNCTION_NOT_FOUND => None,
        _ => Some("connector"),
    }
}

pub fn spec_of(trigger: &MessageQueueTrigger) -> Option<&MessageQueueTriggerSpec> {
    trigger.spec.as_ref().ok().filter(|spec| spec.broker().is_some())
}

/// Where the broker is, without any login that its address has.
fn place(spec: &MessageQueueTriggerSpec) -> String {
    let address =
        spec.metadata.iter().find(|(key, _)| ADDRESS_KEYS.contains(&&*normalize_key(key)));
    match (spec.kind(), address) {
        (TriggerKind::Fission, _) => " of the install".to_owned(),
        (_, Some((_, address))) => {
            format!(" at {}", address.rsplit('@').next().unwrap_or_default().trim())
        }
        _ if spec.secret.is_empty() => String::new(),
        _ => format!(" that Secret {} names", spec.secret),
    }
}

pub fn links(trigger: &MessageQueueTrigger) -> Vec<(&'static str, Verdict)> {
    let (Some(spec), Some(ready)) = (spec_of(trigger), trigger.status.condition(READY)) else {
        return Vec::new();
    };
    let (name, topic) = (trigger.name_any(), &spec.topic);
    let broker = format!("{}{}", spec.message_queue_type, place(spec));
    let culprit = link_of(&ready.reason).filter(|_| ready.status != "True");
    let is_bound = trigger.status.condition(BINDING_READY).is_some_and(|it| it.status == "True");
    let verdict = |link, subject: String, working: &str| match culprit {
        Some(culprit) if culprit == link => {
            (link, broken(&ready.reason, format_args!("{subject}: {}", ready.message)))
        }
        _ if is_bound => (link, Verdict::Ok(format!("{subject}: {working}"))),
        _ => (link, Verdict::Unknown(format!("{subject}: not reading"))),
    };
    vec![
        verdict("connector", format!("MessageQueueTrigger {name}"), "it runs"),
        verdict("broker", format!("{broker}, for {name}"), &format!("reading {topic}")),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_shown_without_its_password() {
        let metadata = [("HOST".to_owned(), "amqp://me:p@ss@rabbit:5672/\n".to_owned())].into();
        assert_eq!(
            place(&MessageQueueTriggerSpec { metadata, ..Default::default() }),
            " at rabbit:5672/"
        );
    }
}
