//! Connects to the broker, reads it until it fails, and connects again.

use std::{sync::Arc, time::Duration};

use connector_api::{Config, DRAIN_TIMEOUT};
use model::Fault;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    broker::{Broker, in_time},
    delivery::{Courier, backoff},
    records,
    settings::Settings,
    status::Status,
    tenant_api::TenantApi,
    window::Window,
};

const FIRST_RECONNECT_DELAY: Duration = Duration::from_millis(250);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(4);

/// Returns once `stop` is cancelled and the calls in flight have ended.
pub async fn run(
    config: &Config,
    status: &Arc<Status>,
    stop: &CancellationToken,
    connect: impl AsyncFn(&Settings) -> Result<Arc<dyn Broker>, Fault>,
) {
    let (api, mut failures) = (Arc::new(TenantApi::new(config)), 0);
    while !stop.is_cancelled() {
        let began = Instant::now();
        // The kubelet may update the Secret's files after the pod has started.
        match Settings::load(config).and_then(|it| Ok((records::trigger_headers(&it)?, it))) {
            Err(fault) => status.disconnected(fault),
            Ok((headers, settings)) => {
                match stop.run_until_cancelled(in_time(connect(&settings))).await {
                    None => return,
                    Some(Err(fault)) => status.disconnected(settings.redact(fault)),
                    Some(Ok(broker)) => {
                        let courier = Courier {
                            window: Window::new(settings.concurrency),
                            api: api.clone(),
                            status: status.clone(),
                            draining: stop.child_token(),
                            headers,
                            settings,
                            broker,
                        };
                        serve(Arc::new(courier)).await;
                    }
                }
            }
        }
        failures = if began.elapsed() > MAX_RECONNECT_DELAY { 0 } else { failures + 1 };
        let pause = backoff(FIRST_RECONNECT_DELAY, MAX_RECONNECT_DELAY, failures);
        stop.run_until_cancelled(sleep(pause)).await;
    }
}

async fn serve(courier: Arc<Courier>) {
    let (tasks, abandoned) = (TaskTracker::new(), CancellationToken::new());
    let (failed_acks, mut failed_ack) = mpsc::channel(1);
    let reading = async {
        loop {
            let messages = match in_time(courier.broker.receive(courier.window.room().await)).await
            {
                Ok(messages) => messages,
                Err(fault) => return fault,
            };
            for message in messages {
                let permit = courier.window.hold(message.record.body.len());
                let (courier, failed_acks) = (courier.clone(), failed_acks.clone());
                tasks.spawn(abandoned.clone().run_until_cancelled_owned(async move {
                    let _permit = permit;
                    if let Err(fault) = courier.deliver(message).await {
                        // One fault is enough to end the session.
                        drop(failed_acks.try_send(fault));
                    }
                }));
            }
        }
    };
    let fault = tokio::select! {
        () = courier.draining.cancelled() => None,
        fault = reading => Some(fault),
        fault = measure_lag(&courier) => Some(fault),
        fault = failed_ack.recv() => fault,
    };
    if let Some(fault) = fault {
        courier.status.disconnected(courier.settings.redact(fault));
    }
    courier.draining.cancel();
    tasks.close();
    if timeout(DRAIN_TIMEOUT, tasks.wait()).await.is_err() {
        tracing::warn!(calls = tasks.len(), "cutting calls at the drain limit");
        abandoned.cancel();
        tasks.wait().await;
    }
    drop(timeout(CLOSE_TIMEOUT, courier.broker.close()).await);
}

/// This also notices a broker that goes away while no message can be read.
async fn measure_lag(courier: &Courier) -> Fault {
    let interval = Duration::from_secs(courier.settings.trigger.polling_seconds.into());
    loop {
        match in_time(courier.broker.lag()).await {
            Ok(lag) => courier.status.set_lag(lag),
            Err(fault) => return fault,
        }
        courier.status.subscribed();
        sleep(interval).await;
    }
}
