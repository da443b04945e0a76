//! Authentication and authorization.

mod tenants;
mod tokens;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use axum::extract::ConnectInfo;
use http::{header, request::Parts};
use jiff::Timestamp;
use ns_lifecycle::NamespaceName;
use ring::digest::Digest;
use runtime::hmac::{Secrets, Signature};

use crate::{error::ApiError, name::Name};
pub use tenants::Tenants;
pub use tokens::Tokens;

const SERVICE: &str = "storagesvc";

#[derive(Clone, Debug, PartialEq)]
pub enum Caller {
    /// Has the install-wide key, or needs none because internal auth is off.
    Administrator,
    /// Holds this namespace's key.
    Namespace(NamespaceName),
    /// The account of this tenant's builds, or that of its people.
    Uploader(NamespaceName),
    /// The account of this tenant's function pods.
    Fetcher(NamespaceName),
}

impl Caller {
    pub fn tenant(&self) -> Option<&NamespaceName> {
        match self {
            Self::Administrator => None,
            Self::Namespace(name) | Self::Uploader(name) | Self::Fetcher(name) => Some(name),
        }
    }

    pub fn can_read(&self, archive: &Name) -> bool {
        self.tenant().zip(archive.owner.as_ref()).is_none_or(|(tenant, owner)| tenant == owner)
    }

    pub fn has_key(&self) -> bool {
        matches!(self, Self::Administrator | Self::Namespace(_))
    }

    /// An archive with no owner may be any tenant's code.
    pub fn may_delete(&self, archive: &Name) -> bool {
        self.has_key() && self.tenant().is_none_or(|own| Some(own) == archive.owner.as_ref())
    }
}

pub struct Auth {
    /// None if internal auth is off.
    pub secrets: Option<Secrets>,
    pub tokens: Tokens,
    pub tenants: Tenants,
    pub trusts_loopback: bool,
}

/// The credentials in a request's headers.
pub enum Credentials<'a> {
    Verified(Caller),
    /// A signature covers the body, so it proves nothing until the whole body has been read.
    Signed {
        secrets: &'a Secrets,
        signature: Signature,
        namespace: Option<NamespaceName>,
    },
}

fn peer(head: &Parts) -> IpAddr {
    let peer = head.extensions.get::<ConnectInfo<SocketAddr>>();
    peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |ConnectInfo(peer)| peer.ip())
}

impl Auth {
    pub fn is_port_forward(&self, head: &Parts) -> bool {
        self.trusts_loopback && runtime::is_port_forward(peer(head))
    }

    pub async fn credentials(&self, head: &Parts) -> Result<Credentials<'_>, ApiError> {
        let text = |name: &str| Some(head.headers.get(name)?.to_str().unwrap_or_default());
        let bearer = text(header::AUTHORIZATION.as_str())
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        if let Some((_, token)) = bearer {
            return self.tokens.caller(peer(head), token.trim()).await.map(Credentials::Verified);
        }
        let Some(secrets) = &self.secrets else {
            return Ok(Credentials::Verified(Caller::Administrator));
        };
        let signature = Signature::of(head, Timestamp::now()).ok_or(ApiError::Unauthorized(
            "send a signature made in the last minute, or a token for the audience `storagesvc`; \
             Fission's CLI signs only if FISSION_NAMESPACE is set",
        ))?;
        let namespace = text("x-fission-auth-namespace").map(str::parse).transpose();
        let namespace = namespace
            .map_err(|_| ApiError::BadRequest("X-Fission-Auth-Namespace is no namespace".into()))?;
        Ok(Credentials::Signed { secrets, signature, namespace })
    }
}

impl Credentials<'_> {
    /// The namespace that would own an upload.
    pub fn owner(&self) -> Option<&NamespaceName> {
        match self {
            Self::Verified(caller) => caller.tenant(),
            Self::Signed { namespace, .. } => namespace.as_ref(),
        }
    }

    /// Verifies the credentials against the SHA-256 of the body.
    pub fn verify(self, body: &Digest) -> Result<Caller, ApiError> {
        let (secrets, signature, namespace) = match self {
            Self::Verified(caller) => return Ok(caller),
            Self::Signed { secrets, signature, namespace } => (secrets, signature, namespace),
        };
        let holds = |scope: &str| secrets.verify(scope, &signature, body);
        match namespace {
            Some(name) if holds(&format!("{SERVICE}:{name}")) => Ok(Caller::Namespace(name)),
            _ if holds(SERVICE) => Ok(Caller::Administrator),
            _ => Err(ApiError::Unauthorized("the signature does not match")),
        }
    }
}
