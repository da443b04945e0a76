//! Keeps the status of Packages, and the builder's service account.

mod packages;

use std::process::ExitCode;

use clap::Parser;
use ns_lifecycle::Placement;
use service::{Component, Server, settings};
use workload::{Accounts, BUILDER_ACCOUNT, Grant, PackageSummary};

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(flatten)]
    common: settings::Settings,
}

fn main() -> ExitCode {
    let arguments: Arguments = settings::parse();
    service::main(Component::Buildermgr, arguments.common, run)
}

async fn run(server: Server) -> anyhow::Result<()> {
    let grants = vec![Grant { role: "builder", to: None }];
    let accounts = Accounts::watch(&server, BUILDER_ACCOUNT, Placement::builder_namespace, grants);
    let packages = server.watches.watch(None, PackageSummary::stored);
    let leading = async {
        server.shutdown.run_until_cancelled(server.warmed_up()).await;
        let lead = async |term: service::Term| {
            let _accounts = accounts.subscribe(&server, &term.client);
            let _packages = packages::subscribe(&server, &term.client, &packages);
            let _leading = term.announce();
            std::future::pending().await
        };
        server.election.run(&server.shutdown, lead).await
    };
    server.serve(Default::default(), leading).await
}
