//! What connectors need of the tenant API: a call's outcome, and dead letters.

use axum::{
    Json,
    extract::Query,
    response::{IntoResponse, Response},
};
use connector_api::{DeadLetter, MAYBE_RAN, OUTCOME, RESPONDED};
use http::{HeaderValue, StatusCode, Uri, header};
use invoker::{Invocation, Outcome, Source, invoke};
use rpc::v1::{AddDeadLetterRequest, DeliveryResult, HttpRequest, TenantId, delivery_result};
use serde_json::json;

use super::{Events, Refusal};

const PART: &str = "x-fissile-part";
const MAX_DETAIL_BYTES: usize = 4 << 10;

/// Calls the function, and says whether it ran. A status alone could be the function's own.
pub async fn call_with_message(call: Invocation<'_>) -> Response {
    let request_id = call.request_id;
    let outcome = invoke(call).await;
    let word = match outcome {
        Outcome::Responded(_) => Some(RESPONDED),
        Outcome::MaybeRan(_) => Some(MAYBE_RAN),
        Outcome::Rejected(_) | Outcome::NotSent(_) => None,
    };
    let mut response = outcome.into_response(request_id);
    if let Some(word) = word {
        response.headers_mut().insert(OUTCOME, HeaderValue::from_static(word));
    }
    response
}

fn parse(uri: &Uri) -> Result<DeadLetter, Refusal> {
    let Query(letter): Query<DeadLetter> =
        Query::try_from_uri(uri).map_err(|it| Refusal::invalid(it.body_text()))?;
    let is_word = |text: &str| {
        text.len() <= 64 && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'/')
    };
    if letter.reason.is_empty() || !is_word(&letter.reason) || !is_word(&letter.part) {
        return Err(Refusal::invalid(
            "`reason` is required, and it and `part` may have 64 letters and digits",
        ));
    }
    if letter.detail.len() > MAX_DETAIL_BYTES {
        return Err(Refusal::invalid("`detail` may have 4 KiB"));
    }
    Ok(letter)
}

impl Events {
    pub async fn add_dead_letter(
        &self,
        tenant: TenantId,
        mut call: Invocation<'_>,
    ) -> Result<Response, Refusal> {
        self.pool()?;
        let DeadLetter { reason, attempts, status, detail, part } =
            parse(&std::mem::take(call.request.uri_mut()))?;
        let function = if part.is_empty() { call.name_to_store() } else { String::new() };
        call.source = Source::Direct { prefix_len: 0 };
        let (mut head, body) = invoker::request_to_store(call).into_parts();
        for name in [
            header::AUTHORIZATION,
            header::COOKIE,
            header::CONTENT_LENGTH,
            header::TRANSFER_ENCODING,
        ] {
            head.headers.remove(name);
        }
        let body = self.read(&tenant, body).await?;
        let mut request = HttpRequest::pack(&head, body.clone());
        request.set_header(PART, &part);
        // A list of dead letters has no headers.
        let reason = if part.is_empty() { reason } else { format!("{reason}, part {part}") };
        let result = match status {
            0 => DeliveryResult {
                outcome: delivery_result::Outcome::MaybeRan.into(),
                reason: detail,
                ..Default::default()
            },
            _ => DeliveryResult {
                outcome: delivery_result::Outcome::Responded.into(),
                status: status.into(),
                body: detail.into(),
                ..Default::default()
            },
        };
        let letter = AddDeadLetterRequest {
            tenant: Some(tenant.clone()),
            function,
            request: Some(request),
            reason,
            attempts,
            result: Some(result),
        };
        let accepted = self
            .ask(&tenant, |mut store| async move { store.add_dead_letter(letter).await })
            .await?;
        let body = json!({ "invocationId": accepted.invocation_ids.concat() });
        Ok((StatusCode::ACCEPTED, Json(body)).into_response())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_letter_needs_a_plain_reason() {
        let parsed =
            |query: &str| parse(&format!("/?{query}").parse().unwrap()).map(|it| it.attempts).ok();
        assert_eq!(parsed("reason=Why&attempts=3&part=ab/1/2"), Some(3));
        for query in ["", "reason=%1b[2J", "reason=a&part=%0a", "reason=a&attempts=-1"] {
            assert_eq!(parsed(query), None, "{query}");
        }
    }
}
