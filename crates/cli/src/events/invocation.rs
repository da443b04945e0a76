//! `invocation`: the state and the result of one asynchronous call.

use std::time::{Duration, Instant};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::client::{TenantApi, segment};
use crate::{
    Outcome,
    cluster::Cluster,
    output::{self, Format, Table, printable_lines, text},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Well within the lifetime of a token.
const RENEW_TOKEN_AFTER: Duration = Duration::from_mins(5);

#[derive(clap::Args)]
pub struct InvocationArgs {
    /// The id that the call was accepted with.
    id: String,
    /// Wait up to this long for the call to end, such as 30s. Exits with 1 unless it succeeded.
    #[arg(long, value_name = "DURATION", value_parser = parse_wait)]
    wait: Option<Duration>,
}

fn parse_wait(text: &str) -> anyhow::Result<Duration> {
    model::duration::parse(text).context("write a duration such as 30s or 5m")
}

pub(super) async fn fetch(api: &TenantApi, id: &str) -> anyhow::Result<Value> {
    let hex = id.rsplit('/').next().unwrap_or_default();
    api.get(&format!("/invocations/{}", segment(hex))).await
}

pub async fn run(
    cluster: &Cluster,
    args: InvocationArgs,
    format: Format,
) -> anyhow::Result<Outcome> {
    let (mut api, start) = ((TenantApi::to_view(cluster).await?, Instant::now()), Instant::now());
    let mut call = fetch(&api.0, &args.id).await?;
    while matches!(text(&call["state"]), "queued" | "running") && Some(start.elapsed()) < args.wait
    {
        tokio::time::sleep(POLL_INTERVAL).await;
        if api.1.elapsed() > RENEW_TOKEN_AFTER {
            api = (TenantApi::to_view(cluster).await?, Instant::now());
        }
        call = fetch(&api.0, &args.id).await?;
    }
    print(&call, format)?;
    Ok(if args.wait.is_some() && call["state"] != "succeeded" {
        Outcome::Fault
    } else {
        Outcome::Success
    })
}

pub(super) fn print(call: &Value, format: Format) -> anyhow::Result<()> {
    if format == Format::Json {
        return output::print_json(call);
    }
    let (request, response) = (&call["envelope"], &call["response"]);
    let line = format!("{} {}", text(&request["method"]), text(&request["target"]));
    let fields = [
        ("Id:", &call["id"]),
        ("Function:", &call["function"]),
        ("State:", &call["state"]),
        ("Reason:", &call["reason"]),
        ("Attempts:", &call["attempts"]),
        ("Enqueued:", &call["enqueuedAt"]),
        ("Due:", &call["dueAt"]),
        ("Ended:", call.get("diedAt").unwrap_or(&call["endedAt"])),
        ("Source:", &request["headers"]["ce-source"]),
        ("Part:", &request["headers"]["x-fissile-part"]),
        ("Request:", &line.trim().into()),
        ("Status:", &response["status"]),
        ("Error:", if call["error"] == call["reason"] { &Value::Null } else { &call["error"] }),
    ];
    let rows = fields.iter().map(|(name, value)| [(*name).to_owned(), output::cell(value)]);
    Table::default().print(None, rows.filter(|[_, value]| !value.is_empty()))?;
    for (title, part) in [("Request", request), ("Response", response)] {
        let body = BASE64_STANDARD.decode(text(&part["body"]))?;
        if !body.is_empty() {
            let note = if part["truncated"] == true { " (truncated)" } else { "" };
            let body = printable_lines(&String::from_utf8_lossy(&body));
            output::print(&format!("\n{title} body{note}:\n{}", body.trim_end()))?;
        }
    }
    Ok(())
}
