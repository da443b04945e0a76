//! `fissile.v1.Deliveries`: makes one attempt at a stored call for `eventing`.

use std::{sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use futures::StreamExt;
use http::header::CONTENT_TYPE;
use invoker::{Callee, Failure, Invocation, Outcome, Principal, RequestId, Source, invoke};
use rpc::v1::{Delivery, DeliveryResult, deliveries_server, delivery_result};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use tonic::Status;

use crate::routes::Routes;

/// Time for the last results to be sent, since a lost one makes its call run again.
const FLUSH_DELAY: Duration = Duration::from_millis(250);

pub struct Deliveries {
    routes: Arc<Routes>,
    in_flight: TaskTracker,
}

impl Deliveries {
    pub fn new(routes: Arc<Routes>) -> Arc<Self> {
        Arc::new(Self { routes, in_flight: TaskTracker::new() })
    }

    pub async fn drain(&self, limit: Duration) {
        self.in_flight.close();
        if timeout(limit, self.in_flight.wait()).await.is_err() {
            tracing::warn!(calls = self.in_flight.len(), "cutting deliveries at the drain limit");
        }
        sleep(FLUSH_DELAY).await;
    }
}

fn failed(outcome: delivery_result::Outcome, reason: &str) -> DeliveryResult {
    DeliveryResult { outcome: outcome.into(), reason: reason.to_owned(), ..Default::default() }
}

/// Reads the whole response, since hanging up might stop the function's work.
async fn read(response: Response, max_bytes: usize) -> Result<DeliveryResult, Failure> {
    let (head, body) = response.into_parts();
    let (mut chunks, mut kept, mut truncated) = (body.into_data_stream(), Vec::new(), false);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.or(Err(Failure::FunctionError))?;
        let fits = chunk.len().min(max_bytes - kept.len());
        kept.extend_from_slice(&chunk[..fits]);
        truncated |= fits < chunk.len();
    }
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    Ok(DeliveryResult {
        outcome: delivery_result::Outcome::Responded.into(),
        reason: String::new(),
        status: head.status.as_u16().into(),
        content_type: content_type.filter(|text| text.len() <= 256).unwrap_or_default().to_owned(),
        body: kept.into(),
        truncated,
    })
}

#[tonic::async_trait]
impl deliveries_server::Deliveries for Deliveries {
    async fn deliver(
        &self,
        request: tonic::Request<Delivery>,
    ) -> tonic::Result<tonic::Response<DeliveryResult>> {
        use delivery_result::Outcome::{MaybeRan, NotRun};

        let _in_flight = self.in_flight.token();
        if self.in_flight.is_closed() {
            return Err(Status::unavailable("this router is stopping"));
        }
        let Delivery { tenant, function, request, max_body_bytes } = request.into_inner();
        let tenant = tenant.filter(|it| self.routes.tenant_id(&it.name).as_ref() == Some(it));
        let callee = tenant.and_then(|it| self.routes.find(&it.name, &function));
        let Some((function, split)) = callee.as_ref().and_then(Callee::pick) else {
            return Ok(failed(NotRun, "function_not_found").into());
        };
        let request = request.unwrap_or_default().unpack();
        let request = request.map_err(|error| Status::invalid_argument(error.to_string()))?;
        let call = Invocation {
            function,
            split,
            request_id: &RequestId::of(request.headers()),
            request: request.map(Body::from),
            source: Source::Stored,
            principal: Principal::Platform,
            deadline: None,
        };
        let reason = |failure: Failure| failure.reason().unwrap_or("function_not_found");
        let result = match invoke(call).await {
            Outcome::Rejected(failure) | Outcome::NotSent(failure) => {
                failed(NotRun, reason(failure))
            }
            Outcome::MaybeRan(failure) => failed(MaybeRan, reason(failure)),
            Outcome::Responded(response) => read(response, max_body_bytes as usize)
                .await
                .unwrap_or_else(|failure| failed(MaybeRan, reason(failure))),
        };
        Ok(result.into())
    }
}
