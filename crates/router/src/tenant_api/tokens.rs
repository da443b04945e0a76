//! Tells from a service account's token which tenant calls, and what it may do.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::HeaderMap;
use invoker::Failure;
use kube::Client;
use model::events::{AUDIENCE, CLIENT_ACCOUNT, TOKEN, VIEWER_ACCOUNT};
use ns_lifecycle::Placement;
use rpc::v1::TenantId;
use runtime::{ReviewError, TokenCache, TokenCacheLimits};

use crate::{events::Refusal, routes::Routes};

/// Functions must be able to call each other through an outage of the API server.
const TOKEN_CACHE: TokenCacheLimits = TokenCacheLimits {
    tokens: 16_384,
    concurrent_reviews: 32,
    trust_in_outage: Duration::from_hours(1),
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Right {
    /// Call functions, and publish.
    Call,
    /// Look up calls, dead letters, logs and usage.
    Read,
    /// Upload, redrive and purge.
    Manage,
}

#[derive(Clone)]
pub struct Account {
    pub tenant: TenantId,
    name: String,
}

impl Account {
    pub fn require(&self, right: Right) -> Result<(), Refusal> {
        let (is_allowed, limit) = match &*self.name {
            CLIENT_ACCOUNT => (true, ""),
            VIEWER_ACCOUNT => (right == Right::Read, "read"),
            _ => (right == Right::Call, "call functions and publish"),
        };
        let message = format_args!("the account {} may only {limit}", self.name);
        if is_allowed { Ok(()) } else { Err(Refusal::new(Failure::Forbidden, message)) }
    }
}

pub struct Tokens {
    client: Client,
    placement: Arc<Placement>,
    routes: Arc<Routes>,
    cache: TokenCache<Account>,
}

fn not_a_tenant() -> Refusal {
    Refusal::new(Failure::Forbidden, "the token is not that of a service account in a tenant")
}

impl Tokens {
    pub fn new(client: Client, placement: Arc<Placement>, routes: Arc<Routes>) -> Self {
        Self { client, placement, routes, cache: TokenCache::new(TOKEN_CACHE) }
    }

    /// Removes the token from the headers, so that no function gets it.
    pub async fn take(&self, peer: IpAddr, headers: &mut HeaderMap) -> Result<Account, Refusal> {
        let token = headers.remove(TOKEN);
        let token = token.as_ref().and_then(|token| token.to_str().ok());
        let token = token.filter(|token| !token.is_empty()).ok_or_else(|| {
            let message =
                format_args!("send a token for the audience {AUDIENCE} in X-Fissile-Token");
            Refusal::new(Failure::Unauthorized, message)
        })?;
        let account = self.cache.check(peer, token, AUDIENCE, self.review(token)).await;
        let account = account.map_err(|error| match error {
            ReviewError::Denied(refusal) => refusal,
            ReviewError::Unavailable(cause) => Refusal::new(Failure::Overloaded, cause),
        })?;
        // The namespace may have left, or been deleted and made again, since the review.
        let is_current =
            self.routes.tenant_id(&account.tenant.name).as_ref() == Some(&account.tenant);
        if is_current { Ok(account) } else { Err(not_a_tenant()) }
    }

    async fn review(&self, token: &str) -> Result<Account, ReviewError<Refusal>> {
        let user =
            runtime::review_token(&self.client, token, AUDIENCE).await?.ok_or_else(|| {
                let message = format_args!("the token is not valid for the audience {AUDIENCE}");
                ReviewError::Denied(Refusal::new(Failure::Unauthorized, message))
            })?;
        let account = runtime::service_account(&user).and_then(|(namespace, name)| {
            let tenant = self.routes.tenant_id(self.placement.tenant_of(namespace))?;
            Some(Account { tenant, name: name.to_owned() })
        });
        account.ok_or_else(|| ReviewError::Denied(not_a_tenant()))
    }
}
