//! A function's rollout, canaries, aliases and versions.

use anyhow::Context;
use fission_api::{
    CanaryConfig, CanaryState, FunctionAlias,
    conditions::{PROGRESSING, ROLLED_OUT, STEP_RECORDED, reasons},
};
use kube::ResourceExt;
use maud::{Markup, html};

use super::widgets::{Action, Tone, badge, empty, read_only_note, readiness, table, time};
use crate::{console::tenant::Tenant, releases::VersionRow, why::Facts};

pub async fn content(tenant: &Tenant, facts: &Facts) -> anyhow::Result<Markup> {
    let Facts { tenant: namespace, name, .. } = facts;
    let function =
        facts.function.as_ref().with_context(|| format!("there is no Function {name}"))?;
    let (versions, may_edit) =
        (VersionRow::all_of(&tenant.cluster, function).await?, tenant.may_edit().await);
    Ok(html! {
        p #rollout {
            @if let Some(rollout) = function.status.condition(ROLLED_OUT) {
                @match (&*rollout.status, &*rollout.reason) {
                    ("True", _) => (badge(Tone::Good, "Rolled out")),
                    (_, reasons::BLOCKED) => (badge(Tone::Bad, reasons::BLOCKED)),
                    (_, reason) => (badge(Tone::Plain, reason)),
                }
                " " (rollout.message)
            }
        }
        div { @for one in &facts.canaries { (canary(one)) } }
        h2 { "Versions" }
        @if versions.is_empty() {
            (empty("This function has no version yet.", html! { "By default, it gets one each time that its changed code has loaded." }))
        } @else {
            (table("Versions", &["Version", "Published", "Code", "State", "Aliases", "Action"], html! {
                @for row in versions.iter().rev() { (version(facts, row, may_edit)) }
            }))
        }
        div { @if !facts.aliases.is_empty() {
            h2 { "Aliases" }
            (table("Aliases", &["Alias", "Points to", "State", "Action"], html! {
                @for one in &facts.aliases { (alias(namespace, one, may_edit)) }
            }))
        } }
        (read_only_note(may_edit))
    })
}

fn version(Facts { tenant, name, .. }: &Facts, row: &VersionRow, may_edit: bool) -> Markup {
    let roll_back = Action {
        label: "Roll back to this",
        path: format!("ns/{tenant}/rollback"),
        fields: &[("name", &format!("function/{name}")), ("to", &row.name)],
        question: Some(format!("Return {name} to the code and the spec of {}?", row.name)),
    };
    html! {
        tr id={ "version-" (row.name) } {
            th scope="row" { (row.name) }
            td.short { (time(&row.published_at)) }
            td { code { (row.short_digest()) } }
            td {
                @if row.current { (badge(Tone::Good, "Current")) " " }
                @if row.fallback { (badge(Tone::Warn, "Serves until the new code loads")) " " }
                @if row.load_failed { (badge(Tone::Bad, "Failed to load")) }
            }
            td { (row.aliases.join(", ")) }
            td { @if !row.current { (roll_back.button(may_edit)) } }
        }
    }
}

fn alias(namespace: &str, alias: &FunctionAlias, may_edit: bool) -> Markup {
    let name = alias.name_any();
    let targets = alias.spec.iter().flat_map(|spec| spec.targets(&alias.status));
    let shares = Vec::from_iter(targets.map(|(version, weight)| format!("{version} ({weight} %)")));
    let roll_back = Action {
        label: "Roll back",
        path: format!("ns/{namespace}/rollback"),
        fields: &[("name", &format!("alias/{name}"))],
        question: Some(format!("Point the alias {name} to its earlier version?")),
    };
    html! {
        tr id={ "alias-" (name) } {
            th scope="row" { (name) }
            td { (shares.join(", ")) }
            td { (readiness(alias)) }
            td { (roll_back.button(may_edit)) }
        }
    }
}

/// The percentage of calls that go to the new side.
fn weight(canary: &CanaryConfig) -> Option<u32> {
    let step = &canary.status.condition(STEP_RECORDED)?.message;
    step.split(' ').find_map(|field| field.strip_prefix("weight="))?.parse().ok()
}

fn canary(canary: &CanaryConfig) -> Markup {
    let (name, progress) = (canary.name_any(), canary.status.condition(PROGRESSING));
    let (tone, weight) = match canary.status.canary_state {
        Some(CanaryState::Succeeded) => (Tone::Good, Some(100)),
        Some(CanaryState::Failed) => (Tone::Bad, Some(0)),
        Some(CanaryState::Aborted) => (Tone::Warn, None),
        _ if progress.is_some_and(|it| it.status != "True") => (Tone::Bad, weight(canary)),
        _ => (Tone::Plain, weight(canary)),
    };
    html! {
        section.card.canary id={ "canary-" (name) } {
            h2 { "Canary " (name) " " (badge(tone, progress.map_or("Not seen yet", |it| &it.reason))) }
            @if let Ok(spec) = &canary.spec {
                @if let Some(weight) = weight {
                    progress max="100" value=(weight) aria-label="Share of calls" {}
                    p { (spec.old_function) " → " (spec.new_function) ": " strong { (weight) " %" } }
                }
                p.dim { "Each step adds " (spec.increment()) " %. It rolls back if more than " (spec.failure_threshold) " % of a step's calls fail." }
            }
            @if let Some(progress) = progress { p { (progress.message) } }
        }
    }
}
