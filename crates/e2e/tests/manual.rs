//! The manual keeps up with the chart.

use serde_json::Value;

const VALUES: &str = include_str!("../../../charts/fissile/values.yaml");
const LIST: &str = include_str!("../../../docs/values.md");

/// Whether the row names this value or all that is in it.
fn names(row: &str, path: &str, value: &Value) -> bool {
    let inner = value.as_object().filter(|fields| !fields.is_empty());
    row.contains(&format!("`{path}`"))
        || inner.is_some_and(|all| {
            all.iter().all(|(key, value)| names(row, &format!("{path}.{key}"), value))
        })
}

#[test]
fn every_helm_value_is_listed() {
    let values: serde_json::Map<String, Value> = serde_saphyr::from_str(VALUES).unwrap();
    for (top, value) in &values {
        let rows: String = LIST.lines().filter(|row| row.contains(&format!("`{top}`"))).collect();
        assert!(!rows.is_empty(), "{top}");
        for (key, value) in value.as_object().into_iter().flatten() {
            assert!(names(&rows, key, value), "{top}.{key}");
        }
    }
}
