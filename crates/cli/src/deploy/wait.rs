//! Waits for what a deploy has written. Each wait returns the cause if it has failed.

use std::time::Duration;

use fission_api::{
    Function, FunctionSpec, Object, PackageSpec, Spec,
    conditions::{PROTECTED, READY, ROLLED_OUT, reasons},
};
use model::LoadState;
use tokio::time::{Instant, sleep};

use crate::{cluster::Cluster, resources::get};

const MIN_PAUSE: Duration = Duration::from_millis(15);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// A condition can be wrong for a moment, because a server sees the deploy's writes one by one.
const SETTLE_TIME: Duration = Duration::from_secs(4);
/// For a trigger, which needs no pod.
const TRIGGER_TIMEOUT: Duration = Duration::from_secs(30);

pub type Verdict = Result<(), String>;

enum State {
    Done,
    /// With what it waits for.
    Pending(String),
    /// A failure, if it lasts.
    Doubtful(String),
    Failed(String),
}

async fn until(
    limit: Duration,
    mut check: impl AsyncFnMut() -> anyhow::Result<State>,
) -> anyhow::Result<Verdict> {
    let (began, mut doubted) = (Instant::now(), None);
    loop {
        let message = match check().await? {
            State::Done => return Ok(Ok(())),
            State::Failed(cause) => return Ok(Err(cause)),
            State::Doubtful(cause)
                if doubted.get_or_insert_with(Instant::now).elapsed() > SETTLE_TIME =>
            {
                return Ok(Err(cause));
            }
            State::Doubtful(cause) => cause,
            State::Pending(message) => {
                doubted = None;
                message
            }
        };
        if began.elapsed() > limit {
            return Ok(Err(format!("stopped waiting after {limit:?}: {message}")));
        }
        sleep((began.elapsed() / 10).clamp(MIN_PAUSE, MAX_PAUSE)).await;
    }
}

/// The status, the reason and the message of a condition that describes the current spec.
fn current<'a, S: Spec>(object: &'a Object<S>, type_: &str) -> Option<(bool, &'a str, String)> {
    let condition = object
        .status
        .condition(type_)
        .filter(|it| it.observed_generation == object.metadata.generation)?;
    Some((condition.status == "True", &condition.reason, condition.message.clone()))
}

fn unseen<S: Spec>(name: &str) -> State {
    State::Pending(format!(
        "Fissile has not looked at {} {name}; is the namespace a tenant?",
        S::KIND
    ))
}

pub async fn build(cluster: &Cluster, name: &str, limit: Duration) -> anyhow::Result<Verdict> {
    until(limit, async || {
        let package = get::<PackageSpec>(cluster, name).await?;
        Ok(match current(&package, READY) {
            None => unseen::<PackageSpec>(name),
            Some((true, ..)) => State::Done,
            Some((
                _,
                reasons::BUILD_PENDING | reasons::BUILD_RUNNING | reasons::UNSCHEDULABLE,
                message,
            )) => State::Pending(message),
            Some((_, reasons::BUILD_FAILED, message)) => {
                State::Failed(format!("the build failed: {message}"))
            }
            Some((_, reason, message)) => {
                State::Doubtful(format!("the build cannot run ({reason}): {message}"))
            }
        })
    })
    .await
}

/// The digest by which the executor tells one code from another.
fn code_of(function: &Function) -> Option<std::sync::Arc<str>> {
    Some(function.status.load_record()?.code)
}

/// Waits until every call runs the current code. `earlier` is the Function before the deploy.
pub async fn rollout(
    cluster: &Cluster,
    name: &str,
    package: &str,
    earlier: Option<&Function>,
    limit: Duration,
) -> anyhow::Result<Verdict> {
    // An edit of the Package alone leaves the Function's generation as it is.
    let generation =
        get::<PackageSpec>(cluster, package).await?.metadata.generation.unwrap_or_default();
    let origin = format!("from generation {generation} of its Package");
    until(limit, async || {
        let function = get::<FunctionSpec>(cluster, name).await?;
        let state = function.status.load_record().map(|it| it.state);
        let is_new_code = code_of(&function) != earlier.and_then(code_of);
        let fault = function.status.condition(READY).map_or("", |it| &it.reason);
        Ok(match current(&function, ROLLED_OUT) {
            None => match current(&function, READY) {
                Some((false, reasons::INVALID_SPEC, message)) => State::Failed(message),
                _ => unseen::<FunctionSpec>(name),
            },
            Some((true, _, message)) if message.ends_with(&origin) => State::Done,
            Some((_, reasons::NOT_LOADED, message))
                if state == Some(LoadState::Deferred) && !verifies(&function) =>
            {
                eprintln!("The code is not verified: {message}.");
                State::Done
            }
            // An autoscaler may yet add a node.
            Some((_, reasons::BLOCKED, message)) if fault == reasons::UNSCHEDULABLE => {
                State::Pending(message)
            }
            Some((_, reasons::BLOCKED, message))
                if state == Some(LoadState::Failed)
                    && is_new_code
                    && fault == fetcher_api::Reason::LoadFailed.as_str() =>
            {
                State::Failed(message)
            }
            Some((_, reasons::BLOCKED, message)) => State::Doubtful(message),
            Some((.., message)) => State::Pending(message),
        })
    })
    .await
}

fn verifies(function: &Function) -> bool {
    workload::annotation(&function.metadata, workload::keys::VERIFY)
        .is_some_and(|it| it.eq_ignore_ascii_case("always"))
}

/// An annotation does not change the generation, so only `Protected` shows that a new policy applies.
pub async fn trigger<S: Spec>(
    cluster: &Cluster,
    name: &str,
    protection: Option<&str>,
) -> anyhow::Result<Verdict> {
    until(TRIGGER_TIMEOUT, async || {
        let trigger = get::<S>(cluster, name).await?;
        let protector =
            trigger.status.condition(PROTECTED).and_then(|it| it.message.split(' ').nth(1));
        Ok(match current(&trigger, READY) {
            Some((true, ..)) if protection.is_none() || protection == protector => State::Done,
            None | Some((true, ..)) => unseen::<S>(name),
            Some((_, reason, message)) => {
                State::Doubtful(format!("{} {name} is not ready ({reason}): {message}", S::KIND))
            }
        })
    })
    .await
}
