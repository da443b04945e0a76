//! The state of a call, and a tenant's dead letters, as JSON.

use axum::{
    Json,
    body::Body,
    extract::Query,
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use rpc::v1::{
    DeadLetterSelection, GetInvocationRequest, HttpHeader, Invocation, ListDeadLettersRequest,
    TenantId, delivery_result::Outcome,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Events, Refusal};

/// The query of a request.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    pub namespace: String,
    pub topic: String,
    pub id: String,
    limit: u32,
    token: String,
}

impl Parameters {
    pub fn of(uri: &http::Uri) -> Result<Self, Refusal> {
        Query::try_from_uri(uri).map(|Query(it)| it).map_err(|it| Refusal::invalid(it.body_text()))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    #[serde(default)]
    ids: Vec<String>,
    #[serde(default)]
    all: bool,
}

fn to_json(tenant: &str, call: Invocation) -> Value {
    let mut fields = json!({
        "id": call.id,
        "namespace": tenant,
        "function": call.function,
        "state": call.state,
        "reason": call.reason,
        "attempts": call.attempts,
        "depth": call.depth,
        "enqueuedAt": call.enqueued_at,
    });
    if !call.due_at.is_empty() {
        fields["dueAt"] = call.due_at.into();
    }
    if !call.ended_at.is_empty() {
        fields[if call.state == "dead" { "diedAt" } else { "endedAt" }] = call.ended_at.into();
    }
    if let Some(request) = call.request {
        let header = |HttpHeader { name, value }| (name, String::from_utf8_lossy(&value).into());
        fields["envelope"] = json!({
            "method": request.method,
            "target": request.target,
            "headers": Map::from_iter(request.headers.into_iter().map(header)),
            "body": BASE64_STANDARD.encode(request.body),
        });
    }
    match call.result {
        Some(result) if result.outcome() == Outcome::Responded => {
            fields["response"] = json!({
                "status": result.status,
                "contentType": result.content_type,
                "body": BASE64_STANDARD.encode(result.body),
                "truncated": result.truncated,
            });
        }
        Some(result) => fields["error"] = result.reason.into(),
        None => {}
    }
    fields
}

impl Events {
    pub async fn invocation(&self, tenant: TenantId, id: &str) -> Result<Response, Refusal> {
        let request = GetInvocationRequest { tenant: Some(tenant.clone()), id: id.to_owned() };
        let call = self
            .ask(&tenant, |mut store| async move { store.get_invocation(request).await })
            .await?;
        Ok(Json(to_json(&tenant.name, call)).into_response())
    }

    pub async fn dead_letters(
        &self,
        tenant: TenantId,
        query: Parameters,
    ) -> Result<Response, Refusal> {
        let (page_size, page_token) = (query.limit, query.token);
        let request =
            ListDeadLettersRequest { tenant: Some(tenant.clone()), page_size, page_token };
        let page = self
            .ask(&tenant, |mut store| async move { store.list_dead_letters(request).await })
            .await?;
        let messages = page.invocations.into_iter().map(|call| to_json(&tenant.name, call));
        let body =
            json!({ "messages": Vec::from_iter(messages), "nextToken": page.next_page_token });
        Ok(Json(body).into_response())
    }

    pub async fn redrive(&self, tenant: TenantId, body: Body) -> Result<Response, Refusal> {
        let request = self.selection(tenant.clone(), body).await?;
        let affected =
            self.ask(&tenant, |mut store| async move { store.redrive(request).await }).await?;
        Ok(Json(json!({ "count": affected.count })).into_response())
    }

    pub async fn purge(&self, tenant: TenantId, body: Body) -> Result<Response, Refusal> {
        let request = self.selection(tenant.clone(), body).await?;
        let affected =
            self.ask(&tenant, |mut store| async move { store.purge(request).await }).await?;
        Ok(Json(json!({ "count": affected.count })).into_response())
    }

    async fn selection(
        &self,
        tenant: TenantId,
        body: Body,
    ) -> Result<DeadLetterSelection, Refusal> {
        let usage = r#"the body must be {"ids": [...]} or {"all": true}"#;
        let Selection { ids, all } = serde_json::from_slice(&self.read(&tenant, body).await?)
            .map_err(|error| Refusal::invalid(format_args!("{usage}: {error}")))?;
        if ids.is_empty() != all {
            return Err(Refusal::invalid(usage));
        }
        Ok(DeadLetterSelection { tenant: Some(tenant), ids, all })
    }
}
