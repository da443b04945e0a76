//! A tenant's functions, with their health and their calls.

use fission_api::Function;
use kube::ResourceExt;
use maud::{Markup, html};

use super::{
    Frame, Page, Query, charts,
    widgets::{Tone, badge, count, counted, empty, function_link, no_match, notice, table},
};
use crate::{
    console::{history::History, tenant::Tenant},
    why::{self, Link, State},
};

const HEADINGS: [&str; 7] =
    ["Function", "Health", "Runs on", "#Calls/min", "#5xx/min", "#p95", "#Pods"];

pub fn page<'a>(tenant: &'a Tenant, query: &'a Query) -> Page<'a> {
    let search = query.search_box("Search functions", true);
    Frame::of(tenant.name(), "Functions", search).with(content(tenant, query))
}

pub fn broken(link: &Link) -> Markup {
    notice(
        Tone::Bad,
        html! {
            p { strong { (link.reason) ": " } (link.detail) }
            p { strong { "Fix: " } (link.fix) }
        },
    )
}

async fn content(tenant: &Tenant, query: &Query) -> anyhow::Result<Markup> {
    let (namespace, facts) = (tenant.name(), tenant.facts().await?);
    let link = why::tenant_link(&facts);
    if link.state == State::Broken {
        return Ok(broken(&link));
    }
    let functions = tenant.caches.functions.get(&tenant.cluster).await?;
    if functions.is_empty() {
        return Ok(empty(
            "This namespace has no functions yet.",
            html! {
                "Deploy one, and it appears here: "
                code { "kubectl fissile deploy hello -n " (namespace) " --env ENVIRONMENT --code hello.py --route /hello" }
            },
        ));
    }
    let mut rows =
        Vec::from_iter(functions.iter().zip(tenant.headlines(&facts, &functions).await?));
    let faults = rows.iter().filter(|(_, link)| link.state == State::Broken).count() as u64;
    let (matches, history) = (query.matcher(), tenant.history.borrow());
    rows.retain(|(function, link)| {
        let name = function.name_any();
        let has_problem =
            || link.state == State::Broken || history.last_minute(Some(&name)).server_errors > 0;
        matches(&name) && (!query.only_problems || has_problem())
    });
    let (shown, pages) = query.paginate(&format!("ns/{namespace}/functions"), &rows);
    Ok(html! {
        (charts::all(&history, None))
        h2 {
            (counted(functions.len() as u64, "function")) " "
            @if faults > 0 { (badge(Tone::Bad, format_args!("{faults} broken"))) }
        }
        @if rows.is_empty() { (no_match()) } @else {
            (table("Functions", &HEADINGS, html! { @for (function, link) in shown { (row(namespace, function, link, &history)) } }))
            (pages)
        }
    })
}

fn row(namespace: &str, function: &Function, link: &Link, history: &History) -> Markup {
    let name = function.name_any();
    let minute = history.last_minute(Some(&name));
    html! {
        tr id={ "function-" (name) } {
            th scope="row" { (function_link(namespace, &name)) }
            td.wide {
                @if link.state == State::Broken { (badge(Tone::Bad, &link.reason)) " " (link.detail) }
                @else if minute.server_errors > 0 { (badge(Tone::Warn, "Ready, with errors")) }
                @else { (badge(Tone::Good, "Ready")) }
            }
            td.short { @if let Ok(spec) = &function.spec { (spec.environment.name) " " span.dim { (spec.executor_type().as_str()) } } }
            td.number { (count(minute.calls)) }
            td.number { (count(minute.server_errors)) }
            td.number { (charts::p95(&minute)) }
            td.number { (minute.pods) }
        }
    }
}
