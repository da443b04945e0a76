//! The router's side of `eventing`: it hands asynchronous calls and events to the store, and
//! makes the deliveries.

mod broker_messages;
mod deliveries;
mod intake;
mod lookups;
mod usage;

use axum::response::Response;
use invoker::{Failure, RequestId};
use model::Limit;
use rpc::v1::{TenantId, events_client::EventsClient};
use runtime::{Connection, PeerPool};
use tonic::Code;

use crate::body::Buffers;
pub use broker_messages::call_with_message;
pub use deliveries::Deliveries;
pub use intake::is_async;
pub use lookups::Parameters;

/// A failure, with a sentence that names its cause.
#[derive(Debug, PartialEq)]
pub struct Refusal(pub Failure, pub String);

impl Refusal {
    pub fn new(failure: Failure, message: impl ToString) -> Self {
        Self(failure, message.to_string())
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(Failure::BadRequest, message)
    }

    pub fn response(&self, request_id: &RequestId) -> Response {
        self.0.response_with_message(&self.1, request_id)
    }
}

impl From<tonic::Status> for Refusal {
    fn from(status: tonic::Status) -> Self {
        let (code, message) = (status.code(), status.message());
        let limits = [Limit::QueuedEvents, Limit::QueuedEventBytes];
        match (code, limits.into_iter().find(|limit| limit.name() == message)) {
            (Code::ResourceExhausted, Some(limit)) => Self::new(
                Failure::OverLimit(limit),
                format_args!("queued calls and dead letters use up this tenant's limit {limit}"),
            ),
            (Code::InvalidArgument, _) => Self::invalid(message),
            (Code::NotFound, _) => Self::new(Failure::NotFound, message),
            (Code::PermissionDenied, _) if message == "suspended" => {
                Self::new(Failure::Suspended, "the operator has suspended this tenant")
            }
            // The cause may name hosts that a caller from outside should not learn of.
            _ => {
                tracing::debug!(cause = message, "the event store did not take a request");
                Self::new(Failure::EventingUnavailable, "the event store is unavailable or full")
            }
        }
    }
}

pub struct Events {
    /// `None` if the install has no `eventing`.
    pool: Option<PeerPool>,
    buffers: Buffers,
}

impl Events {
    pub fn new(pool: Option<PeerPool>) -> Self {
        Self { pool, buffers: Buffers::default() }
    }

    fn pool(&self) -> Result<&PeerPool, Refusal> {
        let message = "this install has no event store; the operator can set eventing.enabled";
        self.pool.as_ref().ok_or_else(|| Refusal::new(Failure::EventingDisabled, message))
    }

    /// A tenant's operations take turns in the store, so on one replica they share commits, while
    /// on several they would wait for each other's.
    async fn ask<T, F>(
        &self,
        tenant: &TenantId,
        call: impl FnOnce(EventsClient<Connection>) -> F,
    ) -> Result<T, Refusal>
    where
        F: Future<Output = tonic::Result<tonic::Response<T>>>,
    {
        let client = |connection| {
            EventsClient::new(connection).max_decoding_message_size(rpc::MAX_EVENT_MESSAGE_BYTES)
        };
        Ok(self.pool()?.call(Some(&tenant.uid), |connection| call(client(connection))).await?)
    }
}
