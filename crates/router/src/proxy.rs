//! One call, from its route to its pod.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::{ConnectInfo, Request, State},
    response::Response,
};
use http::Method;
use tokio::time::Instant;

use crate::{
    routes::{Callee, Routes},
    table::Lookup,
    wire::{self, Failure, RequestId, Rewrite, SendError, Unreachable, UpstreamPath},
};

/// Pods that one call may be offered to. Only a call that was never sent is offered again.
const MOST_ATTEMPTS: u32 = 5;

pub fn public(routes: Arc<Routes>) -> Router {
    Router::new().fallback(serve).with_state(routes)
}

async fn serve(
    State(routes): State<Arc<Routes>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    if request.method() == Method::GET
        && matches!(request.uri().path(), "/" | "/router-healthz" | "/readyz")
    {
        return Response::default();
    }
    let request_id = RequestId::of(request.headers());
    match route(&routes, peer, &request_id, request).await {
        Ok(response) => {
            let (mut head, body) = response.into_parts();
            wire::rewrite_response(&mut head, &request_id);
            Response::from_parts(head, body)
        }
        Err(failure) => failure.response(Some(&request_id)),
    }
}

async fn route(
    routes: &Routes,
    peer: SocketAddr,
    request_id: &RequestId,
    request: Request,
) -> Result<Response, Failure> {
    let (mut head, body) = request.into_parts();
    let found = match routes.table.lookup(wire::request_host(&head), &head.method, head.uri.path())
    {
        Lookup::Found(found) => found,
        Lookup::WrongMethod => return Err(Failure::WrongMethod),
        Lookup::NotFound => return Err(Failure::NotFound),
    };
    let callee = found.target.pick().ok_or(Failure::NotFound)?;
    let path = UpstreamPath::new(found.prefix_len, found.target.keep_prefix);
    let rewrite = Rewrite {
        function: &callee.headers,
        path,
        params: found.params,
        request_id,
        peer: peer.ip(),
    };
    wire::rewrite_request(&mut head, rewrite);
    call(callee, Request::from_parts(head, body)).await
}

/// The function's time limit starts when the call has a pod, so waiting does not use it up.
async fn call(callee: &Callee, mut request: Request<Body>) -> Result<Response, Failure> {
    let (began, mut attempts) = (Instant::now(), 0);
    loop {
        attempts += 1;
        let slot = callee.gate.enter(began).await?;
        let backend = slot.backend.clone();
        // Held here too, or the slot would pass to the next caller before its pod is marked broken.
        let slot = Arc::new(slot);
        let error = match backend
            .send(request, Instant::now() + callee.function.time_limit, slot.clone())
            .await
        {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        let failure = error.failure();
        let key = &callee.function.key;
        tracing::debug!(tenant = &*key.namespace, function = &*key.name, ?error, "call failed");
        match error {
            SendError::NotSent { request: unsent, cause }
                if !matches!(cause, Unreachable::Deadline) =>
            {
                if cause.is_the_pods_fault() {
                    slot.mark_broken();
                }
                if attempts == MOST_ATTEMPTS {
                    return Err(failure);
                }
                request = *unsent;
            }
            _ => return Err(failure),
        }
    }
}
