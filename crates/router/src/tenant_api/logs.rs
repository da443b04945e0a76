//! The kept logs of a function's earlier pods, as JSON.

use std::time::Duration;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use invoker::Failure;
use jiff::Timestamp;
use rpc::v1::{ListKeptLogsRequest, TenantId, kept_logs_client::KeptLogsClient};
use runtime::PeerPool;
use serde_json::json;

use crate::events::Refusal;

const TIMEOUT: Duration = Duration::from_secs(3);

/// It asks every executor, since one that has been the leader still has what it read then.
pub async fn kept(
    executors: &PeerPool,
    tenant: TenantId,
    function: String,
) -> Result<Response, Refusal> {
    let request = &ListKeptLogsRequest { tenant: Some(tenant), function };
    let list =
        |connection| async move { KeptLogsClient::new(connection).list(request.clone()).await };
    let answers = executors.call_each(TIMEOUT, list).await;
    if answers.is_empty() {
        return Err(Refusal::new(Failure::Overloaded, "no executor answers"));
    }
    let mut logs = Vec::from_iter(answers.into_iter().flat_map(|answer| answer.logs));
    logs.sort_by_key(|it| it.time);
    let pods = logs.iter().map(|it| {
        let time = Timestamp::from_millisecond(it.time).unwrap_or_default();
        json!({"pod": it.pod, "time": time.to_string(), "cause": it.cause, "log": it.log})
    });
    Ok(Json(json!({"pods": Vec::from_iter(pods)})).into_response())
}
