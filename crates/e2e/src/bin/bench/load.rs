//! HTTP load. Every answer is checked.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use http::{HeaderMap, Request, request::Builder};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{sleep_until, timeout},
};

use crate::fleet::CODE;

pub const HOST: &str = "bench.test";
pub const CONNECTIONS: usize = 64;
static LARGE: [u8; 1 << 20] = [0; 1 << 20];
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// Added to every request.
    pub headers: HeaderMap,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Self::over(stream).await
    }

    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Self> {
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { sender, headers: HeaderMap::new() })
    }

    pub async fn send(&mut self, method: &str, path: &str) -> Result<(u16, Bytes)> {
        self.exchange(Request::builder().method(method).uri(format!("{path}?plain")), Bytes::new())
            .await
    }

    /// The body of a 200. `target` includes the query.
    pub async fn fetch(&mut self, target: &str, body: impl Into<Bytes>) -> Result<Bytes> {
        let (status, body) = self.exchange(Request::get(target), body.into()).await?;
        ensure!(status == 200, "{target} gave {status}: {body:?}");
        Ok(body)
    }

    /// Makes an asynchronous call, and fails unless it is accepted.
    pub async fn enqueue(&mut self, target: &str) -> Result<()> {
        let request = Request::get(target).header("x-fission-invoke-mode", "async");
        let (status, body) = self.exchange(request, Bytes::new()).await?;
        ensure!(status == 202, "{target} gave {status}: {body:?}");
        Ok(())
    }

    async fn exchange(&mut self, request: Builder, body: Bytes) -> Result<(u16, Bytes)> {
        let mut request = request.header("host", HOST).body(Full::new(body))?;
        request.headers_mut().extend(self.headers.clone());
        let exchange = async {
            self.sender.ready().await?;
            let (head, body) = self.sender.send_request(request).await?.into_parts();
            Ok((head.status.as_u16(), body.collect().await?.to_bytes()))
        };
        timeout(CALL_TIMEOUT, exchange).await?
    }

    /// Fails unless the function answers.
    pub async fn call(&mut self, path: &str) -> Result<()> {
        let (status, body) = self.send("GET", path).await?;
        ensure!(status == 200 && body == CODE, "{path} gave {status}: {body:?}");
        Ok(())
    }
}

/// What a call sends, and how the function answers.
#[derive(Clone, Copy)]
pub enum Shape {
    /// A few bytes, in one write.
    Small,
    /// A few bytes, with the head and the body in separate writes.
    Split,
    Download,
    Upload,
}

impl Shape {
    async fn call(self, connection: &mut Connection, path: &str) -> Result<()> {
        let (query, sent, expected) = match self {
            Self::Small => return connection.call(path).await,
            Self::Split => ("split".to_owned(), 0, CODE.len()),
            Self::Download => (format!("bytes={}", LARGE.len()), 0, LARGE.len()),
            Self::Upload => ("discard".to_owned(), LARGE.len(), LARGE.len().to_string().len()),
        };
        let body = connection.fetch(&format!("{path}?{query}"), &LARGE[..sent]).await?;
        ensure!(body.len() == expected, "{path}?{query} gave {} bytes", body.len());
        Ok(())
    }
}

/// Calls a list of paths round-robin.
pub struct Load<'a> {
    pub shape: Shape,
    pub address: SocketAddr,
    pub paths: &'a [String],
    pub span: Duration,
}

impl Load<'_> {
    /// As fast as 64 connections go. Returns the number of calls.
    pub async fn at_peak(&self) -> Result<usize> {
        Ok(self.run(CONNECTIONS, None).await?.len())
    }

    /// Returns each call's latency in seconds, as [`Self::at_rate`] does.
    pub async fn one_by_one(&self) -> Result<Vec<f64>> {
        self.run(1, None).await
    }

    pub async fn at_rate(&self, per_second: f64) -> Result<Vec<f64>> {
        self.run(CONNECTIONS, Some(Duration::from_secs_f64(CONNECTIONS as f64 / per_second))).await
    }

    async fn run(&self, connections: usize, period: Option<Duration>) -> Result<Vec<f64>> {
        let open = try_join_all((0..connections).map(|_| Connection::open(self.address))).await?;
        self.over(open, period).await
    }

    /// Each connection makes one call in each `period`, or as many as it can.
    pub async fn over(&self, open: Vec<Connection>, period: Option<Duration>) -> Result<Vec<f64>> {
        let (start, connections) = (Instant::now(), open.len());
        let callers = open.into_iter().enumerate().map(async |(number, mut connection)| {
            let mut due = start + period.unwrap_or_default() * number as u32 / connections as u32;
            let mut times = Vec::new();
            for path in self.paths.iter().cycle().skip(number) {
                let mut began = Instant::now();
                if began - start >= self.span {
                    break;
                }
                // A call that an earlier call delayed is timed from when it was due.
                match period {
                    Some(_) if began > due => began = due,
                    Some(_) => {
                        sleep_until(due.into()).await;
                        began = Instant::now();
                    }
                    None => {}
                }
                due += period.unwrap_or_default();
                self.shape.call(&mut connection, path).await?;
                times.push(began.elapsed().as_secs_f64());
            }
            anyhow::Ok(times)
        });
        // Unlike `try_join_all`, this polls only the callers that have something to do.
        let all = futures::TryStreamExt::try_concat(futures::stream::FuturesUnordered::from_iter(
            callers,
        ));
        all.await
    }
}
