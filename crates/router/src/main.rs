use std::process::ExitCode;

use router::app;
use service::{Component, settings};

fn main() -> ExitCode {
    let arguments: app::Arguments = settings::parse();
    service::main(Component::Router, arguments.common, async |server| {
        app::run(server, arguments.router).await
    })
}
