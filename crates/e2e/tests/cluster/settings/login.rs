use std::net::SocketAddr;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use e2e::api::{FUNCTION, SECRET, text};
use e2e::{Call, Cluster, Exclusive, ensure_eq, eventually};
use ring::hmac;
use serde_json::{Value, json};

use super::front_door::mcp;

async fn install() -> Result<Exclusive> {
    Cluster::with_values(json!({"authentication": {"enabled": true}, "mcp": {"enabled": true}}))
        .await
}

fn bearer(key: &[u8], claims: Value) -> String {
    let parts = [json!({"alg": "HS256"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), signed.as_bytes());
    format!("Bearer {signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn with_authentication_a_call_needs_a_token_from_any_router() -> Result<()> {
    let cluster = install().await?;
    let tenant = cluster.tenant("login").await?;
    let function = tenant.function("f").apply().await?;
    let secret = cluster.home.get(SECRET, "router").await?;
    let password = String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"]["password"]))?)?;
    let get = |path| Call::get(cluster.router, path);
    let log_in = |password: &str| {
        get("/auth/login").post(json!({"username": "admin", "password": password}).to_string())
    };

    get("/router-healthz").send().await?.expect_status(200)?;
    for call in [function.call(), get("/_version"), log_in("wrong")] {
        call.send().await?.expect_status(401)?;
    }
    let answer = log_in(&password).send().await?;
    let answer: Value = serde_json::from_slice(&answer.expect_status(201)?.body)?;
    ensure_eq!(answer["tokentype"], "Bearer");
    let bearer = format!("Bearer {}", text(&answer["accesstoken"]));
    cluster.routers_answer(|| function.call().header("authorization", &bearer), 200).await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn with_authentication_the_shared_mcp_endpoint_has_the_tools_of_a_tokens_namespaces()
-> Result<()> {
    let cluster = install().await?;
    let (own, other) = tokio::try_join!(cluster.tenant("own"), cluster.tenant("other"))?;
    for (tenant, tool) in [(&other, "other"), (&own, "own")] {
        tenant.function("f").spec(mcp::tool(tool, Value::Null)).apply().await?;
        tenant.has_condition(FUNCTION, "f", "ToolExposed", "ToolExposed").await?;
    }
    let secret = cluster.home.get(SECRET, "router").await?;
    let key = BASE64_STANDARD.decode(text(&secret["data"]["jwtSigningKey"]))?;
    let claims =
        |expiry: u32| json!({"sub": "agent", "exp": expiry, "allowed_namespaces": [own.name]});
    let endpoint = SocketAddr::new(cluster.routers().await?[0].ip(), 8890);

    for token in [String::new(), bearer(b"another key", claims(u32::MAX)), bearer(&key, claims(1))]
    {
        let call = Call::get(endpoint, "/mcp").post("{}").header("authorization", &token);
        call.send().await?.expect_status(401)?;
    }
    let headers = json!({"authorization": bearer(&key, claims(u32::MAX))});
    let seen = eventually("the router to list the tool", async || {
        let seen = mcp::client(&format!("http://{endpoint}/mcp"), &headers, "own other").await?;
        ensure!(seen["tools"]["own"].is_object(), "{seen}");
        Ok(seen)
    })
    .await?;
    ensure_eq!(
        (&seen["tools"]["other"], &seen["calls"][0]["isError"]),
        (&Value::Null, &json!(false))
    );
    ensure!(text(&seen["calls"][1]["refused"]).contains("unknown tool"), "{seen}");
    Ok(())
}
