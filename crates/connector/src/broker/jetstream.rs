//! NATS JetStream. A topic is a subject, which is read through a durable consumer.

use std::time::Duration;

use async_nats::{
    ConnectErrorKind, ConnectOptions, Event, ServerAddr,
    jetstream::{
        self, AckKind, Context,
        consumer::{self, AckPolicy, PullConsumer, PushConsumer, pull},
        context::{ConsumerInfoErrorKind, GetStreamByNameErrorKind, PublishErrorKind},
    },
};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use model::Fault;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Broker, CONNECT_TIMEOUT, Message, PublishError, RECEIVE_WAIT, Receipt, Record, describe,
    login_refused, not_found, refused, unreachable,
};
use crate::settings::{Settings, invalid, invalid_url};

const DEFAULT_ACK_WAIT: Duration = Duration::from_secs(30);
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const PULL_WAIT: Duration = Duration::from_secs(5);
const NO_STREAM: &str = "stream with the subject";

type Messages = BoxStream<'static, Result<jetstream::Message, async_nats::Error>>;

pub struct JetStream {
    context: Context,
    stream: jetstream::stream::Stream,
    consumer: String,
    ack_wait: Duration,
    /// `None` for a push consumer.
    pull: Option<PullConsumer>,
    /// A push consumer's subscription, or what is left of the latest pull.
    messages: Mutex<Option<Messages>>,
    disconnected: CancellationToken,
}

struct Pending {
    acker: jetstream::message::Acker,
    ack_wait: Duration,
}

async fn open(settings: &Settings, disconnected: CancellationToken) -> Result<Context, Fault> {
    let servers = settings.require("natsServer")?.split(',').map(|url| url.trim().parse());
    let servers: Vec<ServerAddr> = (servers.collect::<Result<_, _>>())
        .map_err(|_| invalid_url("natsServer", "nats://USER:PASSWORD@HOST:4222"))?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    // The library leaves a URL's login unused.
    let options = match servers.iter().find_map(|it| Some((it.username()?, it.password()))) {
        Some((user, Some(password))) => {
            ConnectOptions::with_user_and_password(decoded(user), decoded(password))
        }
        Some((token, None)) => ConnectOptions::with_token(decoded(token)),
        None => match (settings.get("username"), settings.get("token")) {
            (Some(user), _) => ConnectOptions::with_user_and_password(
                user.into(),
                settings.require("password")?.into(),
            ),
            (None, Some(token)) => ConnectOptions::with_token(token.into()),
            (None, None) => ConnectOptions::new(),
        },
    };
    let on_event = move |event| {
        if matches!(event, Event::Disconnected) {
            disconnected.cancel();
        }
        async {}
    };
    let options = options.connection_timeout(CONNECT_TIMEOUT).event_callback(on_event);
    let options = options.subscription_capacity(2 * settings.concurrency + 16);
    let client = options.connect(&*servers).await.map_err(|error| match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            login_refused(error.kind())
        }
        _ => unreachable(describe(&error)),
    })?;
    Ok(jetstream::new(client))
}

/// Whether a subject with wildcards stands for this subject too.
fn covers(pattern: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    let fits = |wanted| tokens.next().is_some_and(|token| ["*", ">", token].contains(&wanted));
    pattern.split('.').all(fits) && (pattern.ends_with('>') || tokens.next().is_none())
}

/// Finds or creates the consumer. One that exists keeps its position.
async fn durable(
    context: &Context,
    stream: &jetstream::stream::Stream,
    name: &str,
    settings: &Settings,
) -> Result<consumer::Config, Fault> {
    let config = match stream.consumer_info(name).await {
        Ok(info) => info.config,
        Err(error) if error.kind() == ConsumerInfoErrorKind::NotFound => {
            let config = pull::Config {
                durable_name: Some(name.to_owned()),
                filter_subject: settings.topic.clone(),
                ack_policy: AckPolicy::Explicit,
                ack_wait: settings.duration("ackwait")?.unwrap_or(DEFAULT_ACK_WAIT),
                ..Default::default()
            };
            stream.create_consumer(config).await.map_err(refused)?.cached_info().config.clone()
        }
        Err(error) => return Err(refused(error)),
    };
    // The library's type lacks the fields of newer servers, which an update must keep.
    let stream = &stream.cached_info().config;
    let path = format!("{}.{name}", stream.name);
    let mut info: Value =
        context.request(format!("CONSUMER.INFO.{path}"), &json!({})).await.map_err(refused)?;
    let mut whole = info
        .get_mut("config")
        .map(Value::take)
        .filter(Value::is_object)
        .ok_or_else(|| not_found("consumer", name))?;
    check(&whole, &stream.subjects, settings)?;
    // A pushed message that had to wait in the connector would time out, and come twice.
    if config.deliver_subject.is_some() && config.max_ack_pending != settings.concurrency as i64 {
        whole["max_ack_pending"] = settings.concurrency.into();
        let update = json!({ "stream_name": stream.name, "config": whole });
        let answer: Value = context
            .request(format!("CONSUMER.DURABLE.CREATE.{path}"), &update)
            .await
            .map_err(refused)?;
        answer.get("error").map_or(Ok(()), |error| Err(refused(&error["description"])))?;
    }
    Ok(config)
}

/// Refuses a consumer that would lose messages, or read other subjects than the trigger's.
fn check(config: &Value, stream_subjects: &[String], settings: &Settings) -> Result<(), Fault> {
    for (is_unsafe, cause) in [
        (config["ack_policy"] != "explicit", "an ack policy other than explicit"),
        (config["max_deliver"].as_i64() > Some(0), "max_deliver"),
        (config["headers_only"] == true, "headers_only"),
    ] {
        if is_unsafe {
            return Err(invalid(
                "consumer",
                format_args!("names a consumer with {cause}, which would lose messages"),
            ));
        }
    }
    let filters = config["filter_subjects"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&config["filter_subject"]]);
    let mut read: Vec<_> = filters.filter_map(Value::as_str).filter(|it| !it.is_empty()).collect();
    if let Some(other) = read.iter().find(|it| **it != settings.topic) {
        let cause = format_args!(
            "names a consumer of the subject {other}, not of {}; name a new consumer",
            settings.topic
        );
        return Err(invalid("consumer", cause));
    }
    if read.is_empty() {
        read.extend(stream_subjects.iter().map(String::as_str));
    }
    let loops = |key: &&str| {
        settings.get(key).is_some_and(|subject| read.iter().any(|it| covers(it, subject)))
    };
    let looping = ["responseTopic", "errorTopic"].into_iter().find(loops);
    looping.map_or(Ok(()), |key| {
        Err(invalid(key, "names a subject that the trigger also reads, so it would loop"))
    })
}

impl JetStream {
    pub async fn connect(settings: &Settings) -> Result<Self, Fault> {
        let (name, disconnected) = (settings.require("consumer")?, CancellationToken::new());
        let context = open(settings, disconnected.clone()).await?;
        let stream =
            context.stream_by_subject(&settings.topic).await.map_err(|error| {
                match error.kind() {
                    GetStreamByNameErrorKind::NotFound => not_found(NO_STREAM, &settings.topic),
                    _ => refused(error),
                }
            })?;
        let stream = context.get_stream(stream).await.map_err(refused)?;
        let config = durable(&context, &stream, name, settings).await?;
        let (mut pull, mut messages) = (None, None);
        if config.deliver_subject.is_some() {
            let consumer: PushConsumer = stream.get_consumer(name).await.map_err(refused)?;
            messages = Some(consumer.messages().await.map_err(refused)?.err_into().boxed());
        } else {
            pull = Some(stream.get_consumer(name).await.map_err(refused)?);
        }
        let (consumer, ack_wait) = (name.to_owned(), config.ack_wait);
        Ok(Self {
            context,
            stream,
            consumer,
            ack_wait,
            pull,
            messages: messages.into(),
            disconnected,
        })
    }

    async fn next(&self, max: usize) -> Result<Option<jetstream::Message>, Fault> {
        let mut messages = self.messages.lock().await;
        if let (None, Some(consumer)) = (&*messages, &self.pull) {
            let allowed =
                usize::try_from(consumer.cached_info().config.max_batch).ok().filter(|it| *it > 0);
            let batch =
                consumer.batch().max_messages(max.min(allowed.unwrap_or(max))).expires(PULL_WAIT);
            *messages = Some(batch.messages().await.map_err(unreachable)?.boxed());
        }
        let open = messages.as_mut().ok_or_else(|| unreachable("it has ended the subscription"))?;
        let Ok(next) = timeout(RECEIVE_WAIT, open.try_next()).await else { return Ok(None) };
        // The server ends a pull when it stops. If the consumer is gone, connecting again tells that.
        let next = next.map_err(|_| unreachable("it has ended the subscription"))?;
        if next.is_none() {
            *messages = None;
        }
        Ok(next)
    }
}

#[async_trait]
impl Broker for JetStream {
    async fn receive(&self, max: usize) -> Result<Vec<Message>, Fault> {
        let next = self.disconnected.run_until_cancelled(self.next(max)).await;
        let Some(next) = next.ok_or_else(|| unreachable("the connection broke"))?? else {
            return Ok(Vec::new());
        };
        let (message, acker) = next.split();
        let headers = message.headers.iter().flat_map(|headers| headers.iter());
        let headers = headers.flat_map(|(name, values)| {
            values.iter().map(|it| (name.to_string(), it.as_str().into()))
        });
        let record = Record { headers: headers.collect(), body: message.payload };
        Ok(vec![Message { record, receipt: Box::new(Pending { acker, ack_wait: self.ack_wait }) }])
    }

    async fn publish(&self, topic: &str, record: &Record) -> Result<(), PublishError> {
        let publishing =
            async { self.context.publish(topic.to_owned(), record.body.clone()).await?.await };
        let Err(error) = publishing.await else { return Ok(()) };
        let answer =
            std::error::Error::source(&error).and_then(|it| it.downcast_ref::<jetstream::Error>());
        Err(match (error.kind(), answer) {
            (PublishErrorKind::MaxPayloadExceeded, _) => PublishError::Rejected(describe(&error)),
            (_, Some(it))
                if it.error_code() == jetstream::ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM =>
            {
                PublishError::Rejected(it.to_string())
            }
            (_, Some(answer)) => refused(answer).into(),
            (PublishErrorKind::StreamNotFound, _) => not_found(NO_STREAM, topic).into(),
            _ => unreachable(error).into(),
        })
    }

    async fn lag(&self) -> Result<u64, Fault> {
        let info = self.stream.consumer_info(&self.consumer).await.map_err(|error| match error
            .kind()
        {
            ConsumerInfoErrorKind::NotFound => not_found("consumer", &self.consumer),
            ConsumerInfoErrorKind::StreamNotFound => {
                not_found("stream", &self.stream.cached_info().config.name)
            }
            _ => unreachable(error),
        })?;
        Ok(info.num_pending + info.num_ack_pending as u64)
    }

    async fn close(&self) {
        // Without this, released messages come back only after the ack wait.
        drop(self.context.client().flush().await);
    }
}

#[async_trait]
impl Receipt for Pending {
    async fn ack(&self) -> Result<(), Fault> {
        let acked = timeout(CONNECT_TIMEOUT, self.acker.double_ack()).await;
        acked.map_err(unreachable)?.map_err(unreachable)
    }

    async fn release(&self) -> Result<(), Fault> {
        // Any sooner, and the message could go to this connector's last pull.
        self.acker.ack_with(AckKind::Nak(Some(PULL_WAIT))).await.map_err(unreachable)
    }

    async fn hold(&self) {
        loop {
            sleep((self.ack_wait / 3).max(MIN_PROGRESS_INTERVAL)).await;
            // At worst, the message comes twice.
            drop(self.acker.ack_with(AckKind::Progress).await);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consumer_that_could_lose_messages_or_loop_is_refused() {
        let settings =
            Settings::new(&crate::tests::trigger(&[("responseTopic", "out")]), &[]).unwrap();
        let cause = |field: &str, value: Value| {
            let mut config =
                json!({ "ack_policy": "explicit", "max_deliver": -1, "filter_subject": "in" });
            config[field] = value;
            check(&config, &["*".to_owned()], &settings)
                .err()
                .map(|fault| fault.message)
                .unwrap_or_default()
        };
        assert_eq!(cause("description", json!("fine")), "");
        assert!(cause("ack_policy", json!("all")).contains("ack policy"));
        assert!(cause("max_deliver", json!(5)).contains("max_deliver"));
        assert!(cause("headers_only", json!(true)).contains("headers_only"));
        assert!(cause("filter_subjects", json!(["in", "other"])).contains("subject other"));
        assert!(cause("filter_subject", json!("")).contains("would loop"));
    }

    #[test]
    fn wildcards_cover_one_token_or_all_the_rest() {
        assert!(["a.b.c", "a.*.c", "a.>", ">"].iter().all(|pattern| covers(pattern, "a.b.c")));
        assert!(
            !["a.b", "a.*", "a.b.c.>", "b.>", "a.b.c.*"]
                .iter()
                .any(|pattern| covers(pattern, "a.b.c"))
        );
    }
}
