//! Whole calls to a real HTTP/2 server.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, server::conn::http2::Builder, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use model::Protocol;
use slots::Capacity;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::Instant,
};

use crate::{testing::*, *};

type Received = (Request<Incoming>, oneshot::Sender<Response<Body>>);

/// A function with one slot, whose pod hands each request to the test.
struct Fixture {
    harness: Harness,
    requests: mpsc::UnboundedReceiver<Received>,
}

impl Fixture {
    async fn start(timeout: CallTimeout) -> Self {
        let ((listener, address), (sender, requests)) = (listen().await, mpsc::unbounded_channel());
        let service = service_fn(move |request| {
            let (reply, response) = oneshot::channel();
            drop(sender.send((request, reply)));
            response
        });
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let server = Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(TokioIo::new(socket), service.clone()));
            }
        });
        Self { harness: harness(address, timeout), requests }
    }

    async fn receive(&mut self) -> Received {
        soon(self.requests.recv()).await.unwrap()
    }

    /// Fails unless the one slot is free.
    async fn serves_another(&mut self) {
        let call = call(&self.harness, Body::empty(), None);
        self.receive().await.1.send(grpc_response("ok".into())).unwrap();
        assert_eq!(text(response(call).await.into_body()).await.unwrap(), "ok");
    }
}

fn harness(pod: SocketAddr, timeout: CallTimeout) -> Harness {
    let mut harness = Harness::new(MAX_WAIT);
    let config = FunctionConfig { protocol: Protocol::H2c, timeout, ..config("f", "u", MAX_WAIT) };
    harness.function = harness.invoker.register(Arc::new(config));
    harness.grant(&[pod], Capacity::AtLimit);
    harness
}

fn call(harness: &Harness, body: Body, deadline: Option<Duration>) -> JoinHandle<Outcome> {
    let function = harness.function.clone();
    let request = Request::post("/a.B/C").header("content-type", "application/grpc").body(body);
    tokio::spawn(async move {
        invoke(Invocation {
            function: &function,
            split: None,
            request: request.unwrap(),
            request_id: &RequestId::generate(),
            source: Source::Direct { prefix_len: 0 },
            principal: Principal::Platform,
            deadline: deadline.map(|after| Instant::now() + after),
        })
        .await
    })
}

async fn response(call: JoinHandle<Outcome>) -> Response<Body> {
    grpc::answer(soon(call).await.unwrap().into_response(&RequestId::generate()))
}

fn grpc_response(body: Body) -> Response<Body> {
    Response::builder().header("content-type", "application/grpc").body(body).unwrap()
}

fn status(code: &'static str) -> HeaderMap {
    HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.parse().unwrap())])
}

async fn next<B: http_body::Body<Data = Bytes, Error: std::fmt::Debug> + Unpin>(
    body: &mut B,
) -> Bytes {
    soon(body.frame()).await.unwrap().unwrap().into_data().unwrap()
}

async fn final_status(response: Response<Body>) -> String {
    let body = soon(response.into_body().collect()).await.unwrap();
    body.trailers().unwrap()["grpc-status"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn both_bodies_stream_at_once_and_only_the_functions_trailers_pass() {
    let mut pod = Fixture::start(CallTimeout::Total(MAX_WAIT)).await;
    let ((upload, sent), (download, answered)) = (streamed(), streamed());
    let trailers = |code| std::future::ready(Some(Ok(status(code))));
    let call =
        call(&pod.harness, Body::new(sent.with_trailers(trailers("forged"))), Some(MAX_WAIT));
    let (mut request, reply) = pod.receive().await;
    assert_eq!(request.uri().path(), "/a.B/C");
    assert_eq!(request.headers()["te"], "trailers");
    assert!(grpc::timeout(request.headers()).unwrap() > MAX_WAIT / 2);
    reply.send(grpc_response(Body::new(answered.with_trailers(trailers("5"))))).unwrap();
    let mut response = response(call).await;
    for word in ["one", "two"] {
        upload.send(Ok(word)).unwrap();
        assert_eq!(next(request.body_mut()).await, word);
        download.send(Ok(word)).unwrap();
        assert_eq!(next(response.body_mut()).await, word);
    }
    drop(upload);
    assert_eq!(soon(request.into_body().collect()).await.unwrap().trailers(), None);
    drop(download);
    assert_eq!(final_status(response).await, "5");
    pod.serves_another().await;
}

#[tokio::test]
async fn an_error_in_the_headers_ends_its_stream_and_counts_as_an_error() {
    let mut pod = Fixture::start(CallTimeout::Total(MAX_WAIT)).await;
    let (call, mut answer) =
        (call(&pod.harness, Body::empty(), None), grpc_response(Body::empty()));
    answer.headers_mut().extend(status("3"));
    pod.receive().await.1.send(answer).unwrap();
    assert!(http_body::Body::is_end_stream(response(call).await.body()));
    pod.harness.invoker.record_usage();
    let usage = pod.harness.control_plane.usage.lock()[0];
    assert_eq!((usage.calls, usage.errors), (1, 1));
    let stats = pod.harness.invoker.call_stats(&pod.harness.function.config.key.namespace);
    let errors = stats.values().map(|it| (it.client_errors, it.server_errors));
    assert_eq!(Vec::from_iter(errors), [(1, 0)]);
}

#[tokio::test]
async fn a_caller_that_leaves_resets_the_stream_before_or_after_the_headers() {
    let mut pod = Fixture::start(CallTimeout::Total(MAX_WAIT)).await;
    let (_upload, sent) = streamed();
    let early = call(&pod.harness, sent, None);
    let (_request, mut reply) = pod.receive().await;
    early.abort();
    soon(reply.closed()).await;

    let ((_upload, sent), (download, answered)) = (streamed(), streamed());
    let late = call(&pod.harness, sent, None);
    let (_request, reply) = pod.receive().await;
    reply.send(grpc_response(answered)).unwrap();
    drop(response(late).await);
    soon(download.closed()).await;
    pod.serves_another().await;
}

#[tokio::test]
async fn each_time_limit_ends_a_stream_with_its_status() {
    for (timeout, deadline) in [
        (CallTimeout::Total(BRIEF), None),
        (CallTimeout::Stream { idle: BRIEF, max: None }, None),
        (CallTimeout::Total(MAX_WAIT), Some(BRIEF)),
    ] {
        let mut pod = Fixture::start(timeout).await;
        let (download, answered) = streamed();
        let begun = call(&pod.harness, Body::empty(), deadline);
        pod.receive().await.1.send(grpc_response(answered)).unwrap();
        assert_eq!(final_status(response(begun).await).await, "4");
        soon(download.closed()).await;

        let unanswered = call(&pod.harness, Body::empty(), deadline);
        let (_request, mut reply) = pod.receive().await;
        assert_eq!(response(unanswered).await.headers()["grpc-status"], "4");
        soon(reply.closed()).await;
    }
}

#[tokio::test]
async fn a_body_over_its_limit_is_refused_and_a_broken_response_is_internal() {
    let mut pod = Fixture::start(CallTimeout::Total(MAX_WAIT)).await;
    let (upload, sent) = streamed();
    let large = call(&pod.harness, Body::new(Limited::new(sent, 2)), None);
    let _unanswered = pod.receive().await;
    upload.send(Ok("large")).unwrap();
    assert_eq!(response(large).await.headers()["grpc-status"], "8");

    let ((download, answered), broken) = (streamed(), call(&pod.harness, Body::empty(), None));
    pod.receive().await.1.send(grpc_response(answered)).unwrap();
    let response = response(broken).await;
    download.send(Err(std::io::ErrorKind::Other.into())).unwrap();
    assert_eq!(final_status(response).await, "13");
}
