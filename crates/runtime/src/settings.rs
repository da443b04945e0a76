//! Settings that all servers take, as flags or environment variables.

use anyhow::ensure;
use clap::{Arg, ArgAction, Args, Parser};
use ns_lifecycle::{
    Discovery, LabelSelector, NamespaceList, NamespaceName, Placement, RemovalStrategy, WatchScope,
};
use tracing_subscriber::EnvFilter;

#[derive(Args, Clone, Debug)]
pub struct Settings {
    /// The name of this replica's pod.
    #[arg(long, env = "POD_NAME")]
    pub pod_name: String,
    /// The namespace that Fissile is installed in.
    #[arg(long, env = "POD_NAMESPACE", default_value = "fission")]
    pub pod_namespace: NamespaceName,
    /// The Helm release's name. Every object that this install creates is labelled with it.
    #[arg(long, env = "FISSILE_INSTANCE", default_value = "fissile")]
    pub instance: String,
    /// Namespaces with these labels are tenants, such as `fission.io/managed=true`.
    #[arg(long, env = "FISSILE_TENANT_SELECTOR")]
    tenant_selector: Option<LabelSelector>,
    /// A namespace that is always a tenant.
    #[arg(long, env = "FISSION_DEFAULT_NAMESPACE")]
    default_namespace: Option<NamespaceName>,
    /// More namespaces that are always tenants, comma-separated.
    #[arg(long, env = "FISSION_RESOURCE_NAMESPACES")]
    resource_namespaces: Option<NamespaceList>,
    /// Where the function pods of the namespace `default` run.
    #[arg(long, env = "FISSION_FUNCTION_NAMESPACE")]
    function_namespace: Option<NamespaceName>,
    /// Where the builder pods of the namespace `default` run.
    #[arg(long, env = "FISSION_BUILDER_NAMESPACE")]
    builder_namespace: Option<NamespaceName>,
    /// Gives each tenant the host `<namespace>.<this domain>`.
    #[arg(long, env = "FISSILE_TENANT_DOMAIN", value_parser = crate::tenant_config::host_name)]
    pub tenant_domain: Option<String>,
    /// `cluster` for one watch per kind, `namespace` for one per kind and tenant.
    #[arg(long, env = "FISSILE_WATCH_SCOPE", default_value = "cluster")]
    pub watch_scope: WatchScope,
    /// What happens to Fissile's objects when a tenant leaves: `dispatch-remove` deletes them, and
    /// `track-only` keeps them.
    #[arg(long, env = "FISSILE_REMOVAL_STRATEGY", default_value = "dispatch-remove")]
    pub removal_strategy: RemovalStrategy,
    /// Whether the install has `eventing`, which stores asynchronous calls and usage records.
    #[arg(long, env = "FISSILE_EVENTING", action = ArgAction::Set, default_value_t = false)]
    pub eventing: bool,
    /// Whether a gRPC caller at 127.0.0.1 is trusted as a port-forward, and needs no token.
    #[arg(long, env = "FISSILE_GRPC_TRUST_LOOPBACK", action = ArgAction::Set, default_value_t = true)]
    pub(crate) grpc_trust_loopback: bool,
    /// A level, or a filter such as `info,router=debug`.
    #[arg(long, env = "FISSILE_LOG", default_value = "info", value_parser = log_filter)]
    pub log: String,
}

pub fn log_filter(text: &str) -> anyhow::Result<String> {
    // A bare word that is not a level would be read as a module name, and silence all other logs.
    for word in text.split(',').filter(|directive| !directive.contains('=')) {
        word.trim().parse::<tracing::level_filters::LevelFilter>()?;
    }
    EnvFilter::try_new(text)?;
    Ok(text.to_owned())
}

impl Settings {
    pub fn placement(&self) -> Placement {
        Placement::new(self.function_namespace.clone(), self.builder_namespace.clone())
    }

    pub(crate) fn discovery(&self) -> anyhow::Result<Discovery> {
        let placement = self.placement();
        let listed = self.resource_namespaces.iter().flat_map(NamespaceList::iter);
        let listed: Vec<_> = listed.chain(&self.default_namespace).collect();
        for placed in placement.namespaces() {
            ensure!(
                !listed.contains(&placed),
                "namespace {placed} cannot both hold the pods of `default` (FISSION_FUNCTION_NAMESPACE, \
                 FISSION_BUILDER_NAMESPACE) and be a tenant (FISSION_DEFAULT_NAMESPACE, \
                 FISSION_RESOURCE_NAMESPACES)"
            );
        }
        let reserved = placement.namespaces().chain([&self.pod_namespace]);
        let discovery = Discovery::default().with_static(listed).with_reserved(reserved);
        Ok(self.tenant_selector.iter().cloned().fold(discovery, Discovery::with_selector))
    }
}

/// Parses the settings, or exits with a message that names the invalid one.
pub fn parse<P: Parser>() -> P {
    let mut matches = P::command().mut_args(adapt_to_environment).get_matches();
    P::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit())
}

/// Makes errors name the environment variable, which is what the chart sets, and treats a blank
/// variable as unset.
fn adapt_to_environment(arg: Arg) -> Arg {
    let Some(variable) = arg.get_env().map(|name| name.to_string_lossy().into_owned()) else {
        return arg;
    };
    let blank = std::env::var(&variable).is_ok_and(|value| value.trim().is_empty());
    let arg = arg.value_name(&*variable.leak());
    if blank { arg.env(None) } else { arg }
}
