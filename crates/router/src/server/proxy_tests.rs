//! Tests the listener together with the invoker. Each test scripts both the client and the pod.

use std::{convert::Infallible, net::SocketAddr};

use axum::{body::Body, extract::ConnectInfo};
use http::Request;
use hyper_util::rt::{TokioExecutor, TokioIo};
use invoker::{Invocation, Principal, RequestId, Source, invoke, testing::*};
use slots::Capacity;
use tokio::task::JoinHandle;

use super::*;

const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

/// A listener in front of a pod that has one slot. The pod sees the path without its first 2 bytes.
struct Proxy {
    address: SocketAddr,
    pod: TcpListener,
    harness: Harness,
    shutdown: CancellationToken,
    task: JoinHandle<()>,
}

async fn proxy() -> Proxy {
    let ((pod, pod_address), (listener, address)) = (listen().await, listen().await);
    let (harness, shutdown) = (Harness::new(MAX_WAIT), CancellationToken::new());
    harness.grant(&[pod_address], Capacity::Growing);
    let function = harness.function.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let function = function.clone();
        async move {
            let request_id = &RequestId::of(request.headers());
            let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().unwrap().ip();
            let (source, principal) = (Source::Direct { prefix_len: 2 }, Principal::Client(peer));
            let call = Invocation {
                function: &function,
                split: None,
                request,
                request_id,
                source,
                principal,
                deadline: None,
            };
            Ok::<_, Infallible>(invoke(call).await.into_response(request_id))
        }
    });
    let limits = Limits::new(MAX_WAIT, 10 * MAX_WAIT);
    let task = tokio::spawn(serve(listener, None, service, limits, shutdown.clone()));
    Proxy { address, pod, harness, shutdown, task }
}

#[tokio::test]
async fn a_call_passes_through_the_listener_and_the_invoker() {
    let Proxy { address, pod, .. } = proxy().await;
    let mut client = Peer::connect(address).await;
    client.write("HEAD /a HTTP/1.1\r\nHost: a\r\n\r\n").await;
    let mut peer = Peer::accept(&pod).await;
    peer.head().await;
    peer.write("HTTP/1.1 200 OK\r\nContent-Length: 42\r\n\r\n").await;
    assert!(client.head().await.contains("\r\nContent-Length: 42\r\n"));

    client.write("GET /a/b%2F?q HTTP/1.1\r\nHost: a\r\ntransfer-encoding: chunked\r\n\r\n").await;
    client.write("4\r\nping\r\n0\r\n\r\n").await;
    let request = peer.read_to("\r\n4\r\nping\r\n0\r\n\r\n").await;
    assert!(request.starts_with("GET /b%2F?q HTTP/1.1\r\n"), "{request}");
    assert!(request.contains("\r\nX-Fission-Function-Resourceversion: 1\r\n"), "{request}");
    assert!(request.contains("\r\nX-Forwarded-For: 127.0.0.1\r\n"), "{request}");
    peer.write("HTTP/1.0 201 Created\r\nconnection: close\r\n\r\npong").await;
    drop(peer);
    let response = client.read_to("pong\r\n0\r\n\r\n").await;
    assert!(response.starts_with("HTTP/1.1 201 Created\r\n"), "{response}");
    assert!(response.contains("\r\nX-Fission-Request-Id: "), "{response}");
    assert!(!response.contains("close"), "{response}");
}

#[tokio::test]
async fn a_websocket_holds_its_slot_and_the_drain_until_it_closes() {
    let proxy = proxy().await;
    let mut client = Peer::connect(proxy.address).await;
    client.write(&format!("GET / HTTP/1.1\r\nHost: a\r\n{UPGRADE}")).await;
    let mut pod = Peer::accept(&proxy.pod).await;
    assert!(pod.head().await.contains("\r\nUpgrade: websocket\r\n"));
    proxy.shutdown.cancel();
    pod.write(&format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}early")).await;
    assert!(client.head().await.contains("\r\nConnection: Upgrade\r\n"));
    client.read_to("early").await;
    client.write("ping").await;
    pod.read_to("ping").await;
    assert!(proxy.harness.report().pods[0].busy == 1 && !proxy.task.is_finished());
    drop(client);
    soon(proxy.task).await.unwrap();
    assert_eq!(proxy.harness.report().pods[0].busy, 0);
}

#[tokio::test]
async fn an_http2_call_reaches_the_pod_as_http1() {
    let proxy = proxy().await;
    let io = TokioIo::new(Peer::connect(proxy.address).await.0);
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), io).await.unwrap();
    tokio::spawn(connection);
    let request = Request::get("http://a.test/").header("cookie", "a=1").header("cookie", "b=2");
    let response = tokio::spawn(sender.send_request(request.body(Body::empty()).unwrap()));
    let mut pod = Peer::accept(&proxy.pod).await;
    let head = pod.head().await;
    assert!(head.contains("Cookie: a=1; b=2\r\n") && head.contains("Host: a.test\r\n"), "{head}");
    proxy.shutdown.cancel();
    pod.write("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").await;
    let body = soon(response).await.unwrap().unwrap().into_body();
    assert_eq!(text(Body::new(body)).await.unwrap(), "ok");
    soon(proxy.task).await.unwrap();
}
