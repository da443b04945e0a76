//! Maps a service account token to a caller, with cached TokenReviews.

use std::{net::IpAddr, time::Duration};

use kube::Client;
use model::events::CLIENT_ACCOUNT;
use ns_lifecycle::Placement;
use runtime::{ReviewError, TokenCache, TokenCacheLimits};
use workload::{BUILDER_ACCOUNT, FETCHER_ACCOUNT};

use super::{Caller, SERVICE};
use crate::error::ApiError;

/// Trusts a token long enough that a build that has fetched its source can store its result during
/// an API server outage.
const TOKEN_CACHE: TokenCacheLimits = TokenCacheLimits {
    tokens: 4096,
    concurrent_reviews: 16,
    trust_in_outage: Duration::from_secs(3600),
};

pub struct Tokens {
    client: Client,
    placement: Placement,
    cache: TokenCache<Caller>,
}

impl Tokens {
    pub fn new(client: Client, placement: Placement) -> Self {
        Self { client, placement, cache: TokenCache::new(TOKEN_CACHE) }
    }

    pub(super) async fn caller(&self, peer: IpAddr, token: &str) -> Result<Caller, ApiError> {
        let result = self.cache.check(peer, token, SERVICE, self.review(token)).await;
        result.map_err(|error| match error {
            ReviewError::Denied(refusal) => refusal,
            ReviewError::Unavailable(cause) => ApiError::Unavailable(cause),
        })
    }

    async fn review(&self, token: &str) -> Result<Caller, ReviewError<ApiError>> {
        let invalid =
            ApiError::Unauthorized("the token is not valid for the audience `storagesvc`");
        let user = runtime::review_token(&self.client, token, SERVICE).await?;
        let user = user.ok_or(ReviewError::Denied(invalid))?;
        let caller = runtime::service_account(&user).and_then(|account| self.caller_of(account));
        caller.ok_or(ReviewError::Denied(ApiError::Forbidden(
            "only the accounts fission-fetcher, fission-builder and fissile-client may use a token here",
        )))
    }

    fn caller_of(&self, (namespace, account): (&str, &str)) -> Option<Caller> {
        let tenant = self.placement.tenant_of(namespace).parse().ok()?;
        match account {
            FETCHER_ACCOUNT => Some(Caller::Fetcher(tenant)),
            BUILDER_ACCOUNT => Some(Caller::Uploader(tenant)),
            CLIENT_ACCOUNT => Some(Caller::Uploader(namespace.parse().ok()?)),
            _ => None,
        }
    }
}
