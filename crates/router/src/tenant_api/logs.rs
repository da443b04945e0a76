//! The kept logs of a function's earlier pods, as JSON.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use rpc::v1::KeptLog;
use serde_json::json;

pub fn kept(mut logs: Vec<KeptLog>) -> Response {
    logs.sort_by_key(|it| it.time);
    let pods = logs.iter().map(|it| {
        let time = Timestamp::from_millisecond(it.time).unwrap_or_default();
        json!({"pod": it.pod, "time": time.to_string(), "cause": it.cause, "log": it.log})
    });
    Json(json!({"pods": Vec::from_iter(pods)})).into_response()
}
