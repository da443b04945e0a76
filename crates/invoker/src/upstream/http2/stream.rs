//! The two bodies of one HTTP/2 stream, and the time limits that end both.

use std::{
    io::ErrorKind,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::body::Body;
use bytes::Bytes;
use futures::stream::poll_fn;
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::Deadlines;
use crate::{Failure, grpc};

const FRAMES_AHEAD: usize = 2;

pub(super) struct Stream {
    deadlines: Deadlines,
    /// When a frame last passed, in either direction.
    active: Mutex<Instant>,
    upload_error: Mutex<Option<axum::Error>>,
    /// Cancelling it ends an unfinished upload, which would keep the stream open.
    pub ended: CancellationToken,
}

impl Stream {
    pub fn new(deadlines: Deadlines) -> Arc<Self> {
        let (active, (upload_error, ended)) = (Mutex::new(Instant::now()), Default::default());
        Arc::new(Self { deadlines, active, upload_error, ended })
    }

    /// Resolves when a time limit passes. Returns whether it was the function's own.
    pub async fn expired(&self) -> bool {
        loop {
            let function = self.deadlines.function.for_headers(*self.active.lock());
            let first = self.deadlines.caller.map_or(function, |at| at.min(function));
            if Instant::now() >= first {
                return first == function;
            }
            sleep_until(first).await;
        }
    }

    pub fn take_upload_error(&self) -> Option<axum::Error> {
        self.upload_error.lock().take()
    }

    /// The body to give to the caller. `held` is dropped before the caller can see the body's end.
    pub fn relay(
        self: Arc<Self>,
        mut body: Incoming,
        is_grpc: bool,
        held: impl Send + 'static,
    ) -> Body {
        // The last frame has room of its own, so that a caller who does not read holds nothing up.
        let (sender, mut frames) = mpsc::channel(FRAMES_AHEAD + 1);
        // A separate task enforces the time limits even if nobody polls the body.
        tokio::spawn(async move {
            let Ok(last) = sender.reserve().await else { return };
            let end = tokio::select! {
                biased;
                is_functions_limit = self.expired() => Err(match is_functions_limit {
                    true => self.deadlines.function.failure(),
                    false => Failure::FunctionTimeout,
                }),
                end = self.pump(&mut body, &sender) => end,
                () = sender.closed() => return,
            };
            drop((body, held));
            match end {
                Ok(None) => {}
                Ok(Some(frame)) => last.send(Ok(frame)),
                Err(failure) if is_grpc => {
                    last.send(Ok(Frame::trailers(grpc::trailers(failure, None))))
                }
                Err(_) => last.send(Err(std::io::Error::from(ErrorKind::ConnectionAborted))),
            }
        });
        Body::new(StreamBody::new(poll_fn(move |context| frames.poll_recv(context))))
    }

    /// Passes on every frame but the last, which it returns.
    async fn pump<E>(
        &self,
        body: &mut Incoming,
        to: &mpsc::Sender<Result<Frame<Bytes>, E>>,
    ) -> Result<Option<Frame<Bytes>>, Failure> {
        loop {
            *self.active.lock() = Instant::now();
            let frame = body.frame().await.transpose().map_err(|_| {
                let caused_by_caller = self.take_upload_error();
                caused_by_caller
                    .as_ref()
                    .and_then(Failure::of_body)
                    .unwrap_or(Failure::FunctionError)
            })?;
            match frame {
                Some(frame) if frame.is_data() && !http_body::Body::is_end_stream(body) => {
                    to.send(Ok(frame)).await.or(Err(Failure::ClientDisconnect))?;
                }
                last => return Ok(last),
            }
        }
    }
}

/// The caller's body, without trailers, which a server might merge into the trusted headers.
pub(super) struct Upload {
    body: Body,
    stream: Arc<Stream>,
    ended: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Upload {
    pub fn new(body: Body, stream: &Arc<Stream>) -> Self {
        Self {
            body,
            stream: stream.clone(),
            ended: Box::pin(stream.ended.clone().cancelled_owned()),
        }
    }

    pub fn into_inner(self) -> Body {
        self.body
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = std::io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<std::io::Result<Frame<Bytes>>>> {
        let aborted = || Poll::Ready(Some(Err(ErrorKind::ConnectionAborted.into())));
        if self.ended.as_mut().poll(context).is_ready() {
            return aborted();
        }
        match ready!(pin!(&mut self.body).poll_frame(context)).transpose() {
            Ok(frame) => {
                *self.stream.active.lock() = Instant::now();
                Poll::Ready(frame.filter(Frame::is_data).map(Ok))
            }
            Err(error) => {
                *self.stream.upload_error.lock() = Some(error);
                aborted()
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
