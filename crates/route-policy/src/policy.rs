//! One RoutePolicy in one router. [`Policy::admit`] lists its checks, in order.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::Arc,
};

use fair_queue::{Bounds, FairQueue};
use fission_api::RateLimitKey;
use http::{HeaderMap, HeaderName, header::AUTHORIZATION};
use invoker::Identity;
use model::{Fault, TokenBucket, reasons};
use ring::digest::{SHA256, digest};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    Budget, Denial, Issuers, Rules,
    bounded_map::{BoundedMap, Entry},
    tokens::Tokens,
};

pub const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

/// What all policies of a router share.
pub struct Shared {
    pub issuers: Issuers,
    pub budget: Budget,
    verifications: FairQueue,
    /// Callers cannot guess which principals or addresses would share a bucket.
    hasher: RandomState,
}

impl Shared {
    pub fn new(issuers: Issuers) -> Arc<Self> {
        let total = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
        let verifications = FairQueue::new(Bounds { total, per_tenant: total / 2, reserved: 0 });
        Arc::new(Self {
            issuers,
            budget: Budget::default(),
            verifications,
            hasher: RandomState::new(),
        })
    }
}

#[derive(Clone)]
struct Key {
    identity: Arc<Identity>,
    revoked: CancellationToken,
}

impl Entry for TokenBucket {
    fn expiry(&self) -> Instant {
        self.full_at().into()
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}

pub struct Policy {
    pub rules: Arc<Rules>,
    tenant: Arc<str>,
    /// By digest, so the time that a lookup takes says nothing about any key.
    keys: HashMap<[u8; 32], Key>,
    tokens: Option<Arc<Tokens>>,
    buckets: BoundedMap<u64, TokenBucket>,
    shared: Arc<Shared>,
}

/// A request that has passed.
#[derive(Default)]
pub struct Admitted<'a> {
    /// `None` if the policy demands no credential.
    pub identity: Option<Arc<Identity>>,
    /// Cancelled when the caller's key is revoked.
    pub revoked: Option<&'a CancellationToken>,
}

impl Policy {
    /// An edit keeps the buckets of `before`, and its verified tokens if the rules for those are the same.
    pub fn new(
        rules: Arc<Rules>,
        before: Option<&Self>,
        tenant: &Arc<str>,
        budget: &Budget,
        shared: &Arc<Shared>,
    ) -> Result<Self, Fault> {
        let same_tokens = before
            .and_then(|it| it.tokens.clone())
            .filter(|it| Some(&it.rules) == rules.tokens.as_ref());
        let tokens = match (&rules.tokens, same_tokens) {
            (Some(own), None) => {
                let issuer =
                    rules.discovers_keys().then(|| shared.issuers.get(&own.issuer)).transpose()?;
                Some(Arc::new(Tokens::new(own.clone(), issuer, budget)))
            }
            (_, same) => same,
        };
        let key = |(digest, name): &(String, String)| {
            let digest = <[u8; 32]>::try_from(
                (0..32)
                    .map(|at| u8::from_str_radix(digest.get(2 * at..2 * at + 2)?, 16).ok())
                    .collect::<Option<Vec<_>>>()?,
            )
            .ok()?;
            let revoked = before.and_then(|it| it.keys.get(&digest)).map(|it| it.revoked.clone());
            Some((
                digest,
                Key {
                    identity: Arc::new(Identity::of_key(name)),
                    revoked: revoked.unwrap_or_default(),
                },
            ))
        };
        Ok(Self {
            keys: rules.keys.iter().flatten().filter_map(key).collect(),
            buckets: before.map_or_else(|| BoundedMap::new(budget), |it| it.buckets.clone()),
            tenant: tenant.clone(),
            shared: shared.clone(),
            tokens,
            rules,
        })
    }

    /// Ends the streams of the keys that its successor does not have.
    pub fn revoke_keys_except(&self, next: Option<&Self>) {
        let is_gone = |digest| next.is_none_or(|next| !next.keys.contains_key(digest));
        self.keys
            .iter()
            .filter(|(digest, _)| is_gone(*digest))
            .for_each(|(_, key)| key.revoked.cancel());
    }

    /// Why no token can be verified, if that is so. `Ok(false)` until the first fetch has ended.
    pub fn has_keys(&self) -> Result<bool, Fault> {
        let Some(issuer) = self.tokens.as_ref().and_then(|it| it.issuer.as_ref()) else {
            return Ok(true);
        };
        let fetched = issuer.fetched.borrow();
        match (&fetched.keys, &fetched.error) {
            (None, Some(error)) => Err(Fault::new(
                reasons::ISSUER_UNAVAILABLE,
                format_args!("cannot fetch the issuer's keys: {error}"),
            )),
            (keys, _) => Ok(keys.is_some()),
        }
    }

    pub fn max_body_bytes(&self) -> Option<u64> {
        self.rules.max_body_bytes
    }

    /// Whether the request has a credential that is meant for this policy, even an expired one.
    pub fn recognizes(&self, headers: &HeaderMap) -> bool {
        headers.get(API_KEY).is_some_and(|key| self.key(key.as_bytes()).is_some())
            || self
                .tokens
                .iter()
                .zip(bearer_token(headers))
                .any(|(tokens, token)| tokens.recognizes(token))
    }

    /// Checks a request, and removes its credential, so that no function can collect any.
    ///
    /// `client` is `None` if a trusted proxy did not name it. `length` is the least size of the body.
    pub async fn admit(
        &self,
        route: &str,
        client: Option<IpAddr>,
        headers: &mut HeaderMap,
        length: u64,
    ) -> Result<Admitted<'_>, Denial> {
        if self
            .rules
            .addresses
            .as_ref()
            .is_some_and(|all| !client.is_some_and(|it| all.contains(it)))
        {
            return Err(Denial::Address);
        }
        // This limit also slows down guessing. The others come later, or strangers could use them up.
        self.take(RateLimitKey::Address, client.map(network))?;
        let admitted = self.authenticate(headers).await?;
        if let Some(max) = self.rules.max_body_bytes.filter(|max| length > *max) {
            return Err(Denial::BodyTooLarge(max));
        }
        self.take(RateLimitKey::Route, route)?;
        self.take(RateLimitKey::Principal, admitted.identity.as_deref().map(Identity::principal))?;
        Ok(admitted)
    }

    fn key(&self, key: &[u8]) -> Option<&Key> {
        self.keys.get(digest(&SHA256, key).as_ref())
    }

    async fn authenticate(&self, headers: &mut HeaderMap) -> Result<Admitted<'_>, Denial> {
        if !self.rules.authenticates() {
            return Ok(Admitted::default());
        }
        let takes_keys = self.rules.keys.is_some();
        let sent = headers.remove(API_KEY).filter(|_| takes_keys);
        let admitted = match (
            sent.as_ref().and_then(|key| self.key(key.as_bytes())),
            &self.tokens,
            bearer_token(headers),
        ) {
            (Some(key), ..) => {
                Admitted { identity: Some(key.identity.clone()), revoked: Some(&key.revoked) }
            }
            (None, Some(tokens), Some(token)) => {
                let identity = match tokens.cached(token) {
                    Some(identity) => identity,
                    None => {
                        Box::pin(tokens.verify(token, &self.tenant, &self.shared.verifications))
                            .await?
                    }
                };
                Admitted { identity: Some(identity), revoked: None }
            }
            _ if sent.is_some() => return Err(Denial::UnknownKey),
            _ => {
                return Err(Denial::NoCredential {
                    keys: takes_keys,
                    tokens: self.tokens.is_some(),
                });
            }
        };
        if self.tokens.is_some() {
            headers.remove(AUTHORIZATION);
        }
        Ok(admitted)
    }

    /// Takes a token from the key's bucket, if the rate is limited `by` that kind of key.
    fn take(&self, by: RateLimitKey, key: impl std::hash::Hash) -> Result<(), Denial> {
        let Some((rate, _)) = self.rules.rate.filter(|(_, own)| *own == by) else { return Ok(()) };
        let now = Instant::now().into_std();
        let taken = self.buckets.update(self.shared.hasher.hash_one(key), |bucket| {
            let mut bucket = TokenBucket::full(bucket.map_or(now, TokenBucket::full_at));
            (bucket.take(rate, now), bucket)
        });
        taken.map_err(|next| Denial::RateLimited((next - now).as_secs_f64().ceil() as u32))
    }
}

/// One IPv6 subscriber has a whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        other => other,
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) =
        headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}
