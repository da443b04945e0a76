//! One function: its tabs, the chain of `why`, and the form that calls it.

use kube::ResourceExt;
use maud::{Markup, html};

use super::{
    Frame, Page, Query, charts, functions, logs, releases,
    widgets::{Tone, badge, read_only_note, table},
};
use crate::{
    console::tenant::Tenant,
    why::{self, Facts, State},
};

const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Overview,
    Logs,
    Call,
    Releases,
}

/// Each with the end of its path, and its label.
const TABS: [(Tab, &str, &str); 4] = [
    (Tab::Overview, "", "Overview"),
    (Tab::Logs, "logs", "Logs"),
    (Tab::Call, "call", "Call"),
    (Tab::Releases, "releases", "Releases"),
];

impl Tab {
    pub fn of(path: &str) -> Option<Self> {
        TABS.into_iter().find(|(_, own, _)| *own == path).map(|(tab, ..)| tab)
    }
}

pub fn page<'a>(tenant: &'a Tenant, name: &'a str, tab: Tab, query: &'a Query) -> Page<'a> {
    let path = format!("ns/{}/functions/{name}", tenant.name());
    let controls = html! {
        nav.tabs aria-label="Function" {
            @for (other, end, label) in TABS {
                a href={ (path) "/" (end) } aria-current=[(other == tab).then_some("page")] { (label) }
            }
        }
        @if tab == Tab::Logs { (query.search_box("Search the lines", false)) }
        @if tab == Tab::Call { (call_form(&path)) }
    };
    Frame::of(tenant.name(), name, controls).with(async move {
        match tab {
            Tab::Overview => overview(tenant, name).await,
            Tab::Logs => logs::content(tenant, name, query).await,
            Tab::Releases => releases::content(tenant, &facts(tenant, name).await?).await,
            Tab::Call => {
                tenant.function(name).await?;
                Ok(read_only_note(tenant.may_edit().await))
            }
        }
    })
}

async fn facts(tenant: &Tenant, name: &str) -> anyhow::Result<Facts> {
    let functions = tenant.caches.functions.get(&tenant.cluster).await?;
    let function = functions.iter().find(|it| it.name_any() == name).cloned();
    Ok(tenant.facts().await?.narrow(name, function, &functions))
}

async fn overview(tenant: &Tenant, name: &str) -> anyhow::Result<Markup> {
    let links = why::follow(&facts(tenant, name).await?.read_references(&tenant.cluster).await?);
    Ok(html! {
        div { @if let Some(link) = links.iter().find(|it| it.state == State::Broken) { (functions::broken(link)) } }
        (charts::all(&tenant.history.borrow(), Some(name)))
        h2 { "What a call needs" }
        (table("Chain", &["Link", "State", "Detail"], html! {
            @for link in &links {
                tr {
                    th scope="row" { (link.link) }
                    td { @match link.state {
                        State::Ok if link.link == why::LOST_POD => (badge(Tone::Warn, "Earlier")),
                        State::Ok => (badge(Tone::Good, "OK")),
                        State::Broken => (badge(Tone::Bad, "Broken")),
                        State::Unknown => (badge(Tone::Plain, "Unknown")),
                    } }
                    td.wide { (link.detail) }
                }
            }
        }))
    })
}

fn call_form(path: &str) -> Markup {
    html! {
        form.card.call method="post" action={ (path) "/call" } {
            label { "Method" select name="method" { @for method in METHODS { option { (method) } } } }
            label { "Path and query" input name="path" value="/" spellcheck="false"; }
            label.row { "Headers" textarea name="headers" rows="2" placeholder="Name: value" spellcheck="false" {} }
            label.row { "Body" textarea name="body" rows="5" spellcheck="false" {} }
            div.row {
                button.primary #send { "Send" }
                label { input type="checkbox" name="async" value="true"; " Queue it as an asynchronous call" }
            }
            p.row.dim { "The call goes straight to the function, past its routes and their policies." }
        }
    }
}
