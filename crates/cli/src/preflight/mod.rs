//! `preflight`: reports how a cluster's Fission resources would behave under Fissile. Read-only.

mod crds;
mod install;
mod regexes;
mod resources;

use std::collections::BTreeMap;

use fission_api::{HttpTriggerSpec, Object, Spec};
use kube::{Api, ResourceExt};
use serde::Serialize;

use self::{regexes::RegexTriggers, resources::Preflight};
use crate::{
    Outcome,
    cluster::{Cluster, status_of, visit},
    output::{self, Format, Table},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Stops,
    Differs,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Item {
    verdict: Verdict,
    namespace: String,
    kind: &'static str,
    name: String,
    cause: String,
}

#[derive(Default, Serialize)]
struct Counts {
    works: usize,
    differs: usize,
    stops: usize,
}

#[derive(Default, Serialize)]
struct Report {
    /// The resources that would behave differently or stop working.
    items: Vec<Item>,
    namespaces: BTreeMap<String, Counts>,
    notes: Vec<String>,
}

impl Report {
    fn add(
        &mut self,
        kind: &'static str,
        object: &impl ResourceExt,
        found: Option<(Verdict, String)>,
    ) {
        let namespace = object.namespace().unwrap_or_default();
        let counts = self.namespaces.entry(namespace.clone()).or_default();
        let Some((verdict, cause)) = found else { return counts.works += 1 };
        match verdict {
            Verdict::Stops => counts.stops += 1,
            Verdict::Differs => counts.differs += 1,
        }
        self.items.push(Item { verdict, namespace, kind, name: object.name_any(), cause });
    }

    async fn read<S: Preflight>(&mut self, cluster: &Cluster) -> anyhow::Result<()> {
        visit_kind::<S>(cluster, |one| self.add(S::KIND, &one, resources::evaluate(&one))).await
    }

    async fn read_triggers(&mut self, cluster: &Cluster) -> anyhow::Result<()> {
        let (kind, mut regexes) = (HttpTriggerSpec::KIND, RegexTriggers::default());
        visit_kind(cluster, |trigger| {
            regexes
                .keep(trigger)
                .inspect(|plain| self.add(kind, plain, resources::evaluate(plain)));
        })
        .await?;
        for (trigger, refusal) in regexes.evaluate() {
            let stops = refusal.map(|cause| (Verdict::Stops, cause));
            self.add(kind, &trigger, stops.or_else(|| resources::evaluate(&trigger)));
        }
        Ok(())
    }

    fn print(&self) -> std::io::Result<()> {
        let counts = self.namespaces.iter().map(|(name, Counts { works, differs, stops })| {
            [name.clone(), works.to_string(), differs.to_string(), stops.to_string()]
        });
        Table::default().print(Some(["NAMESPACE", "WORKS", "DIFFERS", "STOPS"]), counts)?;
        if !self.items.is_empty() {
            let rows = self.items.iter().map(|Item { verdict, namespace, kind, name, cause }| {
                let verdict = if *verdict == Verdict::Stops { "stops" } else { "differs" };
                [verdict, namespace, kind, name, cause].map(str::to_owned)
            });
            output::print("")?;
            Table::default()
                .print(Some(["VERDICT", "NAMESPACE", "KIND", "NAME", "CAUSE"]), rows)?;
        }
        output::print("")?;
        self.notes
            .iter()
            .try_for_each(|note| output::print(&format!("- {}", output::printable(note))))
    }
}

async fn visit_kind<S: Preflight>(
    cluster: &Cluster,
    each: impl FnMut(Object<S>),
) -> anyhow::Result<()> {
    let api = match cluster.named_namespace() {
        Some(namespace) => Api::namespaced(cluster.client.clone(), namespace),
        None => Api::all(cluster.client.clone()),
    };
    if_installed(visit(&api, "", each).await.map(drop))
}

/// A kind whose CRD is missing has no objects.
fn if_installed(listed: anyhow::Result<()>) -> anyhow::Result<()> {
    listed.or_else(|error| if status_of(&error) == Some(404) { Ok(()) } else { Err(error) })
}

pub async fn run(cluster: &Cluster, format: Format) -> anyhow::Result<Outcome> {
    let mut report = Report::default();
    report.read::<fission_api::EnvironmentSpec>(cluster).await?;
    report.read::<fission_api::PackageSpec>(cluster).await?;
    report.read::<fission_api::FunctionSpec>(cluster).await?;
    report.read_triggers(cluster).await?;
    report.read::<fission_api::TimeTriggerSpec>(cluster).await?;
    report.read::<fission_api::MessageQueueTriggerSpec>(cluster).await?;
    report.read::<fission_api::WatchTriggerSpec>(cluster).await?;
    report.read::<fission_api::CanarySpec>(cluster).await?;
    report.read::<fission_api::VersionSpec>(cluster).await?;
    report.read::<fission_api::AliasSpec>(cluster).await?;
    report.read::<fission_api::RoutePolicySpec>(cluster).await?;
    report.items.sort();
    report.notes = install::notes(cluster).await?;
    match format {
        Format::Json => output::print_json(&report)?,
        Format::Table => report.print()?,
    }
    let stops = report.items.iter().any(|item| item.verdict == Verdict::Stops);
    Ok(if stops { Outcome::Fault } else { Outcome::Success })
}
