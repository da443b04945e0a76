//! What a tenant uses of its limits, and its usage records.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::Value;

use super::{
    Frame, Page, Query,
    widgets::{
        Tone, badge, bytes, count, decimal, empty, failure, function_link, notice, seconds, table,
    },
};
use crate::{
    console::tenant::Tenant,
    output::items,
    usage::{self, Period, Report},
};

const RANGES: [(u8, &str); 3] = [(1, "24 hours"), (7, "7 days"), (30, "30 days")];
/// Each limit's name in the settings, and what it counts.
const LIMITS: [(&str, &str); 10] = [
    ("pods", "Pods, including warm ones"),
    ("routes", "HTTP routes"),
    ("parallelBuilds", "Running builds"),
    ("storedBytes", "Stored code, as last recorded"),
    ("callsInFlight", "Calls in flight on one router"),
    ("queuedCalls", "Calls that wait for a pod on one router"),
    ("queuedEvents", "Stored calls, including dead letters"),
    ("queuedEventBytes", "Size of stored calls"),
    ("callsPerSecond", "Calls a second on one router"),
    ("startsPerSecond", "Pod starts a second"),
];

pub fn page<'a>(tenant: &'a Tenant, query: &'a Query) -> Page<'a> {
    let days = query.days.clamp(1, 30);
    // Each update reads all records of the range.
    let frame = Frame {
        refresh_seconds: Some(5 * u32::from(days)),
        ..Frame::of(tenant.name(), "Usage", html! {})
    };
    frame.with(async move {
        let (mut answer, namespace) = (tenant.get("/limits").await?, tenant.name());
        let records = read_records(tenant, days).await;
        if let (Some(used), Ok((_, stored))) = (answer["used"].as_object_mut(), &records) {
            used.insert("storedBytes".into(), (*stored).into());
        }
        Ok(html! {
            div { @if answer["suspended"] == true { (notice(Tone::Bad, html! { "The operator has suspended this tenant, so its calls are refused." })) } }
            h2 { "Limits" }
            (limits(&answer))
            h2 { "By function" }
            nav.tabs aria-label="Range" { @for (range, label) in RANGES {
                a href={ "ns/" (namespace) "/usage?days=" (range) } aria-current=[(range == days).then_some("page")] { (label) }
            } }
            @match &records {
                Ok((report, _)) => (by_function(namespace, report)),
                Err(error) => (failure(error)),
            }
        })
    })
}

/// Also returns the bytes that were stored in the last hour that has a figure for them.
async fn read_records(tenant: &Tenant, days: u8) -> anyhow::Result<(Report, u64)> {
    let since = Timestamp::now().checked_sub(Duration::from_hours(24 * u64::from(days)))?;
    let (mut report, mut stored) = (Report::new(Period::Total, since), BTreeMap::new());
    let add = |row: rpc::UsageRow| {
        *stored.entry(row.start).or_default() += row.stored_bytes;
        report.add(row);
    };
    tenant
        .viewer
        .with(&tenant.cluster, async |api| usage::read_own(api, since, None, add).await)
        .await?;
    Ok((report, stored.into_values().rev().take(2).find(|bytes| *bytes > 0).unwrap_or(0)))
}

/// `answer` is that of the tenant API's `/limits`.
pub fn limits(answer: &Value) -> Markup {
    let row = |name: &str, meaning| {
        let (used, limit) = (answer["used"][name].as_f64(), answer["limits"][name].as_f64());
        let unit =
            |value| if name.ends_with("Bytes") { bytes(value as u64) } else { decimal(value) };
        html! {
            tr id={ "limit-" (name) } {
                th scope="row" { (name) }
                td { (meaning) }
                td.number { (used.map_or("–".into(), unit)) }
                td.number { (limit.map_or("no limit".into(), unit)) }
                td.short {
                    @if let Some((used, limit)) = used.zip(limit) {
                        meter max=(limit) high=(limit * 0.8) optimum="0" value=(used) aria-label=(name) {} " "
                    }
                    @if items(&answer["reached"]).iter().any(|it| it == name) { (badge(Tone::Bad, "Reached")) }
                }
            }
        }
    };
    table(
        "Limits",
        &["Limit", "Counts", "#Used", "#Allowed", "Share"],
        html! { @for (name, meaning) in LIMITS { (row(name, meaning)) } },
    )
}

fn by_function(namespace: &str, report: &Report) -> Markup {
    if report.rows().next().is_none() {
        return empty(
            "Nothing was recorded in this time.",
            html! { "Calls, pods and builds are recorded within a minute." },
        );
    }
    let headings = [
        "Function",
        "#Calls",
        "#Errors",
        "#Run time",
        "#Pod time",
        "#Memory (MiB·h)",
        "#Build time",
        "#Stored",
    ];
    table(
        "Usage",
        &headings,
        html! { @for row in report.rows() {
            tr id={ "usage-" (row.function) } {
                th scope="row" { @if row.function.is_empty() { span.dim { "The tenant as a whole" } } @else { (function_link(namespace, &row.function)) } }
                td.number { (count(row.calls)) }
                td.number { (count(row.errors)) }
                td.number { (seconds(row.run_seconds)) }
                td.number { (seconds(row.pod_seconds)) }
                td.number { (decimal(row.memory_mebibyte_seconds / 3600.0)) }
                td.number { (seconds(row.build_seconds)) }
                td.number { (bytes(row.stored_bytes)) }
            }
        } },
    )
}
