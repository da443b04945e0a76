//! Requests to fetchers: the signed load, and the question whether one has succeeded.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use bytes::Bytes;
use fetcher_api::{Failure, Load, Reason};
use http::{Request, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use model::{Fault, FunctionPod, reasons};
use ns_lifecycle::{Backoff, describe_error};
use scheduler::StartError;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Stages, probe::fetcher_of};
use crate::{caches::Caches, revision::Code};

/// The fetcher's container starts after the runtime's, so it may not be listening yet.
const CONNECT_RETRY: Backoff = Backoff::new(Duration::from_millis(4), Duration::from_millis(100));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const QUERY_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_RESPONSE_BYTES: usize = 16 << 10;

pub async fn load(
    caches: &Caches,
    pod: &FunctionPod,
    code: &Code,
    stages: &Stages<'_>,
) -> Result<(), StartError> {
    let began = SystemTime::now();
    let outcome = match send(caches, pod, &code.load).await {
        Ok(Ok(fetch_time)) => {
            // The time is reported by a tenant's pod, so cap it at the time measured here.
            let took = began.elapsed().unwrap_or_default();
            let fetch_time = fetch_time.min(took);
            stages.record("fetch", began, fetch_time);
            stages.record("load", began + fetch_time, took - fetch_time);
            Ok(())
        }
        Ok(Err(Failure { reason, message })) => {
            use Reason::*;
            let is_transient = matches!(
                reason,
                PackageChanged | ConfigChanged | Forbidden | ApiUnavailable | AlreadyLoaded
            );
            Err(StartError { fault: Fault::new(reason.as_str(), message), is_transient })
        }
        Err(error) => Err(StartError::transient(
            reasons::POD_FAILED,
            describe_error(&*error.context("the fetcher did not answer")),
        )),
    };
    let (tenant, function) = (&code.environment.namespace, &code.load.function.name);
    caches.metrics.count_load(tenant, function, outcome.is_err());
    outcome
}

/// Returns the time that the fetcher spent fetching files, or the fetcher's error.
async fn send(
    caches: &Caches,
    pod: &FunctionPod,
    load: &Load,
) -> anyhow::Result<Result<Duration, Failure>> {
    let address = fetcher_of(pod).context("the pod has no address")?;
    let stream = timeout(CONNECT_TIMEOUT, connect(address)).await.context("cannot connect")?;
    let (mut sender, _connection) = handshake(stream).await?;
    let body = serde_json::to_vec(load)?;
    let request = Request::post(fetcher_api::ROUTE)
        .header(header::HOST, address.to_string())
        .header(header::CONTENT_TYPE, "application/json")
        .header(
            fetcher_api::SIGNATURE_HEADER,
            caches.signer.sign(&pod.uid, &body, SystemTime::now()),
        )
        .body(Full::new(Bytes::from(body)))?;
    let response = sender.send_request(request).await?;
    if response.status().is_success() {
        let micros = response.headers().get(fetcher_api::FETCH_TIME_HEADER);
        let micros = micros.and_then(|text| text.to_str().ok()?.parse().ok());
        return Ok(Ok(Duration::from_micros(micros.unwrap_or(0))));
    }
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_RESPONSE_BYTES)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?;
    let unknown = |_| Failure::new(Reason::Unknown, format_args!("the fetcher answered {status}"));
    Ok(Err(serde_json::from_slice(&body.to_bytes()).unwrap_or_else(unknown)))
}

/// Whether the pod's fetcher says that it has loaded a function.
pub async fn has_loaded(pod: &FunctionPod) -> bool {
    let asking = async {
        let address = fetcher_of(pod).context("the pod has no address")?;
        let (mut sender, _connection) = handshake(TcpStream::connect(address).await?).await?;
        let request =
            Request::get(fetcher_api::READY_ROUTE).header(header::HOST, address.to_string());
        anyhow::Ok(sender.send_request(request.body(Full::default())?).await?.status())
    };
    matches!(timeout(QUERY_TIMEOUT, asking).await, Ok(Ok(status)) if status.is_success())
}

pub async fn handshake(
    stream: TcpStream,
) -> anyhow::Result<(SendRequest<Full<Bytes>>, AbortOnDropHandle<hyper::Result<()>>)> {
    stream.set_nodelay(true)?;
    let (sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    Ok((sender, AbortOnDropHandle::new(tokio::spawn(connection))))
}

async fn connect(address: SocketAddr) -> TcpStream {
    let mut failures = 0;
    loop {
        if let Ok(stream) = TcpStream::connect(address).await {
            return stream;
        }
        failures += 1;
        sleep(CONNECT_RETRY.pause(failures)).await;
    }
}
