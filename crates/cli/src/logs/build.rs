//! A build's log: from its pod while it runs, and from the Package once it has ended.

use std::{io, pin::pin, time::Duration};

use anyhow::ensure;
use fission_api::{BuildStatus, PackageSpec, conditions::READY};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::LogParams};
use tokio::time::{Instant, sleep};
use workload::keys;

use super::pods;
use crate::{
    cluster::{Cluster, list},
    output::{printable, printable_lines, text},
    resources::{get, get_raw},
};

const CONTAINER: &str = "builder";
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A build that has started has a deadline of its own.
const MAX_QUEUED_TIME: Duration = Duration::from_mins(30);
const EXPLAIN_WAIT_AFTER: Duration = Duration::from_secs(3);

pub struct BuildLog<'a> {
    cluster: &'a Cluster,
    package: &'a str,
    print: fn(&str) -> io::Result<()>,
    /// The last line that was printed, and how many there were.
    printed: Option<(String, usize)>,
}

impl<'a> BuildLog<'a> {
    pub fn new(cluster: &'a Cluster, package: &'a str, print: fn(&str) -> io::Result<()>) -> Self {
        Self { cluster, package, print, printed: None }
    }

    /// Prints what the build command writes, until `wait` ends.
    pub async fn follow_during<T>(&mut self, wait: impl Future<Output = T>) -> anyhow::Result<T> {
        tokio::select! {
            result = wait => Ok(result),
            Err(error) = self.follow() => Err(error),
        }
    }

    /// Prints the running build, or else the last one.
    pub async fn print_all(mut self) -> anyhow::Result<()> {
        self.follow_during(until_ended(self.cluster, self.package)).await??;
        self.finish().await
    }

    async fn follow(&mut self) -> anyhow::Result<std::convert::Infallible> {
        let (api, mut followed) =
            (Api::<Pod>::namespaced(self.cluster.client.clone(), self.cluster.namespace()), None);
        loop {
            let mut builds = running_builds(&api, self.package).await?;
            builds.retain(|pod| pod.uid() != followed);
            let params = LogParams {
                container: Some(CONTAINER.to_owned()),
                follow: true,
                ..LogParams::default()
            };
            if let Some(pod) = builds.pop()
                && let Some(lines) = pods::lines(&api, &pod, params, None).await?
            {
                (followed, self.printed) = (pod.uid(), None);
                let mut lines = pin!(lines);
                while let Some(line) = lines.next().await {
                    (self.print)(&printable_lines(&line.message))?;
                    self.printed =
                        Some((line.message, self.printed.take().map_or(1, |(_, count)| count + 1)));
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Prints the part of the Package's log that has not been printed.
    pub async fn finish(self) -> anyhow::Result<()> {
        let package = get_raw::<PackageSpec>(self.cluster, self.package).await?;
        let lines = Vec::from_iter(text(&package.data["status"]["buildlog"]).lines());
        let unprinted = unprinted(&lines, self.printed.as_ref());
        Ok(unprinted.iter().try_for_each(|line| (self.print)(&printable_lines(line)))?)
    }
}

async fn until_ended(cluster: &Cluster, name: &str) -> anyhow::Result<()> {
    let (began, mut has_explained) = (Instant::now(), false);
    loop {
        let status = get::<PackageSpec>(cluster, name).await?.status;
        match status.build_status {
            Some(BuildStatus::Running) => {}
            Some(BuildStatus::Pending) => {
                let cause = status.condition(READY).map_or("no cause is known", |it| &it.message);
                ensure!(began.elapsed() < MAX_QUEUED_TIME, "the build has not started: {cause}");
                if began.elapsed() > EXPLAIN_WAIT_AFTER
                    && !std::mem::replace(&mut has_explained, true)
                {
                    eprintln!("Waiting for the build to start: {}", printable(cause));
                }
            }
            _ => return Ok(()),
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn running_builds(api: &Api<Pod>, package: &str) -> anyhow::Result<Vec<Pod>> {
    let mut builds = list(api, "job-name").await?;
    // The pod of a build that was cancelled is being deleted.
    builds.retain(|pod| {
        pod.annotations().get(keys::PACKAGE).is_some_and(|it| it == package)
            && pod.metadata.deletion_timestamp.is_none()
            && pods::status_of(pod, CONTAINER).is_some_and(pods::is_running)
    });
    Ok(builds)
}

/// The last `tail` lines of the running build, or else the log of the last one.
pub async fn log_so_far(cluster: &Cluster, package: &str, tail: i64) -> anyhow::Result<String> {
    let api = Api::namespaced(cluster.client.clone(), cluster.namespace());
    let params = LogParams {
        container: Some(CONTAINER.to_owned()),
        tail_lines: Some(tail),
        ..LogParams::default()
    };
    if let Some(pod) = running_builds(&api, package).await?.pop()
        && let Some(lines) = pods::lines(&api, &pod, params, None).await?
    {
        return Ok(lines.map(|line| line.message + "\n").collect().await);
    }
    Ok(text(&get_raw::<PackageSpec>(cluster, package).await?.data["status"]["buildlog"]).to_owned())
}

/// The stored log may lack its start, so the count alone does not say where to go on.
fn unprinted<'a>(lines: &'a [&'a str], printed: Option<&(String, usize)>) -> &'a [&'a str] {
    let Some((last, count)) = printed else { return lines };
    let position = lines.iter().take(*count).rposition(|line| line == last);
    position.map_or(lines, |position| &lines[position + 1..])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_stored_log_goes_on_where_the_stream_has_stopped() {
        let rest = |last: &str, count| {
            super::unprinted(&["a", "b", "a", "c"], Some(&(last.to_owned(), count))).concat()
        };
        assert_eq!(
            [rest("a", 1), rest("a", 3), rest("a", 900), rest("c", 4), rest("x", 2)],
            ["bac", "c", "c", "", "abac"]
        );
    }
}
