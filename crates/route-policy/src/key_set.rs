//! An issuer's public keys.

use jsonwebtoken::{
    Algorithm, DecodingKey, Header,
    jwk::{AlgorithmParameters, EllipticCurve, Jwk},
};
use serde::Deserialize;
use serde_json::Value;

const MAX_KEYS: usize = 64;
/// A token that names no key is tried against at most this many.
const MAX_CANDIDATES: usize = 4;
/// The base64 of a modulus of 2,048 to 8,192 bits.
const RSA_MODULUS_LENGTH: std::ops::RangeInclusive<usize> = 342..=1368;

struct Key {
    id: Option<String>,
    algorithm: Algorithm,
    key: DecodingKey,
}

/// Two sets are equal if their JSON is.
pub(crate) struct KeySet {
    keys: Vec<Key>,
    json: Value,
}

impl PartialEq for KeySet {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl KeySet {
    /// Keys for other algorithms or for encryption are skipped, since issuers publish those too.
    pub fn parse(json: Value) -> Result<Self, &'static str> {
        let listed =
            json["keys"].as_array().ok_or("is not a JSON Web Key Set, with a list `keys`")?;
        if listed.iter().any(|key| !key["d"].is_null() || key["kty"] == "oct") {
            return Err("holds a private or a shared key; give only public keys");
        }
        let keys: Vec<_> = listed.iter().filter_map(Key::parse).take(MAX_KEYS).collect();
        if keys.is_empty() {
            return Err("has no key for RS256 (2,048 bits or more), ES256 or EdDSA");
        }
        Ok(Self { keys, json })
    }

    /// The keys that may have signed a token. The key decides the algorithm, not the token.
    pub fn candidates<'a>(&'a self, header: &'a Header) -> impl Iterator<Item = &'a DecodingKey> {
        let fits = |key: &&Key| {
            key.algorithm == header.alg
                && key.id.iter().zip(&header.kid).all(|(own, named)| own == named)
        };
        self.keys.iter().filter(fits).take(MAX_CANDIDATES).map(|key| &key.key)
    }
}

impl Key {
    fn parse(json: &Value) -> Option<Self> {
        let jwk = Jwk::deserialize(json).ok()?;
        let (algorithm, names) = match &jwk.algorithm {
            AlgorithmParameters::RSA(key) if RSA_MODULUS_LENGTH.contains(&key.n.len()) => {
                (Algorithm::RS256, &["RS256"][..])
            }
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => {
                (Algorithm::ES256, &["ES256"][..])
            }
            AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => {
                (Algorithm::EdDSA, &["EdDSA", "Ed25519"][..])
            }
            _ => return None,
        };
        let allows = |field: &str, values: &[&str]| {
            json[field].as_str().is_none_or(|it| values.contains(&it))
        };
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        (allows("alg", names) && allows("use", &["sig"])).then_some(Self {
            id: jwk.common.key_id,
            algorithm,
            key,
        })
    }
}
