//! `kubectl fissile`: shows tenants, explains why a function does not serve, and helps to migrate.

mod archives;
mod cluster;
mod complete;
mod forward;
mod output;
mod preflight;
mod tenants;
mod why;

use std::{io::ErrorKind, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use ns_lifecycle::describe_error;

use crate::{cluster::Cluster, output::Format};

const EXIT_CODES: &str = "Exit codes:
  0  done; `tenants` gives this whatever their state
  1  it found a fault: a broken link, an unmatched URL, or a resource that would stop
  2  bad usage, or it could not find out";

/// Shows and explains Fissile's tenants.
#[derive(Parser)]
#[command(name = "kubectl-fissile", bin_name = "kubectl fissile", version, after_help = EXIT_CODES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    access: cluster::Access,
    /// The form of the output.
    #[arg(short, long, global = true, default_value = "table")]
    output: Format,
}

#[derive(Subcommand)]
enum Command {
    /// List tenants with their phases, use and last error. -n picks one.
    Tenants {
        /// Then print each tenant again when its state changes.
        #[arg(short, long)]
        watch: bool,
    },
    /// Say why a function does not serve, or which trigger takes a URL.
    Why(why::Question),
    /// Read a cluster that runs Fission, and list what would differ or stop. It changes nothing.
    Preflight,
    /// Copy a namespace's archives to another install's storage, and point its Packages there.
    MoveArchives(archives::Move),
    /// Print a completion script for the command kubectl-fissile.
    Completion { shell: clap_complete::Shell },
}

/// What a command that ran to its end has found.
#[derive(Clone, Copy, PartialEq)]
enum Finding {
    Fine,
    Fault,
}

async fn run(Arguments { command, access, output }: Arguments) -> anyhow::Result<Finding> {
    let cluster = Cluster::connect(access);
    match command {
        Command::Tenants { watch } => tenants::run(&cluster.await?, watch, output).await,
        Command::Why(question) => why::run(&cluster.await?, question, output).await,
        Command::Preflight => preflight::run(&cluster.await?, output).await,
        Command::MoveArchives(order) => archives::run(&cluster.await?, order, output).await,
        Command::Completion { shell } => complete::print_script(shell, Arguments::command()),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match complete::asked_by_kubectl() {
        Some(words) => complete::print_candidates(&words, Arguments::command()),
        None => run(Arguments::parse()).await,
    };
    // Only a failed write of our own output is a bare I/O error. `head` causes that.
    let is_closed_pipe = |error: &anyhow::Error| {
        error.chain().count() == 1
            && error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|io| io.kind() == ErrorKind::BrokenPipe)
    };
    match outcome {
        Ok(Finding::Fine) => ExitCode::SUCCESS,
        Ok(Finding::Fault) => ExitCode::from(1),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", output::printable(&describe_error(&*error)));
            ExitCode::from(2)
        }
    }
}
