//! What the console's forms do. Each gives a piece of HTML, which the page shows as the result.

use std::time::Duration;

use anyhow::Context;
use http::{Method, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use maud::{Markup, html};
use model::events::INVOKE_MODE;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    pages::widgets::{self, Tone, badge, notice},
    tenant::Tenant,
};
use crate::{
    events::{
        self,
        client::{TenantApi, read_json, segment},
    },
    output::text,
    releases::rollback::{self, RollbackArgs},
};

const CALL_TIMEOUT: Duration = Duration::from_mins(5);
/// A response that streams is shown as far as it has come by then.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SHOWN_BYTES: usize = 256 << 10;
const CHANGE_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CallForm {
    method: String,
    path: String,
    headers: String,
    body: String,
    #[serde(rename = "async")]
    is_async: bool,
}

pub async fn call(tenant: &Tenant, function: &str, form: CallForm) -> anyhow::Result<Markup> {
    let lines = form.headers.lines().filter(|line| !line.trim().is_empty());
    let headers =
        lines.map(|line| events::parse_header(line).with_context(|| format!("header {line:?}")));
    let method: Method = form.method.parse()?;
    let (mut request, body) =
        events::request(method, headers.collect::<Result<_, _>>()?, form.body.into());
    if form.is_async {
        request = request.header(INVOKE_MODE, "async");
    }
    let target = events::function_target(function, form.path.trim())?;
    let (api, began) = (TenantApi::to_edit(&tenant.cluster).await?, Instant::now());
    let response = timeout(CALL_TIMEOUT, api.send(request, &target, body)).await;
    let (namespace, took) = (tenant.name(), began.elapsed());
    let page = format!("ns/{namespace}/functions/{function}");
    let response = match response.context("no response came in 5 minutes").flatten() {
        Ok(response) => response,
        Err(error) => {
            return Ok(html! {
                (widgets::failure(&error))
                p { "The function gave no response. Look for the cause in its " a href=(page) { "overview" } " and its " a href={ (page) "/logs" } { "log" } "." }
            });
        }
    };
    let (status, headers) = (response.status(), response.headers().clone());
    if form.is_async {
        let accepted = read_json(response).await?;
        let id = text(&accepted["invocationId"]);
        return Ok(notice(
            Tone::Good,
            html! { "The call is queued as " (widgets::call_link(namespace, id)) "." },
        ));
    }
    let (body, is_whole) = read_start(response).await;
    // A last letter that is cut off does not count.
    let is_binary = str::from_utf8(&body).is_err_and(|error| error.error_len().is_some());
    let id =
        headers.get("x-fission-request-id").and_then(|it| it.to_str().ok()).unwrap_or_default();
    Ok(html! {
        section.card {
            h2 {
                (badge(if status.as_u16() < 400 { Tone::Good } else { Tone::Bad }, status))
                " in " (widgets::seconds(took.as_secs_f64()))
            }
            @if body.is_empty() { p.dim { "The response has no body." } }
            @else if is_binary { p.dim { "The body is not UTF-8 text. Save it with " code { "kubectl fissile invoke " (function) " > FILE" } "." } }
            @else { pre #response tabindex="0" { (String::from_utf8_lossy(&body)) } }
            @if !is_whole { p.dim { "This is only the start of the body. " code { "kubectl fissile invoke" } " prints all of it." } }
            details {
                summary { "Response headers" }
                pre { @for (name, value) in &headers { (name) ": " (String::from_utf8_lossy(value.as_bytes())) "\n" } }
            }
            p { a href={ (page) "/logs?q=" (segment(id)) } { "Log lines with this call's id" } }
        }
    })
}

/// Also returns whether that is the whole body.
async fn read_start(response: Response<Body>) -> (Vec<u8>, bool) {
    let (mut body, mut start, deadline) =
        (response.into_body(), Vec::new(), Instant::now() + BODY_TIMEOUT);
    while start.len() <= MAX_SHOWN_BYTES {
        match timeout_at(deadline, body.frame()).await {
            Ok(None) => return (start, true),
            Ok(Some(Ok(frame))) => start.extend(frame.into_data().unwrap_or_default()),
            _ => break,
        }
    }
    start.truncate(MAX_SHOWN_BYTES);
    (start, false)
}

#[derive(Deserialize)]
pub struct RollbackForm {
    /// `function/NAME` or `alias/NAME`.
    name: String,
    to: Option<String>,
}

pub async fn roll_back(
    tenant: &Tenant,
    RollbackForm { name, to }: RollbackForm,
) -> anyhow::Result<Markup> {
    // The page shows the rollout as it goes.
    let report =
        rollback::roll_back(&tenant.cluster, RollbackArgs { name, to, no_wait: true }).await?;
    Ok(html! {
        (notice(Tone::Good, html! { (report.summary()) "." }))
        @for warning in &report.warnings { (notice(Tone::Warn, html! { (warning) })) }
    })
}

#[derive(Deserialize)]
pub struct Selection {
    id: Option<String>,
    #[serde(default)]
    all: bool,
}

pub async fn change_dead_letters(
    tenant: &Tenant,
    verb: &str,
    Selection { id, all }: Selection,
) -> anyhow::Result<Markup> {
    let api = TenantApi::to_edit(&tenant.cluster).await?;
    let (target, selection) =
        (format!("/dead-letters/{verb}"), json!({"ids": id.as_slice(), "all": all}));
    let answer = timeout(CHANGE_TIMEOUT, api.post(&target, &selection)).await;
    let count =
        answer.context("the tenant API does not answer")??["count"].as_u64().unwrap_or_default();
    let done = if verb == "purge" { "Deleted" } else { "Redriven" };
    Ok(match count {
        0 => notice(
            Tone::Warn,
            html! { "Nothing has changed. The dead letters have gone, or have no function to call." },
        ),
        _ => notice(Tone::Good, html! { (done) ": " (widgets::counted(count, "dead letter")) "." }),
    })
}
