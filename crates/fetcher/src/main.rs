use std::error::Error;
use std::process::ExitCode;

use fetcher::Settings;
use tokio::signal::unix::{SignalKind, signal};

fn main() -> ExitCode {
    tracing_subscriber::fmt().json().flatten_event(true).with_writer(std::io::stderr).init();
    match start() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn start() -> Result<(), Box<dyn Error>> {
    let settings = Settings::from_env()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve_until_signal(settings));
    // The pod is ending, so a half-unpacked archive is not worth waiting for.
    runtime.shutdown_background();
    outcome
}

async fn serve_until_signal(settings: Settings) -> Result<(), Box<dyn Error>> {
    // PID 1 ignores the signals that it does not handle.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let listener = fetcher::listen(&settings).await?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    tokio::select! {
        never = fetcher::serve(listener, settings) => match never {},
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
