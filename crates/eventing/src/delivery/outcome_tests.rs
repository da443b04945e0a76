use event_store::{Ending, FollowUp, State};
use fission_api::MessageQueueTriggerSpec;
use prost::Message;
use rpc::v1::{DeliveryResult, HttpRequest, delivery_result::Outcome};
use serde_json::{Value, json};

use super::outcome::Attempt;
use crate::policy::{Destination, Payload, Policy};

fn attempt(policy: Policy) -> Attempt<'static> {
    let (id, function, request) = ("id".to_owned(), "f".to_owned(), HttpRequest::post("in"));
    Attempt { tenant: "a", id, function, policy, request, earlier_attempts: 0, depth: 0, since: 0 }
}

fn result(outcome: Outcome, status: u32) -> Option<DeliveryResult> {
    let (reason, body) = ("cause".to_owned(), "out".into());
    Some(DeliveryResult { outcome: outcome.into(), status, reason, body, ..Default::default() })
}

fn responded(status: u32) -> Option<DeliveryResult> {
    result(Outcome::Responded, status)
}

fn end(attempt: &Attempt, result: Option<DeliveryResult>) -> Ending {
    attempt.ending(result, 1000, |_| Policy::standard())
}

fn with_destinations() -> Policy {
    let to = Some(Destination { function: "next".to_owned(), topic: String::new() });
    Policy { on_success: to.clone(), on_failure: to, ..Policy::standard() }
}

fn follow_up(ending: Ending) -> (String, HttpRequest) {
    let (name, payload) = match ending.follow_up.unwrap() {
        FollowUp::Call(call) => (call.function, call.payload),
        FollowUp::Publish(event) => (event.topic, event.payload),
    };
    (name, Payload::decode(payload).unwrap().request)
}

#[test]
fn only_an_attempt_that_may_have_run_is_counted() {
    use State::{Dead, Finished, Pending};
    for (earlier_attempts, result, expected) in [
        (0, responded(204), (Finished, true, "")),
        (0, responded(302), (Pending, true, "Http302")),
        (0, responded(404), (Dead, true, "Http4xx")),
        (0, responded(408), (Pending, true, "Http408")),
        (1, responded(500), (Pending, true, "Http500")),
        (2, responded(500), (Dead, true, "RetriesExhausted")),
        (2, responded(429), (Pending, false, "Http429")),
        (0, result(Outcome::MaybeRan, 0), (Pending, true, "cause")),
        (2, result(Outcome::MaybeRan, 0), (Dead, true, "RetriesExhausted")),
        (2, result(Outcome::NotRun, 0), (Pending, false, "cause")),
        (0, None, (Dead, false, "EventAgeExceeded")),
    ] {
        let ending = end(&Attempt { earlier_attempts, ..attempt(Policy::standard()) }, result);
        assert_eq!((ending.state, ending.uses_attempt, &*ending.reason), expected);
    }
}

#[test]
fn a_retry_is_due_no_later_than_the_call_expires() {
    let patient = Policy { max_attempts: 100, max_age: 1500, ..Policy::standard() };
    let late = Attempt { earlier_attempts: 50, ..attempt(patient) };
    let ending = end(&late, responded(500));
    assert_eq!((ending.state, ending.retry_after.as_millis()), (State::Pending, 500));
    assert_eq!([1499, 1500].map(|now| late.has_expired(now)), [false, true]);
}

#[test]
fn a_destination_gets_fissions_record_up_to_depth_three() {
    let record = |ending| serde_json::from_slice::<Value>(&follow_up(ending).1.body).unwrap();
    let context = json!({"invocationId": "id", "functionRef": "a/f", "condition": "Success", "attempts": 1, "depth": 0});
    let expected = json!({
        "version": "1.0", "requestContext": context, "requestPayload": "aW4=",
        "responseContext": {"statusCode": 200}, "responsePayload": "b3V0",
    });
    assert_eq!(record(end(&attempt(with_destinations()), responded(200))), expected);

    let large =
        Attempt { request: HttpRequest::post(vec![0; 65_537]), ..attempt(with_destinations()) };
    let expired = record(end(&large, None));
    assert_eq!(expired["requestContext"]["condition"], "EventAgeExceeded");
    assert!(expired["requestPayloadOmitted"] == true && expired["requestPayload"].is_null());

    let stop = |depth| {
        end(&Attempt { depth, ..attempt(with_destinations()) }, responded(200)).stop_follow_up
    };
    assert_eq!([stop(2), stop(3)], [None, Some("DepthExceeded")]);
}

#[test]
fn a_topics_reader_passes_on_the_response_or_the_failed_event() {
    let (resp_topic, error_topic) = ("done".to_owned(), "errors".to_owned());
    let spec =
        MessageQueueTriggerSpec { resp_topic, error_topic, max_retries: 1, ..Default::default() };
    let reader = |earlier_attempts, depth| Attempt {
        earlier_attempts,
        depth,
        ..attempt(Policy::of_topic_reader(&spec))
    };
    let (topic, event) = follow_up(end(&reader(0, 0), responded(200)));
    assert_eq!((&*topic, &event.body[..]), ("done", &b"out"[..]));

    let retry = end(&reader(0, 0), responded(400));
    assert_eq!((retry.state, retry.retry_after.as_millis()), (State::Pending, 500));
    let (topic, event) = follow_up(end(&reader(1, 0), responded(400)));
    assert_eq!((&*topic, &event.body[..]), ("errors", &b"in"[..]));

    let cut = responded(200).map(|result| DeliveryResult { truncated: true, ..result });
    assert_eq!(end(&reader(0, 0), cut).reason, "ResponseTooLarge");
    let stop = |depth| end(&reader(0, depth), responded(200)).stop_follow_up;
    assert_eq!([stop(15), stop(16)], [None, Some("DepthExceeded")]);
}
