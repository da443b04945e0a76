//! The pages, and the frame around them. maud escapes every value that it is given.

pub mod builds;
mod charts;
pub mod function;
pub mod functions;
mod logs;
pub mod queues;
mod releases;
pub mod tenants;
pub mod triggers;
pub mod usage;
pub mod widgets;

use futures::future::LocalBoxFuture;
use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;

const SECTIONS: [(&str, &str); 5] = [
    ("functions", "Functions"),
    ("triggers", "Triggers"),
    ("builds", "Builds"),
    ("queues", "Queues"),
    ("usage", "Usage"),
];

/// The parameters that any page may have.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    pub namespace: String,
    /// The text to search for.
    q: String,
    only_problems: bool,
    page: usize,
    /// Where a page of dead letters starts.
    token: String,
    days: u8,
}

pub struct Site<'a> {
    pub base: String,
    /// The path after the base.
    pub here: &'a str,
    pub is_operator: bool,
}

/// The part of a page that takes no request, and so is there even when the cluster is not.
#[derive(Default)]
pub struct Frame {
    pub title: String,
    pub namespace: Option<String>,
    /// Tabs and forms, which an update leaves as they are.
    pub controls: Markup,
    /// By default, every two seconds.
    pub refresh_seconds: Option<u32>,
}

pub struct Page<'a> {
    pub frame: Frame,
    pub content: LocalBoxFuture<'a, anyhow::Result<Markup>>,
}

impl Frame {
    fn of(namespace: &str, title: &str, controls: Markup) -> Self {
        Self {
            title: title.into(),
            namespace: Some(namespace.into()),
            controls,
            refresh_seconds: None,
        }
    }

    fn with<'a>(self, content: impl Future<Output = anyhow::Result<Markup>> + 'a) -> Page<'a> {
        Page { frame: self, content: Box::pin(content) }
    }

    pub fn around(&self, site: &Site, content: Markup) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · " @if let Some(name) = &self.namespace { (name) " · " } "Fissile" }
                    base href=(site.base);
                    link rel="icon" href="icon.svg";
                    link rel="stylesheet" href="console.css";
                    script src="console.js" {}
                }
                body {
                    a.skip href={ (site.here) "#main" } { "Skip to the content" }
                    (self.header(site))
                    p #offline .notice.bad role="alert" hidden {
                        "The console has stopped, so this page is out of date. Run "
                        code { "kubectl fissile console" } " again, and open the new URL."
                    }
                    main #main tabindex="-1" {
                        h1 { (self.title) }
                        (self.controls)
                        div #result role="status" {}
                        div #content tabindex="-1" data-refresh=(self.refresh_seconds.unwrap_or(2)) { (content) }
                    }
                }
            }
        }
    }

    fn header(&self, site: &Site) -> Markup {
        let link = |path: &str, label| {
            html! { a href=(path) aria-current=[site.here.starts_with(path).then_some("page")] { (label) } }
        };
        html! {
            header {
                a.brand href="." { img src="icon.svg" alt="" width="20" height="20"; "Fissile" }
                nav aria-label="Sections" {
                    @if site.is_operator { (link("tenants", "Tenants")) }
                    @if let Some(namespace) = &self.namespace {
                        @for (path, label) in SECTIONS { (link(&format!("ns/{namespace}/{path}"), label)) }
                    }
                }
                form action="." {
                    label { "Namespace " input name="namespace" value=[&self.namespace] size="16" required spellcheck="false"; }
                }
                button #theme type="button" { "Dark theme" }
            }
        }
    }
}
