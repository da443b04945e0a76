//! Which resources a deploy edits.

use anyhow::{Context, bail, ensure};
use fission_api::{
    EnvironmentSpec, ExecutorType, Function, FunctionRef, FunctionSpec, HttpTriggerSpec,
    PackageSpec, RoutePolicySpec, Spec, TimeTriggerSpec,
    conditions::{READY, reasons},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{ResourceExt, api::DynamicObject};

use super::{args::DeployArgs, pack::Code};
use crate::{
    cluster::Cluster,
    resources::{find_raw, list_kind, parse},
};

pub struct Plan {
    pub function: Option<Function>,
    pub environment: String,
    pub package: String,
    pub stored_package: Option<DynamicObject>,
    /// Whether the code is a source.
    pub builds: bool,
    /// The function's HTTPTrigger, if it has one or is to get one.
    pub route: Option<String>,
    /// The policy that `--policy` names, if it demands a credential.
    pub protection: Option<String>,
    pub timer: Option<String>,
}

impl Plan {
    pub async fn of(
        cluster: &Cluster,
        args: &DeployArgs,
        code: Option<&Code>,
    ) -> anyhow::Result<Self> {
        let (name, namespace) = (&args.name, cluster.namespace());
        let (functions, routes, timers) = tokio::try_join!(
            list_kind::<FunctionSpec>(cluster),
            triggers_of(cluster, name, |it: &HttpTriggerSpec| &it.function_ref),
            triggers_of(cluster, name, |it: &TimeTriggerSpec| &it.function_ref),
        )?;
        let (mut own, others): (Vec<_>, Vec<_>) =
            functions.into_iter().partition(|it| it.name_any() == *name);
        let function = own.pop();
        ensure!(
            function.is_some() || code.is_some(),
            "there is no Function {name} in namespace {namespace}; add --code"
        );
        let spec = function.as_ref().map(|it| it.spec.as_ref()).transpose();
        let spec = spec.map_err(|error| anyhow::anyhow!("Function {name} is invalid: {error}"))?;
        ensure!(
            spec.is_none_or(|it| it.executor_type() != ExecutorType::Container),
            "Function {name} runs an image and has no code; edit it with kubectl"
        );
        let environment = args.env.clone().or(spec.map(|it| it.environment.name.clone()));
        let environment = environment
            .context("name the Environment with --env; `kubectl get environments` lists them")?;
        let stored_environment = find_raw::<EnvironmentSpec>(cluster, &environment).await?;
        ensure!(
            stored_environment.is_some() || args.image.is_some(),
            "there is no Environment {environment} in namespace {namespace}; add --image to create it"
        );
        let (package, stored_package) = match (code, spec) {
            (None, Some(spec)) => (
                spec.package_name().to_owned(),
                find_raw::<PackageSpec>(cluster, spec.package_name()).await?,
            ),
            _ => own_package(cluster, name, spec, &others).await?,
        };

        let stored_environment =
            stored_environment.as_ref().map(parse::<EnvironmentSpec>).transpose()?;
        let has_builder = stored_environment
            .iter()
            .flat_map(|it| &it.spec)
            .any(|it| !it.builder.image.is_empty());
        let stored_spec = stored_package
            .as_ref()
            .map(parse::<PackageSpec>)
            .transpose()?
            .and_then(|it| it.spec.ok());
        let by_default = match stored_spec.filter(|it| it.environment.name == environment) {
            Some(stored) => !stored.source.is_empty(),
            None => has_builder && code.is_some_and(|it| it.is_folder),
        };
        ensure!(
            args.build != Some(true) || has_builder,
            "--build needs a builder image in Environment {environment}"
        );
        let has_route = !routes.is_empty() || args.route.is_some();
        ensure!(has_route || !args.edits_route(), "{name} has no route yet; add --route");
        let protection = match args.policy.as_ref().filter(|_| !args.dry_run) {
            Some(policy) => demands_credential(cluster, policy).await?.then(|| policy.clone()),
            None => None,
        };
        Ok(Self {
            protection,
            builds: args.build.unwrap_or(by_default),
            route: choose("HTTPTriggers", name, routes, args.edits_route())?,
            timer: choose("TimeTriggers", name, timers, args.schedule.is_some())?,
            function,
            environment,
            package,
            stored_package,
        })
    }
}

/// Fails for a policy that would close the route.
async fn demands_credential(cluster: &Cluster, name: &str) -> anyhow::Result<bool> {
    let policy = find_raw::<RoutePolicySpec>(cluster, name).await?.with_context(|| {
        format!("there is no RoutePolicy {name}; `kubectl get routepolicies` lists them, and `kubectl fissile key create NAME --policy {name}` makes one")
    })?;
    let policy = parse::<RoutePolicySpec>(&policy)?;
    let closes = |it: &&Condition| it.status == "False" && it.reason != reasons::ISSUER_UNAVAILABLE;
    if let Some(fault) = policy.status.condition(READY).filter(closes) {
        bail!("RoutePolicy {name} would close the route: {}", fault.message);
    }
    Ok(policy.spec?.authenticates())
}

/// New code must not reach another Function, or change a version.
async fn own_package(
    cluster: &Cluster,
    name: &str,
    function: Option<&FunctionSpec>,
    others: &[Function],
) -> anyhow::Result<(String, Option<DynamicObject>)> {
    let current = function.map(|it| it.package_name().to_owned()).filter(|it| !it.is_empty());
    for candidate in current.into_iter().chain([name.to_owned(), format!("{name}-code")]) {
        let stored = find_raw::<PackageSpec>(cluster, &candidate).await?;
        let is_shared =
            others.iter().flat_map(|it| &it.spec).any(|it| it.package_name() == candidate);
        let mut owners = stored.iter().flat_map(ResourceExt::owner_references);
        if !is_shared && !owners.any(|owner| owner.kind == "FunctionVersion") {
            return Ok((candidate, stored));
        }
    }
    bail!("other Functions use the Packages {name} and {name}-code; choose another name")
}

async fn triggers_of<S: Spec>(
    cluster: &Cluster,
    function: &str,
    reference: fn(&S) -> &FunctionRef,
) -> anyhow::Result<Vec<String>> {
    let mut triggers = list_kind::<S>(cluster).await?;
    triggers.retain(|it| it.spec.as_ref().is_ok_and(|spec| reference(spec).name == function));
    Ok(triggers.iter().map(ResourceExt::name_any).collect())
}

/// The trigger that has the function's name, or else its only one.
fn choose(
    kinds: &str,
    name: &str,
    mut triggers: Vec<String>,
    is_edited: bool,
) -> anyhow::Result<Option<String>> {
    if triggers.iter().any(|it| it == name) || (triggers.is_empty() && is_edited) {
        return Ok(Some(name.to_owned()));
    }
    ensure!(
        triggers.len() == 1 || !is_edited,
        "{name} has the {kinds} {}; edit one of them with kubectl",
        triggers.join(", ")
    );
    Ok(triggers.pop())
}
