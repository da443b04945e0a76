//! `dlq`: a tenant's dead letters.

use serde_json::{Value, json};

use super::{
    client::{TenantApi, Viewer},
    invocation,
};
use crate::{
    Outcome,
    cluster::Cluster,
    output::{self, Format, Table, items, text},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the calls that have failed for good, oldest first.
    List,
    /// Show one of them, with its request and its last response.
    Show { id: String },
    /// Queue dead letters again, with fresh attempts and a fresh age.
    Redrive(Selection),
    /// Delete dead letters.
    Purge(Selection),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Selection {
    /// The ids that `dlq list` shows.
    ids: Vec<String>,
    /// All of the namespace's dead letters.
    #[arg(long)]
    all: bool,
}

pub async fn run(cluster: &Cluster, command: Command, format: Format) -> anyhow::Result<Outcome> {
    match command {
        Command::List => list(&TenantApi::to_view(cluster).await?, format).await?,
        Command::Show { id } => {
            let call = invocation::fetch(cluster, &Viewer::default(), &id).await?;
            invocation::print(&call, format)?;
            if call["state"] != "dead" {
                eprintln!("This call is not a dead letter.");
                return Ok(Outcome::Fault);
            }
        }
        Command::Redrive(selection) => {
            return change(cluster, ["redrive", "Redriven"], selection, format).await;
        }
        Command::Purge(selection) => {
            return change(cluster, ["purge", "Purged"], selection, format).await;
        }
    }
    Ok(Outcome::Success)
}

async fn list(api: &TenantApi, format: Format) -> anyhow::Result<()> {
    let (mut calls, mut token) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("/dead-letters?limit=1000&token={token}")).await?;
        calls.extend_from_slice(items(&page["messages"]));
        text(&page["nextToken"]).clone_into(&mut token);
        if token.is_empty() {
            break;
        }
    }
    let row = |call: &Value| {
        ["id", "function", "reason", "attempts", "diedAt"].map(|it| output::cell(&call[it]))
    };
    match format {
        Format::Json => output::print_json(&json!({ "items": calls }))?,
        Format::Table if calls.is_empty() => eprintln!("No dead letters found."),
        Format::Table => {
            let heading = ["ID", "FUNCTION", "REASON", "ATTEMPTS", "DIED"];
            Table::default().print(Some(heading), calls.iter().map(row))?;
        }
    }
    Ok(())
}

async fn change(
    cluster: &Cluster,
    [verb, done]: [&str; 2],
    Selection { mut ids, all }: Selection,
    format: Format,
) -> anyhow::Result<Outcome> {
    ids.sort();
    ids.dedup();
    let api = TenantApi::to_edit(cluster).await?;
    let answer =
        api.post(&format!("/dead-letters/{verb}"), &json!({ "ids": ids, "all": all })).await?;
    output::print_answer(&answer, &format!("{done}: {}", answer["count"]), format)?;
    let missed = (ids.len() as u64).saturating_sub(answer["count"].as_u64().unwrap_or(0));
    let is_part = |call: &Value| text(&call["function"]).is_empty();
    let left_parts = verb == "redrive"
        && (all || missed > 0)
        && items(&api.get("/dead-letters?limit=1000").await?["messages"]).iter().any(is_part);
    if missed > 0 {
        let (namespace, or_part) =
            (cluster.namespace(), if left_parts { ", or one with no function" } else { "" });
        eprintln!("{missed} of the ids named no dead letter in namespace {namespace}{or_part}.");
    }
    if left_parts {
        eprintln!(
            "Dead letters with no function are parts of large messages, and cannot be redriven."
        );
    }
    Ok(if missed > 0 { Outcome::Fault } else { Outcome::Success })
}
