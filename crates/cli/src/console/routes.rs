//! Which page, file or action a path names.

use std::time::Duration;

use anyhow::Context;
use http::{HeaderValue, Method, StatusCode, header::LOCATION, request::Parts};
use maud::Markup;
use ns_lifecycle::NamespaceName;
use tokio::time::timeout;

use super::{
    Console, actions,
    pages::{self, Page, Query, Site, function::Tab, widgets},
    server::{Answer, answer},
    tenant::Tenant,
};
use crate::cluster::is_name;

const PAGE_TIMEOUT: Duration = Duration::from_secs(20);
const HTML: &str = "text/html; charset=utf-8";
const FILES: [(&str, &str, &str); 3] = [
    ("console.css", "text/css", include_str!("assets/console.css")),
    ("console.js", "text/javascript", include_str!("assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub async fn respond(console: &Console, head: &Parts, path: &str, form: &[u8]) -> Answer {
    if let Some((_, content_type, text)) = FILES.into_iter().find(|(name, ..)| *name == path) {
        return answer(StatusCode::OK, content_type, text);
    }
    let segments = Vec::from_iter(path.split_terminator('/'));
    if head.method == Method::POST {
        return match act(console, &segments, form).await {
            Ok(result) => answer(StatusCode::OK, HTML, result.0),
            Err(error) => answer(StatusCode::BAD_REQUEST, HTML, widgets::failure(&error).0),
        };
    }
    let query: Query =
        serde_urlencoded::from_str(head.uri.query().unwrap_or_default()).unwrap_or_default();
    let (cluster, base) = (&console.cluster, console.guard.base());
    let is_operator = timeout(PAGE_TIMEOUT, console.tenant_list.is_operator(cluster)).await;
    let site = Site { base, here: path, is_operator: is_operator.unwrap_or(false) };
    let typed = query.namespace.trim().to_ascii_lowercase();
    let namespace = match segments[..] {
        [] if typed.is_empty() && site.is_operator && cluster.named_namespace().is_none() => {
            return redirect(&site, "tenants");
        }
        [] if typed.is_empty() => cluster.namespace(),
        [] => &typed,
        ["tenants"] => return show(&site, pages::tenants::list(console, &query)).await,
        ["tenants", name] if is_name(name) => {
            return show(&site, pages::tenants::one(console, name)).await;
        }
        ["ns", namespace, ..] => namespace,
        _ => return not_found(&site, "There is no such page."),
    };
    let tenant = match namespace.parse::<NamespaceName>() {
        Ok(namespace) => console.tenant(namespace),
        Err(error) => return not_found(&site, &format!("That is no namespace: {error}.")),
    };
    match segments.get(2..).unwrap_or_default() {
        [] => redirect(&site, &format!("ns/{namespace}/functions")),
        rest => match tenant_page(&tenant, rest, &query) {
            Some(page) => show(&site, page).await,
            None => not_found(&site, "There is no such page."),
        },
    }
}

fn tenant_page<'a>(tenant: &'a Tenant, path: &[&'a str], query: &'a Query) -> Option<Page<'a>> {
    path.iter().all(|segment| is_name(segment)).then_some(())?;
    Some(match *path {
        ["functions"] => pages::functions::page(tenant, query),
        ["functions", name] => pages::function::page(tenant, name, Tab::Overview, query),
        ["functions", name, tab] => pages::function::page(tenant, name, Tab::of(tab)?, query),
        ["triggers"] => pages::triggers::page(tenant, query),
        ["builds"] => pages::builds::list(tenant, query),
        ["builds", name] => pages::builds::one(tenant, name),
        ["queues"] => pages::queues::page(tenant, query),
        ["queues", id] => pages::queues::call(tenant, id),
        ["usage"] => pages::usage::page(tenant, query),
        _ => return None,
    })
}

async fn act(console: &Console, path: &[&str], form: &[u8]) -> anyhow::Result<Markup> {
    let ["ns", namespace, rest @ ..] = path else { anyhow::bail!("there is no such action") };
    let tenant = console.tenant(namespace.parse()?);
    match *rest {
        ["functions", name, "call"] => {
            actions::call(&tenant, name, serde_urlencoded::from_bytes(form)?).await
        }
        ["rollback"] => actions::roll_back(&tenant, serde_urlencoded::from_bytes(form)?).await,
        ["queues", verb @ ("redrive" | "purge")] => {
            actions::change_dead_letters(&tenant, verb, serde_urlencoded::from_bytes(form)?).await
        }
        _ => anyhow::bail!("there is no such action"),
    }
}

async fn show(site: &Site<'_>, Page { frame, content }: Page<'_>) -> Answer {
    let content = timeout(PAGE_TIMEOUT, content).await.context("the cluster does not answer");
    let (status, content) = match content.flatten() {
        Ok(content) => (StatusCode::OK, content),
        Err(error) => (StatusCode::BAD_GATEWAY, widgets::failure(&error)),
    };
    answer(status, HTML, frame.around(site, content).0)
}

fn not_found(site: &Site, message: &str) -> Answer {
    let frame = pages::Frame { title: "Not found".into(), ..Default::default() };
    let content = widgets::empty(message, maud::html! { a href="." { "Go to the first page." } });
    answer(StatusCode::NOT_FOUND, HTML, frame.around(site, content).0)
}

fn redirect(site: &Site, path: &str) -> Answer {
    let mut answer = answer(StatusCode::SEE_OTHER, HTML, "");
    let location = HeaderValue::try_from(format!("{}{path}", site.base));
    answer.headers_mut().extend(location.map(|value| (LOCATION, value)));
    answer
}
