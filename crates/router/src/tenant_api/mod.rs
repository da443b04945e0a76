//! The tenant API, and the part of it that Fission serves on the internal port.

mod archives;
mod introspection;
mod logs;
mod replicas;
mod tokens;

use std::{net::IpAddr, sync::Arc};

use axum::{extract::Request, response::Response};
use connector_api::{ADD_DEAD_LETTER_PATH, MESSAGES_PATH};
use http::{HeaderValue, Method};
use invoker::{Callee, Failure};
use model::{Fault, events::TOKEN, split_qualifier};
use rpc::v1::TenantId;

use self::tokens::Right;
use crate::{
    events::{Events, Parameters, Refusal},
    routes::Routes,
    tls::Certificates,
};
pub use replicas::Replicas;
pub use tokens::Tokens;

/// The paths that go on with a Function's name.
const FUNCTION_PATHS: [(&str, Purpose); 3] = [
    ("/functions/", Purpose::Call),
    (MESSAGES_PATH, Purpose::Message),
    (ADD_DEAD_LETTER_PATH, Purpose::DeadLetter),
];

pub struct TenantApi {
    pub routes: Arc<Routes>,
    pub events: Arc<Events>,
    pub replicas: Replicas,
    pub tokens: Tokens,
    pub certificates: Option<Arc<Certificates>>,
}

/// What a request that names a function is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Call,
    /// A call from a connector.
    Message,
    /// A connector's call that has failed for good, and is to be kept.
    DeadLetter,
}

pub enum Answer {
    /// The caller may call this function, which the first `prefix_len` bytes of the path name.
    Call {
        callee: Callee,
        prefix_len: usize,
        purpose: Purpose,
        tenant: TenantId,
        request: Request,
    },
    Response(Response),
}

enum Operation {
    /// With the token of the caller.
    Upload(HeaderValue),
    Logs(String),
    Hosts,
    Publish(String),
    Look(String),
    Explain,
    Limits,
    Stats,
    List,
    Redrive,
    Purge,
    Usage,
}

impl Operation {
    fn of_path(path: &str, token: Option<HeaderValue>) -> Option<Self> {
        let named = |prefix| path.strip_prefix(prefix).map(str::to_owned);
        match path {
            "/archives" => token.map(Self::Upload),
            "/hosts" => Some(Self::Hosts),
            _ if path.starts_with("/logs/") => named("/logs/").map(Self::Logs),
            "/usage" => Some(Self::Usage),
            "/dead-letters" => Some(Self::List),
            "/explain" => Some(Self::Explain),
            "/limits" => Some(Self::Limits),
            "/stats" => Some(Self::Stats),
            "/dead-letters/redrive" => Some(Self::Redrive),
            "/dead-letters/purge" => Some(Self::Purge),
            _ => named("/topics/").map(Self::Publish).or(named("/invocations/").map(Self::Look)),
        }
    }

    fn of_fissions_path(path: &str, query: &Parameters) -> Option<Self> {
        Some(match path {
            "/v1/eventing/topic/publish" => Self::Publish(query.topic.clone()),
            "/v1/async/dlq/show" => Self::Look(query.id.clone()),
            "/v1/async/dlq/list" => Self::List,
            "/v1/async/dlq/redrive" => Self::Redrive,
            "/v1/async/dlq/purge" => Self::Purge,
            _ => return None,
        })
    }

    fn right(&self) -> Right {
        match self {
            Self::Upload(_) => Right::Manage,
            Self::Logs(_) | Self::Hosts | Self::Explain | Self::Limits | Self::Stats => Right::Read,
            Self::Publish(_) => Right::Call,
            Self::Look(_) | Self::List | Self::Usage => Right::Read,
            Self::Redrive | Self::Purge => Right::Manage,
        }
    }
}

impl TenantApi {
    pub async fn handle(&self, peer: IpAddr, mut request: Request) -> Result<Answer, Refusal> {
        let token = request.headers().get(TOKEN).cloned();
        let account = self.tokens.take(peer, request.headers_mut()).await?;
        let path = request.uri().path();
        if let Some((prefix, purpose)) =
            FUNCTION_PATHS.into_iter().find(|(it, _)| path.starts_with(it))
        {
            account.require(Right::Call)?;
            if purpose != Purpose::Call && request.method() != Method::POST {
                return Err(Refusal::new(Failure::WrongMethod, "this path takes POST"));
            }
            let (tenant, name) =
                (&account.tenant.name, path[prefix.len()..].split('/').next().unwrap_or_default());
            let callee = self.routes.find(tenant, name).ok_or_else(|| {
                let message = match split_qualifier(name) {
                    (name, None) => format!("there is no Function {name} in namespace {tenant}"),
                    _ => Fault::missing_function(name).message,
                };
                Refusal::new(Failure::NotFound, message)
            })?;
            return Ok(Answer::Call {
                callee,
                prefix_len: prefix.len() + name.len(),
                purpose,
                tenant: account.tenant,
                request,
            });
        }
        let operation = Operation::of_path(path, token).ok_or_else(|| {
            let paths = "/functions/NAME, /topics/NAME, /invocations/ID, /archives, /logs/NAME, /hosts, /explain, /limits, /stats, /dead-letters and /usage";
            Refusal::new(Failure::NotFound, format_args!("the tenant API has the paths {paths}"))
        })?;
        account.require(operation.right())?;
        self.perform(account.tenant, operation, request).await.map(Answer::Response)
    }

    /// For a caller that holds the install's key, and so names the tenant itself.
    pub async fn handle_signed(&self, request: Request) -> Result<Response, Refusal> {
        let query = Parameters::of(request.uri())?;
        let operation = Operation::of_fissions_path(request.uri().path(), &query)
            .ok_or_else(|| Refusal::new(Failure::NotFound, "there is no such path"))?;
        let tenant = self.routes.tenant_id(&query.namespace);
        let tenant =
            tenant.ok_or_else(|| Refusal::invalid("the query's `namespace` must name a tenant"))?;
        self.perform(tenant, operation, request).await
    }

    async fn perform(
        &self,
        tenant: TenantId,
        operation: Operation,
        request: Request,
    ) -> Result<Response, Refusal> {
        let method = if operation.right() == Right::Read { Method::GET } else { Method::POST };
        if request.method() != method {
            return Err(Refusal::new(
                Failure::WrongMethod,
                format_args!("this path takes {method}"),
            ));
        }
        let Self { events, replicas, .. } = self;
        match operation {
            Operation::Upload(token) => archives::upload(&token, request).await,
            Operation::Logs(function) => replicas.kept_logs(tenant, function).await.map(logs::kept),
            Operation::Hosts => {
                let certificates = self.certificates.as_deref();
                introspection::hosts(&self.routes, certificates, &tenant.name, request.uri())
            }
            Operation::Explain => {
                introspection::explain(&self.routes, &tenant.name, request.into_parts().0.uri).await
            }
            Operation::Limits => {
                let statuses = replicas.statuses(&tenant.name).await?;
                Ok(introspection::limits(&self.routes, &tenant.name, &statuses))
            }
            Operation::Stats => replicas.call_stats(&tenant.name).await.map(introspection::stats),
            Operation::Publish(topic) => events.publish(tenant, &topic, request).await,
            Operation::Look(id) => events.invocation(tenant, &id).await,
            Operation::List => events.dead_letters(tenant, Parameters::of(request.uri())?).await,
            Operation::Redrive => events.redrive(tenant, request.into_body()).await,
            Operation::Usage => events.usage(tenant, &request.into_parts().0.uri).await,
            Operation::Purge => events.purge(tenant, request.into_body()).await,
        }
    }
}
