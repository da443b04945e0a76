//! Orders the lines of several pods by time. A pod's lines may come twice, from its log and from the kept copy.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

#[derive(Debug, PartialEq, serde::Serialize)]
pub struct Line {
    pub time: Timestamp,
    pub pod: String,
    pub message: String,
}

impl Line {
    /// Reads a line as the kubelet writes it, with the time first.
    pub fn parse(pod: &str, text: &str) -> Option<Self> {
        let (time, message) = text.trim_end_matches(['\r', '\n']).split_once(' ')?;
        Some(Self { time: time.parse().ok()?, pod: pod.to_owned(), message: message.to_owned() })
    }

    /// The random end of its name tells a pod from the others.
    pub fn short_pod(&self) -> &str {
        self.pod.rsplit('-').next().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Merger {
    latest: HashMap<String, Timestamp>,
    notes: HashSet<(String, Timestamp)>,
    waiting: Vec<Line>,
}

impl Merger {
    /// The time of the pod's last line so far.
    pub fn latest(&self, pod: &str) -> Option<Timestamp> {
        self.latest.get(pod).copied()
    }

    pub fn add(&mut self, line: Line) {
        let latest = self.latest.entry(line.pod.clone()).or_insert(line.time);
        *latest = line.time.max(*latest);
        self.waiting.push(line);
    }

    /// Adds a line about a pod, once. It says nothing of how far the pod's own log has been read.
    pub fn add_note(&mut self, line: Line) {
        if self.notes.insert((line.pod.clone(), line.time)) {
            self.waiting.push(line);
        }
    }

    /// Adds the part of a pod's log that is new.
    pub fn add_log(&mut self, pod: &str, log: &str) {
        let latest = self.latest(pod);
        log.lines()
            .filter_map(|text| Line::parse(pod, text))
            .filter(|it| Some(it.time) > latest)
            .for_each(|it| self.add(it));
    }

    pub fn take(&mut self) -> Vec<Line> {
        self.waiting.sort_by_key(|line| line.time);
        std::mem::take(&mut self.waiting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_come_in_order_and_once() {
        let log = |lines: &[(u8, &str)]| {
            String::from_iter(
                lines
                    .iter()
                    .map(|(second, text)| format!("2027-01-01T00:00:0{second}.5Z {text}\r\n")),
            )
        };
        let mut merger = Merger::default();
        merger.add_log("a", &log(&[(1, "one"), (3, "three"), (3, "")]));
        merger.add_log("b", &(log(&[(2, " two")]) + "no time\n"));
        merger.add_log("a", &log(&[(3, "three"), (4, "four")]));
        let messages = Vec::from_iter(merger.take().into_iter().map(|it| it.message));
        assert_eq!(messages, ["one", " two", "three", "", "four"]);
        assert_eq!(merger.take(), []);
    }
}
