//! What a tenant may learn of its own routes, hosts and limits. Nothing here names another tenant.

use axum::{
    Json,
    extract::Query,
    response::{IntoResponse, Response},
};
use http::{Method, Uri};
use model::{Limit, Rate};
use serde::Deserialize;
use serde_json::json;

use crate::{events::Refusal, routes::Routes};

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

pub fn hosts(routes: &Routes, tenant: &str) -> Response {
    Json(json!({"hosts": routes.hosts_of(tenant)})).into_response()
}

pub fn limits(routes: &Routes, tenant: &str) -> Response {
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
        "sleepAfterSeconds": config.sleep_after.map(|time| time.as_secs()),
        "suspended": config.suspended,
        "hosts": config.hosts,
    }))
    .into_response()
}
