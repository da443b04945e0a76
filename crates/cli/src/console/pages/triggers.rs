//! Everything that calls a tenant's functions, and the policies that protect its routes.

use fission_api::{
    DEFAULT_POLICY, Function, FunctionRef, HttpTrigger, Object, RoutePolicySpec, Spec, TimeTrigger,
    TriggerPath,
    conditions::{LAST_RUN_SUCCEEDED, TOOL_EXPOSED},
};
use jiff::Timestamp;
use kube::ResourceExt;
use maud::{Markup, html};
use time_trigger::TimerSpec;

use super::{
    Frame, Page, Query,
    widgets::{
        PAGE_SIZE, Tone, badge, count, counted, empty, function_link, no_match, readiness, table,
        time,
    },
};
use crate::{console::tenant::Tenant, why::Facts};

pub fn page<'a>(tenant: &'a Tenant, query: &'a Query) -> Page<'a> {
    let search = query.search_box("Search triggers", false);
    Frame::of(tenant.name(), "Triggers", search).with(content(tenant, query))
}

async fn content(tenant: &Tenant, query: &Query) -> anyhow::Result<Markup> {
    let (facts, namespace) = (tenant.facts().await?, tenant.name());
    let functions = tenant.caches.functions.get(&tenant.cluster).await?;
    let tools =
        functions.iter().filter(|it| it.spec.as_ref().is_ok_and(|spec| spec.tool.is_some()));
    let calls = |reference| html! { td { (targets(namespace, reference)) } };
    let sections = [
        section(
            query,
            "HTTP routes",
            &["Route", "Function", "Policy"],
            &facts.triggers,
            readiness,
            |trigger, spec| {
                let (path, rest) = match spec.path() {
                    TriggerPath::Exact(path) => (path, ""),
                    TriggerPath::Prefix(path) => (path, " and below"),
                };
                let methods =
                    Vec::from_iter(spec.methods().iter().map(|it| it.as_str())).join(", ");
                html! {
                    td { (methods) " " code { (spec.host) (path) } span.dim { (rest) } }
                    (calls(&spec.function_ref))
                    td { (policy_of(trigger, &facts)) }
                }
            },
        ),
        section(
            query,
            "Timers",
            &["Schedule", "Function", "Next run", "Last run"],
            &facts.timers,
            readiness,
            |timer, spec| {
                html! {
                    td { code { (spec.cron) } }
                    (calls(&spec.function_ref))
                    (runs(timer))
                }
            },
        ),
        section(
            query,
            "Message queues",
            &["Topic", "Broker", "Function"],
            &facts.topic_readers,
            readiness,
            |_, spec| {
                html! {
                    td { code { (spec.topic) } }
                    td { @if spec.is_statestore() { "built in" } @else { (spec.message_queue_type) } }
                    (calls(&spec.function_ref))
                }
            },
        ),
        section(
            query,
            "Kubernetes watches",
            &["Kind", "Labels", "Function"],
            &facts.watches,
            readiness,
            |_, spec| {
                html! {
                    td { (spec.type_) }
                    td { @for (key, value) in &spec.label_selector { code { (key) "=" (value) } " " } }
                    (calls(&spec.function_ref))
                }
            },
        ),
        section(query, "MCP tools", &["Tool", "Description"], tools, exposure, |function, spec| {
            html! {
                @if let Some(tool) = &spec.tool {
                    td { @if tool.tool_name.is_empty() { (function.name_any()) } @else { (tool.tool_name) } }
                    td { (tool.description) }
                }
            }
        }),
        section(
            query,
            "Route policies",
            &["Checks"],
            &facts.policies,
            readiness,
            |_, spec| html! { td { (checks(spec)) } },
        ),
    ];
    Ok(html! {
        @for section in sections.iter().flatten() { (section) }
        @if sections.iter().all(Option::is_none) {
            @if query.q.is_empty() {
                (empty("This namespace has no triggers yet.", html! {
                    "Give a function a route or a timer with " code { "kubectl fissile deploy NAME --route /path" } " or " code { "--schedule @hourly" } "."
                }))
            } @else { (no_match()) }
        }
    })
}

/// A table of one kind, if any object of it matches. `cells` gives a cell for each of `headings`.
fn section<'a, S: Spec>(
    query: &Query,
    title: &str,
    headings: &[&str],
    objects: impl IntoIterator<Item = &'a Object<S>>,
    state: fn(&Object<S>) -> Markup,
    cells: impl Fn(&'a Object<S>, &'a S) -> Markup,
) -> Option<Markup> {
    let matches = query.matcher();
    let is_found = |object: &&'a Object<S>| {
        matches(&object.name_any())
            || object.spec.as_ref().is_ok_and(|spec| matches(&text_of(&cells(object, spec))))
    };
    let found = Vec::from_iter(objects.into_iter().filter(is_found));
    let rows = html! {
        @for object in found.iter().take(PAGE_SIZE) {
            tr id={ (S::PLURAL) "-" (object.name_any()) } {
                th scope="row" { (object.name_any()) }
                @match &object.spec {
                    Ok(spec) => (cells(object, spec)),
                    Err(invalid) => { td colspan=(headings.len()) { (invalid) } },
                }
                td { (state(object)) }
            }
        }
    };
    (!found.is_empty()).then(|| html! {
        section id=(S::PLURAL) {
            h2 { (title) }
            (table(title, &[&["Name"], headings, &["State"]].concat(), rows))
            @if found.len() > PAGE_SIZE { p.dim { "These are the first " (PAGE_SIZE) " of " (count(found.len() as u64)) ". Search to find the others." } }
        }
    })
}

/// All other `<` and `>` are escaped, so these are the ends of tags.
fn text_of(markup: &Markup) -> String {
    markup.0.split('<').filter_map(|part| Some(part.split_once('>')?.1)).collect()
}

pub fn targets(namespace: &str, reference: &FunctionRef) -> Markup {
    let targets = reference.targets();
    html! {
        @for (name, weight) in &targets {
            div {
                (function_link(namespace, name))
                @for qualifier in [&reference.alias, &reference.version].into_iter().filter(|it| !it.is_empty()) { ":" (qualifier) }
                @if targets.len() > 1 { span.dim { " weight " (weight) } }
            }
        }
    }
}

fn policy_of(trigger: &HttpTrigger, facts: &Facts) -> Markup {
    let default = facts.policies.iter().map(ResourceExt::name_any).find(|it| it == DEFAULT_POLICY);
    let policy = workload::named_policy(&trigger.metadata).or(default);
    html! { @if let Some(name) = policy { (name) } @else { span.dim { "none" } } }
}

fn runs(timer: &TimeTrigger) -> Markup {
    let spec = timer.spec.as_ref().ok().and_then(|spec| TimerSpec::of(spec, &timer.metadata).ok());
    html! {
        td.short { @if let Some(next) = spec.as_ref().and_then(|it| it.cron.next(Timestamp::now())) { (time(next)) } }
        td { @match timer.status.condition(LAST_RUN_SUCCEEDED) {
            _ if spec.is_some_and(|it| it.is_durable) => span.dim { "failures become dead letters" },
            None => span.dim { "none yet" },
            Some(last) if last.status == "True" => (badge(Tone::Good, "Succeeded")),
            Some(last) => { (badge(Tone::Bad, "Failed")) " " (last.message) },
        } }
    }
}

fn exposure(function: &Function) -> Markup {
    html! { @match function.status.condition(TOOL_EXPOSED) {
        None => (badge(Tone::Warn, "Not seen yet")),
        Some(exposed) if exposed.status == "True" => (badge(Tone::Good, "Exposed")),
        Some(exposed) => { (badge(Tone::Warn, &exposed.reason)) " " (exposed.message) },
    } }
}

fn checks(spec: &RoutePolicySpec) -> String {
    let RoutePolicySpec { api_keys, jwt, allowed_addresses, rate_limit, max_body_bytes } = spec;
    let checks = [
        api_keys.as_ref().map(|keys| counted(keys.len() as u64, "API key")),
        jwt.as_ref().map(|jwt| format!("tokens of {}", jwt.issuer)),
        allowed_addresses.as_ref().map(|_| "addresses".to_owned()),
        rate_limit.as_ref().map(|it| format!("{} calls a second", it.requests_per_second)),
        max_body_bytes.as_ref().map(|_| "body size".to_owned()),
    ];
    let checks = Vec::from_iter(checks.into_iter().flatten());
    if checks.is_empty() { "none".to_owned() } else { checks.join(", ") }
}
