//! Verifies JSON Web Tokens, and remembers those that passed.

use std::{sync::Arc, time::Duration};

use fair_queue::FairQueue;
use invoker::Identity;
use jsonwebtoken::{Algorithm, Header, Validation, errors::ErrorKind};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    Budget, Denial,
    bounded_map::{BoundedMap, Entry},
    issuer::Issuer,
    key_set::KeySet,
    rules::TokenRules,
};

const MAX_TOKEN_BYTES: usize = 8 << 10;
/// The clocks of the issuer and the router may differ. Only `nbf` gets this, so no token outlasts `exp`.
const CLOCK_SKEW_SECONDS: f64 = 30.0;
/// A token is verified again after this long, in case the wall clock has been changed.
const MAX_CACHE_TIME: Duration = Duration::from_mins(5);
const MAX_VERIFY_WAIT: Duration = Duration::from_secs(5);
const ALGORITHMS: [Algorithm; 3] = [Algorithm::RS256, Algorithm::ES256, Algorithm::EdDSA];

struct Verified {
    identity: Arc<Identity>,
    /// The entry lapses when the issuer's keys change.
    keys: Arc<KeySet>,
    expiry: Instant,
    token_bytes: usize,
}

impl Entry for Verified {
    fn expiry(&self) -> Instant {
        self.expiry
    }

    fn heap_bytes(&self) -> usize {
        self.token_bytes + self.identity.memory_bytes()
    }
}

pub(crate) struct Tokens {
    pub rules: Arc<TokenRules>,
    pub issuer: Option<Arc<Issuer>>,
    verified: BoundedMap<Box<[u8]>, Verified>,
}

impl Tokens {
    pub fn new(rules: Arc<TokenRules>, issuer: Option<Arc<Issuer>>, budget: &Budget) -> Self {
        Self { rules, issuer, verified: BoundedMap::new(budget) }
    }

    fn keys(&self) -> Option<Arc<KeySet>> {
        let fetched = || self.issuer.as_ref()?.fetched.borrow().keys.clone();
        self.rules.inline_keys.clone().or_else(fetched)
    }

    pub fn cached(&self, token: &[u8]) -> Option<Arc<Identity>> {
        let (keys, now) = (self.keys()?, Instant::now());
        self.verified.get(token, |it| {
            (now < it.expiry && Arc::ptr_eq(&it.keys, &keys)).then(|| it.identity.clone())
        })
    }

    /// Whether the token says that it is meant for this policy, truly or not.
    pub fn recognizes(&self, token: &[u8]) -> bool {
        read(token).is_ok_and(|(_, claims)| self.rules.check_recipient(&claims).is_ok())
    }

    /// The cheap checks come first, so that only a plausible token costs a fetch or a signature.
    pub async fn verify(
        &self,
        token: &[u8],
        tenant: &str,
        verifications: &FairQueue,
    ) -> Result<Arc<Identity>, Denial> {
        let (header, claims) = read(token).map_err(Denial::InvalidToken)?;
        self.rules.check_recipient(&claims).map_err(Denial::InvalidToken)?;
        time_left(&claims).map_err(Denial::InvalidToken)?;
        let check = async || self.check_signature(token, &header, tenant, verifications).await;
        let mut signed_with = check().await?;
        if let (None, Some(issuer)) = (&signed_with, &self.issuer) {
            // The issuer may have rotated its keys.
            issuer.refresh().await;
            signed_with = check().await?;
            if signed_with.is_none() && issuer.fetched.borrow().error.is_some() {
                return Err(Denial::IssuerUnavailable);
            }
        }
        let keys =
            signed_with.ok_or(Denial::InvalidToken("no key of the issuer has signed the token"))?;
        let expiry = Instant::now() + time_left(&claims).map_err(Denial::InvalidToken)?;
        if let Some((name, _)) =
            self.rules.claims.iter().find(|(name, value)| !has_claim(&claims, name, value))
        {
            return Err(Denial::MissingClaim(name.clone()));
        }
        let subject = ["sub", "client_id", "azp"].iter().find_map(|name| claims[name].as_str());
        let identity = Arc::new(Identity::of_token(subject.unwrap_or_default(), &claims));
        let entry = Verified { identity: identity.clone(), keys, expiry, token_bytes: token.len() };
        self.verified.update(token.into(), |_| ((), entry));
        Ok(identity)
    }

    /// Returns the set whose key has signed the token, or `None` if it may be a key that is not known.
    async fn check_signature(
        &self,
        token: &[u8],
        header: &Header,
        tenant: &str,
        verifications: &FairQueue,
    ) -> Result<Option<Arc<KeySet>>, Denial> {
        let Some(keys) = self.keys().filter(|keys| keys.candidates(header).next().is_some()) else {
            return Ok(None);
        };
        // A signature costs as much as many calls, so forged tokens must not hold up other tenants.
        let permit =
            verifications.acquire(tenant, MAX_VERIFY_WAIT).await.ok_or(Denial::Overloaded)?;
        let (names_key, token, header) = (header.kid.is_some(), token.to_vec(), header.clone());
        let signed = tokio::task::spawn_blocking(move || {
            let (mut only_signature, _permit) = (Validation::new(header.alg), permit);
            only_signature.required_spec_claims.clear();
            (only_signature.validate_exp, only_signature.validate_aud) = (false, false);
            let is_signed =
                |key| jsonwebtoken::decode::<Value>(&token, key, &only_signature).is_ok();
            let is_signed = keys.candidates(&header).any(is_signed);
            is_signed.then_some(keys)
        });
        match signed.await.or(Err(Denial::Overloaded))? {
            None if names_key => Err(Denial::InvalidToken("the token's signature is wrong")),
            keys => Ok(keys),
        }
    }
}

/// Reads a token without verifying it.
fn read(token: &[u8]) -> Result<(Header, Value), &'static str> {
    const UNSUPPORTED: &str = "the token is not a JWT that is signed with RS256, ES256 or EdDSA";
    if token.len() > MAX_TOKEN_BYTES {
        return Err("the token is longer than 8 KiB");
    }
    match jsonwebtoken::dangerous::insecure_decode::<Value>(token) {
        Ok(token) if token.header.crit.is_some() => {
            Err("the token needs an extension that is not supported")
        }
        Ok(token) if ALGORITHMS.contains(&token.header.alg) => Ok((token.header, token.claims)),
        Err(error) if matches!(error.kind(), ErrorKind::InvalidToken) => {
            Err("the token is not a JWT")
        }
        _ => Err(UNSUPPORTED),
    }
}

fn time_left(claims: &Value) -> Result<Duration, &'static str> {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    if !claims["nbf"].is_null()
        && claims["nbf"].as_f64().is_none_or(|start| start > now + CLOCK_SKEW_SECONDS)
    {
        return Err("the token is not valid yet");
    }
    let left = claims["exp"].as_f64().ok_or("the token has no expiry")? - now;
    Duration::try_from_secs_f64(left.min(MAX_CACHE_TIME.as_secs_f64()))
        .or(Err("the token has expired"))
}

fn holds(claim: &Value, wanted: impl Fn(&Value) -> bool) -> bool {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().any(wanted)
}

/// A name may be a path such as `realm_access.roles`. OAuth's scopes have spaces between.
fn has_claim(claims: &Value, name: &str, wanted: &Value) -> bool {
    let claim =
        claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |it, field| &it[field]));
    let scopes = claim.as_str().filter(|_| matches!(name, "scope" | "scp"));
    holds(claim, |it| it == wanted)
        || scopes.is_some_and(|all| all.split(' ').any(|it| wanted == it))
}

impl TokenRules {
    fn check_recipient(&self, claims: &Value) -> Result<(), &'static str> {
        if claims["iss"] != self.issuer {
            return Err("the token is from another issuer");
        }
        let is_listed =
            holds(&claims["aud"], |named| self.audiences.iter().any(|own| named == own));
        if is_listed { Ok(()) } else { Err("the token is for another audience") }
    }
}
