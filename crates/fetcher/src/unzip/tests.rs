use std::collections::BTreeMap;
use std::fs;
use std::io::Cursor;
use std::path::Component;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::testing::Entry::{self, File, Link, Script, Zip64};
use crate::testing::{mode, zip_of};

const SMALL: Limits = Limits { entries: 20, bytes: 1 << 20 };
/// Deep enough that whatever these tests' names climb to is still in the temporary folder.
const CODE: &str = "1/2/3/4/5/6/code";

fn unpack(zip: &[u8]) -> (TempDir, Result<(), Failure>) {
    let sandbox = TempDir::new().unwrap();
    let code = sandbox.path().join(CODE);
    fs::create_dir_all(code.parent().unwrap()).unwrap();
    let outcome = unzip(Cursor::new(zip), &code, SMALL);
    for folder in code.ancestors().skip(1).take(7) {
        assert_eq!(fs::read_dir(folder).unwrap().skip(1).count(), 0, "written in {folder:?}");
    }
    (sandbox, outcome)
}

fn refusal(zip: &[u8]) -> String {
    let failure = unpack(zip).1.unwrap_err();
    assert_eq!(failure.reason, Reason::InvalidArchive, "{failure}");
    failure.message
}

#[test]
fn zips_from_any_system_unpack_for_any_user() {
    let (sandbox, outcome) = unpack(&zip_of(&[
        ("./main.py", File("main")),
        ("bin/run", Script("run")),
        ("lib\\win.py", File("win")),
        ("empty\\", File("")),
        ("données/日本.txt", File("text")),
        ("big", Zip64("big")),
        ("__MACOSX/._main.py", File("junk")),
        ("lib/run", Link("../bin/run")),
    ]));
    assert_eq!(outcome, Ok(()));
    let code = sandbox.path().join(CODE);
    let contents = ["main.py", "lib/win.py", "données/日本.txt", "big", "lib/run"]
        .map(|name| fs::read_to_string(code.join(name)).unwrap());
    assert_eq!(contents, ["main", "win", "text", "big", "run"]);
    let modes = ["", "lib", "empty", "bin/run", "main.py"].map(|name| mode(code.join(name)));
    assert_eq!(modes, [0o777, 0o777, 0o777, 0o777, 0o666]);
    assert!(!code.join("__MACOSX").exists());
}

#[test]
fn names_that_escape_are_refused() {
    let elsewhere = TempDir::new().unwrap();
    let absolute = elsewhere.path().join("x");
    for name in ["../x", "a/../../x", "..\\x", "C:\\x", absolute.to_str().unwrap()] {
        assert!(refusal(&zip_of(&[(name, File(""))])).contains("escapes"), "{name}");
    }
    assert!(!absolute.exists());
}

#[test]
fn links_that_could_leave_are_refused() {
    let elsewhere = TempDir::new().unwrap();
    for entries in [
        &[("out", Link(".."))][..],
        &[("a/out", Link("../../x"))],
        &[("out", Link(elsewhere.path().to_str().unwrap()))],
        &[("here", Link(".")), ("out", Link("here/.."))],
    ] {
        assert!(refusal(&zip_of(entries)).contains("may escape"), "{entries:?}");
    }
}

#[test]
fn nothing_is_written_through_a_link() {
    let zip = zip_of(&[("real/keep", File("")), ("link", Link("real")), ("link/new", File(""))]);
    let (sandbox, outcome) = unpack(&zip);
    assert!(outcome.unwrap_err().message.contains("\"link\""));
    assert!(!sandbox.path().join(CODE).join("real/new").exists());
}

#[test]
fn limits_count_entries_implied_folders_and_written_bytes() {
    let names: Vec<_> = (0..21).map(|number| number.to_string()).collect();
    let many: Vec<_> = names.iter().map(|name| (name.as_str(), File(""))).collect();
    assert!(refusal(&zip_of(&many)).contains("21 entries"));
    assert_eq!(unpack(&zip_of(&many[1..])).1, Ok(()));
    assert!(refusal(&zip_of(&[(&names.join("/"), File(""))])).contains("20 files and folders"));

    let half = "0".repeat(1 << 19);
    let files = [("a", File(&half)), ("b", File(&half)), ("c", File("0"))];
    assert!(refusal(&zip_of(&files)).contains("limit of 1 MiB"));
    assert_eq!(unpack(&zip_of(&files[..2])).1, Ok(()));
}

#[test]
fn a_truncated_zip_is_refused_with_the_cause() {
    let zip = zip_of(&[("main.py", File("main"))]);
    assert!(refusal(&zip[..zip.len() - 30]).starts_with("cannot read the zip: invalid"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_zip_is_refused_or_delivers_the_right_content(at: prop::sample::Index, flip in 1u8..) {
        let content = "def main(): return 'hello'";
        let mut zip = zip_of(&[("main.py", File(content))]);
        *at.get_mut(&mut zip) ^= flip;
        let (sandbox, outcome) = unpack(&zip);
        match (outcome, fs::read_to_string(sandbox.path().join(CODE).join("main.py"))) {
            (Err(failure), _) => prop_assert_eq!(failure.reason, Reason::InvalidArchive),
            (Ok(()), Ok(unpacked)) => prop_assert_eq!(unpacked, content),
            // No checksum covers an entry's name or type.
            (Ok(()), Err(_)) => {}
        }
    }

    #[test]
    fn any_name_that_passes_only_descends(name in r"(/|\\|\.|\.\.|C:|a|\PC){0,8}") {
        let path = relative_path(&name).unwrap_or_default();
        prop_assert!(path.components().all(|step| matches!(step, Component::Normal(_))), "{path:?}");
    }

    #[test]
    fn no_mix_of_names_and_links_leads_outside(
        plan in prop::collection::btree_map(
            "[ab](/[ab])?",
            prop::option::weighted(0.8, r"(a|b|\.|\.\.)(/(a|b|\.\.))?"),
            1..4,
        ),
    ) {
        let plan: BTreeMap<String, Option<String>> = plan;
        let entries: Vec<(&str, Entry)> =
            plan.iter().map(|(name, link)| (&**name, link.as_deref().map_or(File(""), Link))).collect();
        let (sandbox, _) = unpack(&zip_of(&entries));
        let code = sandbox.path().join(CODE).canonicalize().unwrap();
        for resolved in plan.keys().filter_map(|name| code.join(name).canonicalize().ok()) {
            prop_assert!(resolved.starts_with(&code), "{resolved:?}");
        }
    }
}
