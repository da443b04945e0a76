//! Handles requests on every port: triggers, direct routes, the tenant API, MCP and the router's
//! own paths.
//!
//! `public` and `internal` list the checks that a request passes before it reaches the invoker.

use std::convert::Infallible;
use std::{net::SocketAddr, sync::Arc};

use axum::{
    Json,
    body::Body,
    extract::{ConnectInfo, Request, State},
    handler::Handler as _,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, Method, Version, header::ALLOW, request::Parts};
use invoker::{Callee, Failure, Invocation, Source, UpstreamPath, grpc, invoke, request_host};
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use route_policy::Admitted;
use route_table::Lookup;
use serde_json::json;
use tokio::time::Instant;
use tower::Service;

use crate::{
    access_log::AccessLine,
    auth::{Login, Signatures},
    caller::{Caller, Trust},
    cors,
    enforcer::{Enforcer, Route, until_revoked},
    events::{self, Events},
    mcp::Mcp,
    routes::{Routes, tools},
    tenant_api::{Answer, Purpose, TenantApi},
};

const DIRECT_PREFIX: &str = "/fission-function/";
/// Where Fission serves topics and dead letters on the internal port.
const EVENTS_PREFIX: &str = "/v1/";
/// The direct route of a Function in this namespace omits the namespace: `/fission-function/NAME`.
const DEFAULT_NAMESPACE: &str = "default";

pub struct Handler {
    pub routes: Arc<Routes>,
    pub events: Arc<Events>,
    pub tenant_api: TenantApi,
    pub unmatched: Counter,
    pub enforcer: Arc<Enforcer>,
    pub mcp: Option<Arc<Mcp>>,
    pub trust: Trust,
    pub logs_access: bool,
    pub login: Option<Login>,
    pub signatures: Option<Signatures>,
}

#[derive(Clone, Copy)]
pub enum Port {
    Public,
    Tls,
    Internal,
    TenantApi,
    Mcp,
}

async fn handle(
    State((handler, port)): State<(Arc<Handler>, Port)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
) -> Response {
    let caller = Caller::new(peer, &handler.trust, &request);
    let mut line = handler.logs_access.then(|| AccessLine::begin(&caller, &request));
    let is_grpc = is_grpc(request.version(), request.headers());
    if matches!(port, Port::Tls) {
        request.headers_mut().insert("x-forwarded-proto", HeaderValue::from_static("https"));
    }
    let response = match port {
        Port::Public | Port::Tls => public(&handler, &caller, request).await,
        Port::Internal => Box::pin(internal(&handler, &caller, request)).await,
        Port::TenantApi => Box::pin(tenant_api(&handler, &caller, request)).await,
        Port::Mcp => Box::pin(mcp(&handler, caller, request)).await,
    };
    line.iter_mut().for_each(|line| line.status = response.status());
    if is_grpc { grpc::answer(response) } else { response }
}

fn is_grpc(version: Version, headers: &HeaderMap) -> bool {
    version == Version::HTTP_2 && grpc::is_grpc(headers)
}

async fn public(handler: &Handler, caller: &Caller, request: Request) -> Response {
    let (head, body) = request.into_parts();
    if let Some(result) = handler.answer_without_token(&head) {
        return caller.respond(result);
    }
    // Rare paths are boxed, so that they do not add to the size of every call's future.
    if let Some(login) = handler
        .login
        .as_ref()
        .filter(|it| head.method == Method::POST && head.uri.path() == it.path())
    {
        return caller.respond(Box::pin(login.log_in(body)).await);
    }
    let is_logged_in = handler.is_logged_in(&head.headers);
    match head.uri.path() {
        path if let Some((mcp, tenant)) =
            handler.mcp.as_ref().zip(path.strip_prefix(tools::PUBLIC_PREFIX)) =>
        {
            let (tenant, request) = (tenant.to_owned(), Request::from_parts(head, body));
            Box::pin(mcp.serve_tenant(caller.clone(), &tenant, is_logged_in, request)).await
        }
        "/_version" if head.method == Method::GET && is_logged_in => caller.respond(Ok(version())),
        path if !path.starts_with(DIRECT_PREFIX) => {
            handler.trigger(caller, is_logged_in, head, body).await
        }
        _ if !is_logged_in => caller.respond(Err(Failure::Unauthorized)),
        _ if caller.is_port_forward => Box::pin(handler.direct(caller, head, body)).await,
        _ => caller.respond(Err(Failure::NotFound)),
    }
}

async fn mcp(handler: &Handler, caller: Caller, request: Request) -> Response {
    let Some(mcp) = &handler.mcp else { return caller.respond(Err(Failure::NotFound)) };
    let path = request.uri().path().trim_end_matches('/').to_owned();
    match (&*path, path.strip_prefix("/mcp/")) {
        ("/healthz" | "/readyz", _) => Response::default(),
        ("/mcp", _) => mcp.serve_shared(caller, handler.login.as_ref(), request).await,
        (_, Some(tenant)) => {
            mcp.serve_tenant(caller, tenant, handler.is_logged_in(request.headers()), request).await
        }
        _ => caller.respond(Err(Failure::NotFound)),
    }
}

async fn internal(handler: &Handler, caller: &Caller, request: Request) -> Response {
    let (head, mut body) = request.into_parts();
    if let Some(signatures) = handler.signatures.as_ref().filter(|_| !caller.is_port_forward) {
        match signatures.check(caller.peer, &head, body, Timestamp::now()).await {
            Ok(checked) => body = checked,
            Err(failure) => return caller.respond(Err(failure)),
        }
    }
    if head.uri.path().starts_with(EVENTS_PREFIX) {
        return caller
            .explain(handler.tenant_api.handle_signed(Request::from_parts(head, body)).await);
    }
    handler.direct(caller, head, body).await
}

async fn tenant_api(handler: &Handler, caller: &Caller, request: Request) -> Response {
    match handler.tenant_api.handle(caller.peer, request).await {
        Ok(Answer::Call { callee, prefix_len, purpose, tenant, request }) => {
            let Some(function) = callee.pick() else {
                return caller.respond(Err(Failure::NotFound));
            };
            let call = caller.invocation(function, Source::Direct { prefix_len }, None, request);
            match purpose {
                Purpose::Call => handler.call(caller, call, false).await,
                Purpose::Message => events::call_with_message(call).await,
                Purpose::DeadLetter => {
                    caller.explain(handler.events.add_dead_letter(tenant, call).await)
                }
            }
        }
        Ok(Answer::Response(response)) => caller.respond(Ok(response)),
        Err(refusal) => refusal.response(&caller.request_id),
    }
}

impl Handler {
    /// The service for one port. It is a single handler, since axum's `Router` would only add a
    /// lookup that never matches.
    pub fn service(
        self: &Arc<Self>,
        port: Port,
    ) -> impl Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + use<>
    {
        handle.with_state((self.clone(), port))
    }

    /// Answers health probes and CORS preflights, which carry no token and reach no function.
    fn answer_without_token(&self, head: &Parts) -> Option<Result<Response, Failure>> {
        let path = head.uri.path();
        if head.method == Method::GET && matches!(path, "/router-healthz" | "/readyz") {
            return Some(Ok(Response::default()));
        }
        // A preflight is answered by the trigger that would serve the actual call, so triggers that
        // share a path do not compete for OPTIONS.
        let methods = [cors::preflight_method(head)?, Method::OPTIONS];
        let target = methods.iter().find_map(|method| {
            match self.routes.lookup(request_host(head), method, path, &head.headers) {
                Lookup::Found(found) => Some(found.target),
                Lookup::WrongMethod(_) | Lookup::NotFound => None,
            }
        })?;
        Some(target.cors.as_ref()?.preflight(&head.headers))
    }

    fn reject_unmatched(&self, caller: &Caller, failure: Failure) -> Response {
        self.unmatched.inc();
        caller.respond(Err(failure))
    }

    /// Calls the function, or stores the call if the route or the caller asks for that.
    async fn call(&self, caller: &Caller, mut call: Invocation<'_>, is_async: bool) -> Response {
        let (version, headers) = (call.request.version(), call.request.headers());
        if is_grpc(version, headers) {
            call.deadline =
                grpc::timeout(headers).and_then(|limit| Instant::now().checked_add(limit));
        }
        match events::is_async(headers).map(|asked| asked || is_async) {
            Ok(false) => invoke(call).await.into_response(&caller.request_id),
            Ok(true) => match self.routes.tenant_id(&call.function.config.key.namespace) {
                Some(tenant) => caller.explain(Box::pin(self.events.enqueue(tenant, call)).await),
                None => caller.respond(Err(Failure::NotFound)),
            },
            Err(refusal) => refusal.response(&caller.request_id),
        }
    }

    fn is_logged_in(&self, headers: &HeaderMap) -> bool {
        self.login.as_ref().is_none_or(|login| login.admits(headers, Timestamp::now()))
    }

    async fn trigger(
        &self,
        caller: &Caller,
        is_logged_in: bool,
        head: Parts,
        body: Body,
    ) -> Response {
        let path = head.uri.path();
        let found = match self.routes.lookup(request_host(&head), &head.method, path, &head.headers)
        {
            // A policy's credential replaces the login's token, which opens every tenant's routes.
            Lookup::Found(found) if is_logged_in || found.target.is_protected() => found,
            _ if !is_logged_in => return caller.respond(Err(Failure::Unauthorized)),
            Lookup::WrongMethod(_) | Lookup::NotFound
                if head.method == Method::GET && path == "/" =>
            {
                return Response::default();
            }
            Lookup::WrongMethod(allowed) => {
                let allowed: Vec<_> = allowed.iter().map(Method::as_str).collect();
                let allowed = HeaderValue::try_from(allowed.join(", ")).ok();
                let mut response = self.reject_unmatched(caller, Failure::WrongMethod);
                response.headers_mut().extend(allowed.map(|allowed| (ALLOW, allowed)));
                return response;
            }
            _ => return self.reject_unmatched(caller, Failure::NotFound),
        };
        let target = &*found.target;
        let cors = target.cors.as_ref().map(|cors| (cors, cors.allowed_origin(&head.headers)));
        // A gRPC server finds its method by the whole path `/SERVICE/METHOD`.
        let is_method = is_grpc(head.version, &head.headers) && path.matches('/').count() == 2;
        let source = Source::Route {
            template: target.rule.path(),
            path: if is_method {
                UpstreamPath::After(0)
            } else {
                UpstreamPath::new(found.prefix_len, target.keep_prefix)
            },
            params: found.params,
        };
        let (function, mut request) =
            (target.callee.as_ref().ok().and_then(Callee::pick), Request::from_parts(head, body));
        let admitted = match &target.guard {
            None => Ok(Admitted::default()),
            Some(guard) => {
                let streams = function.is_some_and(|(it, _)| it.config.may_stream_requests());
                let route = Route {
                    tenant: &target.tenant,
                    name: &guard.trigger,
                    policy: &guard.policy,
                    streams,
                };
                Box::pin(self.enforcer.admit(caller, route, &mut request)).await
            }
        };
        let mut response = match (admitted, function) {
            (Err(refusal), _) => refusal,
            (Ok(_), None) => caller.respond(Err(Failure::NotFound)),
            (Ok(Admitted { identity, revoked }), Some(function)) => {
                let call = caller.invocation(function, source, identity.as_deref(), request);
                let response = self.call(caller, call, target.is_async).await;
                match revoked {
                    Some(revoked) => until_revoked(response, revoked),
                    None => response,
                }
            }
        };
        if let Some((cors, origin)) = cors {
            cors.set_response_headers(origin, response.headers_mut());
        }
        response
    }

    async fn direct(&self, caller: &Caller, head: Parts, body: Body) -> Response {
        if cors::preflight_method(&head).is_some() {
            return caller.respond(Err(Failure::Forbidden));
        }
        let found = find_direct(head.uri.path(), |tenant, name| self.routes.find(tenant, name));
        let picked =
            found.as_ref().and_then(|(callee, prefix_len)| Some((callee.pick()?, *prefix_len)));
        let Some((function, prefix_len)) = picked else {
            return caller.respond(Err(Failure::NotFound));
        };
        let call = caller.invocation(
            function,
            Source::Direct { prefix_len },
            None,
            Request::from_parts(head, body),
        );
        let mut response = self.call(caller, call, false).await;
        cors::remove_headers(response.headers_mut());
        invoker::vary_by_origin(response.headers_mut());
        response
    }
}

/// Returns the function that a direct route's path names, and the length of the prefix that names
/// it.
fn find_direct<T>(path: &str, find: impl Fn(&str, &str) -> Option<T>) -> Option<(T, usize)> {
    let mut segments = path.strip_prefix(DIRECT_PREFIX)?.split('/');
    let first = segments.next()?;
    let first_end = DIRECT_PREFIX.len() + first.len();
    let second = segments.next().filter(|_| first != DEFAULT_NAMESPACE);
    second
        .and_then(|name| Some((find(first, name)?, first_end + 1 + name.len())))
        .or_else(|| Some((find(DEFAULT_NAMESPACE, first)?, first_end)))
}

fn version() -> Response {
    let build = json!({"Version": concat!("v", env!("CARGO_PKG_VERSION"))});
    let time = json!({"Timezone": "UTC", "CurrentTime": Timestamp::now().to_string()});
    Json(json!({"Build": build, "ServerTime": time})).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_direct_path_prefers_a_tenants_function_to_a_function_in_default() {
        let known = [("default", "team"), ("team", "f")];
        for (path, expected) in [
            ("/fission-function/team/f/x", Some((1, "/x"))),
            ("/fission-function/team/g", Some((0, "/g"))),
            ("/fission-function/team", Some((0, ""))),
            ("/fission-function/default/team", None),
            ("/team/f", None),
        ] {
            let found = find_direct(path, |a, b| known.iter().position(|one| *one == (a, b)));
            assert_eq!(found.map(|(index, len)| (index, &path[len..])), expected, "{path}");
        }
    }

    #[test]
    fn only_the_two_localhost_addresses_are_a_port_forward() {
        let is_port_forward = |peer: &str, loopback| {
            let trust = crate::caller::Trust { loopback, proxies: Default::default() };
            Caller::new(peer.parse().unwrap(), &trust, &Request::default()).is_port_forward
        };
        let counts = |peer: &str| is_port_forward(peer, true);
        assert!(!is_port_forward("127.0.0.1:1", false));
        assert!(["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"].into_iter().all(counts));
        assert!(!["127.0.0.6:1", "10.0.0.1:1"].into_iter().any(counts));
    }
}
