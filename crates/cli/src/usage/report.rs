//! Sums usage records by period, and prints them.

use std::collections::BTreeMap;

use jiff::{Timestamp, tz::TimeZone};
use rpc::{HOUR_SECONDS, UsageRow};
use serde_json::json;

use crate::output::{self, Output, Table};

/// As in the JSON.
const CSV_HEADING: &str = "start,namespace,namespaceUid,function,calls,errors,runSeconds,podSeconds,memoryMebibyteSeconds,buildSeconds,storedBytes";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Period {
    Hour,
    Day,
    Month,
    /// The whole range.
    Total,
}

pub struct Report {
    period: Period,
    since: Timestamp,
    rows: BTreeMap<(Timestamp, String, String, String), UsageRow>,
}

fn round_down(time: Timestamp, seconds: i64) -> Timestamp {
    Timestamp::from_second(time.as_second() / seconds * seconds).unwrap_or(time)
}

impl Report {
    pub fn new(period: Period, since: Timestamp) -> Self {
        Self { period, since: round_down(since, HOUR_SECONDS), rows: BTreeMap::new() }
    }

    /// A row never claims to start before the range does.
    fn start_of(&self, hour: Timestamp) -> Timestamp {
        let day = round_down(hour, 24 * HOUR_SECONDS);
        self.since.max(match self.period {
            Period::Hour => hour,
            Period::Day => day,
            Period::Month => {
                day.to_zoned(TimeZone::UTC).first_of_month().map_or(day, |it| it.timestamp())
            }
            Period::Total => self.since,
        })
    }

    pub fn add(&mut self, mut more: UsageRow) {
        more.start = self.start_of(more.start);
        let key =
            (more.start, more.namespace.clone(), more.namespace_uid.clone(), more.function.clone());
        let add = |row: &mut UsageRow| {
            row.calls += more.calls;
            row.errors += more.errors;
            row.run_seconds += more.run_seconds;
            row.pod_seconds += more.pod_seconds;
            row.memory_mebibyte_seconds += more.memory_mebibyte_seconds;
            row.build_seconds += more.build_seconds;
            row.stored_bytes = row.stored_bytes.max(more.stored_bytes);
        };
        self.rows.entry(key).and_modify(add).or_insert(more);
    }

    pub fn rows(&self) -> impl Iterator<Item = &UsageRow> {
        self.rows.values()
    }

    pub fn print(mut self, output: Output, names_tenants: bool) -> anyhow::Result<()> {
        for row in self.rows.values_mut() {
            let UsageRow {
                run_seconds, pod_seconds, memory_mebibyte_seconds, build_seconds, ..
            } = row;
            for amount in [run_seconds, pod_seconds, memory_mebibyte_seconds, build_seconds] {
                *amount = (*amount * 1e6).round() / 1e6;
            }
        }
        let rows = self.rows.values();
        match output {
            Output::Json => output::print_json(&json!({ "items": Vec::from_iter(rows) }))?,
            Output::Csv => [CSV_HEADING.to_owned()]
                .into_iter()
                .chain(rows.map(csv_line))
                .try_for_each(|line| output::print(&line))?,
            Output::Table if self.rows.is_empty() => {
                eprintln!("No usage was recorded since {}.", self.since)
            }
            Output::Table | Output::Yaml => {
                let heading = [
                    "START (UTC)",
                    "FUNCTION",
                    "CALLS",
                    "ERRORS",
                    "RUN (S)",
                    "PODS (S)",
                    "MEMORY (MIB-S)",
                    "BUILDS (S)",
                    "STORED (B)",
                ];
                Table::default().print(Some(heading), rows.map(|row| cells(row, names_tenants)))?;
            }
        }
        Ok(())
    }
}

/// A pod's labels name its function, and a tenant may write those. So only a name's letters are kept,
/// none of which can end a field or begin a spreadsheet's formula.
fn csv_name(name: &str) -> String {
    let kept = name
        .replace(|letter: char| !letter.is_ascii_alphanumeric() && !"-._".contains(letter), "_");
    kept.trim_start_matches('-').to_owned()
}

fn csv_line(row: &UsageRow) -> String {
    let names =
        [&row.namespace, &row.namespace_uid, &row.function].map(|name| csv_name(name)).join(",");
    let seconds =
        [row.run_seconds, row.pod_seconds, row.memory_mebibyte_seconds, row.build_seconds];
    let seconds = seconds.map(|amount| amount.to_string()).join(",");
    format!("{},{names},{},{},{seconds},{}", row.start, row.calls, row.errors, row.stored_bytes)
}

fn cells(row: &UsageRow, names_tenant: bool) -> [String; 9] {
    let function = if row.function.is_empty() { "<none>" } else { &row.function };
    [
        row.start.strftime("%F %R").to_string(),
        if names_tenant { format!("{}/{function}", row.namespace) } else { function.to_owned() },
        row.calls.to_string(),
        row.errors.to_string(),
        format!("{:.3}", row.run_seconds),
        format!("{:.0}", row.pod_seconds),
        format!("{:.0}", row.memory_mebibyte_seconds),
        format!("{:.0}", row.build_seconds),
        row.stored_bytes.to_string(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_sums_its_hours_and_keeps_the_most_that_was_stored() {
        let lines = |period| {
            let mut report = Report::new(period, "2027-01-30T22:30:00Z".parse().unwrap());
            for (start, stored_bytes) in
                [("01-30T22", 1), ("01-31T22", 9), ("01-31T23", 5), ("02-01T00", 2)]
            {
                let (start, function) =
                    (format!("2027-{start}:00Z").parse().unwrap(), "-=f,\n".to_owned());
                report.add(UsageRow {
                    start,
                    function,
                    calls: 1,
                    run_seconds: 0.5,
                    stored_bytes,
                    ..UsageRow::default()
                });
            }
            Vec::from_iter(report.rows.values().map(csv_line))
        };
        assert_eq!(lines(Period::Hour).len(), 4);
        assert_eq!(lines(Period::Day)[1], "2027-01-31T00:00:00Z,,,_f__,2,0,1,0,0,0,9");
        assert_eq!(
            lines(Period::Month),
            [
                "2027-01-30T22:00:00Z,,,_f__,3,0,1.5,0,0,0,9",
                "2027-02-01T00:00:00Z,,,_f__,1,0,0.5,0,0,0,2"
            ]
        );
        assert_eq!(lines(Period::Total), ["2027-01-30T22:00:00Z,,,_f__,4,0,2,0,0,0,9"]);
    }
}
