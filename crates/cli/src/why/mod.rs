//! `why`: follows a function from its namespace to its pods, or a URL to its trigger.

mod brokers;
mod chain;
mod facts;
mod fixes;
mod kept_log;
mod mistakes;
mod namespace;
mod policies;
mod releases;
mod timers;
mod url;

use serde_json::json;

use self::kept_log::KeptLog;
use crate::{
    Outcome,
    cluster::Cluster,
    output::{self, Format, Table, printable},
};
pub use chain::{LOST_POD, Link, State, follow, headline, tenant_link};
pub use facts::{Facts, Kind};

#[derive(clap::Args)]
pub struct WhyArgs {
    /// The Function's name. Without one, the whole namespace is checked.
    #[arg(conflicts_with = "url")]
    function: Option<String>,
    /// Ask a router which trigger matches this URL, and which triggers it shadows. No function is
    /// called. A tenant sees only its own triggers.
    #[arg(long)]
    url: Option<String>,
    /// The HTTP method to use with --url.
    #[arg(short = 'X', long, default_value = "GET", conflicts_with = "function")]
    method: String,
}

pub async fn run(cluster: &Cluster, args: WhyArgs, format: Format) -> anyhow::Result<Outcome> {
    if let Some(url) = &args.url {
        return url::run(cluster, url, &args.method, format).await;
    }
    let Some(name) = args.function else { return namespace::run(cluster, format).await };
    anyhow::ensure!(!name.contains("://"), "name a Function, or ask about a URL with --url");
    let name = model::split_qualifier(&name).0;
    let facts = Facts::gather(cluster, name).await?;
    let (links, kept_log) = (follow(&facts), KeptLog::read(cluster, &facts).await);
    let broken = links.iter().find(|link| link.state == State::Broken);
    if format == Format::Json {
        let namespace = cluster.namespace();
        let answer = json!({ "namespace": namespace, "function": name, "broken": broken, "links": links, "keptLog": kept_log });
        output::print_json(&answer)?;
    } else {
        let rows =
            links.iter().map(|one| [one.link, one.state.word(), &one.detail].map(str::to_owned));
        Table::default().print(Some(["LINK", "STATE", "DETAIL"]), rows)?;
        let remark = match links.iter().any(|it| it.link == LOST_POD) {
            true => {
                ", but the function has lost a pod. If its calls fail, that row may be the cause."
            }
            false => ". A refused call has its cause in the body.",
        };
        kept_log.iter().try_for_each(KeptLog::print)?;
        output::print(&match broken {
            Some(link) => format!(
                "\nFirst broken link: {} ({})\nFix: {}",
                link.link,
                printable(&link.reason),
                printable(&link.fix)
            ),
            None => format!(
                "\nNo link is broken{remark}\nFor errors in the code: kubectl fissile logs -n {} {name}",
                cluster.namespace()
            ),
        })?;
    }
    Ok(if broken.is_some() { Outcome::Fault } else { Outcome::Success })
}
