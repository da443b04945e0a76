//! `logs`: the lines of a function's pods, and of those that have gone, in the order of time.

mod build;
mod kept;
mod merge;
mod pods;

use std::{collections::HashSet, time::Duration};

use anyhow::ensure;
use fission_api::{FunctionSpec, PackageSpec, labels};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, LocalBoxStream, SelectAll},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::LogParams};
use ns_lifecycle::describe_error;
use tokio::time::{Instant, timeout_at};
use workload::keys;

use self::merge::Merger;
use crate::{
    Outcome,
    cluster::{Cluster, list},
    events::client::Viewer,
    output::{self, Format, text},
    resources::{find_raw, get},
};
pub use build::{BuildLog, log_so_far};
pub use kept::KeptEntry;
pub use merge::Line;
pub use pods::{functions_of, newest_of};

/// Each takes a connection to the API server. The newest are read.
const MAX_PODS: usize = 100;
const PARALLEL_READS: usize = 8;
/// While following, lines wait this long for earlier ones of other pods.
const ORDERING_DELAY: Duration = Duration::from_millis(200);
const MAX_WAITING_LINES: usize = 10_000;
/// New pods are looked for after this many of those waits.
const WAITS_PER_POLL: usize = 5;

#[derive(Default, clap::Args)]
pub struct LogsArgs {
    function: String,
    /// Go on printing new lines, of new pods too.
    #[arg(short, long)]
    follow: bool,
    /// Only lines from this time on: a time ago such as 10m, a date, or a time.
    #[arg(long, value_parser = crate::usage::parse_time)]
    since: Option<Timestamp>,
    /// The most lines to read of each pod's past.
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(i64).range(0..=1_000_000))]
    tail: i64,
    /// Only lines that contain this value of the header X-Fission-Request-Id.
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// Print the log of the function's build instead. A running build is followed to its end.
    #[arg(long, conflicts_with_all = ["since", "request_id"])]
    build: bool,
}

pub async fn run(cluster: &Cluster, args: LogsArgs, format: Format) -> anyhow::Result<Outcome> {
    if args.build {
        ensure!(format == Format::Table, "--build prints only text");
        // The first build of `deploy` comes before its Function.
        let function = find_raw::<FunctionSpec>(cluster, &args.function).await?;
        let package = function
            .as_ref()
            .map_or(&*args.function, |it| text(&it.data["spec"]["package"]["packageref"]["name"]));
        let has_source =
            get::<PackageSpec>(cluster, package).await?.spec.is_ok_and(|it| !it.source.is_empty());
        ensure!(has_source, "Package {package} has no source, so it is not built");
        BuildLog::new(cluster, package, output::print).print_all().await?;
        return Ok(Outcome::Success);
    }
    let mut reader = Reader::new(cluster, &args);
    let pods = reader.pods().await?;
    reader.read_past(&pods).await?;
    let kept = reader.read_kept(&HashSet::new()).await;
    if pods.is_empty() && kept == 0 {
        get::<FunctionSpec>(cluster, &args.function).await?;
    }
    if reader.print(format)? == 0 && !args.follow {
        eprintln!(
            "No lines found. Pods of {}: {}. Earlier pods whose logs are kept: {kept}.",
            args.function,
            pods.len()
        );
    }
    if args.follow {
        reader.follow(format).await?;
    }
    Ok(Outcome::Success)
}

/// The last `tail` lines of each of these pods, and those in `kept`.
pub async fn recent(
    cluster: &Cluster,
    pods: &[Pod],
    kept: &[KeptEntry],
    tail: i64,
) -> anyhow::Result<Vec<Line>> {
    let args = LogsArgs { tail, ..LogsArgs::default() };
    let mut reader = Reader::new(cluster, &args);
    reader.read_past(pods).await?;
    reader.add_kept(kept, &HashSet::new());
    Ok(reader.merger.take())
}

struct Reader<'a> {
    cluster: &'a Cluster,
    args: &'a LogsArgs,
    api: Api<Pod>,
    merger: Merger,
    viewer: Viewer,
    has_warned: bool,
}

fn container_of(pod: &Pod) -> &str {
    pod.annotations().get(keys::MAIN_CONTAINER).map_or("", String::as_str)
}

impl<'a> Reader<'a> {
    fn new(cluster: &'a Cluster, args: &'a LogsArgs) -> Self {
        let api = Api::namespaced(cluster.client.clone(), cluster.namespace());
        Self {
            cluster,
            args,
            api,
            merger: Merger::default(),
            viewer: Viewer::default(),
            has_warned: false,
        }
    }

    async fn pods(&self) -> anyhow::Result<Vec<Pod>> {
        Ok(newest_of(&list(&self.api, labels::EXECUTOR_TYPE).await?, &self.args.function, MAX_PODS))
    }

    fn params(&self, pod: &Pod) -> LogParams {
        LogParams {
            container: Some(container_of(pod).to_owned()),
            tail_lines: Some(self.args.tail),
            ..LogParams::default()
        }
    }

    async fn read_past(&mut self, pods: &[Pod]) -> anyhow::Result<()> {
        let this = &*self;
        let read = async |pod: &Pod| {
            let has_restarted =
                pods::status_of(pod, container_of(pod)).is_some_and(|it| it.restart_count > 0);
            let mut all: Vec<Line> = Vec::new();
            for previous in [true, false].into_iter().filter(|previous| has_restarted || !previous)
            {
                let after = all.last().map(|it| it.time).or(this.args.since);
                let lines =
                    pods::lines(&this.api, pod, LogParams { previous, ..this.params(pod) }, after)
                        .await?;
                all.extend(stream::iter(lines).flatten().collect::<Vec<_>>().await);
            }
            anyhow::Ok(all)
        };
        let lines =
            stream::iter(pods).map(read).buffer_unordered(PARALLEL_READS).try_concat().await?;
        lines.into_iter().for_each(|line| self.merger.add(line));
        Ok(())
    }

    /// Returns how many logs are kept. The live ones are worth printing even if these cannot be read.
    async fn read_kept(&mut self, followed: &HashSet<String>) -> usize {
        let read = KeptEntry::all_of(self.cluster, &self.viewer, &self.args.function);
        let kept = read.await.unwrap_or_else(|error| {
            if !std::mem::replace(&mut self.has_warned, true) {
                eprintln!(
                    "warning: cannot read the logs of earlier pods: {}",
                    output::printable(&describe_error(&*error))
                );
            }
            Vec::new()
        });
        self.add_kept(&kept, followed);
        kept.len()
    }

    fn add_kept(&mut self, kept: &[KeptEntry], followed: &HashSet<String>) {
        for KeptEntry { pod, time, cause, log } in kept {
            if let Some(time) = time.parse().ok().filter(|_| !cause.is_empty()) {
                let message = format!("[fissile] {cause}");
                self.merger.add_note(Line { time, pod: pod.clone(), message });
            } else if !followed.contains(pod) {
                self.merger.add_log(pod, log);
            }
        }
    }

    async fn follow(&mut self, format: Format) -> anyhow::Result<()> {
        // An error is the name of a pod whose stream has ended.
        let mut streams = SelectAll::<LocalBoxStream<Result<Line, String>>>::new();
        let mut followed = HashSet::new();
        loop {
            for pod in self.pods().await? {
                let name = pod.name_any();
                if followed.contains(&name)
                    || !pods::status_of(&pod, container_of(&pod)).is_some_and(pods::is_running)
                {
                    continue;
                }
                let (params, after) = (
                    LogParams { follow: true, ..self.params(&pod) },
                    self.merger.latest(&name).max(self.args.since),
                );
                if let Some(lines) = pods::lines(&self.api, &pod, params, after).await? {
                    followed.insert(name.clone());
                    streams.push(lines.map(Ok).chain(stream::iter([Err(name)])).boxed_local());
                }
            }
            for _ in 0..WAITS_PER_POLL {
                let deadline = Instant::now() + ORDERING_DELAY;
                let mut arrivals = (&mut streams).chain(stream::pending()).take(MAX_WAITING_LINES);
                while let Ok(Some(arrival)) = timeout_at(deadline, arrivals.next()).await {
                    match arrival {
                        Ok(line) => self.merger.add(line),
                        Err(pod) => drop(followed.remove(&pod)),
                    }
                }
                self.print(format)?;
            }
            self.read_kept(&followed).await;
        }
    }

    /// Returns the number of lines.
    fn print(&mut self, format: Format) -> anyhow::Result<usize> {
        let mut lines = self.merger.take();
        let id = self.args.request_id.as_deref().unwrap_or_default().trim();
        lines.retain(|line| Some(line.time) >= self.args.since && line.message.contains(id));
        for line in &lines {
            let pod = line.short_pod();
            output::print(&match format {
                Format::Json => serde_json::to_string(line)?,
                Format::Table => {
                    output::printable_lines(&format!("{:.3} {pod} {}", line.time, line.message))
                }
            })?;
        }
        Ok(lines.len())
    }
}
