//! A tenant's usage records, as JSON.

use axum::{
    Json,
    extract::Query,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use rpc::v1::{ListUsageRequest, TenantId, usage_records_client::UsageRecordsClient};
use serde::Deserialize;
use serde_json::json;

use super::{Events, Refusal};

#[derive(Deserialize)]
struct Parameters {
    from: Option<String>,
    to: Option<String>,
    #[serde(default)]
    token: String,
}

fn seconds(name: &str, time: Option<String>) -> Result<i64, Refusal> {
    let invalid =
        |_| Refusal::invalid(format_args!("`{name}` must be a time such as 2027-01-31T00:00:00Z"));
    time.map_or(Ok(0), |time| time.parse().map(Timestamp::as_second).map_err(invalid))
}

impl Events {
    pub async fn usage(&self, tenant: TenantId, uri: &http::Uri) -> Result<Response, Refusal> {
        let Query(Parameters { from, to, token }) =
            Query::try_from_uri(uri).map_err(|it| Refusal::invalid(it.body_text()))?;
        let (from, to) = (seconds("from", from)?, seconds("to", to)?);
        let request =
            ListUsageRequest { tenant_uid: tenant.uid.clone(), from, to, page_token: token };
        let list =
            |connection| async move { UsageRecordsClient::new(connection).list(request).await };
        let page = self.pool()?.call(Some(&tenant.uid), list).await?;
        let records = Vec::from_iter(page.records.into_iter().map(rpc::UsageRow::from));
        Ok(Json(json!({ "records": records, "nextToken": page.next_page_token })).into_response())
    }
}
