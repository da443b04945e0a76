//! The gRPC service in `proto/greeter.proto`.

use std::sync::Arc;

use e2e::greeter::{Message, greeter_server};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming};

type Reply<T> = Result<Response<T>, Status>;
type Messages = BoxStream<'static, Result<Message, Status>>;

#[derive(Default)]
pub struct Greeter {
    /// Each call that hangs holds a clone.
    hanging: Arc<()>,
}

#[tonic::async_trait]
impl greeter_server::Greeter for Greeter {
    type SplitStream = Messages;
    type ChatStream = Messages;

    async fn unary(&self, request: Request<Message>) -> Reply<Message> {
        let (metadata, _, Message { text }) = request.into_parts();
        let text = match text.as_str() {
            "fail" => return Err(Status::not_found("as asked")),
            "hang" => {
                let _counted = self.hanging.clone();
                std::future::pending().await
            }
            "hanging" => (Arc::strong_count(&self.hanging) - 1).to_string(),
            name => match metadata.get(name) {
                Some(value) => value.to_str().unwrap_or_default().to_owned(),
                None => format!("hello {name}"),
            },
        };
        Ok(Response::new(Message { text }))
    }

    async fn split(&self, request: Request<Message>) -> Reply<Messages> {
        let message = |word: &str| match word {
            "fail" => Err(Status::aborted("as asked")),
            word => Ok(Message { text: word.to_owned() }),
        };
        let words = Vec::from_iter(request.get_ref().text.split(' ').map(message));
        Ok(Response::new(stream::iter(words).boxed()))
    }

    async fn join(&self, request: Request<Streaming<Message>>) -> Reply<Message> {
        let words: Vec<_> = request.into_inner().map_ok(|it| it.text).try_collect().await?;
        Ok(Response::new(Message { text: words.join(" ") }))
    }

    async fn chat(&self, request: Request<Streaming<Message>>) -> Reply<Messages> {
        Ok(Response::new(request.into_inner().boxed()))
    }
}
