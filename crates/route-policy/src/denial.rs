//! Why a request is refused, and the response that says so.

use http::{HeaderMap, HeaderValue, header::WWW_AUTHENTICATE};
use invoker::Failure;

const KEY_CHALLENGE: &str = r#"ApiKey realm="fissile", header="X-API-Key""#;

#[derive(Clone, Debug, PartialEq)]
pub enum Denial {
    /// The policy is missing or invalid.
    Closed,
    Address,
    /// The flags say which credentials would do.
    NoCredential {
        keys: bool,
        tokens: bool,
    },
    UnknownKey,
    InvalidToken(&'static str),
    MissingClaim(String),
    IssuerUnavailable,
    /// Too many of the tenant's tokens wait to be verified.
    Overloaded,
    BodyTooLarge(u64),
    /// With the seconds until the next request is allowed.
    RateLimited(u32),
}

impl Denial {
    pub fn failure(&self) -> Failure {
        match self {
            Self::Closed => Failure::RouteClosed,
            Self::Address | Self::MissingClaim(_) => Failure::Forbidden,
            Self::NoCredential { .. } | Self::UnknownKey | Self::InvalidToken(_) => {
                Failure::Unauthorized
            }
            Self::IssuerUnavailable => Failure::IssuerUnavailable,
            Self::Overloaded => Failure::Overloaded,
            Self::BodyTooLarge(_) => Failure::BodyTooLarge,
            Self::RateLimited(seconds) => Failure::RateLimited(*seconds),
        }
    }

    /// The label of its metric.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Closed => "route_closed",
            Self::Address => "address",
            Self::NoCredential { .. } => "no_credential",
            Self::UnknownKey => "unknown_key",
            Self::InvalidToken(_) => "invalid_token",
            Self::MissingClaim(_) => "missing_claim",
            Self::IssuerUnavailable => "issuer_unavailable",
            Self::Overloaded => "overloaded",
            Self::BodyTooLarge(_) => "body_too_large",
            Self::RateLimited(_) => "rate_limited",
        }
    }

    pub fn message(&self) -> String {
        let text = match self {
            Self::Closed => "this route's policy is missing or invalid",
            Self::Address => "your address may not call this route",
            Self::NoCredential { tokens: false, .. } => "send a key in X-API-Key",
            Self::NoCredential { keys: false, .. } => "send a token in Authorization: Bearer",
            Self::NoCredential { .. } => {
                "send a key in X-API-Key, or a token in Authorization: Bearer"
            }
            Self::UnknownKey => "the key is unknown or revoked",
            Self::InvalidToken(cause) => cause,
            Self::MissingClaim(name) => {
                return format!("the token lacks the required value of the claim {name}");
            }
            Self::IssuerUnavailable => "the keys of the token's issuer cannot be fetched",
            Self::Overloaded => "too many tokens are being verified at once",
            Self::BodyTooLarge(bytes) => return format!("the body may have at most {bytes} bytes"),
            Self::RateLimited(_) => "this route's rate limit is used up",
        };
        text.to_owned()
    }

    /// Adds the challenges of RFC 6750, or their like for keys.
    pub fn add_challenges(&self, headers: &mut HeaderMap) {
        let bearer = r#"Bearer realm="fissile""#;
        let (token, takes_keys) = match self {
            Self::NoCredential { keys, tokens } => (tokens.then(|| bearer.to_owned()), *keys),
            Self::UnknownKey => (None, true),
            Self::InvalidToken(cause) => (
                Some(format!(r#"{bearer}, error="invalid_token", error_description="{cause}""#)),
                false,
            ),
            Self::MissingClaim(_) => {
                (Some(format!(r#"{bearer}, error="insufficient_scope""#)), false)
            }
            _ => return,
        };
        let token = token.and_then(|text| HeaderValue::try_from(text).ok());
        for challenge in
            token.into_iter().chain(takes_keys.then_some(HeaderValue::from_static(KEY_CHALLENGE)))
        {
            headers.append(WWW_AUTHENTICATE, challenge);
        }
    }
}
