//! One TimeTrigger, and the call that it makes.

use std::net::Ipv4Addr;

use axum::{body::Body, extract::Request};
use fission_api::{Invalid, TimeTrigger, conditions::reasons};
use futures::StreamExt;
use http::{HeaderValue, Method, StatusCode, header::CONTENT_LENGTH, uri::PathAndQuery};
use service::{Fault, Stored};

use super::cron::Cron;
use crate::{
    proxy,
    routes::{Routes, draw},
    wire::{self, Failure, RequestId, Rewrite, TIMER_NAME, UpstreamPath},
};

#[derive(Debug, PartialEq)]
pub struct Plan {
    pub cron: Cron,
    /// Names and weights.
    pub functions: Vec<(String, u32)>,
    method: Method,
    target: PathAndQuery,
}

pub type Timer = Stored<Plan>;

pub fn timer(trigger: TimeTrigger) -> Timer {
    Stored::of(trigger, |spec, _, metadata| {
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
        let cron = Cron::parse(&spec.cron, created)
            .map_err(|cause| Fault::new(reasons::INVALID_CRON, Invalid::new("spec.cron", cause)))?;
        spec.validate()?;
        let functions = spec.function_ref.targets().into_iter();
        let method = spec.method().to_ascii_uppercase();
        Ok(Plan {
            cron,
            functions: functions.map(|(name, weight)| (name.to_owned(), weight)).collect(),
            method: method.parse().map_err(|error| Invalid::new("spec.method", error))?,
            target: spec.path().parse().map_err(|error| Invalid::new("spec.subpath", error))?,
        })
    })
}

/// Calls the function, and reads its answer to the end, since hanging up might stop its work.
pub async fn fire(routes: &Routes, timer: &Timer) -> Result<StatusCode, Failure> {
    let plan = timer.spec.as_ref().or(Err(Failure::NotFound))?;
    let callee = draw(&plan.functions).and_then(|name| routes.find(&timer.namespace, name));
    let callee = callee.ok_or(Failure::NotFound)?;
    let (mut head, ()) = Request::new(()).into_parts();
    (head.method, head.uri) = (plan.method.clone(), plan.target.clone().into());
    let request_id = RequestId::of(&head.headers);
    let rewrite = Rewrite {
        function: &callee.headers,
        path: UpstreamPath::After(0),
        params: Vec::new(),
        request_id: &request_id,
        peer: Ipv4Addr::LOCALHOST.into(),
    };
    wire::rewrite_request(&mut head, rewrite);
    head.headers.insert(CONTENT_LENGTH, 0.into());
    head.headers.extend(HeaderValue::from_str(&timer.name).ok().map(|name| (TIMER_NAME, name)));
    let response =
        proxy::call(&callee, "", &request_id, Request::from_parts(head, Body::empty())).await?;
    let (status, mut pieces) = (response.status(), response.into_body().into_data_stream());
    while let Some(piece) = pieces.next().await {
        piece.or(Err(Failure::FunctionError))?;
    }
    Ok(status)
}
