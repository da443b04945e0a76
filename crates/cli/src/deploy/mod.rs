//! `deploy`: makes or updates a function from a file or a folder, and waits until it serves.

mod args;
mod edits;
mod pack;
mod plan;
mod route;
mod upload;
mod wait;
mod watch;
mod writer;

use std::{io::Write, path::Path};

use anyhow::ensure;
use fission_api::{EnvironmentSpec, FunctionSpec, HttpTriggerSpec, PackageSpec, TimeTriggerSpec};
use kube::api::DynamicObject;
use ns_lifecycle::describe_error;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::{pack::Code, plan::Plan, wait::Verdict, writer::Writer};
use crate::{
    Outcome,
    cluster::Cluster,
    events::client::{TenantApi, segment},
    logs::BuildLog,
    output::{self, Output, items, printable_lines, text},
    resources::get,
};
pub use args::DeployArgs;

pub async fn run(cluster: &Cluster, args: DeployArgs, output: Output) -> anyhow::Result<Outcome> {
    ensure!(output != Output::Csv, "this command prints only table, json or yaml");
    ensure!(output != Output::Yaml || args.dry_run, "-o yaml needs --dry-run");
    match &args.code {
        Some(path) if args.watch => watch(cluster, &args, path, output).await,
        path => {
            deploy(cluster, &args, path.as_deref().map(pack::pack).transpose()?.as_ref(), output)
                .await
        }
    }
}

/// Ends only if the first deploy cannot be made at all, since the flags are then likely wrong.
async fn watch(
    cluster: &Cluster,
    args: &DeployArgs,
    path: &Path,
    output: Output,
) -> anyhow::Result<Outcome> {
    let (saves, first) = (watch::Saves::watch(path)?, pack::pack(path)?);
    deploy(cluster, args, Some(&first), output).await?;
    let mut deployed = first.sha256;
    eprintln!("Watching {}. Press Ctrl-C to stop.", path.display());
    loop {
        saves.next().await;
        let again = async {
            let code = pack::pack(path)?;
            if code.sha256 != deployed {
                deployed.clear();
                deploy(cluster, args, Some(&code), output).await?;
                deployed = code.sha256;
            }
            anyhow::Ok(())
        };
        if let Err(error) = again.await {
            eprintln!("error: {}", output::printable(&describe_error(&*error)));
        }
    }
}

async fn deploy(
    cluster: &Cluster,
    args: &DeployArgs,
    code: Option<&Code>,
    output: Output,
) -> anyhow::Result<Outcome> {
    let (began, plan) = (Instant::now(), Plan::of(cluster, args, code).await?);
    let mut writer =
        Writer { cluster, is_dry_run: args.dry_run, changes: Vec::new(), manifests: Vec::new() };
    let verdict = carry_out(&mut writer, args, &plan, code, output).await?;
    if args.dry_run {
        match output {
            Output::Yaml => {
                output::print(serde_saphyr::to_string_multiple(&writer.manifests)?.trim_end())?
            }
            Output::Json => output::print_json(
                &json!({"apiVersion": "v1", "kind": "List", "items": writer.manifests}),
            )?,
            Output::Table | Output::Csv => {}
        }
        return Ok(Outcome::Success);
    }
    let url = match plan.route.as_ref().filter(|_| verdict.is_ok()) {
        Some(trigger) => Some(url_of(cluster, trigger).await?),
        None => None,
    };
    match &verdict {
        Ok(()) => eprintln!("{} serves, after {:.1} s.", args.name, began.elapsed().as_secs_f64()),
        Err(cause) => eprintln!("error: {}", printable_lines(cause)),
    }
    if output == Output::Json {
        output::print_json(
            &json!({"function": args.name, "changes": writer.changes, "url": url, "error": verdict.as_ref().err()}),
        )?;
    } else if let Some(url) = url {
        output::print(&output::printable(&url))?;
    }
    Ok(if verdict.is_ok() { Outcome::Success } else { Outcome::Fault })
}

/// A failed build changes neither the Function nor its triggers.
async fn carry_out(
    writer: &mut Writer<'_>,
    args: &DeployArgs,
    plan: &Plan,
    code: Option<&Code>,
    output: Output,
) -> anyhow::Result<Verdict> {
    let (cluster, waits) = (writer.cluster, !args.dry_run);
    let earlier_route = match plan.route.as_ref().filter(|_| args.edits_route()) {
        Some(name) => route::check(cluster, args, name).await?,
        None => None,
    };
    let field = if plan.builds { "source" } else { "deployment" };
    let stored = plan.stored_package.as_ref().map_or(&Value::Null, |it| &it.data["spec"][field]);
    let archive = match code {
        Some(code) => Some(upload::archive(cluster, code, stored, args.dry_run, output).await?),
        None => None,
    };
    if let Some(image) = &args.image {
        writer
            .write::<EnvironmentSpec>(&plan.environment, |it| {
                edits::environment(image, it);
                Ok(())
            })
            .await?;
    }
    let code = archive.as_ref().map(|archive| (archive, plan.builds));
    let mut has_changed = false;
    if code.is_some() || (args.dry_run && plan.stored_package.is_some()) {
        (has_changed, _) = writer
            .write::<PackageSpec>(&plan.package, |it| {
                edits::package(&plan.environment, code, it);
                Ok(())
            })
            .await?;
    }
    if waits && plan.builds && code.is_some() {
        let mut log =
            BuildLog::new(cluster, &plan.package, |line| writeln!(std::io::stderr(), "{line}"));
        let verdict =
            log.follow_during(wait::build(cluster, &plan.package, args.timeout)).await??;
        if has_changed || verdict.is_err() {
            log.finish().await?;
        }
        if verdict.is_err() {
            return Ok(verdict);
        }
    }
    let (_, function) = writer
        .write::<FunctionSpec>(&args.name, |it| {
            edits::function(args, &plan.environment, &plan.package, it);
            Ok(())
        })
        .await?;
    ensure!(
        function.data["spec"].get("env").is_some()
            || (args.var.is_empty() && args.secret_var.is_empty()),
        "this cluster's CRD has dropped the variables; the operator can apply Fissile's CRDs"
    );
    if let Some(name) = plan.route.as_ref().filter(|_| args.edits_route() || args.dry_run) {
        writer.write::<HttpTriggerSpec>(name, |it| edits::route(args, it)).await?;
    }
    let timer = plan.timer.as_ref().filter(|_| args.schedule.is_some() || args.dry_run);
    if let Some(name) = timer {
        let edit = |it: &mut DynamicObject| {
            args.schedule.as_ref().map_or(Ok(()), |schedule| edits::timer(&args.name, schedule, it))
        };
        writer.write::<TimeTriggerSpec>(name, edit).await?;
    }
    if !waits {
        return Ok(Ok(()));
    }
    let mut verdict =
        wait::rollout(cluster, &args.name, &plan.package, plan.function.as_ref(), args.timeout)
            .await?;
    if let (Ok(()), Some(name)) = (&verdict, &plan.route) {
        verdict =
            wait::trigger::<HttpTriggerSpec>(cluster, name, plan.protection.as_deref()).await?;
        if let (Err(cause), Some(spec)) = (&mut verdict, &earlier_route) {
            route::restore(cluster, name, spec).await?;
            cause.push_str("\nThe trigger has its earlier path, host and methods again.");
        }
    }
    if let (Ok(()), Some(name)) = (&verdict, timer) {
        verdict = wait::trigger::<TimeTriggerSpec>(cluster, name, None).await?;
    }
    Ok(verdict)
}

async fn url_of(cluster: &Cluster, trigger: &str) -> anyhow::Result<String> {
    let spec = get::<HttpTriggerSpec>(cluster, trigger).await?.spec?;
    let path = if spec.prefix.is_empty() { &spec.relative_url } else { &spec.prefix };
    let lookup = async {
        let api = TenantApi::to_edit(cluster).await?;
        let answer = api.get(&format!("/hosts?host={}", segment(&spec.host))).await?;
        anyhow::Ok((answer, api.install_namespace))
    };
    let origin = |host: &str, answer: &Value| {
        let scheme = if items(&answer["tls"]).contains(&host.into()) { "https" } else { "http" };
        format!("{scheme}://{host}")
    };
    let router = match std::env::var("FISSION_ROUTER_URL") {
        // The scheme is not worth failing a deploy that serves.
        _ if !spec.host.is_empty() => {
            origin(&spec.host, &lookup.await.map_or(Value::Null, |it| it.0))
        }
        Ok(url) if !url.is_empty() => url.trim_end_matches('/').to_owned(),
        _ => {
            let (answer, install) = lookup.await?;
            match text(&answer["hosts"][0]) {
                "" => format!("http://router.{install}.svc.cluster.local"),
                own => origin(own, &answer),
            }
        }
    };
    Ok(router + path)
}
