//! What a tenant may learn of its own routes, hosts, calls and limits. Nothing here names another tenant.

use std::collections::{BTreeMap, BTreeSet};

use axum::{
    Json,
    extract::Query,
    response::{IntoResponse, Response},
};
use http::{Method, Uri};
use model::{Limit, Rate};
use rpc::v1::{CallStats, Replica};
use serde::Deserialize;
use serde_json::json;

use crate::{events::Refusal, routes::Routes, tls::Certificates};

#[derive(Deserialize)]
struct Call {
    #[serde(default)]
    host: String,
    method: Option<String>,
    path: String,
}

pub async fn explain(routes: &Routes, tenant: &str, uri: Uri) -> Result<Response, Refusal> {
    let Query(Call { host, method, path }) =
        Query::try_from_uri(&uri).map_err(|it| Refusal::invalid(it.body_text()))?;
    let method = method.map_or(Ok(Method::GET), |it| it.parse());
    let method = method.map_err(|_| Refusal::invalid("`method` must be an HTTP method"))?;
    let (found, is_taken) = routes.explain_to(tenant, &host, &method, &path).await;
    let mut answer = json!(found);
    answer["takenByAnotherTenant"] = is_taken.into();
    Ok(Json(answer).into_response())
}

#[derive(Deserialize)]
struct OtherHost {
    host: Option<String>,
}

/// Anybody can learn from a handshake whether a host has a certificate.
pub fn hosts(
    routes: &Routes,
    certificates: Option<&Certificates>,
    tenant: &str,
    uri: &Uri,
) -> Result<Response, Refusal> {
    let Query(OtherHost { host }) =
        Query::try_from_uri(uri).map_err(|it| Refusal::invalid(it.body_text()))?;
    let own = routes.hosts_of(tenant);
    let has_tls = |host: &&String| certificates.is_some_and(|it| it.cover(host));
    let tls = BTreeSet::from_iter(own.iter().chain(&host).filter(has_tls));
    Ok(Json(json!({"hosts": own, "tls": tls})).into_response())
}

pub fn stats(routers: Vec<CallStats>) -> Response {
    Json(json!({"routers": routers, "bucketSeconds": telemetry::metrics::LATENCY_BOUNDS}))
        .into_response()
}

pub fn limits(routes: &Routes, tenant: &str, replicas: &[Replica]) -> Response {
    // Each router has limits of its own, and the other replicas all count the same things.
    let mut used = BTreeMap::new();
    for usage in replicas.iter().flat_map(|replica| &replica.usage) {
        let highest = used.entry(&usage.name).or_default();
        *highest = usage.used.max(*highest);
    }
    let reached = BTreeSet::from_iter(replicas.iter().flat_map(|replica| &replica.limits_reached));
    let config = routes.tenant_configs.of(tenant);
    let mut limits = json!({});
    for limit in [
        Limit::CallsInFlight,
        Limit::QueuedCalls,
        Limit::Pods,
        Limit::ParallelBuilds,
        Limit::Routes,
        Limit::StoredBytes,
        Limit::QueuedEvents,
        Limit::QueuedEventBytes,
    ] {
        limits[limit.name()] = config.limit(limit).into();
    }
    for (limit, rate) in [
        (Limit::CallsPerSecond, config.calls_per_second),
        (Limit::StartsPerSecond, config.starts_per_second),
    ] {
        limits[limit.name()] = rate.map(Rate::count_per_second).into();
    }
    Json(json!({
        "limits": limits,
        "used": used,
        "reached": reached,
        "sleepAfterSeconds": config.sleep_after.map(|time| time.as_secs()),
        "suspended": config.suspended,
        "hosts": config.hosts,
    }))
    .into_response()
}
