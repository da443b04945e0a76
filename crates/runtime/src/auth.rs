//! gRPC authorization. Health checks are public, and status is open to a port-forward. Any other
//! call needs a token that passes a TokenReview and a SubjectAccessReview.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    extract::{ConnectInfo, Request, State},
    middleware::Next,
    response::Response,
};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use ns_lifecycle::describe_error;
use tonic::Status;

use crate::{ReviewError, TokenCache, TokenCacheLimits};

const AUDIENCE: &str = "fissile";
const GROUP: &str = "fissile.io";
/// Status matters most when the API server is down, and then no token can be reviewed.
const TOKEN_CACHE: TokenCacheLimits = TokenCacheLimits {
    tokens: 1024,
    concurrent_reviews: 8,
    trust_in_outage: Duration::from_secs(900),
};

/// A verb and a resource.
type Permission = (&'static str, &'static str);

fn permission_for(path: &str) -> Option<Permission> {
    Some(match path {
        _ if path.starts_with("/grpc.health.v1.Health/") => return None,
        // grpcurl needs reflection for a health check, and it reveals only what is in `proto/`.
        _ if path.starts_with("/grpc.reflection.") => return None,
        _ if path.starts_with("/fissile.v1.Slots/") => ("create", "slots"),
        _ if path.starts_with("/fissile.v1.Events/") => ("create", "events"),
        _ if path.starts_with("/fissile.v1.Deliveries/") => ("create", "deliveries"),
        _ if path.starts_with("/fissile.v1.KeptLogs/") => ("list", "keptlogs"),
        "/fissile.v1.UsageRecords/Add" => ("create", "usagerecords"),
        "/fissile.v1.Status/ListTenants" | "/fissile.v1.UsageRecords/List" => ("list", "tenants"),
        "/fissile.v1.Status/WatchTenants" => ("watch", "tenants"),
        _ => ("get", "tenants"),
    })
}

/// Not all of 127/8: a service mesh delivers outside traffic from 127.0.0.6.
pub fn is_port_forward(peer: IpAddr) -> bool {
    [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].contains(&peer.to_canonical())
}

/// Runs a TokenReview. Returns `None` if the token is not valid for the audience.
pub async fn review_token(
    client: &Client,
    token: &str,
    audience: &str,
) -> kube::Result<Option<UserInfo>> {
    let spec =
        TokenReviewSpec { token: token.to_owned().into(), audiences: Some(vec![audience.into()]) };
    let review = TokenReview { spec, ..TokenReview::default() };
    let reviewed = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(reviewed.status.and_then(|status| {
        let for_us = status.audiences?.iter().any(|granted| granted == audience);
        status.user.filter(|_| for_us && status.authenticated == Some(true))
    }))
}

/// The namespace and the name of a user that is a service account.
pub fn service_account(user: &UserInfo) -> Option<(&str, &str)> {
    user.username.as_ref()?.strip_prefix("system:serviceaccount:")?.split_once(':')
}

impl<E> From<kube::Error> for ReviewError<E> {
    fn from(error: kube::Error) -> Self {
        Self::Unavailable(format!("cannot review the token: {}", describe_error(&error)))
    }
}

pub(crate) struct Authorizer {
    client: Client,
    namespace: String,
    tokens: TokenCache<()>,
    trusts_loopback: bool,
}

pub(crate) async fn guard(
    State(authorizer): State<Arc<Authorizer>>,
    request: Request,
    next: Next,
) -> Response {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    let peer = peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |ConnectInfo(peer)| peer.ip());
    let forwarded = authorizer.trusts_loopback && is_port_forward(peer);
    let permission = permission_for(request.uri().path())
        .filter(|(_, resource)| !(forwarded && *resource == "tenants"));
    if let Some(permission) = permission {
        let header = request
            .headers()
            .get(http::header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok());
        let token = header
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        if let Err(refusal) =
            authorizer.check(peer, token.map_or("", |(_, token)| token.trim()), permission).await
        {
            return refusal.into_http();
        }
    }
    next.run(request).await
}

impl Authorizer {
    pub fn new(client: Client, namespace: &str, trusts_loopback: bool) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
            tokens: TokenCache::new(TOKEN_CACHE),
            trusts_loopback,
        }
    }

    async fn check(&self, peer: IpAddr, token: &str, permission: Permission) -> Result<(), Status> {
        if token.is_empty() {
            let or_else = if self.trusts_loopback { ", or use kubectl port-forward" } else { "" };
            return Err(Status::unauthenticated(format!(
                "send a service account token for the audience `{AUDIENCE}`{or_else}"
            )));
        }
        let (verb, resource) = permission;
        let review = self.review(token, permission);
        let result = self.tokens.check(peer, token, &format!("{verb} {resource}"), review).await;
        result.map_err(|error| match error {
            ReviewError::Denied(status) => status,
            ReviewError::Unavailable(cause) => Status::unavailable(cause),
        })
    }

    async fn review(
        &self,
        token: &str,
        (verb, resource): Permission,
    ) -> Result<(), ReviewError<Status>> {
        let user = review_token(&self.client, token, AUDIENCE).await?.ok_or_else(|| {
            let message = format!("the token is not valid for the audience `{AUDIENCE}`");
            ReviewError::Denied(Status::unauthenticated(message))
        })?;

        let name = user.username.clone().unwrap_or_default();
        let attributes = ResourceAttributes {
            namespace: Some(self.namespace.clone()),
            group: Some(GROUP.into()),
            resource: Some(resource.into()),
            verb: Some(verb.into()),
            ..ResourceAttributes::default()
        };
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            resource_attributes: Some(attributes),
            ..SubjectAccessReviewSpec::default()
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let reviewed = Api::all(self.client.clone()).create(&PostParams::default(), &review).await;
        if reviewed?.status.is_some_and(|status| status.allowed) {
            return Ok(());
        }
        let namespace = &self.namespace;
        let message = format!("{name} may not {verb} {resource}.{GROUP} in namespace {namespace}");
        Err(ReviewError::Denied(Status::permission_denied(message)))
    }
}
