//! Who has sent a request, and the responses that the router itself gives.

use std::net::{IpAddr, SocketAddr};

use axum::{extract::Request, response::Response};
use invoker::{Failure, Function, Identity, Invocation, Principal, RequestId, Source, Split};
use route_policy::AddressRanges;

use crate::events::Refusal;

/// Whom the operator believes.
pub struct Trust {
    pub loopback: bool,
    pub proxies: AddressRanges,
}

#[derive(Clone)]
pub struct Caller {
    /// The address of the connection.
    pub peer: IpAddr,
    /// The same, unless the peer is a trusted proxy. `None` if that proxy named no address.
    pub client: Option<IpAddr>,
    pub is_port_forward: bool,
    pub request_id: RequestId,
}

impl Caller {
    pub fn new(peer: SocketAddr, trust: &Trust, request: &Request) -> Self {
        let peer = peer.ip().to_canonical();
        Self {
            peer,
            client: trust.proxies.client_address(peer, request.headers()),
            is_port_forward: trust.loopback && runtime::is_port_forward(peer),
            request_id: RequestId::of(request.headers()),
        }
    }

    /// Finishes a response that comes from the router itself, not from a function.
    pub fn respond(&self, result: Result<Response, Failure>) -> Response {
        match result {
            Ok(response) => invoker::finish_response(response, &self.request_id),
            Err(failure) => failure.response(Some(&self.request_id)),
        }
    }

    pub fn explain(&self, result: Result<Response, Refusal>) -> Response {
        result.map_or_else(|refusal| refusal.response(&self.request_id), |it| self.respond(Ok(it)))
    }

    pub fn invocation<'a>(
        &'a self,
        (function, split): (&'a Function, Option<&'a Split>),
        source: Source<'a>,
        identity: Option<&'a Identity>,
        request: Request,
    ) -> Invocation<'a> {
        let principal =
            identity.map_or(Principal::Client(self.peer), |it| Principal::Verified(self.peer, it));
        let request_id = &self.request_id;
        Invocation { function, split, request, request_id, source, principal, deadline: None }
    }
}
