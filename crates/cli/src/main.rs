//! `kubectl fissile`: deploys functions, shows tenants, explains why a function does not serve, and helps to migrate.
//!
//! ```text
//! invoke, publish, dlq --- the API server's proxy --> the tenant API -----+
//! tenants --------- port-forward --> gRPC Status, storagesvc's metrics --+
//! why --url ------- port-forward --> a router's gRPC Routes -------------+
//! move-archives --- port-forward --> two storagesvcs --------------------+--> table or JSON
//! deploy, logs ----- the API server, and the tenant API ------------------+
//! usage ----------- the tenant API, or a port-forward to eventing --------+
//! why, preflight, versions, rollback, key -> the API server -------------+
//! console --------- what those commands read --> pages on loopback
//! ```

mod archives;
mod cluster;
mod complete;
mod console;
mod deploy;
mod events;
mod forward;
mod keys;
mod limits;
mod logs;
mod output;
mod preflight;
mod releases;
mod resources;
mod tenants;
mod usage;
mod why;

use std::{io::ErrorKind, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use ns_lifecycle::describe_error;

use crate::{
    cluster::Cluster,
    output::{Format, Output},
};

const EXIT_CODES: &str = "Exit codes:
  0  done; `tenants` gives this whatever their state
  1  it found a fault: a broken link, an unmatched URL, a resource that would stop,
     a function that failed, an event that nothing reads, an id that is no dead letter,
     or code that does not serve after a deploy or a rollback
  2  bad usage, or the request failed";

/// Deploys functions, and shows and explains Fissile's tenants.
#[derive(Parser)]
#[command(name = "kubectl-fissile", bin_name = "kubectl fissile", version, after_help = EXIT_CODES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    access: cluster::Access,
    /// The output format. Only `usage` has csv, and only `deploy --dry-run` has yaml.
    #[arg(short, long, global = true, default_value = "table")]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    /// Create or update a function from a file or a folder, and wait until it serves.
    Deploy(Box<deploy::DeployArgs>),
    /// Print the log of a function's pods, including those that have gone.
    Logs(logs::LogsArgs),
    /// Open a web page with your functions, or with all tenants if you are an operator.
    Console(console::ConsoleArgs),
    /// List tenants with their phases, usage and last error. Use -n to show one tenant.
    Tenants {
        /// After listing, print each tenant again when its state changes.
        #[arg(short, long)]
        watch: bool,
    },
    /// Show the limits that the operator has set for your namespace.
    Limits,
    /// Check a namespace, explain why a function does not serve, or which trigger matches a URL.
    Why(why::WhyArgs),
    /// List a Function's versions.
    Versions(releases::VersionsArgs),
    /// Return a Function or an alias to an earlier version, with no rebuild.
    Rollback(releases::rollback::RollbackArgs),
    /// Call a function, which needs no trigger, and print its response.
    Invoke(events::InvokeArgs),
    /// Show the state and the result of an asynchronous call.
    Invocation(events::invocation::InvocationArgs),
    /// Publish an event to a topic, and print the id of its call for each trigger that reads it.
    Publish(events::PublishArgs),
    /// List, show, redrive or purge the asynchronous calls that have failed for good.
    #[command(subcommand)]
    Dlq(events::dlq::Command),
    /// Create, list or revoke the API keys of a RoutePolicy.
    Key(keys::KeyArgs),
    /// Show calls, run time, pod time, memory, builds and stored bytes, by function and period.
    Usage(usage::UsageArgs),
    /// Check a cluster that runs Fission, and list what would behave differently or stop working
    /// under Fissile. Read-only.
    Preflight,
    /// Copy a namespace's archives to another install's storage, and update its Packages' URLs.
    MoveArchives(archives::MoveArgs),
    /// Print a completion script for the command kubectl-fissile.
    Completion { shell: clap_complete::Shell },
}

/// The result of a command that completed, which decides the exit code.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Success,
    Fault,
}

async fn run(Arguments { command, access, output }: Arguments) -> anyhow::Result<Outcome> {
    let cluster = Cluster::connect(access);
    let (any_format, output) = match command {
        Command::Usage(_) | Command::Deploy(_) => (output, Format::Table),
        _ => (output, output.table_or_json()?),
    };
    match command {
        Command::Usage(args) => usage::run(&cluster.await?, args, any_format).await,
        Command::Deploy(args) => {
            deploy::run(&cluster.await?, *args, any_format).await.map_err(cluster::name_edit_role)
        }
        Command::Logs(args) => logs::run(&cluster.await?, args, output).await,
        Command::Console(args) => console::run(cluster.await?, args).await,
        Command::Key(args) => {
            keys::run(&cluster.await?, args, output).await.map_err(cluster::name_edit_role)
        }
        Command::Tenants { watch } => tenants::run(&cluster.await?, watch, output).await,
        Command::Limits => limits::run(&cluster.await?, output).await,
        Command::Why(args) => why::run(&cluster.await?, args, output).await,
        Command::Versions(args) => releases::versions(&cluster.await?, args, output).await,
        Command::Rollback(args) => releases::rollback::run(&cluster.await?, args, output)
            .await
            .map_err(cluster::name_edit_role),
        Command::Invoke(args) => events::invoke(&cluster.await?, args, output).await,
        Command::Invocation(args) => events::invocation::run(&cluster.await?, args, output).await,
        Command::Publish(args) => events::publish(&cluster.await?, args, output).await,
        Command::Dlq(command) => events::dlq::run(&cluster.await?, command, output).await,
        Command::Preflight => preflight::run(&cluster.await?, output).await,
        Command::MoveArchives(args) => archives::run(&cluster.await?, args, output).await,
        Command::Completion { shell } => complete::print_script(shell, Arguments::command()),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match complete::kubectl_request() {
        Some(words) => complete::print_candidates(&words, Arguments::command()),
        None => run(Arguments::parse()).await,
    };
    // Only a failed write to stdout is a bare I/O error. Piping into `head` causes that.
    let is_closed_pipe = |error: &anyhow::Error| {
        error.chain().count() == 1
            && error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|io| io.kind() == ErrorKind::BrokenPipe)
    };
    match outcome {
        Ok(Outcome::Success) => ExitCode::SUCCESS,
        Ok(Outcome::Fault) => ExitCode::from(1),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", output::printable(&describe_error(&*error)));
            ExitCode::from(2)
        }
    }
}
