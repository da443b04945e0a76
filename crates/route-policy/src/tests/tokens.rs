//! The cluster tests add a real issuer, and RSA.

use std::time::Duration;

use axum::{Json, Router, http::StatusCode, routing::get};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use parking_lot::Mutex;
use ring::signature::{Ed25519KeyPair, KeyPair};

use super::*;

struct Signer(u8);

impl Signer {
    fn pair(&self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&[self.0; 32]).unwrap()
    }

    fn jwks(&self) -> Value {
        let key = json!({"kty": "OKP", "crv": "Ed25519", "kid": self.0.to_string(), "x": BASE64.encode(self.pair().public_key())});
        json!({"keys": [{"kty": "future"}, key]})
    }

    /// `changes` replace fields of a valid token's header and claims.
    fn bearer(&self, changes: Value) -> HeaderMap {
        let mut header = json!({"alg": "EdDSA", "kid": self.0.to_string()});
        let mut claims = json!({"iss": "i", "aud": "shop", "sub": "ann", "exp": now() + 600.0});
        for (name, value) in changes.as_object().unwrap() {
            let part =
                if ["alg", "kid", "crit"].contains(&&**name) { &mut header } else { &mut claims };
            part[name] = value.clone();
        }
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        headers(
            "authorization",
            &format!("bearer {signed}.{}", BASE64.encode(self.pair().sign(signed.as_bytes()))),
        )
    }
}

fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[tokio::test]
async fn only_a_current_token_of_the_issuer_for_the_audience_passes() {
    let text = format!("\u{feff}{}\r\n", Signer(1).jwks());
    let policy = policy(json!({"jwt": {"issuer": "i", "audiences": ["shop"], "jwks": text}}));
    for (signer, changes, expected) in [
        (1, json!({}), "ann"),
        (1, json!({"aud": ["other", "shop"], "kid": null, "nbf": now() + 10.0}), "ann"),
        (1, json!({"exp": now() - 1.0}), "has expired"),
        (1, json!({"exp": null}), "has no expiry"),
        (1, json!({"nbf": now() + 60.0}), "not valid yet"),
        (1, json!({"aud": "other"}), "another audience"),
        (1, json!({"aud": null}), "another audience"),
        (1, json!({"iss": ["i"]}), "another issuer"),
        (1, json!({"alg": "none"}), "signed with RS256"),
        (1, json!({"alg": "HS256"}), "signed with RS256"),
        (1, json!({"alg": "ES256"}), "no key of the issuer"),
        (1, json!({"crit": ["b64"]}), "extension"),
        (1, json!({"pad": "x".repeat(9000)}), "longer than"),
        (2, json!({}), "no key of the issuer"),
        (2, json!({"kid": "1"}), "signature is wrong"),
        (2, json!({"kid": null}), "no key of the issuer"),
    ] {
        for _ in ["verified", "cached"] {
            let answer = ask(&policy, "", Signer(signer).bearer(changes.clone())).await;
            assert!(answer.contains(expected), "{changes}: {answer}");
        }
    }
    assert!(policy.recognizes(&Signer(2).bearer(json!({"exp": 1}))));
    assert!(!policy.recognizes(&Signer(1).bearer(json!({"aud": "other"}))));
}

#[tokio::test]
async fn a_cached_token_lapses_with_its_expiry_and_with_an_edit_of_the_claims() {
    let spec = |claims| json!({"jwt": {"issuer": "i", "audiences": ["shop"], "jwks": Signer(1).jwks(), "requiredClaims": claims}});
    let (shared, expiry) = (router(&[]), now() + 2.0);
    let claims =
        json!({"exp": expiry, "scope": "read write", "realm": {"roles": ["staff"]}, "ok": true});
    let token = Signer(1).bearer(claims);
    let first =
        edit(&shared, None, spec(json!({"scope": "write", "realm.roles": "staff", "ok": true})));
    assert_eq!(ask(&first, "", token.clone()).await, "ann");
    let stricter = edit(&shared, Some(&first), spec(json!({"scope": "writ"})));
    assert!(ask(&stricter, "", token.clone()).await.ends_with("the claim scope"));
    tokio::time::sleep(Duration::from_secs_f64((expiry - now()).max(0.0) + 0.01)).await;
    assert_eq!(ask(&first, "", token).await, "the token has expired");
}

#[tokio::test]
async fn keys_follow_a_rotation_and_outlast_an_outage() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let root = format!("http://{}", listener.local_addr().unwrap());
    let (url, keys) = (format!("{root}/realm"), Arc::new(Mutex::new(None::<Value>)));
    let (configuration, served) =
        (Json(json!({"issuer": url, "jwks_uri": format!("{root}/keys")})), keys.clone());
    let routes = Router::new()
        .route("/realm/.well-known/openid-configuration", get(async move || configuration))
        .route(
            "/keys",
            get(async move || served.lock().clone().map(Json).ok_or(StatusCode::BAD_GATEWAY)),
        );
    tokio::spawn(axum::serve(listener, routes).into_future());
    let (shared, spec) = (
        router(&[&format!("{root}/*")]),
        |url: &str| json!({"jwt": {"issuer": url, "audiences": ["shop"]}}),
    );
    for other in [
        format!("{root}0/realm"),
        format!("{root}/../x"),
        format!("{root}/x?"),
        "http://other".into(),
    ] {
        let refused =
            Policy::new(rules(spec(&other)).unwrap(), None, &"a".into(), &shared.budget, &shared);
        assert_eq!(refused.err().unwrap().reason, "IssuerNotAllowed");
    }
    let policy = edit(&shared, None, spec(&url));
    let [old, new] = [1, 2].map(|key| Signer(key).bearer(json!({"iss": url})));
    assert_eq!(ask(&policy, "", old.clone()).await, Denial::IssuerUnavailable.message());
    assert!(policy.has_keys().unwrap_err().message.contains("502"));
    *keys.lock() = Some(Signer(1).jwks());
    assert_eq!(ask(&policy, "", old.clone()).await, "ann");
    *keys.lock() = None;
    assert_eq!(ask(&policy, "", new.clone()).await, Denial::IssuerUnavailable.message());
    assert_eq!(
        (ask(&policy, "", old.clone()).await.as_str(), shared.issuers.failing()),
        ("ann", 1)
    );
    *keys.lock() = Some(Signer(2).jwks());
    assert_eq!(ask(&policy, "", new).await, "ann");
    assert!(ask(&policy, "", old).await.starts_with("no key of the issuer"));
}
