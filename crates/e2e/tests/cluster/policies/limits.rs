//! Limits on rates, bodies and addresses.

use std::{convert::Infallible, net::SocketAddr};

use anyhow::{Result, ensure};
use axum::body::Body;
use e2e::{Call, Cluster, NODE_IP, api_keys, ensure_eq};
use serde_json::json;

/// The statuses of four calls to one router.
async fn statuses(router: SocketAddr, call: impl Fn() -> Call) -> Result<[u16; 4]> {
    let mut statuses = [0; 4];
    for status in &mut statuses {
        *status = call().to(router).send().await?.status;
    }
    Ok(statuses)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn each_principal_has_a_rate_and_a_body_has_a_size() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (tenant, router) = (cluster.tenant("rates").await?, cluster.routers().await?[0]);
    let (rated, sized) =
        tokio::try_join!(tenant.function("rated").deploy(), tenant.function("sized").deploy())?;
    let limit = json!({"requestsPerSecond": 0.001, "burst": 2, "by": "principal"});
    rated.protect(json!({"apiKeys": api_keys(&["a", "b"]), "rateLimit": limit})).await?;
    ensure_eq!(statuses(router, || rated.call().key("c")).await?, [401; 4]);
    for key in ["a", "b"] {
        ensure_eq!(statuses(router, || rated.call().key(key)).await?, [200, 200, 429, 429]);
    }
    let refusal = rated.call().to(router).key("a").asynchronous().send().await?;
    refusal.expect_failure(429, "router", "rate_limited")?;
    ensure!((700..=1000).contains(&refusal.header("retry-after").parse::<u32>()?));

    sized.protect(json!({"maxBodyBytes": "1Ki"})).await?;
    let chunked =
        |size| Body::from_stream(futures::stream::iter([Ok::<_, Infallible>(vec![0; size])]));
    for call in [
        sized.call().post(vec![0; 1025]),
        sized.call().post(chunked(1025)),
        sized.call().post(vec![0; 1025]).asynchronous(),
    ] {
        call.send().await?.expect_status(413)?;
    }
    ensure_eq!(sized.pods().await?, []);
    ensure_eq!(sized.call().post(chunked(1024)).echo().await?.body_length, 1024);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn forwarding_headers_name_no_client_by_default() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (tenant, router) = (cluster.tenant("addresses").await?, cluster.routers().await?[0]);
    let function = tenant.function("f").deploy().await?;
    let call = || {
        function
            .call()
            .to(router)
            .header("x-forwarded-for", "192.0.2.7")
            .header("forwarded", "for=192.0.2.7")
    };
    function.protect(json!({"allowedAddresses": ["192.0.2.0/24"]})).await?;
    call().send().await?.expect_status(403)?;
    function.protect(json!({"allowedAddresses": [NODE_IP]})).await?;
    cluster.routers_answer(call, 200).await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_tenant_over_its_calls_per_second_is_refused_alone() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (limited, free) = tokio::try_join!(cluster.tenant("rate"), cluster.tenant("no-rate"))?;
    let (function, other) =
        tokio::try_join!(limited.function("f").deploy(), free.function("f").deploy())?;
    limited.set_policy(json!({"callsPerSecond": 0.001})).await?;
    cluster.routers_answer(|| function.call(), 429).await?;
    let refusal = function.call().send().await?;
    ensure!(
        refusal.text().contains("callsPerSecond") && !refusal.header("retry-after").is_empty(),
        "{refusal}"
    );
    limited.at_limit("callsPerSecond", true).await?;
    ensure_eq!(statuses(cluster.router, || other.call()).await?, [200; 4]);
    limited.set_policy(json!({})).await?;
    cluster.routers_answer(|| function.call(), 200).await
}
