//! `why` with no name: checks every Function of a namespace, and the resources that none leads to.

use anyhow::Context;
use fission_api::{Environment, Function, Object, Package, Spec, conditions::READY};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use super::{
    chain::{self, Link, State, Verdict, broken},
    facts::{Facts, Kind, list_if_any, title},
    mistakes,
};
use crate::{
    Outcome,
    cluster::{Cluster, list},
    output::{self, Format, Table, printable},
};

const MAX_CONCURRENT_FUNCTIONS: usize = 8;

#[derive(Serialize)]
struct Row {
    resource: String,
    #[serde(flatten)]
    link: Link,
}

pub async fn run(cluster: &Cluster, format: Format) -> anyhow::Result<Outcome> {
    let all = Facts::of_namespace(cluster).await?;
    let functions = list(&Function::api(cluster), "").await.context("cannot list Functions")?;
    let all = all.with_dangling(&functions);
    let tenant = chain::tenant_link(&all);
    let is_served = tenant.state != State::Broken;
    let mut rows = vec![Row { resource: format!("Namespace {}", all.tenant), link: tenant }];
    // In a namespace that is not served, every resource would only repeat that.
    if is_served {
        let checks = functions.iter().map(|it| check_function(cluster, &all, it, &functions));
        let checks = stream::iter(checks).buffered(MAX_CONCURRENT_FUNCTIONS);
        rows.extend(checks.try_collect::<Vec<_>>().await?);
        let environments: Vec<Environment> = list_if_any(cluster).await?;
        let packages: Vec<Package> = list_if_any(cluster).await?;
        let others = [
            faults("environment", &environments, &all),
            faults("package", &packages, &all),
            faults("trigger", &all.triggers, &all),
            faults("trigger", &all.timers, &all),
            faults("trigger", &all.topic_readers, &all),
            faults("trigger", &all.watches, &all),
            faults("policy", &all.policies, &all),
            faults("alias", &all.aliases, &all),
        ];
        rows.extend(others.into_iter().flatten());
    }
    let first = rows.iter().find(|row| row.link.state == State::Broken);
    if format == Format::Json {
        output::print_json(
            &json!({ "namespace": all.tenant, "broken": first, "resources": rows }),
        )?;
    } else {
        let cells = rows.iter().map(|Row { resource, link }| {
            [resource, link.state.word(), &link.detail].map(str::to_owned)
        });
        Table::default().print(Some(["RESOURCE", "STATE", "DETAIL"]), cells)?;
        output::print(&match first {
            Some(Row { resource, link }) => format!(
                "\nFirst fault: {} ({})\nFix: {}",
                printable(resource),
                printable(&link.reason),
                printable(&link.fix)
            ),
            None => "\nNothing is broken.".to_owned(),
        })?;
    }
    Ok(if first.is_some() { Outcome::Fault } else { Outcome::Success })
}

async fn check_function(
    cluster: &Cluster,
    all: &Facts,
    function: &Function,
    functions: &[Function],
) -> anyhow::Result<Row> {
    let facts = all.narrow(&function.name_any(), Some(function.clone()), functions);
    let link = chain::headline(&facts.read_references(cluster).await?);
    Ok(Row { resource: title(function), link })
}

/// A row for each object that is not ready, or has an unknown field.
fn faults<S: Spec>(link: &'static str, objects: &[Object<S>], all: &Facts) -> Vec<Row> {
    let fault = |object: &Object<S>| {
        let unready = object.status.condition(READY).filter(|ready| ready.status != "True");
        let verdict: Verdict = match unready {
            Some(ready) => broken(&ready.reason, &ready.message),
            None => mistakes::unknown_fields(object)?,
        };
        let mut link = Link::new(link, verdict, all);
        // The usual fixes speak of one function's Package and Environment.
        if unready.is_some() && ["environment", "package"].contains(&link.link) {
            link.fix = format!(
                "correct what the detail names. For more: kubectl describe -n {} {}.{}/{}",
                all.tenant,
                S::PLURAL,
                S::GROUP,
                object.name_any()
            );
        }
        Some(Row { resource: title(object), link })
    };
    objects.iter().filter_map(fault).collect()
}
