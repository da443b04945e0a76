//! The stages of a call, in order. A new stage is one file in `stages/` and one line here.

use crate::{
    Invocation, Outcome,
    stages::{
        acquire, admit, failover,
        observe::CallRecord,
        rewrite,
        send::{self, Attempt},
    },
};

/// The most pods that one call may try. A call is retried only if it was never sent.
pub const MAX_ATTEMPTS: u32 = 5;

/// Calls a function. If the future is dropped, the call keeps its slot until the pod has answered.
pub async fn invoke(mut call: Invocation<'_>) -> Outcome {
    rewrite::request(&mut call);
    failover::before(&mut call);
    loop {
        let mut record = CallRecord::begin(&call);
        let (Ok(outcome) | Err(outcome)) = run(&mut call, &record).await;
        record.end(&outcome);
        if !failover::after(&mut call, &outcome) {
            return outcome;
        }
    }
}

/// A stage ends the call early by returning the outcome as its error.
async fn run(call: &mut Invocation<'_>, record: &CallRecord<'_>) -> Result<Outcome, Outcome> {
    let permit = admit::within_tenant_limits(call, record)?;
    let mut attempts = 0;
    let response = loop {
        attempts += 1;
        let slot = acquire::slot(call, record).await?;
        match send::to_pod(call, slot, &permit, record).await? {
            Attempt::Responded(response) => break response,
            Attempt::Unreachable(failure) if attempts == MAX_ATTEMPTS => {
                return Err(Outcome::NotSent(failure));
            }
            Attempt::Unreachable(_) => {}
        }
    };
    Ok(Outcome::Responded(rewrite::response(response, call.request_id)))
}
