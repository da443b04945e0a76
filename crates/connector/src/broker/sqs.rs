//! Amazon SQS. Topics are queues beside the one in `queueURL`.

use std::{error::Error, sync::Arc, time::Duration};

use async_trait::async_trait;
use aws_sdk_sqs::{
    Client,
    config::{Credentials, Region, retry::RetryConfig, timeout::TimeoutConfig},
    error::{ProvideErrorMetadata, SdkError},
    types::{MessageAttributeValue, QueueAttributeName as Attribute},
};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use bytes::Bytes;
use model::Fault;
use tokio::time::sleep;
use url::Url;

use super::{
    Broker, CONNECT_TIMEOUT, Message, PublishError, RECEIVE_WAIT, Receipt, Record, describe,
    login_refused, not_found, refused, unreachable,
};
use crate::settings::{Settings, invalid};

const MAX_BATCH: usize = 10;
const MAX_ATTRIBUTES: usize = 10;
/// A shorter timeout would leave no time to renew it.
const MIN_VISIBILITY_SECONDS: u64 = 5;
const LOGIN_ERRORS: [&str; 7] = [
    "AuthFailure",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSecurity",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];

pub struct Sqs(Arc<Queue>);

struct Queue {
    client: Client,
    /// The URL of any queue, without its name.
    base: String,
    name: String,
    visibility_seconds: i32,
}

struct Handle {
    queue: Arc<Queue>,
    receipt: String,
}

fn fault<E: Error + ProvideErrorMetadata + 'static>(error: SdkError<E>, queue: &str) -> Fault {
    let code = error.code().unwrap_or_default();
    let words = format_args!("{code} {}", error.message().unwrap_or_default());
    match error.raw_response().map(|response| response.status().as_u16()) {
        None => unreachable(describe(&error)),
        _ if code.ends_with("NonExistentQueue") || code == "QueueDoesNotExist" => {
            not_found("queue", queue)
        }
        // The message about a wrong signature quotes the signed request.
        _ if LOGIN_ERRORS.contains(&code) => login_refused(code),
        Some(status @ (401 | 403)) if code.is_empty() => login_refused(status),
        Some(status) => refused(format_args!("{status} {words}")),
    }
}

fn is_fifo(queue: &str) -> bool {
    queue.ends_with(".fifo")
}

/// The SDK's own search for credentials is left out, so that the node's identity is never used.
fn client(settings: &Settings) -> Result<Client, Fault> {
    let (id, key) = (settings.require("awsAccessKeyID")?, settings.require("awsSecretAccessKey")?);
    let token = settings.get("awsSessionToken").map(str::to_owned);
    let http =
        aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
    let mut config = aws_sdk_sqs::Config::builder()
        .region(Region::new(settings.require("awsRegion")?.to_owned()))
        .credentials_provider(Credentials::new(id, key, token, None, "trigger"))
        .retry_config(RetryConfig::standard())
        .timeout_config(TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).build())
        .http_client(http.build_https());
    config.set_endpoint_url(settings.get("awsEndpoint").map(str::to_owned));
    Ok(Client::from_conf(config.build()))
}

/// `queueURL` may end with a queue's name, or just before one.
fn base_of(queue_url: &str) -> Option<String> {
    let url = Url::parse(queue_url).ok().filter(Url::has_host)?;
    let base = if url.path().matches('/').count() < 2 {
        url.join(&format!("{}/", url.path().trim_end_matches('/')))
    } else {
        url.join(".")
    };
    base.ok().map(String::from)
}

impl Sqs {
    pub async fn connect(settings: &Settings) -> Result<Self, Fault> {
        let base = base_of(settings.require("queueURL")?).ok_or_else(|| {
            invalid(
                "queueURL",
                "must be a URL such as https://sqs.REGION.amazonaws.com/ACCOUNT/QUEUE",
            )
        })?;
        let mut queue = Queue {
            client: client(settings)?,
            base,
            name: settings.topic.clone(),
            visibility_seconds: 0,
        };
        let seconds =
            queue.sum_of(&[Attribute::VisibilityTimeout]).await?.max(MIN_VISIBILITY_SECONDS);
        queue.visibility_seconds = seconds.try_into().unwrap_or(i32::MAX);
        Ok(Self(queue.into()))
    }
}

impl Queue {
    fn url(&self) -> String {
        format!("{}{}", self.base, self.name)
    }

    async fn sum_of(&self, names: &[Attribute]) -> Result<u64, Fault> {
        let request = self
            .client
            .get_queue_attributes()
            .queue_url(self.url())
            .set_attribute_names(Some(names.into()));
        let found = request
            .send()
            .await
            .map_err(|error| fault(error, &self.name))?
            .attributes
            .unwrap_or_default();
        Ok(names
            .iter()
            .filter_map(|name| found.get(name)?.parse().ok())
            .fold(0, u64::saturating_add))
    }
}

#[async_trait]
impl Broker for Sqs {
    async fn receive(&self, max: usize) -> Result<Vec<Message>, Fault> {
        let queue = &self.0;
        // A batch of a FIFO queue can hold several messages of one group, which must not overlap.
        let max = if is_fifo(&queue.name) { 1 } else { max.min(MAX_BATCH) };
        let request = (queue.client.receive_message().queue_url(queue.url()))
            .max_number_of_messages(max as i32)
            .visibility_timeout(queue.visibility_seconds)
            .wait_time_seconds(RECEIVE_WAIT.as_secs() as i32);
        let received = request.send().await.map_err(|error| fault(error, &queue.name))?;
        let message = |it: aws_sdk_sqs::types::Message| Message {
            record: Bytes::from(it.body.unwrap_or_default()).into(),
            receipt: Box::new(Handle {
                queue: queue.clone(),
                receipt: it.receipt_handle.unwrap_or_default(),
            }),
        };
        Ok(received.messages.into_iter().flatten().map(message).collect())
    }

    async fn publish(&self, topic: &str, record: &Record) -> Result<(), PublishError> {
        // SQS has no empty message.
        if record.body.is_empty() {
            return Ok(());
        }
        let body = str::from_utf8(&record.body)
            .map_err(|_| PublishError::Rejected("SQS takes only text".to_owned()))?;
        let attribute = |(name, value): &(String, Vec<u8>)| {
            let is_valid =
                name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            let text = str::from_utf8(value).ok().filter(|text| is_valid && !text.is_empty())?;
            let value =
                MessageAttributeValue::builder().data_type("String").string_value(text).build();
            Some((name.clone(), value.ok()?))
        };
        let attributes = record.headers.iter().filter_map(attribute).take(MAX_ATTRIBUTES);
        let mut request =
            (self.0.client.send_message().queue_url(format!("{}{topic}", self.0.base)))
                .message_body(body)
                .set_message_attributes(Some(attributes.collect()));
        if is_fifo(topic) {
            request = request
                .message_group_id(&self.0.name)
                .message_deduplication_id(fastrand::u128(..).to_string());
        }
        request.send().await.map(drop).map_err(|error| match error.code() {
            Some(code @ ("InvalidParameterValue" | "InvalidMessageContents")) => {
                PublishError::Rejected(error.message().unwrap_or(code).to_owned())
            }
            _ if error.raw_response().is_some_and(|it| it.status().as_u16() == 413) => {
                PublishError::Rejected("it is too large".to_owned())
            }
            _ => fault(error, topic).into(),
        })
    }

    async fn lag(&self) -> Result<u64, Fault> {
        let counts = [
            Attribute::ApproximateNumberOfMessages,
            Attribute::ApproximateNumberOfMessagesNotVisible,
        ];
        self.0.sum_of(&counts).await
    }
}

impl Handle {
    async fn hide_for(&self, seconds: i32) -> Result<(), Fault> {
        let request = self.queue.client.change_message_visibility().queue_url(self.queue.url());
        let changed =
            request.receipt_handle(&self.receipt).visibility_timeout(seconds).send().await;
        changed.map(drop).map_err(|error| fault(error, &self.queue.name))
    }
}

#[async_trait]
impl Receipt for Handle {
    async fn ack(&self) -> Result<(), Fault> {
        let request = self.queue.client.delete_message().queue_url(self.queue.url());
        request
            .receipt_handle(&self.receipt)
            .send()
            .await
            .map(drop)
            .map_err(|error| fault(error, &self.queue.name))
    }

    async fn release(&self) -> Result<(), Fault> {
        self.hide_for(0).await
    }

    async fn hold(&self) {
        let seconds = self.queue.visibility_seconds;
        loop {
            sleep(Duration::from_secs(seconds.unsigned_abs().into()) / 3).await;
            // At worst, the message comes twice.
            drop(self.hide_for(seconds).await);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::base_of;

    #[test]
    fn a_queue_url_may_have_a_queues_name_or_not() {
        for url in ["https://sqs.test/123/orders", "https://sqs.test/123/", "https://sqs.test/123"]
        {
            assert_eq!(base_of(url).as_deref(), Some("https://sqs.test/123/"));
        }
        assert_eq!(base_of("orders"), None);
    }
}
