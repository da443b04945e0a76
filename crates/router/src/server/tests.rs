//! Tests the listener alone, with a scripted client.

use std::net::SocketAddr;

use axum::{body::Body, routing::get};
use invoker::{MAX_HEAD_BYTES, testing::*};
use tokio::{
    net::TcpStream,
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::Instant,
};

use super::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

/// A server whose calls the test answers. Dropping a call unanswered makes its handler panic.
struct Server {
    address: SocketAddr,
    calls: mpsc::UnboundedReceiver<oneshot::Sender<Body>>,
    shutdown: CancellationToken,
    task: JoinHandle<()>,
}

impl Server {
    async fn start(drain: Duration, change: fn(&mut Limits)) -> Self {
        let mut limits = Limits::new(10 * MAX_WAIT, drain);
        change(&mut limits);
        let (listener, address) = listen().await;
        let (arrivals, calls) = mpsc::unbounded_channel();
        let handler = move || async move {
            let (answer, body) = oneshot::channel::<Body>();
            arrivals.send(answer).unwrap();
            body.await.unwrap()
        };
        let app = axum::Router::new().route("/", get(handler));
        let shutdown = CancellationToken::new();
        let task = tokio::spawn(serve(listener, None, app, limits, shutdown.clone()));
        Self { address, calls, shutdown, task }
    }

    async fn next_call(&mut self) -> oneshot::Sender<Body> {
        soon(self.calls.recv()).await.unwrap()
    }

    async fn call(&mut self, client: &mut Peer) -> oneshot::Sender<Body> {
        client.write(GET).await;
        self.next_call().await
    }

    /// Makes one whole call, and returns the response.
    async fn exchange(&mut self, client: &mut Peer) -> String {
        self.call(client).await.send("done".into()).unwrap();
        client.read_to("done").await
    }
}

#[tokio::test]
async fn draining_answers_calls_in_flight_and_on_idle_connections() {
    let mut server = Server::start(MAX_WAIT, |_| {}).await;
    let mut idle = Peer::connect(server.address).await;
    assert!(!server.exchange(&mut idle).await.contains("Connection: close"));
    let mut busy = Peer::connect(server.address).await;
    let in_flight = server.call(&mut busy).await;
    // A blocking connect leaves the server no chance to accept it before the shutdown.
    let unaccepted = std::net::TcpStream::connect(server.address).unwrap();
    server.shutdown.cancel();

    unaccepted.set_nonblocking(true).unwrap();
    for mut client in [Peer(TcpStream::from_std(unaccepted).unwrap()), idle] {
        assert!(server.exchange(&mut client).await.contains("\r\nConnection: close\r\n"));
        client.closed().await;
    }
    assert!(TcpStream::connect(server.address).await.is_err());
    assert!(!server.task.is_finished());
    in_flight.send("late".into()).unwrap();
    let response = busy.closed().await;
    assert!(response.contains("\r\nConnection: close\r\n") && response.ends_with("late"));
    soon(server.task).await.unwrap();
}

#[tokio::test]
async fn draining_closes_a_connection_only_after_it_has_been_idle() {
    let mut server =
        Server::start(10 * MAX_WAIT, |limits| limits.timeouts.idle_grace = BRIEF).await;
    let mut idle = Peer::connect(server.address).await;
    let mut streaming = Peer::connect(server.address).await;
    let (stream, body) = streamed();
    server.call(&mut streaming).await.send(body).unwrap();
    streaming.head().await;
    let start = Instant::now();
    server.shutdown.cancel();
    idle.closed().await;
    assert!(start.elapsed() >= BRIEF);

    // This response began before the shutdown, so its client expects to reuse the connection.
    drop(stream);
    streaming.read_to("0\r\n\r\n").await;
    assert!(server.exchange(&mut streaming).await.contains("\r\nConnection: close\r\n"));
    soon(server.task).await.unwrap();
}

#[tokio::test]
async fn the_drain_limit_cuts_a_call_that_never_ends() {
    let mut server = Server::start(BRIEF, |_| {}).await;
    let mut client = Peer::connect(server.address).await;
    let call = server.call(&mut client).await;
    server.shutdown.cancel();
    soon(server.task).await.unwrap();
    assert!(call.is_closed());
    assert_eq!(client.closed().await, "");
}

#[tokio::test]
async fn slow_headers_time_out_and_make_room_for_a_waiting_connection() {
    let mut server =
        Server::start(BRIEF, |limits| (limits.connections, limits.timeouts.head) = (1, BRIEF))
            .await;
    let start = Instant::now();
    let mut slow = Peer::connect(server.address).await;
    slow.write("GET / HT").await;
    server.exchange(&mut Peer::connect(server.address).await).await;
    assert!(start.elapsed() >= BRIEF);
    slow.closed().await;
}

#[tokio::test]
async fn a_full_listener_closes_a_silent_connection_and_keeps_active_connections() {
    let mut server =
        Server::start(BRIEF, |limits| (limits.connections, limits.shed_after) = (4, BRIEF)).await;
    let mut slow = Peer::connect(server.address).await;
    slow.write("GET / HT").await;
    let mut busy = Peer::connect(server.address).await;
    let in_flight = server.call(&mut busy).await;
    let mut kept = Peer::connect(server.address).await;
    server.exchange(&mut kept).await;
    let mut last = Peer::connect(server.address).await;
    let _held = server.call(&mut last).await;

    assert_eq!(slow.closed().await, "");
    server.exchange(&mut kept).await;
    server.exchange(&mut Peer::connect(server.address).await).await;
    in_flight.send("late".into()).unwrap();
    busy.read_to("late").await;
}

#[tokio::test]
async fn a_client_that_stops_reading_is_dropped() {
    let mut server = Server::start(BRIEF, |limits| limits.timeouts.write_stall = BRIEF).await;
    let mut client = Peer::connect(server.address).await;
    let (stream, body) = streamed();
    let megabyte: &str = "x".repeat(1 << 20).leak();
    (0..256).for_each(|_| stream.send(Ok(megabyte)).unwrap());
    server.call(&mut client).await.send(body).unwrap();
    soon(stream.closed()).await;
    assert!(client.closed().await.len() < 256 << 20);
}

#[tokio::test]
async fn oversized_headers_get_431() {
    let server = Server::start(BRIEF, |_| {}).await;
    let mut client = Peer::connect(server.address).await;
    client.write(&format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "x".repeat(MAX_HEAD_BYTES))).await;
    assert!(client.head().await.starts_with("HTTP/1.1 431 "));
}

#[tokio::test]
async fn a_panic_gets_502_and_the_connection_stays_open() {
    let mut server = Server::start(BRIEF, |_| {}).await;
    let mut client = Peer::connect(server.address).await;
    drop(server.call(&mut client).await);
    assert!(client.read_to("Gateway\n").await.starts_with("HTTP/1.1 502 "));
    assert!(server.exchange(&mut client).await.starts_with("HTTP/1.1 200 "));
}
