//! Accepts asynchronous calls and the events of topics.

use std::time::Duration;

use axum::{
    Json,
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use invoker::{Failure, Invocation};
use model::events::{
    DEDUP_KEY, DELAY, INVOCATION_DEPTH, INVOCATION_ID, INVOKE_MODE, MAX_BODY_BYTES, MAX_DEPTH,
};
use rpc::v1::{EnqueueRequest, HttpRequest, PublishRequest, TenantId};
use serde_json::json;

use super::{Events, Refusal};

const MAX_DELAY: Duration = Duration::from_hours(7 * 24);
const MAX_DEDUP_KEY_BYTES: usize = 256;
const MODE: HeaderName = HeaderName::from_static(INVOKE_MODE);

/// Whether the caller asks for an asynchronous call.
pub fn is_async(headers: &HeaderMap) -> Result<bool, Refusal> {
    match headers.get(MODE).map(HeaderValue::as_bytes) {
        None => Ok(false),
        Some(mode) if mode.eq_ignore_ascii_case(b"async") => Ok(true),
        Some(mode) if mode.eq_ignore_ascii_case(b"sync") => Ok(false),
        Some(_) => Err(Refusal::invalid("X-Fission-Invoke-Mode must be async or sync")),
    }
}

#[derive(Debug, Default, PartialEq)]
struct Options {
    dedup_key: Vec<u8>,
    delay: Duration,
    depth: u32,
}

impl Options {
    /// Reads the options, and removes the headers that are not stored.
    fn take(headers: &mut HeaderMap) -> Result<Self, Refusal> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let delay = text(DELAY).map_or(Some(Duration::ZERO), model::duration::parse);
        let delay = delay.filter(|delay| *delay <= MAX_DELAY).ok_or_else(|| {
            Refusal::invalid(
                "X-Fissile-Delay must be a duration of up to 168h, such as 90s or 1h30m",
            )
        })?;
        let dedup_key = headers.get(DEDUP_KEY).map_or(Vec::new(), |key| key.as_bytes().to_vec());
        if dedup_key.len() > MAX_DEDUP_KEY_BYTES {
            let message = format_args!("X-Fission-Dedup-Key may have {MAX_DEDUP_KEY_BYTES} bytes");
            return Err(Refusal::invalid(message));
        }
        // A function passes its own depth on. A caller can only shorten a chain with it.
        let depth = match text(INVOCATION_DEPTH).map(str::parse::<u32>) {
            None => 0,
            Some(Ok(depth)) if depth < MAX_DEPTH => depth + 1,
            Some(Ok(_)) => {
                let message = format_args!("a chain of calls and events ends at depth {MAX_DEPTH}");
                return Err(Refusal::new(Failure::LoopDetected, message));
            }
            Some(Err(_)) => {
                return Err(Refusal::invalid("X-Fission-Invocation-Depth must be a whole number"));
            }
        };
        let dropped: Vec<_> = headers.keys().filter(|name| !is_stored(name)).cloned().collect();
        dropped.iter().for_each(|name| drop(headers.remove(name)));
        Ok(Self { dedup_key, delay, depth })
    }
}

/// `Authorization` and `Cookie` are not, so that they never reach the disk.
fn is_stored(name: &HeaderName) -> bool {
    let name = name.as_str().replace('_', "-");
    let is_extension = name.starts_with("x-")
        && !name.starts_with("x-fission-")
        && !name.starts_with("x-fissile-");
    is_extension
        || matches!(
            &*name,
            "accept" | "content-encoding" | "content-type" | "host" | "traceparent" | "tracestate"
        )
}

impl Events {
    pub async fn enqueue(
        &self,
        tenant: TenantId,
        mut call: Invocation<'_>,
    ) -> Result<Response, Refusal> {
        self.pool()?;
        let Options { dedup_key, delay, depth } = Options::take(call.request.headers_mut())?;
        let function = call.name_to_store();
        let function_uid = call.function.config.function_uid().to_owned();
        let (head, body) = invoker::request_to_store(call).into_parts();
        let body = self.read(&tenant, body).await?;
        let request = EnqueueRequest {
            tenant: Some(tenant.clone()),
            function,
            function_uid,
            request: Some(HttpRequest::pack(&head, body.clone())),
            dedup_key,
            delay_millis: delay.as_millis() as u64,
            depth,
        };
        let accepted =
            self.ask(&tenant, |mut store| async move { store.enqueue(request).await }).await?;
        let id = accepted.invocation_ids.concat();
        let body = Json(json!({ "invocationId": id }));
        Ok((StatusCode::ACCEPTED, [(INVOCATION_ID, id)], body).into_response())
    }

    pub async fn publish(
        &self,
        tenant: TenantId,
        topic: &str,
        request: Request,
    ) -> Result<Response, Refusal> {
        self.pool()?;
        fission_api::validate_topic("topic", topic).map_err(Refusal::invalid)?;
        let (mut head, body) = request.into_parts();
        let Options { dedup_key, delay, depth } = Options::take(&mut head.headers)?;
        if !(dedup_key.is_empty() && delay.is_zero()) {
            return Err(Refusal::invalid("an event of a topic can have no delay and no dedup key"));
        }
        head.headers.remove(http::header::HOST);
        head.uri = http::Uri::default();
        let body = self.read(&tenant, body).await?;
        let event = Some(HttpRequest::pack(&head, body.clone()));
        let request = PublishRequest {
            tenant: Some(tenant.clone()),
            topic: topic.to_owned(),
            request: event,
            depth,
        };
        let accepted =
            self.ask(&tenant, |mut store| async move { store.publish(request).await }).await?;
        let body = json!({ "topic": topic, "invocationIds": accepted.invocation_ids });
        Ok((StatusCode::ACCEPTED, Json(body)).into_response())
    }

    /// Reads a body. Keep a reference to it until it has been stored, so that its memory is counted.
    pub(super) async fn read(&self, tenant: &TenantId, body: Body) -> Result<Bytes, Refusal> {
        self.buffers.read(&tenant.name, body, MAX_BODY_BYTES).await.map_err(|failure| {
            let message = match failure {
                Failure::BodyTooLarge => {
                    "the body of an asynchronous call or an event may have at most 1 MiB"
                }
                Failure::Overloaded => "too many of this tenant's calls are being stored at once",
                _ => "the body did not arrive whole and in time",
            };
            Refusal::new(failure, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn credentials_and_a_callers_own_fission_headers_are_not_stored() {
        let kept = [("content-type", "a/b"), ("x-shop", "1")];
        let dropped = [
            ("authorization", "x"),
            ("cookie", "x"),
            ("ce-id", "x"),
            ("x-fissile-token", "x"),
            ("x_fission_timer_name", "x"),
            (DELAY, "1m30s"),
            (DEDUP_KEY, "k"),
            (INVOCATION_DEPTH, "15"),
        ];
        let mut all = headers(&[&kept[..], &dropped].concat());
        let expected =
            Options { dedup_key: b"k".into(), delay: Duration::from_secs(90), depth: 16 };
        assert_eq!((Options::take(&mut all), all), (Ok(expected), headers(&kept)));
    }

    #[test]
    fn a_bad_option_is_refused_by_name() {
        for (name, value, status, word) in [
            (DELAY, "90", 400, "X-Fissile-Delay"),
            (DELAY, "169h", 400, "X-Fissile-Delay"),
            (DELAY, "-1s", 400, "X-Fissile-Delay"),
            (DEDUP_KEY, &"k".repeat(257), 400, "X-Fission-Dedup-Key"),
            (INVOCATION_DEPTH, "-1", 400, "X-Fission-Invocation-Depth"),
            (INVOCATION_DEPTH, "16", 508, "depth 16"),
        ] {
            let Refusal(failure, message) =
                Options::take(&mut headers(&[(name, value)])).unwrap_err();
            assert!(failure.status() == status && message.contains(word), "{value}: {message}");
        }
        assert_eq!(is_async(&headers(&[(INVOKE_MODE, "Async")])), Ok(true));
        assert!(is_async(&headers(&[(INVOKE_MODE, "later")])).is_err());
    }

    #[tokio::test]
    async fn one_tenants_bodies_leave_memory_for_another() {
        let events = Events::new(None);
        let read = async |name: &str, bytes| {
            let tenant = TenantId { name: name.to_owned(), uid: String::new() };
            events.read(&tenant, vec![0; bytes].into()).await.map_err(|refusal| refusal.0)
        };
        assert_eq!(read("a", MAX_BODY_BYTES + 1).await.err(), Some(Failure::BodyTooLarge));
        let mut held = Vec::new();
        while let Ok(body) = read("a", MAX_BODY_BYTES).await {
            held.push(body);
        }
        assert_eq!(held.len(), 30);
        assert!(read("b", MAX_BODY_BYTES).await.is_ok());
    }
}
