//! The charts of calls, errors, latency and pods, as SVG.

use std::time::Duration;

use maud::{Markup, html};

use super::widgets::{Tone, count, counted, decimal, notice, seconds};
use crate::console::history::{History, Summary};

struct Line {
    name: &'static str,
    class: &'static str,
    /// `None` leaves a gap.
    value: fn(&Summary) -> Option<f64>,
}

const CALLS: [Line; 1] = [Line { name: "", class: "main area", value: |it| rate(it, it.calls) }];
const ERRORS: [Line; 2] = [
    Line { name: "4xx", class: "warn", value: |it| rate(it, it.client_errors) },
    Line { name: "5xx", class: "bad", value: |it| rate(it, it.server_errors) },
];
const LATENCY: [Line; 2] = [
    Line { name: "p95", class: "second", value: |it| it.p95_seconds.filter(|it| it.is_finite()) },
    Line { name: "mean", class: "main", value: |it| it.mean_seconds },
];
const PODS: [Line; 1] = [Line { name: "", class: "good area", value: |it| Some(it.pods as f64) }];

fn rate(summary: &Summary, count: u64) -> Option<f64> {
    Some(count as f64 / summary.length.as_secs_f64())
}

/// A histogram gives only the bucket.
pub fn p95(summary: &Summary) -> String {
    match summary.p95_seconds {
        None => "–".into(),
        Some(f64::INFINITY) => "over 60 s".into(),
        Some(bound) => format!("≤ {}", seconds(bound)),
    }
}

/// With no function, they cover the whole tenant.
pub fn all(history: &History, function: Option<&str>) -> Markup {
    let (series, minute) = (history.series(function), history.last_minute(function));
    let per_second = |value| decimal(value) + "/s";
    let errors =
        format!("5xx: {}, 4xx: {}", count(minute.server_errors), count(minute.client_errors));
    let latency = minute
        .mean_seconds
        .map_or("–".into(), |mean| format!("{}, p95 {}", seconds(mean), p95(&minute)));
    html! {
        section.charts aria-label="Charts" {
            (chart("Calls", "last minute", count(minute.calls), &series, &CALLS, per_second))
            (chart("Errors", "last minute", errors, &series, &ERRORS, per_second))
            (chart("Latency", "last minute", latency, &series, &LATENCY, seconds))
            (chart("Pods", "now", counted(minute.pods as u64, "pod"), &series, &PODS, decimal))
        }
        div {
            @if let Some(error) = &history.error {
                (notice(Tone::Warn, html! { "The charts are not updating: " (error) }))
            } @else if history.has_unnamed_calls() {
                p.dim { "This namespace has more kinds of call than the routers count separately, so some calls show only in its totals." }
            }
        }
    }
}

fn chart(
    title: &str,
    period: &str,
    figure: String,
    series: &[(Duration, Summary)],
    lines: &[Line],
    unit: fn(f64) -> String,
) -> Markup {
    let minutes = series.first().map_or(0, |(age, _)| age.as_secs().div_ceil(60)).max(1);
    let values = lines.iter().flat_map(|line| series.iter().filter_map(|(_, it)| (line.value)(it)));
    let top = round_up(values.fold(0.0, f64::max));
    let point = |line: &Line, (age, summary): &(Duration, Summary)| {
        let x = 100.0 - 100.0 * age.as_secs_f64() / (minutes * 60) as f64;
        Some((x, 100.0 - 100.0 * (line.value)(summary)? / top))
    };
    html! {
        figure.card id={ "chart-" (title.to_lowercase()) } {
            figcaption { span { (title) " " span.dim { (period) } } strong { (figure) } }
            div.axis { span { (unit(top)) } span { @for line in lines.iter().filter(|it| !it.name.is_empty()) { span.key.(line.class) { (line.name) } } } }
            svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true" {
                path.grid d="M0 0H100M0 50H100M0 100H100" {}
                @for line in lines {
                    @let points = Vec::from_iter(series.iter().map(|it| point(line, it)));
                    @if let (true, Some(Some((x, _)))) = (line.class.ends_with("area"), points.first()) {
                        path.fill.(line.class) d={ (path(&points)) "V100H" (format!("{x:.1}")) "Z" } {}
                    }
                    path.line.(line.class) d=(path(&points)) {}
                    path.line.dots.(line.class) d=(dots(&points)) {}
                }
            }
            div.axis { span { @if series.is_empty() { "Measuring…" } @else { (minutes) " min ago" } } span { "now" } }
        }
    }
}

/// The next of 1, 2, 5, 10, 20 and so on, or of their tenths.
fn round_up(value: f64) -> f64 {
    if value <= 0.0 {
        return 1.0;
    }
    let power = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|it| *it >= value).unwrap_or(10.0 * power)
}

fn path(points: &[Option<(f64, f64)>]) -> String {
    let line = |run: &[Option<(f64, f64)>]| {
        Vec::from_iter(run.iter().flatten().map(|(x, y)| format!("{x:.1} {y:.1}"))).join("L")
    };
    let runs = points.split(Option::is_none).filter(|run| !run.is_empty());
    runs.map(|run| format!("M{}", line(run))).collect()
}

/// A point between two gaps is on no line.
fn dots(points: &[Option<(f64, f64)>]) -> String {
    points.split(Option::is_none).filter(|run| run.len() == 1).map(|run| path(run) + "h0").collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_breaks_at_a_gap_and_its_axis_ends_at_a_round_number() {
        let points = [Some((0.0, 1.0)), Some((1.0, 2.0)), None, None, Some((4.0, 0.0))];
        assert_eq!(super::path(&points), "M0.0 1.0L1.0 2.0M4.0 0.0");
        assert_eq!(super::dots(&points), "M4.0 0.0h0");
        assert_eq!([0.0, 0.3, 1.0, 1.1, 70.0].map(super::round_up), [1.0, 0.5, 1.0, 2.0, 100.0]);
    }
}
