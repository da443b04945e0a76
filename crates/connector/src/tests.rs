//! The rules of delivery, with a broker in memory and a tenant API on a real socket.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use async_trait::async_trait;
use axum::{body::Body, extract::Request, handler::HandlerWithoutStateExt, response::Response};
use bytes::Bytes;
use connector_api::{
    BrokerType, Config, Health, MAYBE_RAN, OUTCOME, RESPONDED, Report, Trigger, TriggerKind,
};
use model::{Fault, reasons};
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::{
    net::TcpListener,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    broker::{Broker, Message, PublishError, Receipt, Record},
    session,
    status::Status,
};

const MAX_RECORD_BYTES: usize = 1000;

pub fn trigger(metadata: &[(&str, &str)]) -> Trigger {
    let map = |pairs: &[(&str, &str)]| {
        pairs.iter().map(|(a, b)| (a.to_string(), b.to_string())).collect()
    };
    Trigger {
        namespace: "shop".into(),
        name: "orders".into(),
        uid: "1".into(),
        broker: BrokerType::Redis,
        kind: TriggerKind::Keda,
        functions: vec![("f".into(), 1)],
        max_replicas: 4,
        polling_seconds: 30,
        settings: [map(&[("topic", "in")]), map(metadata)],
    }
}

/// What the broker and the tenant API were asked to do, in order.
type Log = Arc<Mutex<Vec<String>>>;

#[derive(Default)]
struct Memory {
    waiting: Mutex<VecDeque<Bytes>>,
    /// How many of the next writes fail.
    failing_writes: AtomicUsize,
    log: Log,
}

#[async_trait]
impl Receipt for Log {
    async fn ack(&self) -> Result<(), Fault> {
        self.lock().push("ack".into());
        Ok(())
    }

    async fn release(&self) -> Result<(), Fault> {
        self.lock().push("release".into());
        Ok(())
    }
}

#[async_trait]
impl Broker for Memory {
    async fn receive(&self, _: usize) -> Result<Vec<Message>, Fault> {
        let Some(body) = self.waiting.lock().pop_front() else {
            return std::future::pending().await;
        };
        Ok(vec![Message { record: body.into(), receipt: Box::new(self.log.clone()) }])
    }

    async fn publish(&self, topic: &str, record: &Record) -> Result<(), PublishError> {
        if self.failing_writes.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            return Err(Fault::new(reasons::TOPIC_NOT_FOUND, "no such topic for hunter2").into());
        }
        if record.body.len() > MAX_RECORD_BYTES {
            return Err(PublishError::Rejected("too large".into()));
        }
        self.log.lock().push(format!("write {topic}"));
        Ok(())
    }

    async fn lag(&self) -> Result<u64, Fault> {
        Ok(self.waiting.lock().len() as u64)
    }
}

/// A status, and the outcome that the router gives it.
type Answer = (u16, Option<&'static str>);
const OK: Answer = (200, Some(RESPONDED));
const FAILED: Answer = (500, Some(RESPONDED));
const REFUSED: Answer = (429, None);

struct Running {
    broker: Arc<Memory>,
    status: Arc<Status>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

/// The function echoes the body, with each of `answers` in turn and then always with the last.
async fn start(
    metadata: &[(&str, &str)],
    bodies: Vec<Bytes>,
    answers: &'static [Answer],
) -> Running {
    let broker = Arc::new(Memory { waiting: Mutex::new(bodies.into()), ..Memory::default() });
    let (log, calls) = (broker.log.clone(), Arc::new(AtomicUsize::new(0)));
    let handle = async move |request: Request| {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let (line, (status, outcome)) = match head.uri.path() {
            "/messages/f" => {
                ("call".into(), answers[calls.fetch_add(1, SeqCst).min(answers.len() - 1)])
            }
            _ => (format!("dead letter of {}", body.len()), (202, None)),
        };
        log.lock().push(line);
        let response =
            outcome.iter().fold(Response::builder(), |it, word| it.header(OUTCOME, *word));
        response.status(status).body(Body::from(body)).unwrap()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let token = NamedTempFile::new().unwrap();
    let config = Config {
        trigger: trigger(metadata),
        tenant_api: listener.local_addr().unwrap().to_string(),
        token_file: token.path().into(),
        secret_dir: None,
    };
    tokio::task::spawn_local(axum::serve(listener, handle.into_make_service()).into_future());
    let (status, stop) = (Arc::new(Status::default()), CancellationToken::new());
    let shared = (broker.clone(), status.clone(), stop.clone());
    let task = tokio::task::spawn_local(async move {
        let (_token, (broker, status, stop)) = (token, shared);
        session::run(&config, &status, &stop, async |_| Ok(broker.clone() as _)).await;
    });
    Running { broker, status, stop, task }
}

impl Running {
    async fn until(&self, holds: impl Fn(&Report, &[String]) -> bool) -> Vec<String> {
        let waiting = async {
            while !holds(&self.status.report(), &self.broker.log.lock()) {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let waited = timeout(Duration::from_secs(60), waiting).await;
        let log = self.broker.log.lock().clone();
        assert!(waited.is_ok(), "{log:?}");
        log
    }

    async fn until_acked(&self) -> Vec<String> {
        self.until(|_, log| log.last().is_some_and(|line| line == "ack")).await
    }
}

fn one(bytes: usize) -> Vec<Bytes> {
    vec![vec![b'x'; bytes].into()]
}

const TOPICS: [(&str, &str); 2] = [("responseTopic", "out"), ("errorTopic", "errors")];

#[tokio::test(flavor = "local")]
async fn a_message_is_acknowledged_after_its_reply_and_a_failed_reply_calls_nothing_again() {
    let running = start(&[TOPICS[0], ("password", "hunter2")], one(1), &[OK]).await;
    running.broker.failing_writes.store(2, SeqCst);
    let message = "cannot write to out: no such topic for [hidden]";
    running
        .until(|report, _| matches!(&report.health, Health::Blocked(it) if it.message == message))
        .await;
    assert_eq!(running.until_acked().await, ["call", "write out", "ack"]);
    assert_eq!(running.status.report().health, Health::Subscribed);
}

#[tokio::test(flavor = "local")]
async fn retries_back_off_and_refusals_use_up_no_attempt() {
    let (began, answers) = (
        Instant::now(),
        &[FAILED, REFUSED, (404, None), (504, Some(MAYBE_RAN)), (429, Some(RESPONDED))],
    );
    let running = start(&[TOPICS[1], ("maxRetries", "2")], one(1), answers).await;
    assert_eq!(
        running.until_acked().await,
        ["call", "call", "call", "call", "call", "write errors", "ack"]
    );
    assert!(began.elapsed() >= Duration::from_millis(1500));
    let counts = running.status.report().counts;
    assert_eq!((counts.retried, counts.deferred, counts.sent_to_error_topic), (2, 2, 1));
}

#[tokio::test(flavor = "local")]
async fn refusals_stop_the_reading_and_a_stop_hands_the_messages_back() {
    let running = start(&[], vec![Bytes::new(); 50], &[REFUSED]).await;
    running.until(|report, _| report.counts.deferred >= 12).await;
    running.stop.cancel();
    running.task.await.unwrap();
    let count = |word| running.broker.log.lock().iter().filter(|line| *line == word).count();
    assert_eq!((count("ack"), count("release"), running.broker.waiting.lock().len()), (0, 4, 46));
}

#[tokio::test(flavor = "local")]
async fn what_fits_no_topic_becomes_a_dead_letter() {
    let too_large = start(&TOPICS, one(2000), &[OK]).await;
    assert_eq!(too_large.until_acked().await, ["call", "dead letter of 2000", "ack"]);
    let no_error_topic = start(&[], one(0), &[FAILED]).await;
    assert_eq!(no_error_topic.until_acked().await, ["call", "dead letter of 0", "ack"]);
}

#[tokio::test(flavor = "local")]
async fn a_message_that_a_router_never_takes_is_not_retried_and_is_kept_in_parts() {
    let running = start(&[("maxRetries", "5")], one((1 << 20) + 7), &[(413, None)]).await;
    assert_eq!(
        running.until_acked().await,
        ["call", "dead letter of 1048576", "dead letter of 7", "ack"]
    );
}
