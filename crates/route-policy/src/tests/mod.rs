mod limits;
mod tokens;

use std::{net::IpAddr, sync::Arc};

use fission_api::{RoutePolicySpec, Spec};
use http::HeaderMap;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::*;

fn rules(spec: Value) -> Result<Arc<Rules>, String> {
    RoutePolicySpec::parse(spec).and_then(Rules::of).map(Arc::new).map_err(|it| it.to_string())
}

fn router(allowed_issuers: &[&str]) -> Arc<Shared> {
    let client = || {
        Ok(outbound::Client::new(
            rustls::RootCertStore::empty(),
            outbound::Proxies::builder().build(),
        )?)
    };
    Shared::new(
        Issuers::new(allowed_issuers.iter().map(ToString::to_string).collect(), client).unwrap(),
    )
}

fn edit(shared: &Arc<Shared>, before: Option<&Policy>, spec: Value) -> Policy {
    Policy::new(
        rules(spec).unwrap(),
        before,
        &"a".into(),
        &shared.budget.for_another_tenant(),
        shared,
    )
    .unwrap()
}

fn policy(spec: Value) -> Policy {
    edit(&router(&[]), None, spec)
}

fn key(name: &str) -> Value {
    let hex: String =
        digest(&SHA256, name.as_bytes()).as_ref().iter().map(|it| format!("{it:02X}")).collect();
    json!({"name": name, "sha256": hex})
}

fn headers(name: &'static str, value: &str) -> HeaderMap {
    HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())])
}

/// The principal, or the denial's message.
async fn ask(policy: &Policy, client: &str, mut headers: HeaderMap) -> String {
    match policy.admit("r", client.parse::<IpAddr>().ok(), &mut headers, 0).await {
        Ok(Admitted { identity: None, .. }) => "anybody".to_owned(),
        Ok(Admitted { identity: Some(it), .. }) => {
            assert!(headers.is_empty(), "a function would get {headers:?}");
            String::from_utf8(it.principal().1.to_vec()).unwrap()
        }
        Err(denial) => denial.message(),
    }
}

#[test]
fn a_blank_or_misspelled_field_is_an_error_and_never_an_open_route() {
    let jwt = |field: &str, value: Value| json!({"jwt": {"issuer": "i", "audiences": ["a"], field: value}});
    for (spec, cause) in [
        (json!({"apikeys": [key("a")]}), "unknown field `apikeys`"),
        (json!({"apiKeys": null}), "spec.apiKeys: invalid type: null"),
        (
            json!({"apiKeys": [{"name": "a", "sha256": "secret"}]}),
            "spec.apiKeys[0].sha256: must be 64",
        ),
        (
            json!({"apiKeys": [key("a"), key("a")]}),
            "spec.apiKeys[1].name: is that of an earlier key",
        ),
        (json!({"jwt": {}}), "spec.jwt.issuer: is required"),
        (json!({"jwt": null}), "spec.jwt: invalid type: null"),
        (jwt("audiences", json!([])), "spec.jwt.audiences: needs"),
        (jwt("requiredClaim", json!({"role": "x"})), "unknown field `requiredClaim`"),
        (jwt("requiredClaims", json!({"role": null})), "spec.jwt.requiredClaims.role: must be"),
        (
            jwt("jwks", json!({"keys": [{"kty": "oct", "k": "AA"}]})),
            "spec.jwt.jwks: holds a private",
        ),
        (jwt("jwks", json!({"keys": [{"kty": "RSA", "n": "AQAB", "e": "AQAB"}]})), "has no key"),
        (jwt("jwks", json!("https://a")), "spec.jwt.jwks: is not JSON"),
        (json!({"allowedAddresses": null}), "spec.allowedAddresses: invalid type"),
        (json!({"allowedAddresses": ["10.0.0.0/33"]}), "\"10.0.0.0/33\" is not an address"),
        (json!({"rateLimit": {}}), "spec.rateLimit.requestsPerSecond: must be"),
        (json!({"rateLimit": {"requestsPerSecond": 1, "by": "principal"}}), "principal needs"),
        (json!({"maxBodyBytes": "1MB"}), "spec.maxBodyBytes: must be a size"),
    ] {
        let error = rules(spec.clone()).err().unwrap_or_default();
        assert!(error.contains(cause), "{spec}: {error}");
    }
}

#[tokio::test]
async fn a_key_opens_a_route_until_it_is_revoked_and_the_last_revocation_opens_nothing() {
    let shared = router(&[]);
    let first = edit(&shared, None, json!({"apiKeys": [key("ci"), key("ops")]}));
    assert_eq!(ask(&first, "", headers("x-api-key", "ci")).await, "ci");
    assert_eq!(ask(&first, "", headers("x-api-key", "CI")).await, "the key is unknown or revoked");
    assert_eq!(
        ask(&first, "", headers("authorization", "Bearer ci")).await,
        "send a key in X-API-Key"
    );
    let revoked = async |name| {
        first
            .admit("r", None, &mut headers("x-api-key", name), 0)
            .await
            .unwrap()
            .revoked
            .unwrap()
            .clone()
    };
    let (ci, ops) = (revoked("ci").await, revoked("ops").await);
    let second = edit(&shared, Some(&first), json!({"apiKeys": [key("ops")]}));
    first.revoke_keys_except(Some(&second));
    assert_eq!([ci.is_cancelled(), ops.is_cancelled()], [true, false]);
    let last = edit(&shared, Some(&second), json!({"apiKeys": []}));
    second.revoke_keys_except(Some(&last));
    assert!(ops.is_cancelled());
    assert_eq!(ask(&last, "", HeaderMap::new()).await, "send a key in X-API-Key");
}

#[tokio::test]
async fn only_listed_addresses_pass() {
    let (office, refused) = (
        policy(json!({"allowedAddresses": ["10.1.2.3/16", " 2001:DB8::1"]})),
        "your address may not call this route",
    );
    for (client, expected) in
        [("10.1.9.9", "anybody"), ("2001:db8::1", "anybody"), ("10.2.0.1", refused), ("", refused)]
    {
        assert_eq!(ask(&office, client, HeaderMap::new()).await, expected, "{client}");
    }
    assert_eq!(
        ask(&policy(json!({"allowedAddresses": []})), "10.1.9.9", HeaderMap::new()).await,
        refused
    );
}
