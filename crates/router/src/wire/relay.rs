//! Carries a response body from the pod to the caller, and ends the call at the right moment.

use std::pin::Pin;
use std::sync::Weak;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use futures::FutureExt;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::mpsc;
use tokio::time::timeout_at;

use super::TimeLimit;
use super::link::{IdleLinks, Link};

const FRAMES_AHEAD: usize = 2;

/// What a call holds. Dropping it closes the connection and then lets the guard go.
pub(super) struct Call<G> {
    pub link: Link,
    pub idle: Weak<IdleLinks>,
    pub guard: G,
}

/// The result of one read from the pod.
struct Piece {
    frame: Option<hyper::Result<Frame<Bytes>>>,
    /// A caller who knows the length sees the end in the last data, with no further read.
    is_last: bool,
}

#[derive(Debug, thiserror::Error)]
enum Cut {
    #[error("the function's response broke off")]
    Broken(#[source] hyper::Error),
    #[error("the function's time limit passed during its response")]
    Deadline,
}

impl<G: Send + 'static> Call<G> {
    /// The body to give to the caller.
    pub fn relay(mut self, mut body: Incoming, limit: TimeLimit) -> Body {
        // A small body comes with the headers, and needs no task.
        let first = match self.read(&mut body).now_or_never() {
            Some(Piece { frame: None, .. }) => {
                self.finish();
                return Body::empty();
            }
            Some(Piece { frame: Some(Ok(frame)), is_last: true }) => {
                self.finish();
                return frame.into_data().map(Body::from).unwrap_or_default();
            }
            other => other,
        };
        // A task of its own meets the deadline even if nobody polls the body.
        let (sender, pieces) = mpsc::channel(FRAMES_AHEAD);
        tokio::spawn(async move {
            tokio::select! {
                _ = timeout_at(limit.deadline, self.pump(first, body, &sender, limit)) => {}
                () = sender.closed() => {}
            }
        });
        Body::new(Relayed { pieces, ended: false })
    }

    async fn read(&mut self, body: &mut Incoming) -> Piece {
        let frame = if body.is_end_stream() { None } else { self.link.drive(body.frame()).await };
        Piece { is_last: !matches!(frame, Some(Ok(_))) || body.is_end_stream(), frame }
    }

    async fn pump(
        mut self,
        mut first: Option<Piece>,
        mut body: Incoming,
        to: &mpsc::Sender<Piece>,
        limit: TimeLimit,
    ) {
        while let Some(Ok(room)) = limit.unless_idle(self.link.drive(to.reserve())).await {
            let piece = match first.take() {
                Some(piece) => piece,
                None => match limit.unless_idle(self.read(&mut body)).await {
                    Some(piece) => piece,
                    None => return,
                },
            };
            if piece.is_last {
                self.finish();
                return room.send(piece);
            }
            room.send(piece);
        }
    }

    /// The connection goes back first, so that whoever gets the guard's slot next finds it.
    fn finish(self) {
        if let Some(idle) = self.idle.upgrade() {
            idle.put(self.link);
        }
        drop(self.guard);
    }
}

struct Relayed {
    pieces: mpsc::Receiver<Piece>,
    ended: bool,
}

impl http_body::Body for Relayed {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let piece = ready!(self.pieces.poll_recv(context));
        self.ended = piece.as_ref().is_none_or(|piece| piece.is_last);
        Poll::Ready(match piece {
            Some(piece) => piece.frame.map(|frame| frame.map_err(Cut::Broken)),
            None => Some(Err(Cut::Deadline)),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }
}
