//! Reads one MessageQueueTrigger's broker, and calls a function with each message. It runs as a pod
//! in the tenant's namespace.
//!
//! ```text
//! broker --receive--> session --within the window--> delivery --> tenant API --> function
//!   ^                    |                              |
//!   +-- reply or error record, then the ack ------------+--> dead letters
//!                        v                              v
//!                      status --GET /status--> executor --> conditions, metrics
//! ```
//!
//! The connector stores nothing. Whatever it has not acknowledged, the broker delivers again.

mod broker;
mod delivery;
mod records;
mod session;
mod settings;
mod status;
mod tenant_api;
#[cfg(test)]
mod tests;
mod window;

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    process::ExitCode,
    sync::Arc,
};

use anyhow::Context;
use connector_api::{CONFIG_ENV, Config, PORT};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

fn main() -> ExitCode {
    // The brokers' libraries may log a URL with its password.
    let only_own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    let log = tracing_subscriber::fmt().json().flatten_event(true).with_writer(std::io::stderr);
    log.finish().with(only_own).init();
    match start() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn start() -> anyhow::Result<()> {
    let config = serde_json::from_str(&std::env::var(CONFIG_ENV).context(CONFIG_ENV)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(run_until_signal(config.context(CONFIG_ENV)?));
    // A Kafka client that has lost its broker can take long to end.
    runtime.shutdown_background();
    result
}

async fn run_until_signal(config: Config) -> anyhow::Result<()> {
    let (status, stop) = (Arc::new(status::Status::default()), CancellationToken::new());
    let addresses: [SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, PORT).into(), (Ipv4Addr::UNSPECIFIED, PORT).into()];
    tokio::spawn(status.clone().serve(TcpListener::bind(&addresses[..]).await?));
    // PID 1 ignores the signals that it does not handle.
    let (mut terminate, signalled) = (signal(SignalKind::terminate())?, stop.clone());
    tokio::spawn(async move {
        terminate.recv().await;
        signalled.cancel();
        tracing::info!("stopping once the calls in flight have ended");
    });
    session::run(&config, &status, &stop, broker::connect).await;
    Ok(())
}
