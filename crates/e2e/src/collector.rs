//! An OTLP collector that keeps the spans it is sent.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::Span,
};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    Request, Response,
    transport::{Server, server::TcpIncoming},
};

use crate::{NODE_IP, hex};

#[derive(Clone, Default)]
struct Spans(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Spans {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<Response<ExportTraceServiceResponse>> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|of| of.scope_spans);
        self.0.lock().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

pub struct Collector {
    pub address: SocketAddr,
    spans: Spans,
    _server: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl Collector {
    pub async fn start() -> Result<Self> {
        let listener = tokio::net::TcpListener::bind((NODE_IP, 0)).await?;
        let (address, spans) = (listener.local_addr()?, Spans::default());
        let server = Server::builder().add_service(TraceServiceServer::new(spans.clone()));
        let server = tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
        Ok(Self { address, spans, _server: AbortOnDropHandle::new(server) })
    }

    /// In the order in which they began.
    pub fn spans_of(&self, trace_id: &str) -> Vec<Span> {
        let mut spans = self.spans.0.lock().clone();
        spans.retain(|span| hex(&span.trace_id) == trace_id);
        spans.sort_by_key(|span| span.start_time_unix_nano);
        spans
    }
}
