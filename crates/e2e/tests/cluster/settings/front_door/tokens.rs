//! Tokens of a real issuer, and the client's address behind a proxy.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use e2e::api::ROUTE_POLICY;
use e2e::{Issuer, ensure_eq, eventually};
use serde_json::{Value, json};

use super::{AUTHORITY, install};

const AUDIENCE: &str = "urn:shop";

#[tokio::test]
#[ignore = "needs a cluster"]
async fn only_current_tokens_of_the_issuer_pass_as_it_rotates_and_stops() -> Result<()> {
    let (cluster, jwt) = (
        install().await?,
        json!({"issuer": Issuer::url(), "audiences": [AUDIENCE], "requiredClaims": {"role": "staff"}}),
    );
    let tenant = cluster.tenant("tokens").await?;
    let function = tenant.function("f").deploy().await?;
    let with = |token: &str| function.call().bearer(token);
    function.protect(json!({"jwt": jwt})).await?;
    tenant.why_names("f", ["policy", "IssuerUnavailable", "spec.jwt.issuer"]).await?;

    let issuer = Issuer::start(&AUTHORITY).await?;
    let token = issuer.token("rsa", AUDIENCE).await?;
    cluster.routers_answer(|| with(&token), 200).await?;
    tenant.reports(ROUTE_POLICY, "f", true, "Available").await?;
    for client in ["rsa", "ecdsa", "eddsa"] {
        let echo = with(&issuer.token(client, AUDIENCE).await?).echo().await?;
        let claims: Value = serde_json::from_str(echo.header("x-fissile-principal-claims"))?;
        ensure_eq!(
            (echo.header("x-fissile-principal"), &claims["role"]),
            (client, &json!("staff"))
        );
        ensure_eq!(echo.header("authorization"), "");
    }
    let brief = issuer.token("brief", AUDIENCE).await?;
    with(&brief).echo().await?;

    let claims = token.split('.').nth(1).context("it is no JWT")?;
    let unsigned = format!("{}.{claims}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#));
    let guest = issuer.token("guest", AUDIENCE).await?;
    let altered = guest.replace(guest.split('.').nth(1).context("it is no JWT")?, claims);
    for bad in [&unsigned, &altered, &issuer.token("rsa", "urn:other").await?, "junk"] {
        let answer = with(bad).send().await?;
        ensure!(answer.expect_status(401)?.header("www-authenticate").contains("invalid_token"));
    }
    with(&guest).send().await?.expect_status(403)?;
    ensure_eq!(
        function.call().send().await?.header("www-authenticate"),
        r#"Bearer realm="fissile""#
    );
    cluster.routers_answer(|| with(&brief), 401).await?;

    let (unseen, old_keys) = (issuer.token("ecdsa", AUDIENCE).await?, issuer.keys().await?);
    drop(issuer);
    with(&unseen).echo().await?;

    let issuer =
        eventually("the port to be free", async || Issuer::start(&AUTHORITY).await).await?;
    let rotated = issuer.token("rsa", AUDIENCE).await?;
    cluster.routers_answer(|| with(&rotated), 200).await?;
    cluster.routers_answer(|| with(&token), 401).await?;

    let inline = json!({"issuer": Issuer::url(), "audiences": [AUDIENCE], "jwks": old_keys});
    function.protect(json!({"jwt": inline})).await?;
    cluster.routers_answer(|| with(&token), 200).await?;
    with(&rotated).send().await?.expect_status(401).map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_trusted_proxy_names_the_client() -> Result<()> {
    let cluster = install().await?;
    let (tenant, router) = (cluster.tenant("proxied").await?, cluster.routers().await?[0]);
    let function = tenant.function("f").deploy().await?;
    let limit = json!({"requestsPerSecond": 0.001, "by": "address"});
    function.protect(json!({"allowedAddresses": ["192.0.2.0/24"], "rateLimit": limit})).await?;
    for (chain, status) in [
        ("192.0.2.1", 200),
        ("192.0.2.2, 198.51.100.9", 200),
        ("192.0.2.3, 192.0.2.1", 429),
        ("192.0.2.4, 203.0.113.1", 403),
        ("unknown", 403),
    ] {
        let answer = function.call().to(router).header("x-forwarded-for", chain).send().await?;
        answer.expect_status(status).context(chain)?;
    }
    Ok(())
}
