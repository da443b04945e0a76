use std::collections::{BTreeMap, HashSet};

use model::{Rate, quantity};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::rules::{Checked, is_sha256_hex, require};
use crate::{Invalid, Spec};

/// The RoutePolicy of this name covers the triggers that name none.
pub const DEFAULT_POLICY: &str = "default";
const MAX_KEYS: usize = 5000;
const MAX_RANGES: usize = 1000;
const MAX_AUDIENCES: usize = 32;
const MAX_CLAIMS: usize = 32;

/// Who may call the HTTPTriggers that name it in the annotation `fissile.io/policy`, and how often.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RoutePolicySpec {
    /// The keys that callers may send in `X-API-Key`. An empty list still demands a key or a token.
    #[serde(deserialize_with = "not_null")]
    pub api_keys: Option<Vec<ApiKey>>,
    /// The tokens that callers may send in `Authorization: Bearer`.
    #[serde(deserialize_with = "not_null")]
    pub jwt: Option<Jwt>,
    /// The addresses and CIDR ranges that may call. An empty list admits nobody.
    #[serde(deserialize_with = "not_null")]
    pub allowed_addresses: Option<Vec<String>>,
    #[serde(deserialize_with = "not_null")]
    pub rate_limit: Option<RateLimit>,
    /// The largest request body, such as `1Mi` or 4096.
    pub max_body_bytes: Option<Value>,
}

/// One caller's key.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ApiKey {
    /// The principal that the function sees: up to 63 letters, digits, `_`, `.`, `@` and `-`.
    pub name: String,
    /// The key's SHA-256, as 64 hexadecimal digits.
    pub sha256: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Jwt {
    /// The claim `iss`. Without `jwks`, it is also the URL at which the keys are discovered.
    pub issuer: String,
    /// The claim `aud` must hold one of these.
    pub audiences: Vec<String>,
    /// The issuer's public keys, as a JSON Web Key Set or its text.
    pub jwks: Option<Value>,
    /// Each claim must be this value, or a list that holds it.
    #[cfg_attr(test, schemars(with = "crate::crds::Opaque"))]
    pub required_claims: BTreeMap<String, Value>,
}

/// A token bucket in each router.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RateLimit {
    /// From 0.001 to 1000000.
    pub requests_per_second: f64,
    /// How many requests may come at once. Default: those of one second.
    pub burst: Option<u32>,
    pub by: RateLimitKey,
}

/// What has a bucket of its own: each `route` (the default), `principal` or `address`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum RateLimitKey {
    #[default]
    Route,
    Principal,
    Address,
}

fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

impl Spec for RoutePolicySpec {
    const KIND: &'static str = "RoutePolicy";
    const PLURAL: &'static str = "routepolicies";
    const GROUP: &'static str = "fissile.io";

    /// A field that is blank or misspelled is an error, since ignoring it could open a route.
    fn parse_noting(json: Value, _: &mut Vec<String>) -> Result<Self, Invalid> {
        serde_path_to_error::deserialize(json)
            .map_err(|error| Invalid::new(format_args!("spec.{}", error.path()), error.inner()))
    }
}

impl RoutePolicySpec {
    /// Whether a caller needs a key or a token.
    pub fn authenticates(&self) -> bool {
        self.api_keys.is_some() || self.jwt.is_some()
    }

    pub fn max_body_bytes(&self) -> Result<Option<u64>, Invalid> {
        let size = |it: &Value| it.as_u64().or_else(|| quantity::bytes(it.as_str()?.trim()));
        let invalid = || Invalid::new("spec.maxBodyBytes", "must be a size such as 4096 or 1Mi");
        self.max_body_bytes.as_ref().map(|it| size(it).ok_or_else(invalid)).transpose()
    }

    /// Checks all but the syntax of addresses and of `jwks`.
    pub fn validate(&self) -> Result<(), Invalid> {
        let (keys, mut seen) = (self.api_keys.as_deref().unwrap_or_default(), HashSet::new());
        require(
            keys.len() <= MAX_KEYS,
            "spec.apiKeys",
            format_args!("may have {MAX_KEYS} entries"),
        )?;
        for (index, key) in keys.iter().enumerate() {
            let field = |name| format!("spec.apiKeys[{index}].{name}");
            ApiKey::validate_name(&field("name"), &key.name)?;
            require(
                is_sha256_hex(key.sha256.trim()),
                field("sha256"),
                "must be 64 hexadecimal digits",
            )?;
            for (name, value) in
                [("name", key.name.clone()), ("sha256", key.sha256.trim().to_lowercase())]
            {
                require(seen.insert((name, value)), field(name), "is that of an earlier key")?;
            }
        }
        let ranges = self.allowed_addresses.as_ref().map_or(0, Vec::len);
        require(
            ranges <= MAX_RANGES,
            "spec.allowedAddresses",
            format_args!("may have {MAX_RANGES} entries"),
        )?;
        self.jwt.as_ref().map_or(Ok(()), Jwt::validate)?;
        self.max_body_bytes()?;
        let Some(limit) = &self.rate_limit else { return Ok(()) };
        limit.rate()?;
        let has_key = limit.by != RateLimitKey::Principal || self.authenticates();
        require(has_key, "spec.rateLimit.by", "principal needs spec.apiKeys or spec.jwt")
    }
}

impl ApiKey {
    pub fn validate_name(field: &str, name: &str) -> Result<(), Invalid> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.@-".contains(c);
        require(
            (1..=63).contains(&name.len()) && name.chars().all(is_allowed),
            field,
            "must be 1 to 63 letters, digits, '_', '.', '@' and '-'",
        )
    }
}

impl Jwt {
    fn validate(&self) -> Checked {
        require(!self.issuer.trim().is_empty(), "spec.jwt.issuer", "is required")?;
        let audiences = &self.audiences;
        require(
            (1..=MAX_AUDIENCES).contains(&audiences.len()) && !audiences.contains(&String::new()),
            "spec.jwt.audiences",
            format_args!(
                "needs 1 to {MAX_AUDIENCES} names, so that tokens for other services are refused"
            ),
        )?;
        let (field, claims) = ("spec.jwt.requiredClaims", &self.required_claims);
        require(claims.len() <= MAX_CLAIMS, field, format_args!("may have {MAX_CLAIMS} entries"))?;
        claims.iter().try_for_each(|(name, value)| {
            let is_scalar = value.is_string() || value.is_number() || value.is_boolean();
            require(
                is_scalar,
                format_args!("{field}.{name}"),
                "must be a string, a number or a boolean",
            )
        })
    }
}

impl RateLimit {
    pub fn rate(&self) -> Result<Rate, Invalid> {
        let fits = self.burst.is_none_or(|burst| (1..=1_000_000).contains(&burst));
        require(fits, "spec.rateLimit.burst", "must be from 1 to 1000000")?;
        let rate = Rate::per_second(self.requests_per_second).map(|it| it.with_burst(self.burst));
        rate.ok_or_else(|| {
            Invalid::new("spec.rateLimit.requestsPerSecond", "must be from 0.001 to 1000000")
        })
    }
}
