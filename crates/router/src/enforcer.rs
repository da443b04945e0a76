//! Applies a RoutePolicy to a request, before any pod starts and before any call is stored.

use std::time::Duration;

use axum::{body::Body, extract::Request, response::Response};
use futures::{StreamExt, TryStreamExt, stream};
use http::Version;
use http_body::Body as _;
use http_body_util::{BodyStream, Limited, StreamBody};
use invoker::{Failure, Tunnel};
use prometheus_client::metrics::{counter::Counter, family::Family};
use route_policy::{Admitted, Denial};
use runtime::Metrics;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{body::Buffers, caller::Caller, routes::ActivePolicy};

/// Up to this limit, a body of unknown length is read whole, so that a large one reaches no pod.
const MAX_BUFFERED_BYTES: u64 = 8 << 20;
/// Enough for a client to see its refusal, and to stop sending.
const MAX_DISCARDED_BYTES: usize = 4 << 20;
const MAX_DISCARD_TIME: Duration = Duration::from_secs(2);

pub struct Enforcer {
    buffers: Buffers,
    denials: Family<[(&'static str, &'static str); 1], Counter>,
}

/// What a policy is applied to.
pub struct Route<'a> {
    pub tenant: &'a str,
    /// The key of its token bucket.
    pub name: &'a str,
    pub policy: &'a ActivePolicy,
    /// Whether the function may answer before the request's body has ended.
    pub streams: bool,
}

impl Enforcer {
    pub fn new(metrics: &Metrics) -> Self {
        let help = "Requests that a route's policy refused, by reason.";
        Self {
            buffers: Buffers::default(),
            denials: metrics.add("fissile_policy_denials", help, Family::default()),
        }
    }

    /// Removes the request's credential, and limits its body. The error is the refusal to send.
    pub async fn admit<'a>(
        &self,
        caller: &Caller,
        route: Route<'a>,
        request: &mut Request,
    ) -> Result<Admitted<'a>, Response> {
        let admitted = self.check(caller, route, request).await;
        if admitted.is_err()
            && request.version() == Version::HTTP_2
            && !request.body().is_end_stream()
        {
            // Dropping the body would reset the stream, and some clients then lose the refusal.
            let rest = Limited::new(std::mem::take(request.body_mut()), MAX_DISCARDED_BYTES);
            let discard = BodyStream::new(rest).try_for_each(async |_| Ok(()));
            tokio::spawn(timeout(MAX_DISCARD_TIME, discard));
        }
        admitted
    }

    async fn check<'a>(
        &self,
        caller: &Caller,
        route: Route<'a>,
        request: &mut Request,
    ) -> Result<Admitted<'a>, Response> {
        let deny = |denial| self.deny(caller, route.tenant, &denial);
        let policy = route.policy.as_ref().map_err(|_| deny(Denial::Closed))?;
        let size = request.body().size_hint();
        let admitted = policy
            .admit(route.name, caller.client, request.headers_mut(), size.lower())
            .await
            .map_err(deny)?;
        if let Some(max) = policy.max_body_bytes().filter(|_| size.exact().is_none()) {
            let (body, limit) =
                (std::mem::take(request.body_mut()), max.try_into().unwrap_or(usize::MAX));
            *request.body_mut() = if route.streams || max > MAX_BUFFERED_BYTES {
                Body::new(Limited::new(body, limit))
            } else {
                match Box::pin(self.buffers.read(route.tenant, body, limit)).await {
                    Ok(whole) => whole.into(),
                    Err(Failure::BodyTooLarge) => return Err(deny(Denial::BodyTooLarge(max))),
                    Err(failure) => return Err(caller.respond(Err(failure))),
                }
            };
        }
        Ok(admitted)
    }

    fn deny(&self, caller: &Caller, tenant: &str, denial: &Denial) -> Response {
        let (reason, request_id) = (denial.reason(), &caller.request_id);
        self.denials.get_or_create(&[("reason", reason)]).inc();
        tracing::debug!(
            tenant,
            reason,
            request_id = request_id.as_str(),
            "a policy refused a request"
        );
        let mut response = denial.failure().response_with_message(&denial.message(), request_id);
        denial.add_challenges(response.headers_mut());
        response
    }
}

/// Has a WebSocket or a streamed response break off once the caller's key is revoked.
pub fn until_revoked(response: Response, revoked: &CancellationToken) -> Response {
    if response.status().is_informational() {
        Tunnel::close_on(&response, revoked);
    }
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    let revoked = revoked.clone();
    response.map(|body| {
        let frames = BodyStream::new(body).take_until(revoked.clone().cancelled_owned());
        let error =
            move || revoked.is_cancelled().then(|| Err(axum::Error::new("the key was revoked")));
        Body::new(StreamBody::new(
            frames.chain(stream::iter(std::iter::once_with(error).flatten())),
        ))
    })
}
