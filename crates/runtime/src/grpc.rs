//! The gRPC listener: health, reflection, `Status`, and whatever the component adds.

use std::{sync::Arc, time::Duration};

use axum::{Extension, Router, extract::ConnectInfo};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rpc::v1::status_server::{SERVICE_NAME, StatusServer};
use tcp_server::{Limits, WhenFull};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::Layer;

use crate::{
    Server,
    auth::{self, Authorizer},
    status::StatusService,
};

pub(crate) const PORT: u16 = 9090;
/// Also the ping timeout, so a frozen peer is noticed within twice this time.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(3);
/// Far more than the routers and the other replicas open.
const MAX_CONNECTIONS: usize = 1024;
pub(crate) const MAX_STREAMS_PER_CONNECTION: u32 = 64;

pub(crate) async fn serve(
    listener: TcpListener,
    server: &Server,
    routes: Routes,
) -> anyhow::Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    report_health(&reporter, false).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(rpc::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let authorizer = Arc::new(Authorizer::new(
        server.client.clone(),
        &server.settings.pod_namespace,
        server.settings.grpc_trust_loopback,
    ));
    let routes = routes
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(StatusServer::new(StatusService::new(server.clone())))
        .into_axum_router()
        .layer(axum::middleware::from_fn_with_state(authorizer, auth::guard));

    let mut blockers = server.readiness.blockers();
    let reporting = async {
        loop {
            let ready = blockers.borrow_and_update().is_empty();
            report_health(&reporter, ready).await;
            blockers.changed().await?;
        }
    };
    tokio::select! {
        () = accept(listener, routes, MAX_CONNECTIONS) => Ok(()),
        result = reporting => result,
    }
}

/// A connection is open before its caller is known, so no address may keep the others out.
async fn accept(listener: TcpListener, routes: Router, connections: usize) {
    let limits = Limits { connections, when_full: WhenFull::CloseOldest, drain: Duration::ZERO };
    let mut http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION);
    tcp_server::serve(listener, limits, CancellationToken::new(), move |stream, peer, _| {
        let service = TowerToHyperService::new(Extension(ConnectInfo(peer)).layer(routes.clone()));
        let connection = http.serve_connection(TokioIo::new(stream), service);
        async move {
            if let Err(error) = connection.await {
                tracing::debug!(%error, %peer, "a gRPC connection broke off");
            }
        }
    })
    .await;
}

async fn report_health(reporter: &HealthReporter, ready: bool) {
    let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in ["", SERVICE_NAME] {
        reporter.set_service_status(service, status).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, net::TcpSocket, time::timeout};
    use tonic::transport::Endpoint;
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    use super::*;

    #[tokio::test]
    async fn an_address_that_fills_the_listener_loses_its_own_oldest_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (reporter, health) = tonic_health::server::health_reporter();
        tokio::spawn(accept(listener, Routes::new(health).into_axum_router(), 8));
        let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
        let mut earlier = HealthClient::new(endpoint.connect().await.unwrap());
        let mut watch = earlier.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
        assert!(watch.message().await.unwrap().is_some());

        let mut idle = Vec::new();
        for _ in 0..8 {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
            idle.push(socket.connect(address).await.unwrap());
        }
        let mut settings = Vec::new();
        let closed = timeout(Duration::from_secs(30), idle[0].read_to_end(&mut settings)).await;
        assert!(closed.is_ok(), "the oldest idle connection is still open");

        reporter.set_service_status("", ServingStatus::NotServing).await;
        assert!(watch.message().await.unwrap().is_some());
        let mut later = HealthClient::new(endpoint.connect().await.unwrap());
        later.check(HealthCheckRequest::default()).await.unwrap();
    }
}
