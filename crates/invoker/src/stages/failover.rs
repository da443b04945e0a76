//! Gives a call to another function of its split if the one that was picked cannot load or
//! has been deleted, and counts the calls of a canary.

use crate::{Failure, Function, Invocation, Outcome, Split};

/// Skips a function that is known not to load, so that the caller does not wait for it.
pub fn before(call: &mut Invocation<'_>) {
    let picked = call.function;
    if let Some(split) = call.split
        && picked.cannot_load()
        && switch(call, split)
    {
        split.count(picked, true);
        picked.queue.retry_in_background();
    }
}

/// Returns whether the call is to run again, with another function. That happens once at most.
pub fn after(call: &mut Invocation<'_>, outcome: &Outcome) -> bool {
    let Some(split) = call.split.take() else { return false };
    match outcome {
        // These say nothing about the function.
        Outcome::Rejected(_)
        | Outcome::NotSent(Failure::ExecutorUnavailable)
        | Outcome::MaybeRan(Failure::ClientDisconnect) => {}
        _ => split.count(call.function, outcome.is_error()),
    }
    let is_gone = matches!(outcome, Outcome::Rejected(Failure::NotFound));
    (is_gone || matches!(outcome, Outcome::NotSent(Failure::SpecializationFailed)))
        && switch(call, split)
}

fn switch<'a>(call: &mut Invocation<'a>, split: &'a Split) -> bool {
    let can_serve = |it: &Function| !std::ptr::eq(it, call.function) && !it.cannot_load();
    let Some(other) = split.pick_among(can_serve) else { return false };
    other.headers.insert_into(call.request.headers_mut());
    call.function = other;
    true
}
