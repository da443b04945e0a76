//! An operator's pages: all tenants, and one tenant as each replica sees it.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rpc::v1::{Replica, Role};

use super::{
    Frame, Page, Query,
    widgets::{Tone, badge, bytes, count, counted, empty, no_match, notice, table, tiles},
};
use crate::{
    console::Console,
    tenants::{COMPONENTS, Row, StoredBytes, phase_name},
};

const HEADINGS: [&str; 6] =
    ["Tenant", "Executor", "Router", "Buildermgr", "Eventing", "Last error and limits"];

pub fn list<'a>(console: &'a Console, query: &'a Query) -> Page<'a> {
    let controls = query.search_box("Search names, phases and errors", true);
    Frame { title: "Tenants".into(), controls, ..Frame::default() }.with(async move {
        let rows = console.tenant_list.rows().await;
        Ok(html! {
            div { @if let Some(error) = &rows.error {
                (notice(Tone::Bad, html! { strong { "The list is not updating: " } (error) }))
            } }
            @match &rows.by_name {
                Some(all) => (search(all, query)),
                None if rows.error.is_none() => (empty("Loading the tenants…", html! {})),
                None => {}
            }
        })
    })
}

fn tone_of(phase: &str) -> Tone {
    match phase {
        "Active" => Tone::Good,
        "Off" | "Removed" | "NotATenant" => Tone::Plain,
        "Discovered" | "Registering" | "Deregistering" => Tone::Warn,
        _ => Tone::Bad,
    }
}

fn has_problem(row: &Row) -> bool {
    row.suspended
        || !row.last_error.is_empty()
        || !row.limits_reached.is_empty()
        || row.phases.values().any(|phase| matches!(tone_of(phase), Tone::Warn | Tone::Bad))
}

fn search(all: &BTreeMap<String, Row>, query: &Query) -> Markup {
    if all.is_empty() {
        return empty(
            "There are no tenants yet.",
            html! {
                "Make a namespace one: " code { "kubectl label namespace NAME fission.io/managed=true" }
            },
        );
    }
    let matches = query.matcher();
    let is_found = |row: &&Row| {
        (!query.only_problems || has_problem(row))
            && (matches(&row.namespace)
                || matches(&row.last_error)
                || row.phases.values().any(|it| matches(it)))
    };
    let found = Vec::from_iter(all.values().filter(is_found));
    let (shown, pages) = query.paginate("tenants", &found);
    let problems = all.values().filter(|row| has_problem(row)).count() as u64;
    html! {
        h2 {
            (counted(all.len() as u64, "tenant")) " "
            @if problems > 0 { (badge(Tone::Bad, count(problems) + " with a problem")) }
        }
        @if found.is_empty() { (no_match()) } @else {
            (table("Tenants", &HEADINGS, html! { @for row in shown {
                tr id={ "tenant-" (row.namespace) } {
                    th scope="row" { a href={ "tenants/" (row.namespace) } { (row.namespace) } }
                    @for phase in COMPONENTS.map(|it| row.phases[it]) { td { (badge(tone_of(phase), phase)) } }
                    td.wide { (restrictions(row)) (row.last_error) }
                }
            } }))
            (pages)
        }
    }
}

fn restrictions(row: &Row) -> Markup {
    html! {
        @if row.suspended { (badge(Tone::Warn, "Suspended")) " " }
        @for limit in &row.limits_reached { (badge(Tone::Warn, format_args!("{limit} reached"))) " " }
    }
}

pub fn one<'a>(console: &'a Console, name: &'a str) -> Page<'a> {
    Frame::of(name, &format!("Tenant {name}"), html! {}).with(async move {
        let tenant = console.tenant_list.get(&console.cluster, name).await?;
        let replicas = html! { @for one in &tenant.replicas { (replica(one)) } };
        let row = Row::of(tenant, &StoredBytes::default());
        let usage = Vec::from_iter(row.usage.iter().map(|(name, usage)| {
            let unit = if name.ends_with("Bytes") { bytes } else { count };
            let limit = usage.limit.map(|limit| format!(" of {}", unit(limit)));
            (&**name, unit(usage.used) + &limit.unwrap_or_default())
        }));
        Ok(html! {
            p { (restrictions(&row)) }
            (table("Replicas", &["Component", "Pod", "Role", "Phase", "Last error"], replicas))
            h2 { "Usage" }
            (tiles(&usage))
        })
    })
}

fn replica(replica: &Replica) -> Markup {
    let phase = phase_name(replica.phase());
    html! {
        tr id=(replica.pod) {
            th scope="row" { (replica.component) }
            td.short { (replica.pod) }
            td { @match replica.role() { Role::Leader => "Leader", Role::Standby => "Standby", Role::Unspecified => {} } }
            td { (badge(tone_of(phase), phase)) }
            td.wide {
                (replica.last_error)
                @for setting in &replica.rejected_settings { div { "Rejected setting " (setting) } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rpc::v1::{Phase, Tenant};

    use super::*;

    #[test]
    fn a_page_of_ten_thousand_tenants_is_small_and_a_search_reaches_them_all() {
        let tenant = |index: usize| {
            let replicas = COMPONENTS.map(|component| Replica {
                component: component.into(),
                role: Role::Leader.into(),
                phase: Phase::Active.into(),
                last_error: if index == 7777 { "<b>Quota".into() } else { String::new() },
                ..Replica::default()
            });
            let tenant = Tenant { namespace: format!("t-{index}"), replicas: replicas.into() };
            (tenant.namespace.clone(), Row::of(tenant, &StoredBytes::default()))
        };
        let all = BTreeMap::from_iter((0..10_000).map(tenant));
        let page = |q: &str, only_problems| {
            search(&all, &Query { q: q.into(), only_problems, ..Query::default() }).0
        };
        let rows = |page: String| page.matches("<tr id=").count();
        assert!(page("", false).contains("1 to 100 of 10,000"));
        assert_eq!(
            [page("", false), page(" T-999", false), page("quota", false), page("", true)]
                .map(rows),
            [100, 11, 1, 1]
        );
        assert!(page("", true).contains("executor: &lt;b&gt;Quota"));
    }
}
