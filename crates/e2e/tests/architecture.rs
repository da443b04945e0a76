//! The rules of `docs/architecture.md` that can be read from the source.
#![cfg(test)]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

const SERVERS: [&str; 4] = ["executor", "router", "buildermgr", "eventing"];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Each source file's top-level module, and its code without comments and tests.
fn sources(name: &str) -> Vec<(String, String)> {
    let src = root().join("crates").join(name).join("src");
    let source = |file: PathBuf| {
        let path = file.strip_prefix(&src).unwrap();
        let module = Path::new(path.iter().next().unwrap()).file_stem().unwrap();
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
        (module.to_string_lossy().into_owned(), lines.collect::<Vec<_>>().join("\n"))
    };
    let is_test = |file: &PathBuf| file.to_string_lossy().ends_with("tests.rs");
    files(&src).into_iter().filter(|file| !is_test(file)).map(source).collect()
}

/// The first name of each path that begins with `crate::`, also inside `crate::{...}`.
fn used_modules(code: &str) -> BTreeSet<String> {
    let mut used = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        let (mut depth, mut starts_path) = (0, true);
        for token in rest.split_inclusive(['{', '}', ',']) {
            if starts_path {
                let is_name = |letter: &char| letter.is_alphanumeric() || *letter == '_';
                used.insert(token.trim_start().chars().take_while(is_name).collect());
            }
            let opens = token.ends_with('{') && (depth > 0 || token == "{");
            depth += i32::from(opens) - i32::from(token.ends_with('}'));
            starts_path = depth == 1 && !token.ends_with('}');
            if depth <= 0 {
                break;
            }
        }
    }
    used.remove("");
    used
}

#[test]
fn imports_are_read_at_any_depth() {
    let used = used_modules("use crate::{a::{x, y}, b, c::z};\nfn f() { crate::d::g(1, e) }");
    assert_eq!(Vec::from_iter(used), ["a", "b", "c", "d"]);
}

#[test]
fn modules_form_no_cycle() {
    for name in SERVERS.into_iter().chain(["scheduler"]) {
        let mut uses = BTreeMap::<String, BTreeSet<String>>::new();
        for (module, code) in sources(name) {
            let others = used_modules(&code).into_iter().filter(|used| *used != module);
            uses.entry(module.clone()).or_default().extend(others);
        }
        // Removing the modules that use no remaining one leaves only cycles.
        let is_leaf = |uses: &BTreeMap<_, BTreeSet<_>>, module: &String| {
            uses[module].iter().all(|used| !uses.contains_key(used))
        };
        while let Some(leaf) = uses.keys().find(|module| is_leaf(&uses, module)).cloned() {
            uses.remove(&leaf);
        }
        assert!(uses.is_empty(), "{name} has a cycle among {uses:#?}");
    }
}

#[test]
fn only_app_sees_the_whole_server() {
    let server = Regex::new(r"\bServer\b").unwrap();
    for name in SERVERS {
        let sources = sources(name).into_iter();
        let users = sources.filter(|(_, code)| server.is_match(code)).map(|(module, _)| module);
        assert_eq!(Vec::from_iter(users), ["app"], "in {name}");
    }
}

#[test]
fn the_core_depends_on_nothing_of_kubernetes() {
    let lock = fs::read_to_string(root().join("Cargo.lock")).unwrap();
    let dependencies = |name: &str| -> Vec<&str> {
        let packages = lock.split("[[package]]");
        let own = packages.filter(|package| package.starts_with(&format!("\nname = \"{name}\"\n")));
        let lines = own.flat_map(str::lines).filter_map(|line| line.strip_prefix(" \""));
        lines.filter_map(|line| line.split([' ', '"']).next()).collect()
    };
    let mut pending = vec!["invoker", "scheduler", "fair-queue", "slots", "sim", "event-store"];
    let mut reached = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if reached.insert(name) {
            pending.extend(dependencies(name));
        }
    }
    assert!(
        reached.contains("hyper") && !reached.contains("kube") && !reached.contains("k8s-openapi")
    );
}

#[test]
fn every_source_path_on_the_page_exists() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let paths = page.split('`').skip(1).step_by(2).filter_map(|span| span.split_once('/'));
    let paths = paths.filter(|(_, rest)| !rest.contains("NAME")).filter_map(|(first, rest)| {
        let source = root().join("crates").join(first).join("src");
        [source, root().join(first)].into_iter().find(|it| it.exists()).map(|it| it.join(rest))
    });
    let (found, missing): (Vec<_>, Vec<_>) = paths.partition(|path| path.exists());
    assert!(found.len() > 50 && missing.is_empty(), "{missing:#?}");
}

#[test]
fn the_page_describes_every_source_file_and_no_other() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let (_, section) = page.split_once("## Source files").unwrap();
    let is_optional = |path: &str| {
        ["/lib.rs", "/main.rs", "/mod.rs"].iter().any(|name| path.ends_with(name))
            || path.contains("test")
            || path.starts_with("e2e/")
    };
    let mut described = BTreeSet::new();
    for row in section.lines().filter(|line| line.starts_with('|')) {
        let mut spans = row.split('`').skip(1).step_by(2);
        let folder = spans.next().unwrap_or_default();
        let names =
            spans.filter(|name| [".rs", ".js", ".css", ".svg"].iter().any(|it| name.ends_with(it)));
        described.extend(names.map(|name| format!("{folder}{name}")));
    }
    described.retain(|path| !is_optional(path));
    let crates = root().join("crates");
    let paths = files(&crates).into_iter().filter_map(|file| {
        let (name, rest) = file.strip_prefix(&crates).ok()?.to_str()?.split_once("/src/")?;
        Some(format!("{name}/{rest}")).filter(|path| !is_optional(path))
    });
    let present: BTreeSet<_> = paths.collect();
    let differences: Vec<_> = present.symmetric_difference(&described).collect();
    assert!(differences.is_empty(), "{differences:#?}");

    for template in files(&root().join("charts/fissile/templates")) {
        let name = template.file_name().unwrap().to_string_lossy();
        assert!(section.contains(&format!("`{name}`")), "{name}");
    }
}
