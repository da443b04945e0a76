//! Parsers for single values, which accept the usual spellings.

use std::time::Duration;

use model::Rate;
use serde_json::Value;

/// `None` for `off`, which YAML 1.1, and so Helm, reads as false.
fn or_off<T>(
    value: &Value,
    wanted: &str,
    read: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let text = match value {
        Value::String(text) => text.trim().to_owned(),
        // Helm writes a large whole number with an exponent.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or(-1.0).to_string(),
        other => other.to_string(),
    };
    if *value == false || text.eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    read(&text).map(Some).ok_or_else(|| format!("{value} is not {wanted}, or off"))
}

pub(super) fn count(value: &Value) -> Result<Option<u32>, String> {
    or_off(value, "a whole number from 0 to 4294967295", |text| text.parse().ok())
}

pub(super) fn rate(value: &Value) -> Result<Option<Rate>, String> {
    or_off(value, "a number from 0.001 to 1000000", |text| Rate::per_second(text.parse().ok()?))
}

pub(super) fn bytes(value: &Value) -> Result<Option<u64>, String> {
    or_off(value, "a size such as 500Mi or 1.5Gi", model::quantity::bytes)
}

/// Zero is refused, since it could mean "at once" as well as "never".
pub(super) fn duration(value: &Value) -> Result<Option<Duration>, String> {
    or_off(value, "a duration above zero such as 90s, 30m or 1h30m", |text| {
        model::duration::parse(text).filter(|duration| !duration.is_zero())
    })
}

pub(super) fn switch(value: &Value) -> Result<bool, String> {
    match value.as_str().map(|text| text.trim().to_ascii_lowercase()).as_deref() {
        Some("true" | "yes" | "on") => Ok(true),
        Some("false" | "no" | "off") => Ok(false),
        _ => value.as_bool().ok_or_else(|| format!("{value} is not true or false")),
    }
}

/// Parses a list, or a comma-separated string. The result is sorted and deduplicated.
pub(super) fn hosts(value: &Value) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        let text = item.as_str().ok_or_else(|| format!("{item} is not a host name"))?;
        for name in text.split(',').filter(|name| !name.trim().is_empty()) {
            hosts.push(host_name(name)?);
        }
    }
    hosts.sort();
    hosts.dedup();
    Ok(hosts)
}

/// A DNS name in the form in which hosts are compared: in lower case, without a trailing dot.
pub fn host_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && label.trim_matches('-') == label
    };
    if name.len() <= 253 && name.split('.').all(is_label) {
        return Ok(name);
    }
    Err(format!(
        "{text:?} is not a host name such as api.example.com, with no scheme, port, path or wildcard"
    ))
}
