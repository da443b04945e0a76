//! The end of the log of a function's last pod that crashed or failed to load.

use fission_api::conditions::{POD_REPLACED, READY, ROLLED_OUT, reasons};
use serde::Serialize;

use super::Facts;
use crate::{
    cluster::Cluster,
    events::client::Viewer,
    logs::{KeptEntry, Line},
    output::{self, printable},
};

const MAX_LINES: usize = 10;

#[derive(Debug, PartialEq, Serialize)]
pub struct KeptLog {
    pod: String,
    lines: Vec<String>,
}

impl KeptLog {
    /// A failure gives nothing, because the chain also serves users who may not use the tenant API.
    pub async fn read(cluster: &Cluster, facts: &Facts) -> Option<Self> {
        let status = &facts.function.as_ref()?.status;
        let has_reason =
            |type_, reason| status.condition(type_).is_some_and(|it| it.reason == reason);
        let cannot_load =
            has_reason(READY, "LoadFailed") || has_reason(ROLLED_OUT, reasons::BLOCKED);
        if !cannot_load {
            status.condition(POD_REPLACED).filter(|it| it.status == "True")?;
        }
        let kept = KeptEntry::all_of(cluster, &Viewer::default(), &facts.name).await.ok()?;
        Self::of(&kept, cannot_load)
    }

    /// `kept` is oldest first. Only a crash has a cause there, and a failed load is just the last log.
    fn of(kept: &[KeptEntry], cannot_load: bool) -> Option<Self> {
        let pod = &kept.iter().rfind(|it| cannot_load || !it.cause.is_empty())?.pod;
        let log = &kept.iter().rfind(|it| it.pod == *pod && !it.log.is_empty())?.log;
        let last = log.lines().rev().filter_map(|line| Line::parse(pod, line));
        let mut lines = Vec::from_iter(last.take(MAX_LINES).map(|line| line.message));
        lines.reverse();
        Some(Self { pod: pod.clone(), lines })
    }

    pub fn print(&self) -> std::io::Result<()> {
        output::print(&format!("\nThe last lines of the lost pod {}:", printable(&self.pod)))?;
        self.lines.iter().try_for_each(|line| output::print(&format!("  {}", printable(line))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_end_of_the_last_pod_that_was_lost_for_a_cause() {
        let log = String::from_iter((1..=12).map(|it| format!("2027-01-01T00:00:00Z {it}\n")));
        let kept = [("crashed", "", &*log), ("crashed", "exit code 1", ""), ("idle", "", &*log)];
        let kept = kept.map(|(pod, cause, log)| KeptEntry {
            pod: pod.into(),
            cause: cause.into(),
            log: log.into(),
            ..KeptEntry::default()
        });
        let lines = Vec::from_iter((3..=12).map(|it| it.to_string()));
        assert_eq!(KeptLog::of(&kept, false), Some(KeptLog { pod: "crashed".into(), lines }));
        assert_eq!(KeptLog::of(&kept[2..], false), None);
        assert_eq!(KeptLog::of(&kept, true).unwrap().pod, "idle");
    }
}
