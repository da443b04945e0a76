//! The Packages that are built from source, and their logs.

use anyhow::Context;
use fission_api::{BuildStatus, Function, Package, conditions::READY};
use kube::ResourceExt;
use maud::{Markup, html};

use super::{
    Frame, Page, Query,
    widgets::{Tone, badge, empty, function_link, no_match, table, time},
};
use crate::{console::tenant::Tenant, logs};

const MAX_RUNNING_LINES: i64 = 2000;

pub fn list<'a>(tenant: &'a Tenant, query: &'a Query) -> Page<'a> {
    let (namespace, search) = (tenant.name(), query.search_box("Search Packages", true));
    Frame::of(namespace, "Builds", search).with(async move {
        let packages = tenant.caches.packages.get(&tenant.cluster).await?;
        let functions = tenant.caches.functions.get(&tenant.cluster).await?;
        let mut built = Vec::from_iter(packages.iter().filter(|it| it.spec.as_ref().is_ok_and(|spec| !spec.source.is_empty())));
        if built.is_empty() {
            return Ok(empty("Nothing here is built.", html! {
                "A Package is built when it has source, and its Environment has a builder. Other code runs as it is."
            }));
        }
        let (matches, has_failed) = (query.matcher(), |it: &Package| it.status.build_status == Some(BuildStatus::Failed));
        built.retain(|it| matches(&it.name_any()) && (!query.only_problems || has_failed(it)));
        let (shown, pages) = query.paginate(&format!("ns/{namespace}/builds"), &built);
        let rows = html! { @for package in shown { (row(namespace, package, &functions)) } };
        Ok(html! {
            @if built.is_empty() { (no_match()) } @else {
                (table("Builds", &["Package", "State", "Since", "Functions"], rows)) (pages)
            }
        })
    })
}

fn row(namespace: &str, package: &Package, functions: &[Function]) -> Markup {
    let name = package.name_any();
    let users = functions
        .iter()
        .filter(|it| it.spec.as_ref().is_ok_and(|spec| spec.package_name() == name));
    html! {
        tr id={ "package-" (name) } {
            th scope="row" { a href={ "ns/" (namespace) "/builds/" (name) } { (name) } }
            td.wide { (state(package)) }
            td.short { @if let Some(ready) = package.status.condition(READY) { (time(ready.last_transition_time.0)) } }
            td { @for function in users { div { (function_link(namespace, &function.name_any())) } } }
        }
    }
}

fn state(package: &Package) -> Markup {
    let (tone, word) = match package.status.build_status {
        Some(BuildStatus::Succeeded) => (Tone::Good, "Succeeded"),
        Some(BuildStatus::Failed) => (Tone::Bad, "Failed"),
        Some(BuildStatus::Running) => (Tone::Warn, "Running"),
        Some(BuildStatus::None) => (Tone::Plain, "Not built"),
        Some(BuildStatus::Pending) | None => (Tone::Plain, "Pending"),
    };
    let cause = package.status.condition(READY).filter(|ready| ready.status != "True");
    html! { (badge(tone, word)) @if let Some(cause) = cause { " " (cause.message) } }
}

pub fn one<'a>(tenant: &'a Tenant, name: &'a str) -> Page<'a> {
    Frame::of(tenant.name(), &format!("Build of {name}"), html! {}).with(async move {
        let packages = tenant.caches.packages.get(&tenant.cluster).await?;
        let package = packages.iter().find(|it| it.name_any() == name);
        let package = package.with_context(|| format!("there is no Package {name}"))?;
        let log = logs::log_so_far(&tenant.cluster, name, MAX_RUNNING_LINES).await?;
        Ok(html! {
            p { (state(package)) }
            @if log.is_empty() { (empty("There is no log yet.", html! { "The output of the build command appears here." })) }
            @else { div.log #log tabindex="0" role="log" aria-label="Build log" { div { (log) } } }
        })
    })
}
