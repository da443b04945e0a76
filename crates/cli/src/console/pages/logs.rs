//! The last lines of a function's pods, and of those that have gone.

use maud::{Markup, html};

use super::{
    Query,
    widgets::{Tone, empty, notice},
};
use crate::{console::tenant::Tenant, logs};

/// These are read again at each update.
const MAX_PODS: usize = 10;
const MAX_LINES: u16 = 500;
const MAX_LINE_BYTES: usize = 4096;

pub async fn content(tenant: &Tenant, name: &str, query: &Query) -> anyhow::Result<Markup> {
    let pods = logs::newest_of(&tenant.caches.pods.get(&tenant.cluster).await?, name, MAX_PODS);
    let kept = logs::KeptEntry::all_of(&tenant.cluster, &tenant.viewer, name).await;
    let lines =
        logs::recent(&tenant.cluster, &pods, kept.as_deref().unwrap_or_default(), MAX_LINES.into());
    let (mut lines, matches) = (lines.await?, query.matcher());
    let has_lines = !lines.is_empty();
    if !has_lines {
        tenant.function(name).await?;
    }
    lines.retain(|line| matches(&line.message));
    let lines = &lines[lines.len().saturating_sub(MAX_LINES.into())..];
    Ok(html! {
        div { @if let Err(error) = kept { (notice(Tone::Warn, html! { "The logs of earlier pods are missing: " (error) })) } }
        @if !has_lines {
            (empty("There are no lines yet.", html! { "What the function prints appears here, and stays for an hour after its pod has gone." }))
        } @else if lines.is_empty() {
            (empty("No recent line matches.", html! { "Change or clear the search." }))
        } @else {
            div.log #log tabindex="0" role="log" aria-label="Log" { div {
                @for line in lines {
                    div id={ (line.short_pod()) "-" (line.time.as_nanosecond()) } {
                        time.dim datetime=(line.time) { (line.time.strftime("%T%.3f")) } " "
                        span.dim title=(line.pod) { (line.short_pod()) } " "
                        (line.message[..line.message.floor_char_boundary(MAX_LINE_BYTES)])
                    }
                }
            } }
        }
        p.dim {
            "These are the last " (MAX_LINES) " lines of up to " (MAX_PODS) " pods, with times in UTC. For more, run "
            code { "kubectl fissile logs -n " (tenant.name()) " " (name) } "."
        }
    })
}
