//! The formats that Fission's users rely on: a call's headers, a reply, and an error record.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use connector_api::{BrokerType, OUTCOME, TriggerKind};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header::CONTENT_TYPE};
use model::Fault;
use serde_json::json;

use crate::{
    broker::Record,
    settings::{Settings, invalid},
    tenant_api::Response,
};

/// A message's headers are passed on within these bounds, which leave room in a router's own.
const MAX_HEADERS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 << 10;
/// AMQP has no room for a longer name.
const MAX_TOPIC_BYTES: usize = 255;
/// They would change how the request is framed, routed or authenticated.
const TRANSPORT_HEADERS: [&str; 11] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    model::events::TOKEN,
];
/// Every response has these. They come last in a reply, since SQS takes only ten headers.
const ROUTINE_HEADERS: [&str; 5] =
    ["content-length", "date", "server", "vary", "x-content-type-options"];

/// Why a message has failed for good.
pub struct Failure {
    pub reason: &'static str,
    pub cause: String,
    pub response: Option<(StatusCode, Bytes)>,
}

/// The headers that every call of this trigger has.
pub fn trigger_headers(settings: &Settings) -> Result<HeaderMap, Fault> {
    let trigger = &settings.trigger;
    let ([topic, response, error], source) = match (trigger.kind, trigger.broker) {
        (TriggerKind::Fission, _) => (
            [
                "x-fission-mqtrigger-topic",
                "x-fission-mqtrigger-resptopic",
                "x-fission-mqtrigger-errortopic",
            ],
            None,
        ),
        (_, BrokerType::JetStream) => (["topic", "resptopic", "errortopic"], Some("source-name")),
        _ => (["keda-topic", "keda-response-topic", "keda-error-topic"], Some("keda-source-name")),
    };
    let value = |key, max_bytes| {
        let text = settings.get(key).unwrap_or_default();
        let value = HeaderValue::try_from(text).ok().filter(|_| text.len() <= max_bytes);
        value.ok_or_else(|| {
            invalid(key, format_args!("must be one line of up to {max_bytes} bytes"))
        })
    };
    let mut headers = HeaderMap::new();
    for (name, key) in [(topic, "topic"), (response, "responseTopic"), (error, "errorTopic")] {
        headers.insert(name, value(key, MAX_TOPIC_BYTES)?);
    }
    if let (Some(source), Ok(name)) = (source, trigger.name.parse()) {
        headers.insert(source, name);
    }
    if settings.get("contentType").is_some() {
        headers.insert(CONTENT_TYPE, value("contentType", 256)?);
    }
    Ok(headers)
}

/// The trigger's headers, and those of the message's own that HTTP can carry.
pub fn call_headers(of_trigger: &HeaderMap, message: &Record) -> HeaderMap {
    let (mut headers, mut bytes_left) = (of_trigger.clone(), MAX_HEADER_BYTES);
    for (name, value) in &message.headers {
        let Some(rest) = bytes_left.checked_sub(name.len() + value.len()) else { continue };
        let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::from_bytes(value))
        else {
            continue;
        };
        let is_taken = of_trigger.contains_key(&name) || TRANSPORT_HEADERS.contains(&name.as_str());
        if !is_taken && headers.len() < MAX_HEADERS {
            headers.append(name, value);
            bytes_left = rest;
        }
    }
    headers
}

/// As in `Content-Type`. A broker's headers are case-sensitive, and Fission writes them so.
fn capitalized(name: &HeaderName) -> String {
    let mut previous = '-';
    let letter = |now: char| match std::mem::replace(&mut previous, now) {
        '-' => now.to_ascii_uppercase(),
        _ => now,
    };
    name.as_str().chars().map(letter).collect()
}

fn record_headers(headers: &HeaderMap) -> Vec<(String, Vec<u8>)> {
    let is_own = |name: &HeaderName| name == OUTCOME || name == http::header::TRANSFER_ENCODING;
    let mut headers: Vec<_> = headers.iter().filter(|(name, _)| !is_own(name)).collect();
    headers.sort_by_key(|(name, _)| ROUTINE_HEADERS.contains(&name.as_str()));
    headers.into_iter().map(|(name, value)| (capitalized(name), value.as_bytes().into())).collect()
}

pub fn reply(response: Response) -> Record {
    Record { headers: record_headers(&response.headers), body: response.body }
}

impl Failure {
    pub fn new(reason: &'static str, cause: String) -> Self {
        Self { reason, cause, response: None }
    }

    /// What `errorTopic` gets for the call that had this URL, these headers and this body.
    pub fn record(
        &self,
        settings: &Settings,
        url: &str,
        headers: &HeaderMap,
        body: &Bytes,
        attempts: u32,
    ) -> Record {
        let mut headers = record_headers(headers);
        if settings.trigger.kind == TriggerKind::Fission {
            let added = [
                ("MessageSource", settings.topic.clone()),
                ("RecycleCounter", attempts.to_string()),
                ("X-Fissile-Error", self.cause.clone()),
            ];
            headers.extend(added.map(|(name, value)| (name.to_owned(), value.into_bytes())));
            return Record { headers, body: body.clone() };
        }
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in &headers {
            lists.entry(name).or_default().push(String::from_utf8_lossy(value));
        }
        let (status, response) =
            self.response.clone().unwrap_or((StatusCode::INTERNAL_SERVER_ERROR, Bytes::new()));
        let mut record = json!({
            "FunctionHTTPRequest": {
                "Message": String::from_utf8_lossy(body),
                "HTTPEndpoint": url,
                "Headers": lists,
            },
            "FunctionHTTPResponse": {
                "ResponseBody": String::from_utf8_lossy(&response),
                "StatusCode": status.as_u16(),
                "ErrorString": self.cause,
            },
        });
        if str::from_utf8(body).is_err() {
            record["FunctionHTTPRequest"]["MessageBase64"] = BASE64_STANDARD.encode(body).into();
        }
        let headers = vec![(capitalized(&CONTENT_TYPE), b"application/json".into())];
        Record { headers, body: record.to_string().into() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::tests::trigger;

    fn settings() -> Settings {
        Settings::new(&trigger(&[("contentType", "a/b")]), &[]).unwrap()
    }

    #[test]
    fn a_messages_headers_cannot_break_or_forge_a_call() {
        let huge = "x".repeat(MAX_HEADER_BYTES);
        let given = [
            ("Content-Length", "1"),
            ("X-Fissile-Token", "t"),
            ("KEDA-Topic", "forged"),
            ("a b", "1"),
            ("split", "1\r\nx: y"),
            ("huge", &huge),
            ("Shop", "1"),
        ];
        let given = given.into_iter().chain([("again", "1"); 200]);
        let headers = given.map(|(name, value)| (name.to_owned(), value.into())).collect();
        let own = trigger_headers(&settings()).unwrap();
        let call = call_headers(&own, &Record { headers, body: Bytes::new() });
        let added: Vec<_> = call.keys().filter(|name| !own.contains_key(*name)).collect();
        assert_eq!(added, ["shop", "again"]);
        assert_eq!(Vec::from_iter(call.get_all("keda-topic")), ["in"]);
        assert_eq!(call.len(), MAX_HEADERS);
    }

    #[test]
    fn an_error_record_has_the_whole_message_even_if_that_is_not_text() {
        let (mut settings, body) = (settings(), Bytes::from_static(b"\xff\x00"));
        let (headers, failure) =
            (trigger_headers(&settings).unwrap(), Failure::new("", "why".into()));
        let record = failure.record(&settings, "url", &headers, &body, 2);
        let request =
            &serde_json::from_slice::<Value>(&record.body).unwrap()["FunctionHTTPRequest"];
        assert_eq!(request["MessageBase64"], "/wA=");
        assert_eq!(request["Headers"]["Content-Type"], json!(["a/b"]));

        settings.trigger.kind = TriggerKind::Fission;
        let record = failure.record(&settings, "url", &headers, &body, 2);
        assert_eq!(record.body, body);
        assert!(record.headers.contains(&("MessageSource".into(), "in".into())));
    }
}
