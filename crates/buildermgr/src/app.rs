//! The buildermgr's settings, and its wiring.

use std::sync::Arc;

use clap::{ArgAction, Args, Parser, value_parser};
use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::PodSpec;
use ns_lifecycle::Placement;
use runtime::{OnLapse, Server, Term, metering::TimeMeter};
use workload::{
    Accounts, BUILDER_ACCOUNT, Install, RoleGrant,
    settings::{FetcherArguments, PULL_POLICIES, pod_spec},
};

use crate::{
    build_time,
    caches::Caches,
    controllers::{environments, finalizers, packages},
    job::JobTemplate,
    metrics::BuildMetrics,
};

const BUILDERMGR_ACCOUNT: &str = "fissile-buildermgr";

#[derive(Parser)]
#[command(version, about)]
pub struct Arguments {
    #[command(flatten)]
    pub common: runtime::settings::Settings,
    #[command(flatten)]
    pub builds: BuildSettings,
}

#[derive(Args)]
pub struct BuildSettings {
    #[command(flatten)]
    fetcher: FetcherArguments,
    #[arg(long, env = "BUILDER_IMAGE_PULL_POLICY", default_value = "IfNotPresent", value_parser = PULL_POLICIES)]
    builder_image_pull_policy: String,
    /// A pod spec in JSON, merged into every build's pod.
    #[arg(long, env = "FISSILE_BUILDER_POD_SPEC", value_parser = pod_spec)]
    builder_pod_spec: Option<Box<PodSpec>>,
    /// Whether the cluster enforces Pod Security `restricted` in namespaces with no label for it.
    #[arg(long, env = "FISSILE_RESTRICTED_BY_DEFAULT", action = ArgAction::Set, default_value_t = false)]
    restricted_by_default: bool,
    /// The longest that a build may take, from the creation of its Job.
    #[arg(long, env = "FISSILE_BUILD_TIMEOUT_SECONDS", default_value_t = 1800, value_parser = value_parser!(u32).range(1..))]
    build_timeout_seconds: u32,
    /// How many builds run at once, of all tenants together.
    #[arg(long, env = "FISSILE_PARALLEL_BUILDS", default_value_t = 40, value_parser = value_parser!(u32).range(1..))]
    parallel_builds: u32,
}

pub async fn run(server: Server, settings: BuildSettings) -> anyhow::Result<()> {
    let Server { watches, manager, placement, .. } = &server;
    let install = Install::new(&server.settings.instance);
    let install_namespace = &server.settings.pod_namespace;
    let caches = Caches::watch(watches, &install);
    let accounts = Accounts::watch(
        watches,
        install.clone(),
        placement.clone(),
        BUILDER_ACCOUNT,
        Placement::builder_namespace,
        grants(install_namespace),
    );
    let context = Arc::new(packages::Context {
        caches: caches.clone(),
        placement: placement.clone(),
        tenant_configs: server.tenant_configs.clone(),
        metrics: BuildMetrics::new(manager, &server.metrics, &server.usage),
        template: JobTemplate {
            install,
            fetcher: settings.fetcher.settings(install_namespace),
            pull_policy: settings.builder_image_pull_policy,
            overlay: settings.builder_pod_spec,
            timeout_seconds: settings.build_timeout_seconds,
            restricted_by_default: settings.restricted_by_default,
        },
        parallel_builds: settings.parallel_builds as usize,
    });

    let (meter, _pods) = server
        .usage_store()
        .map(|store| build_time::follow(store, &caches, placement.clone()))
        .unzip();

    let lead = async |term: Term| {
        let _accounts = accounts.subscribe(manager, &term.client);
        let _environments = environments::subscribe(manager, &term.client, &caches.environments);
        let _finalizers = finalizers::subscribe(manager, &term.client, &caches.functions);
        let packages = packages::subscribe(manager, &term.client, &context);
        let _leading = term.announce();
        tokio::select! {
            result = packages => result,
            Some(()) = OptionFuture::from(meter.as_deref().map(TimeMeter::run)) => anyhow::bail!("the meter ended"),
        }
    };
    let leading = async {
        server.shutdown.run_until_cancelled(server.synced()).await;
        server.election.run(&server.shutdown, OnLapse::StepDown, lead).await?;
        OptionFuture::from(meter.as_deref().map(TimeMeter::finish)).await;
        Ok(())
    };
    server.serve(Default::default(), leading).await
}

fn grants(install_namespace: &str) -> Vec<RoleGrant> {
    let buildermgr = (install_namespace.to_owned(), BUILDERMGR_ACCOUNT.to_owned());
    vec![
        RoleGrant { role: "builder", to: None, in_pod_namespace: false },
        // Bound per tenant, so that the buildermgr can read no other namespace's logs.
        RoleGrant { role: "build-logs", to: Some(buildermgr), in_pod_namespace: true },
    ]
}
