//! What no watch tells of a build: its log, and why its Job makes no pod.

use std::time::Duration;

use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{
    Api, Client,
    api::{ListParams, LogParams},
};
use ns_lifecycle::describe_error;
use service::Fault;
use tokio::time::timeout;

use crate::{
    job::BUILDER,
    progress::{BuildJob, BuildPod},
};

/// The log is stored in the Package, which every watcher of Packages receives whole.
const LOG_BYTES: usize = 64 * 1024;
const LOG_LINES: i64 = 5000;
const LOG_TIMEOUT: Duration = Duration::from_secs(10);
const GAP: &str = "\n[a part of the log is left out]\n";
/// Fewer bytes than this may match by chance.
const SURE_OVERLAP: usize = 40;
const CUT: &str = "[the start of the log is left out]\n";

/// The end of the command's output. A log that cannot be read does not hold up the result.
pub async fn log(client: &Client, namespace: &str, pod: Option<&BuildPod>) -> String {
    let Some(pod) = pod.filter(|pod| pod.has_log) else { return String::new() };
    let read = async {
        let params = LogParams {
            container: Some(BUILDER.to_owned()),
            tail_lines: Some(LOG_LINES),
            ..LogParams::default()
        };
        let api = Api::<Pod>::namespaced(client.clone(), namespace);
        let mut stream = std::pin::pin!(api.log_stream(&pod.name, &params).await?);
        let (mut tail, mut chunk) = (Tail::default(), vec![0; 16 * 1024]);
        while let read @ 1.. = stream.read(&mut chunk).await? {
            tail.push(&chunk[..read]);
        }
        anyhow::Ok(tail.text())
    };
    let log = timeout(LOG_TIMEOUT, read).await.unwrap_or_else(|late| Err(late.into()));
    let unreadable =
        |error: anyhow::Error| format!("[the log cannot be read: {}]", describe_error(&*error));
    with_ending(log.unwrap_or_else(unreadable), &pod.ending)
}

/// Adds what the container runtime has dropped of the `ending` that the step itself reported.
fn with_ending(log: String, ending: &str) -> String {
    let overlap = (0..=ending.len())
        .rev()
        .find(|length| ending.get(..*length).is_some_and(|start| log.ends_with(start)))
        .unwrap_or(0);
    let is_sure = overlap >= SURE_OVERLAP.min(log.len()).min(ending.len());
    if is_sure { log + &ending[overlap..] } else { log + GAP + ending }
}

#[derive(Default)]
struct Tail {
    bytes: Vec<u8>,
    cut: bool,
}

impl Tail {
    fn push(&mut self, more: &[u8]) {
        self.bytes.extend(more);
        let excess = self.bytes.len().saturating_sub(LOG_BYTES);
        self.bytes.drain(..excess);
        self.cut |= excess > 0;
    }

    fn text(self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        let cut = self.cut || text.lines().count() as i64 >= LOG_LINES;
        format!("{}{text}", if cut { CUT } else { "" })
    }
}

/// Kubernetes tells only by an Event that a Job's pod was refused.
pub async fn refusal(client: &Client, namespace: &str, job: &BuildJob) -> Option<Fault> {
    let about_job = format!("involvedObject.uid={},reason=FailedCreate", job.uid);
    let api = Api::<Event>::namespaced(client.clone(), namespace);
    let events = api.list(&ListParams::default().fields(&about_job).limit(50)).await.ok()?;
    Some(workload::refusal_of_pod(events.items.last()?.message.as_deref()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ending_that_the_runtime_dropped_is_put_back() {
        let whole: String = (0..100).map(|line| format!("é{line}\n")).collect();
        let at = |line: &str| whole.find(line).unwrap();
        let ending = &whole[at("é50")..];
        for kept in [whole.len(), at("é90")] {
            assert_eq!(with_ending(whole[..kept].to_owned(), ending), whole);
        }
        assert_eq!(with_ending("é0".to_owned(), ending), format!("é0{GAP}{ending}"));
        assert_eq!(with_ending("é0".to_owned(), &whole), whole);
        assert_eq!(with_ending(whole.clone(), ""), whole);
    }

    #[test]
    fn a_long_log_keeps_its_end_and_says_so() {
        let mut tail = Tail::default();
        tail.push("€".repeat(LOG_BYTES).as_bytes());
        tail.push(b"\xffthe end");
        let text = tail.text();
        assert!(text.starts_with(CUT) && text.ends_with("€\u{fffd}the end"));
        assert!(text.len() < LOG_BYTES + 100);
    }
}
