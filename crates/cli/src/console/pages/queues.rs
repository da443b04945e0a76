//! A tenant's asynchronous calls: how many wait, the dead letters, and one call.

use maud::{Markup, html};
use serde_json::Value;

use super::{
    Frame, Page, Query, triggers,
    widgets::{
        Action, PAGE_SIZE, bytes, call_link, count, empty, function_link, or_failure,
        read_only_note, readiness, table, tiles, time,
    },
};
use crate::{
    console::tenant::Tenant,
    events::{client::segment, invocation},
    output::{cell, items, text},
};

pub fn page<'a>(tenant: &'a Tenant, query: &'a Query) -> Page<'a> {
    Frame::of(tenant.name(), "Queues", html! {}).with(async move {
        let (limits, topics) = tokio::try_join!(tenant.get("/limits"), topics(tenant))?;
        let used = |name| limits["used"][name].as_u64();
        let shown = |value: Option<u64>, unit: fn(u64) -> String| value.map_or("–".into(), unit);
        let pending = used("queuedEvents")
            .zip(used("deadLetters"))
            .map(|(all, dead)| all.saturating_sub(dead));
        Ok(html! {
            (tiles(&[
                ("Calls that wait for a pod", shown(used("queuedCalls"), count)),
                ("Pending asynchronous calls", shown(pending, count)),
                ("Dead letters", shown(used("deadLetters"), count)),
                ("Size of stored calls", shown(used("queuedEventBytes"), bytes)),
            ]))
            div { (topics) }
            h2 { "Dead letters" }
            (or_failure(dead_letters(tenant, query).await))
        })
    })
}

async fn topics(tenant: &Tenant) -> anyhow::Result<Markup> {
    let readers = tenant.caches.topic_readers.get(&tenant.cluster).await?;
    Ok(html! { @if !readers.is_empty() {
        h2 { "Topics" }
        (table("Topics", &["Topic", "Broker", "Function", "State"], html! {
            @for reader in readers.iter().take(PAGE_SIZE) { @if let Ok(spec) = &reader.spec {
                tr {
                    th scope="row" { (spec.topic) }
                    td { @if spec.is_statestore() { "built in" } @else { (spec.message_queue_type) } }
                    td { (triggers::targets(tenant.name(), &spec.function_ref)) }
                    td { (readiness(reader)) }
                }
            } }
        }))
    } })
}

/// For one dead letter, or else for all.
fn buttons(namespace: &str, id: Option<&str>, may_edit: bool) -> Markup {
    let fields = &[id.map_or(("all", "true"), |id| ("id", id))];
    let (all, which) =
        if id.is_some() { ("", "this dead letter") } else { (" all", "all dead letters") };
    let redrive = Action {
        label: &format!("Redrive{all}"),
        path: format!("ns/{namespace}/queues/redrive"),
        fields,
        question: id.is_none().then(|| format!("Run {which} again?")),
    };
    let purge = Action {
        label: &format!("Delete{all}"),
        path: format!("ns/{namespace}/queues/purge"),
        fields,
        question: Some(format!("Delete {which} for good?")),
    };
    html! { (redrive.button(may_edit)) " " (purge.button(may_edit)) }
}

async fn dead_letters(tenant: &Tenant, query: &Query) -> anyhow::Result<Markup> {
    let page = tenant
        .get(&format!("/dead-letters?limit={PAGE_SIZE}&token={}", segment(&query.token)))
        .await?;
    let (namespace, calls, next) =
        (tenant.name(), items(&page["messages"]), text(&page["nextToken"]));
    if calls.is_empty() && query.token.is_empty() {
        return Ok(empty(
            "There are no dead letters.",
            html! { "An asynchronous call that fails for good is kept here, so that you can run it again." },
        ));
    }
    let may_edit = tenant.may_edit().await;
    let row = |call: &Value| {
        html! {
            tr id={ "call-" (text(&call["id"])) } {
                th.short scope="row" { (call_link(namespace, text(&call["id"]))) }
                td { (function_link(namespace, text(&call["function"]))) }
                td { (text(&call["reason"])) }
                td.number { (cell(&call["attempts"])) }
                td.short { (time(text(&call["diedAt"]))) }
                td.short { (buttons(namespace, Some(text(&call["id"])), may_edit)) }
            }
        }
    };
    Ok(html! {
        div.actions { (buttons(namespace, None, may_edit)) }
        (table("Dead letters", &["Id", "Function", "Reason", "#Attempts", "Died", "Action"], html! { @for call in calls { (row(call)) } }))
        nav.pages aria-label="Pages" {
            @if !query.token.is_empty() { a href={ "ns/" (namespace) "/queues" } { "First" } }
            @if !next.is_empty() { a href={ "ns/" (namespace) "/queues?token=" (segment(next)) } { "Next" } }
        }
        (read_only_note(may_edit))
    })
}

pub fn call<'a>(tenant: &'a Tenant, id: &'a str) -> Page<'a> {
    Frame::of(tenant.name(), "Asynchronous call", html! {}).with(async move {
        let call = invocation::fetch(&tenant.cluster, &tenant.viewer, id).await?;
        let may_edit = tenant.may_edit().await;
        Ok(html! {
            div.actions { @if call["state"] == "dead" { (buttons(tenant.name(), Some(text(&call["id"])), may_edit)) } }
            dl.card.fields { @for (name, value) in invocation::fields(&call) { dt { (name) } dd { (value) } } }
            @for (title, body) in invocation::bodies(&call)? { h2 { (title) } pre tabindex="0" { (body) } }
        })
    })
}
