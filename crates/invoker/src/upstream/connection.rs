//! One connection to a pod.
//!
//! A connection has no task of its own. The call that reads the response also writes the request,
//! and the connection closes as soon as the call is dropped.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use http::{HeaderValue, Request, Response};
use http_body::Frame;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use super::http1::{BodyDecoder, Head, HeadDecoder, Malformed};
use super::upload::Upload;
use crate::MAX_BUFFER_BYTES;

const MIN_READ_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    #[error("the pod closed the connection")]
    Closed,
    #[error(transparent)]
    Read(io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    RequestBody(axum::Error),
    #[error(transparent)]
    Http2(hyper::Error),
}

pub(super) struct UpstreamConnection {
    stream: TcpStream,
    upload: Upload,
    input: BytesMut,
    /// It doubles while reads fill the buffer.
    read_size: usize,
    head: HeadDecoder,
    body: BodyDecoder,
    keeps_alive: bool,
    /// Part of the response has arrived, and the kernel may not have acknowledged it.
    owes_ack: bool,
    /// Postponing a timer costs less than making one for each call.
    timer: Pin<Box<Sleep>>,
}

impl UpstreamConnection {
    pub fn new(stream: TcpStream) -> Box<Self> {
        Box::new(Self {
            stream,
            upload: Upload::default(),
            input: BytesMut::new(),
            read_size: MIN_READ_BYTES,
            head: HeadDecoder::default(),
            body: BodyDecoder::Done,
            keeps_alive: false,
            owes_ack: false,
            timer: Box::pin(sleep_until(Instant::now())),
        })
    }

    /// The request is written while its response is read.
    pub fn begin(&mut self, request: Request<Body>, host: &HeaderValue) {
        let (head, body) = request.into_parts();
        self.upload.begin(&head, body, host);
        self.head = HeadDecoder::new(head.method, head.headers);
        (self.keeps_alive, self.owes_ack) = (false, false);
    }

    /// Begins the request that `earlier` had begun. It must be [repeatable](Self::can_repeat).
    pub fn repeat(&mut self, earlier: Self) {
        (self.upload, self.head) = (earlier.upload.rewound(), earlier.head.rewound());
    }

    pub fn can_repeat(&self) -> bool {
        self.upload.is_repeatable()
    }

    /// The response's head, or `None` if the deadline passes first. It is safe to cancel.
    pub async fn head(&mut self, deadline: Instant) -> Option<Result<Response<()>, ExchangeError>> {
        self.timer.as_mut().reset(deadline);
        poll_fn(|cx| match self.poll_head(cx) {
            Poll::Ready(result) => Poll::Ready(Some(result)),
            // A busy socket uses up the task's budget, which must not hold the deadline off.
            Poll::Pending => pin!(unconstrained(self.timer.as_mut())).poll(cx).map(|()| None),
        })
        .await
    }

    fn poll_head(&mut self, cx: &mut Context) -> Poll<Result<Response<()>, ExchangeError>> {
        loop {
            if let Some(Head { response, body, keeps_alive }) = self.head.decode(&mut self.input)? {
                (self.body, self.keeps_alive) = (body, keeps_alive);
                return Poll::Ready(Ok(response));
            }
            if ready!(self.poll_read(cx))? == 0 {
                return Poll::Ready(Err(ExchangeError::Closed));
            }
        }
    }

    /// The bytes that are missing from a body of known length.
    pub fn missing_bytes(&self) -> Option<u64> {
        let BodyDecoder::Length(left) = self.body else { return None };
        Some(left.saturating_sub(self.input.len() as u64))
    }

    /// Reads until a body of known length is whole, or the connection has ended.
    pub async fn buffer_body(&mut self) -> Result<(), ExchangeError> {
        while self.missing_bytes() > Some(0) && poll_fn(|cx| self.poll_read(cx)).await? > 0 {}
        Ok(())
    }

    /// The next frame of the response's body.
    pub async fn frame(&mut self) -> Result<Option<Frame<Bytes>>, ExchangeError> {
        loop {
            let frame = self.body.decode(&mut self.input)?;
            if frame.is_some() || self.is_done() {
                return Ok(frame);
            }
            match (poll_fn(|cx| self.poll_read(cx)).await?, self.body) {
                (0, BodyDecoder::UntilClose) => self.body = BodyDecoder::Done,
                (0, _) => return Err(ExchangeError::Closed),
                _ => {}
            }
        }
    }

    /// Whether the response's body has ended.
    pub fn is_done(&self) -> bool {
        self.body == BodyDecoder::Done
    }

    /// Goes on with the upload until `future` is done. A failure of it shows in the next read.
    pub async fn drive<F: Future>(&mut self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| {
            self.upload.drive(&mut self.stream, cx);
            future.as_mut().poll(cx)
        })
        .await
    }

    fn poll_read(&mut self, cx: &mut Context) -> Poll<Result<usize, ExchangeError>> {
        self.upload.drive(&mut self.stream, cx);
        self.input.reserve(self.read_size);
        let Poll::Ready(read) = pin!(self.stream.read_buf(&mut self.input)).poll(cx) else {
            if std::mem::take(&mut self.owes_ack) {
                // A server with Nagle's algorithm holds the rest back until it gets the ACK, which
                // the kernel would delay by 40 ms. Only a broken socket refuses this.
                #[cfg(target_os = "linux")]
                let _ = self.stream.set_quickack(true);
            }
            let failure = self.upload.take_failure().map(ExchangeError::RequestBody);
            return failure.map_or(Poll::Pending, |error| Poll::Ready(Err(error)));
        };
        let length = read.map_err(ExchangeError::Read)?;
        if length >= self.read_size {
            self.read_size = (2 * length).min(MAX_BUFFER_BYTES);
        }
        self.owes_ack = length < MIN_READ_BYTES;
        Poll::Ready(Ok(length))
    }

    /// Frees large buffers, and returns whether the connection can take another request.
    pub fn recycle(&mut self) -> bool {
        let is_reusable = self.keeps_alive && self.is_done() && self.input.is_empty();
        if std::mem::replace(&mut self.read_size, MIN_READ_BYTES) > MIN_READ_BYTES {
            self.input = BytesMut::new();
        }
        is_reusable && self.upload.recycle()
    }

    /// Whether the pod has closed the idle connection, or has sent something unasked. It makes a
    /// system call only if the runtime has seen the socket become readable.
    pub fn is_stale(&self) -> bool {
        !self
            .stream
            .try_read(&mut [0])
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// After a 101: the socket, and what has been read from it beyond the head.
    pub fn into_socket(self) -> (TcpStream, Bytes) {
        (self.stream, self.input.freeze())
    }
}
