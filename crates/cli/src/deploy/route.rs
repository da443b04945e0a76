//! Keeps a deploy's mistake from taking down a route that serves.

use anyhow::Context;
use fission_api::{HttpTriggerSpec, conditions::READY};
use route_table::Rule;
use serde_json::Value;

use super::{args::DeployArgs, edits};
use crate::{
    cluster::Cluster,
    resources::{edit, find_raw, new_raw, parse},
};

/// Fails if the routers would reject the edited trigger. Returns the stored spec, if that serves
/// and the deploy changes it.
pub async fn check(
    cluster: &Cluster,
    args: &DeployArgs,
    name: &str,
) -> anyhow::Result<Option<Value>> {
    let stored = find_raw::<HttpTriggerSpec>(cluster, name).await?;
    let mut stored = stored.unwrap_or_else(|| new_raw::<HttpTriggerSpec>(name));
    let mut edited = stored.clone();
    edits::route(args, &mut edited)?;
    let trigger = parse::<HttpTriggerSpec>(&edited)?;
    Rule::of(&trigger.spec?).context("the route is invalid")?;
    let serves = trigger.status.condition(READY).is_some_and(|it| it.status == "True");
    let spec = stored.data["spec"].take();
    Ok((serves && spec != edited.data["spec"]).then_some(spec))
}

/// The annotation of `--policy` stays, so that a failed deploy never opens a route.
pub async fn restore(cluster: &Cluster, name: &str, spec: &Value) -> anyhow::Result<()> {
    let restored = edit::<HttpTriggerSpec>(cluster, name, |trigger| {
        trigger.data["spec"] = spec.clone();
        Ok(())
    });
    restored.await.with_context(|| format!("cannot put back the route of HTTPTrigger {name}"))?;
    Ok(())
}
