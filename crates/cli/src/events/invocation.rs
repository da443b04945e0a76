//! `invocation`: the state and the result of one asynchronous call.

use std::time::{Duration, Instant};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::client::{Viewer, segment};
use crate::{
    Outcome,
    cluster::Cluster,
    output::{self, Format, Table, printable_lines, text},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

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

pub async fn fetch(cluster: &Cluster, viewer: &Viewer, id: &str) -> anyhow::Result<Value> {
    let hex = id.rsplit('/').next().unwrap_or_default();
    viewer.get(cluster, &format!("/invocations/{}", segment(hex))).await
}

pub async fn run(
    cluster: &Cluster,
    args: InvocationArgs,
    format: Format,
) -> anyhow::Result<Outcome> {
    let (viewer, start) = (Viewer::default(), Instant::now());
    let mut call = fetch(cluster, &viewer, &args.id).await?;
    while matches!(text(&call["state"]), "queued" | "running") && Some(start.elapsed()) < args.wait
    {
        tokio::time::sleep(POLL_INTERVAL).await;
        call = fetch(cluster, &viewer, &args.id).await?;
    }
    print(&call, format)?;
    Ok(if args.wait.is_some() && call["state"] != "succeeded" {
        Outcome::Fault
    } else {
        Outcome::Success
    })
}

/// The names and values of the fields that the call has.
pub fn fields(call: &Value) -> Vec<(&'static str, String)> {
    let (request, response) = (&call["envelope"], &call["response"]);
    let line = format!("{} {}", text(&request["method"]), text(&request["target"]));
    let fields = [
        ("Id", &call["id"]),
        ("Function", &call["function"]),
        ("State", &call["state"]),
        ("Reason", &call["reason"]),
        ("Attempts", &call["attempts"]),
        ("Enqueued", &call["enqueuedAt"]),
        ("Due", &call["dueAt"]),
        ("Ended", call.get("diedAt").unwrap_or(&call["endedAt"])),
        ("Source", &request["headers"]["ce-source"]),
        ("Part", &request["headers"]["x-fissile-part"]),
        ("Request", &line.trim().into()),
        ("Status", &response["status"]),
        ("Error", if call["error"] == call["reason"] { &Value::Null } else { &call["error"] }),
    ];
    let fields = fields.iter().map(|(name, value)| (*name, output::cell(value)));
    fields.filter(|(_, value)| !value.is_empty()).collect()
}

/// The title and the text of each body that the call has.
pub fn bodies(call: &Value) -> anyhow::Result<Vec<(String, String)>> {
    let mut bodies = Vec::new();
    for (title, part) in [("Request", &call["envelope"]), ("Response", &call["response"])] {
        let body = BASE64_STANDARD.decode(text(&part["body"]))?;
        if !body.is_empty() {
            let note = if part["truncated"] == true { " (truncated)" } else { "" };
            bodies.push((format!("{title} body{note}"), String::from_utf8_lossy(&body).into()));
        }
    }
    Ok(bodies)
}

pub(super) fn print(call: &Value, format: Format) -> anyhow::Result<()> {
    if format == Format::Json {
        return output::print_json(call);
    }
    let rows = fields(call).into_iter().map(|(name, value)| [format!("{name}:"), value]);
    Table::default().print(None, rows)?;
    for (title, body) in bodies(call)? {
        output::print(&format!("\n{title}:\n{}", printable_lines(&body).trim_end()))?;
    }
    Ok(())
}
