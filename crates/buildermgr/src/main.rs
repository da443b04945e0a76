//! Builds Packages from source, each in a Job, and keeps their status.
//!
//! ```text
//! resources --> plan: what a Package needs --> turns --> job --> progress --> its status
//! ```

mod builder;
mod environments;
mod evidence;
mod finalizers;
mod job;
mod metrics;
mod packages;
mod plan;
mod progress;
mod record;
mod references;
mod report;
mod resources;
mod settings;
mod turns;

use std::{process::ExitCode, sync::Arc};

use service::{Component, Server, Term};

use crate::{resources::Resources, settings::Arguments};

fn main() -> ExitCode {
    let Arguments { common, builds } = service::settings::parse();
    service::main(Component::Buildermgr, common, async |server: Server| {
        let resources = Arc::new(Resources::watch(&server, builds));
        let lead = async |term: Term| {
            let _accounts = resources.accounts.subscribe(&server, &term.client);
            let _environments = environments::subscribe(&server, &term.client, &resources);
            let _finalizers = finalizers::subscribe(&server, &term.client, &resources);
            let packages = packages::subscribe(&server, &term.client, &resources);
            let _leading = term.announce();
            packages.await
        };
        let leading = async {
            server.shutdown.run_until_cancelled(server.warmed_up()).await;
            server.election.run(&server.shutdown, lead).await
        };
        server.serve(Default::default(), leading).await
    })
}
