//! The manual keeps up with the chart, and with itself.
#![cfg(test)]

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

const VALUES: &str = include_str!("../../../charts/fissile/values.yaml");
const LIST: &str = include_str!("../../../docs/operators/values.md");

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

/// What a link may have after its `#` to reach each heading of a page.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    headings.map(anchor).collect()
}

fn pages(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| pages(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn every_link_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let docs =
        pages(&root.join("docs")).into_iter().filter(|it| it.extension() == Some("md".as_ref()));
    let others = ["README.md", "CONTRIBUTING.md", "examples/README.md"].map(|name| root.join(name));
    let mut broken = Vec::new();
    for page in docs.chain(others) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let known = || anchors(&fs::read_to_string(&target).unwrap());
            if !target.exists() || !(anchor.is_empty() || known().iter().any(|one| one == anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
