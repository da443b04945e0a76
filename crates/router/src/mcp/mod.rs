//! The MCP endpoints: Fission's for all tenants, and one for each tenant under its RoutePolicy.
//!
//! Neither keeps sessions, so any router can answer any request.

mod server;

use std::sync::Arc;

use axum::{body::Body, extract::Request, response::Response};
use clap::{ArgAction, Args};
use fair_queue::{Bounds, FairQueue};
use fission_api::DEFAULT_POLICY;
use http::header::WWW_AUTHENTICATE;
use invoker::{Failure, Identity};
use jiff::Timestamp;
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde_json::Value;

use self::server::{MAX_MESSAGE_BYTES, ToolServer, Visible};
use crate::{
    auth::Login,
    body::Buffers,
    caller::Caller,
    enforcer::{Enforcer, Route},
    routes::{ActivePolicy, Routes, TenantRoutes, tools::PUBLIC_PREFIX},
};

/// The RoutePolicy of a tenant's endpoint.
const POLICY: &str = "mcp";
/// Each call holds its arguments and its result in memory.
const CALLS: Bounds = Bounds { total: 256, per_tenant: 64, reserved: 64 };
/// A web page must not reach an endpoint through its visitor's network. Local tools may.
const ORIGINS: [&str; 3] = ["http://localhost:*", "http://127.0.0.1:*", "http://[::1]:*"];

#[derive(Args)]
pub struct McpSettings {
    /// Whether Functions with `spec.tool` are served as MCP tools.
    #[arg(long, env = "FISSILE_MCP", action = ArgAction::Set, default_value_t = false)]
    pub mcp: bool,
    /// Whether, in an install with no login, anybody who reaches port 8890 may use every tool.
    #[arg(long, env = "FISSILE_MCP_ALLOW_INSECURE", action = ArgAction::Set, default_value_t = false)]
    mcp_allow_insecure: bool,
}

pub struct Mcp {
    routes: Arc<Routes>,
    enforcer: Arc<Enforcer>,
    allows_insecure: bool,
    buffers: Buffers,
    calls: FairQueue,
}

/// A default policy that demands no credential does not publish tools by accident.
fn policy_of(tenant: &TenantRoutes) -> Option<&ActivePolicy> {
    let default = tenant.policies.get(DEFAULT_POLICY);
    let protects =
        |policy: &&ActivePolicy| policy.as_ref().is_ok_and(|it| it.rules.authenticates());
    tenant.policies.get(POLICY).or(default.filter(protects))
}

impl Mcp {
    pub fn new(
        settings: &McpSettings,
        routes: Arc<Routes>,
        enforcer: Arc<Enforcer>,
    ) -> Option<Arc<Self>> {
        let (allows_insecure, calls) = (settings.mcp_allow_insecure, FairQueue::new(CALLS));
        settings.mcp.then(|| {
            Arc::new(Self { routes, enforcer, allows_insecure, buffers: Buffers::default(), calls })
        })
    }

    pub async fn serve_tenant(
        self: &Arc<Self>,
        caller: Caller,
        tenant: &str,
        is_logged_in: bool,
        mut request: Request,
    ) -> Response {
        let tenant = tenant.trim_end_matches('/');
        let applied = self.routes.applied(tenant);
        // A namespace that is no tenant gets the same answer.
        let Some(policy) = policy_of(&applied) else {
            let message = "this endpoint is closed until its namespace has a RoutePolicy named mcp";
            return Failure::RouteClosed.response_with_message(message, &caller.request_id);
        };
        if !is_logged_in && policy.as_ref().is_ok_and(|it| !it.rules.authenticates()) {
            return caller.respond(Err(Failure::Unauthorized));
        }
        // No trigger can have this name, so the endpoint has a bucket of its own.
        let route = Route { tenant, name: PUBLIC_PREFIX, policy, streams: true };
        match self.enforcer.admit(&caller, route, &mut request).await {
            Ok(admitted) => {
                self.serve(
                    caller,
                    admitted.identity,
                    Visible::Some(vec![tenant.to_owned()]),
                    request,
                )
                .await
            }
            Err(refusal) => refusal,
        }
    }

    pub async fn serve_shared(
        self: &Arc<Self>,
        caller: Caller,
        login: Option<&Login>,
        request: Request,
    ) -> Response {
        let Some(login) = login else {
            if self.allows_insecure {
                return self.serve(caller, None, Visible::All, request).await;
            }
            let message = "this endpoint needs authentication.enabled or mcp.allowInsecure; a tenant's own is /mcp/NAMESPACE";
            return Failure::RouteClosed.response_with_message(message, &caller.request_id);
        };
        let claims = login.current_claims(request.headers(), Timestamp::now()).unwrap_or_default();
        let Some(subject) = claims["sub"].as_str() else {
            let message =
                "send a token with `sub` and `exp` that is signed with the install's jwtSigningKey";
            let mut response =
                Failure::Unauthorized.response_with_message(message, &caller.request_id);
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, http::HeaderValue::from_static("Bearer"));
            return response;
        };
        let named = &claims["allowed_namespaces"];
        let named = named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice);
        let names = Vec::from_iter(named.iter().filter_map(Value::as_str).map(str::to_owned));
        let visible =
            if names.iter().any(|name| name == "*") { Visible::All } else { Visible::Some(names) };
        // The claims would tell one tenant's function of the other tenants.
        let identity = Identity::of_token(subject, &serde_json::json!({ "sub": subject }));
        self.serve(caller, Some(Arc::new(identity)), visible, request).await
    }

    async fn serve(
        self: &Arc<Self>,
        caller: Caller,
        identity: Option<Arc<Identity>>,
        visible: Visible,
        request: Request,
    ) -> Response {
        let ((head, body), request_id) = (request.into_parts(), caller.request_id.clone());
        let payer = if let Visible::Some(names) = &visible { names.first() } else { None };
        // Kept to the end, so that it counts for the arguments that are parsed from it.
        let body = match self
            .buffers
            .read(payer.map_or("", String::as_str), body, MAX_MESSAGE_BYTES)
            .await
        {
            Ok(body) => body,
            Err(failure) => return caller.respond(Err(failure)),
        };
        let server = Arc::new(ToolServer { mcp: self.clone(), caller, identity, visible });
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .disable_allowed_hosts()
            .with_allowed_origins(ORIGINS);
        let service = StreamableHttpService::new(
            move || Ok(server.clone()),
            Arc::new(NeverSessionManager::default()),
            config,
        );
        let response = service.handle(Request::from_parts(head, Body::from(body.clone()))).await;
        invoker::finish_response(response.map(Body::new), &request_id)
    }
}
