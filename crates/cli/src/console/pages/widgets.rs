//! The pieces that several pages share.

use std::fmt::Display;

use fission_api::{Object, Spec, conditions::READY};
use jiff::Timestamp;
use maud::{Markup, html};
use ns_lifecycle::describe_error;

use super::Query;
use crate::{cluster::status_of, events::client::segment};

pub const PAGE_SIZE: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Good,
    Warn,
    Bad,
    Plain,
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
            Self::Plain => "plain",
        }
    }
}

pub fn badge(tone: Tone, text: impl Display) -> Markup {
    html! { span.badge.(tone.class()) { (text) } }
}

pub fn notice(tone: Tone, content: Markup) -> Markup {
    html! { div.notice.(tone.class()) { (content) } }
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { p { strong { (title) } } p { (advice) } } }
}

pub fn failure(error: &anyhow::Error) -> Markup {
    let advice = match status_of(error) {
        Some(401) => {
            Some("The cluster no longer accepts your login. Log in again, and restart the console.")
        }
        Some(403) => Some(
            "Check the namespace at the top of the page. To read it takes the role fissile-tenant-view, and to change it takes fissile-tenant-edit.",
        ),
        _ => None,
    };
    html! {
        div.notice.bad role="alert" {
            p { strong { "Error: " } (describe_error(&**error)) }
            @if let Some(advice) = advice { p { (advice) } }
        }
    }
}

/// A part of a page, whose failure leaves the other parts in place.
pub fn or_failure(part: anyhow::Result<Markup>) -> Markup {
    part.unwrap_or_else(|error| failure(&error))
}

/// A heading that starts with `#` is that of a column of numbers.
pub fn table(label: &str, headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scrolls {
            table aria-label=(label) {
                thead { tr { @for heading in headings {
                    th.number[heading.starts_with('#')] scope="col" { (heading.trim_start_matches('#')) }
                } } }
                tbody { (rows) }
            }
        }
    }
}

pub fn tiles(tiles: &[(&str, String)]) -> Markup {
    html! { dl.tiles { @for (name, value) in tiles { div.card { dt { (name) } dd { (value) } } } } }
}

/// The state of an object's condition `Ready`, with the cause if it is not.
pub fn readiness<S: Spec>(object: &Object<S>) -> Markup {
    html! {
        @match object.status.condition(READY) {
            None => (badge(Tone::Warn, "Not seen yet")),
            Some(ready) if ready.status == "True" => (badge(Tone::Good, "Ready")),
            Some(ready) => { (badge(Tone::Bad, &ready.reason)) " " (ready.message) },
        }
        @if !object.unknown_fields.is_empty() {
            " " (badge(Tone::Warn, "Unknown fields")) " " (object.unknown_fields.join(", "))
        }
    }
}

pub fn function_link(namespace: &str, name: &str) -> Markup {
    html! { a href={ "ns/" (namespace) "/functions/" (segment(model::split_qualifier(name).0)) } { (name) } }
}

pub fn call_link(namespace: &str, id: &str) -> Markup {
    let hex = id.rsplit('/').next().unwrap_or_default();
    html! { a href={ "ns/" (namespace) "/queues/" (segment(hex)) } { code { (hex) } } }
}

/// A button that posts `fields` to `path`.
pub struct Action<'a> {
    pub label: &'a str,
    pub path: String,
    pub fields: &'a [(&'a str, &'a str)],
    /// What the user must first agree to.
    pub question: Option<String>,
}

impl Action<'_> {
    pub fn button(&self, may_edit: bool) -> Markup {
        html! {
            form.inline method="post" action=(self.path) data-confirm=[&self.question] {
                @for (name, value) in self.fields { input type="hidden" name=(name) value=(value); }
                button disabled[!may_edit] { (self.label) }
            }
        }
    }
}

pub fn read_only_note(may_edit: bool) -> Markup {
    html! { @if !may_edit { p.dim #read-only { "You may only read this namespace. Changes and calls take the role " code { "fissile-tenant-edit" } "." } } }
}

impl Query {
    pub fn search_box(&self, label: &str, offers_problems: bool) -> Markup {
        html! {
            form.search role="search" {
                input type="search" name="q" value=(self.q) aria-label=(label) placeholder={ (label) " (press /)" } spellcheck="false";
                @if offers_problems {
                    label { input type="checkbox" name="only_problems" value="true" checked[self.only_problems]; " Only problems" }
                }
            }
        }
    }

    /// Whether a text contains what is searched for, in any letter case.
    pub fn matcher(&self) -> impl Fn(&str) -> bool + use<> {
        let wanted = self.q.trim().to_lowercase();
        move |text| wanted.is_empty() || text.to_lowercase().contains(&wanted)
    }

    /// The rows of the page that is asked for, and the links to its neighbours.
    pub fn paginate<'a, T>(&self, path: &str, rows: &'a [T]) -> (&'a [T], Markup) {
        let page = self.page.min(rows.len().saturating_sub(1) / PAGE_SIZE);
        let (start, end) = (page * PAGE_SIZE, rows.len().min((page + 1) * PAGE_SIZE));
        let link = |page: usize| {
            format!(
                "{path}?q={}&only_problems={}&page={page}",
                segment(&self.q),
                self.only_problems
            )
        };
        let links = html! {
            @if rows.len() > PAGE_SIZE {
                nav.pages aria-label="Pages" {
                    @if page > 0 { a href=(link(page - 1)) { "Previous" } }
                    span.dim { (count(start as u64 + 1)) " to " (count(end as u64)) " of " (count(rows.len() as u64)) }
                    @if end < rows.len() { a href=(link(page + 1)) { "Next" } }
                }
            }
        };
        (&rows[start..end], links)
    }
}

pub fn no_match() -> Markup {
    empty("Nothing matches.", html! { "Change or clear the search." })
}

pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn bytes(number: u64) -> String {
    indicatif::BinaryBytes(number).to_string()
}

/// With about three digits.
pub fn decimal(number: f64) -> String {
    match number {
        100.0.. => count(number.round() as u64),
        10.0.. => ((number * 10.0).round() / 10.0).to_string(),
        _ => ((number * 100.0).round() / 100.0).to_string(),
    }
}

pub fn seconds(seconds: f64) -> String {
    match seconds {
        7200.0.. => decimal(seconds / 3600.0) + " h",
        120.0.. => decimal(seconds / 60.0) + " min",
        1.0.. => decimal(seconds) + " s",
        _ => decimal(seconds * 1000.0) + " ms",
    }
}

/// A time in RFC 3339, shown in UTC.
pub fn time(text: impl Display) -> Markup {
    let parsed = text.to_string().parse::<Timestamp>();
    html! { @if let Ok(time) = parsed { time datetime=(time) { (time.strftime("%F %T UTC")) } } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_cover_every_row_once_and_one_past_the_end_is_the_last() {
        let rows = Vec::from_iter(0..250);
        let page = |page| Query { page, ..Query::default() }.paginate("", &rows).0;
        assert_eq!([page(0), page(1), page(2)].concat(), rows);
        assert_eq!(page(usize::MAX), page(2));
        assert!(Query::default().paginate::<u8>("", &[]).0.is_empty());
    }

    #[test]
    fn times_have_a_fitting_unit() {
        let shown = [0.0, 0.00123, 0.25, 12.34, 600.0, 1e7].map(seconds);
        assert_eq!(shown, ["0 ms", "1.23 ms", "250 ms", "12.3 s", "10 min", "2,778 h"]);
    }
}
