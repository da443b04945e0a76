//! One TimeTrigger, and the call that it makes.

use axum::extract::Request;
use fission_api::TimeTrigger;
use futures::StreamExt;
use http::{StatusCode, header::CONTENT_LENGTH};
use invoker::{Callee, Failure, Invocation, Outcome, Principal, RequestId, Source, invoke};
use runtime::Stored;
use time_trigger::TimerSpec;

use crate::routes::Routes;

pub type Timer = Stored<TimerSpec>;

pub fn timer(trigger: TimeTrigger) -> Timer {
    Stored::of(trigger, |spec, _, metadata| TimerSpec::of(&spec, metadata))
}

/// Calls the function and reads the whole response, since hanging up might stop the function's
/// work.
pub async fn fire(routes: &Routes, timer: &Timer) -> Result<StatusCode, Failure> {
    let spec = timer.spec.as_ref().or(Err(Failure::NotFound))?;
    let callee = routes.find_weighted(&timer.namespace, &spec.functions);
    let (function, split) = callee.as_ref().and_then(Callee::pick).ok_or(Failure::NotFound)?;
    let mut request = Request::default();
    (*request.method_mut(), *request.uri_mut()) = (spec.method.clone(), spec.target.clone().into());
    request.headers_mut().insert(CONTENT_LENGTH, 0.into());
    let call = Invocation {
        function,
        split,
        request,
        request_id: &RequestId::generate(),
        source: Source::Timer { name: &timer.name },
        principal: Principal::Platform,
        deadline: None,
    };
    let response = match invoke(call).await {
        Outcome::Responded(response) => response,
        // A tick is never repeated, so it makes no difference whether the function ran.
        Outcome::Rejected(failure) | Outcome::NotSent(failure) | Outcome::MaybeRan(failure) => {
            return Err(failure);
        }
    };
    let (status, mut chunks) = (response.status(), response.into_body().into_data_stream());
    while let Some(chunk) = chunks.next().await {
        chunk.or(Err(Failure::FunctionError))?;
    }
    Ok(status)
}
