//! Durations as Fission's resources write them.

use std::time::Duration;

use jiff::SignedDuration;

/// Reads `90s`, `1h30m`, `1.5h` or `0`. A negative one gives `None`.
pub fn parse(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}
