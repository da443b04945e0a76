use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::api::{SECRET, text};
use e2e::{Call, Cluster, ensure_eq};
use serde_json::{Value, json};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn with_authentication_a_call_needs_a_token_from_any_router() -> Result<()> {
    let cluster = Cluster::with_values(json!({"authentication": {"enabled": true}})).await?;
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
