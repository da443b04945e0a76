//! A RoutePolicy's spec, checked.

use std::sync::Arc;

use fission_api::{Invalid, Jwt, RateLimitKey, RoutePolicySpec};
use model::Rate;
use serde_json::Value;

use crate::{AddressRanges, key_set::KeySet};

#[derive(PartialEq)]
pub struct Rules {
    /// Each key's digest in lower case, and its name.
    pub(crate) keys: Option<Vec<(String, String)>>,
    pub(crate) tokens: Option<Arc<TokenRules>>,
    pub(crate) addresses: Option<AddressRanges>,
    pub(crate) rate: Option<(Rate, RateLimitKey)>,
    pub(crate) max_body_bytes: Option<u64>,
}

#[derive(PartialEq)]
pub(crate) struct TokenRules {
    pub issuer: String,
    pub audiences: Vec<String>,
    pub claims: Vec<(String, Value)>,
    pub inline_keys: Option<Arc<KeySet>>,
}

impl Rules {
    pub fn of(spec: RoutePolicySpec) -> Result<Self, Invalid> {
        spec.validate()?;
        let addresses = spec
            .allowed_addresses
            .as_ref()
            .map(|all| AddressRanges::parse(all.iter().map(|it| &**it)));
        let key = |key: fission_api::ApiKey| (key.sha256.trim().to_ascii_lowercase(), key.name);
        Ok(Self {
            max_body_bytes: spec.max_body_bytes()?,
            addresses: addresses
                .transpose()
                .map_err(|cause| Invalid::new("spec.allowedAddresses", cause))?,
            rate: spec
                .rate_limit
                .map(|limit| limit.rate().map(|rate| (rate, limit.by)))
                .transpose()?,
            keys: spec.api_keys.map(|keys| keys.into_iter().map(key).collect()),
            tokens: spec.jwt.map(TokenRules::of).transpose()?.map(Arc::new),
        })
    }

    pub fn authenticates(&self) -> bool {
        self.keys.is_some() || self.tokens.is_some()
    }

    /// The issuer and the audiences of the tokens that it takes.
    pub fn token_scope(&self) -> Option<(&str, &[String])> {
        self.tokens.as_ref().map(|it| (&*it.issuer, &*it.audiences))
    }

    /// Whether routers fetch its keys from its issuer.
    pub fn discovers_keys(&self) -> bool {
        self.tokens.as_ref().is_some_and(|it| it.inline_keys.is_none())
    }

    /// What it demands, in a sentence for its condition.
    pub fn describe(&self) -> String {
        let keys = self.keys.as_ref().map(|keys| format!("an API key (it has {})", keys.len()));
        let tokens = self.tokens.as_ref().map(|it| format!("a token of {}", it.issuer));
        let credentials = Vec::from_iter(keys.into_iter().chain(tokens)).join(" or ");
        let mut parts = vec![match self.authenticates() {
            true => format!("callers need {credentials}"),
            false => "callers need no credential".to_owned(),
        }];
        let limits = [
            ("addresses", self.addresses.is_some()),
            ("the rate", self.rate.is_some()),
            ("the body's size", self.max_body_bytes.is_some()),
        ];
        let limits =
            Vec::from_iter(limits.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)));
        parts.extend((!limits.is_empty()).then(|| format!("it limits {}", limits.join(", "))));
        parts.join("; ")
    }
}

impl TokenRules {
    fn of(jwt: Jwt) -> Result<Self, Invalid> {
        let invalid = |cause: &dyn std::fmt::Display| Invalid::new("spec.jwt.jwks", cause);
        let keys = |jwks: Value| {
            let json = match jwks {
                Value::String(text) => serde_json::from_str(text.trim_start_matches('\u{feff}'))
                    .map_err(|error| invalid(&format_args!("is not JSON: {error}")))?,
                json => json,
            };
            KeySet::parse(json).map(Arc::new).map_err(|cause| invalid(&cause))
        };
        Ok(Self {
            issuer: jwt.issuer.trim().to_owned(),
            audiences: jwt.audiences,
            claims: jwt.required_claims.into_iter().collect(),
            inline_keys: jwt.jwks.map(keys).transpose()?,
        })
    }
}
