//! Turns a file or a folder into an archive. The same files always give the same bytes.

use std::{
    fs,
    io::{self, Cursor},
    path::Path,
};

use anyhow::{Context, ensure};
use bytes::Bytes;
use ignore::WalkBuilder;
use zip::{DateTime, ZipWriter, write::SimpleFileOptions};

/// The most that a pod downloads.
const MAX_BYTES: u64 = 1 << 30;

pub struct Code {
    pub bytes: Bytes,
    pub sha256: String,
    pub is_folder: bool,
}

pub fn pack(path: &Path) -> anyhow::Result<Code> {
    let read = || {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.len() <= MAX_BYTES, "it is over 1 GiB");
        let bytes = if metadata.is_dir() { zip_folder(path)? } else { fs::read(path)? };
        ensure!(!bytes.is_empty(), "it is empty");
        Ok(Code {
            sha256: workload::sha256_hex(&bytes),
            bytes: bytes.into(),
            is_folder: metadata.is_dir(),
        })
    };
    read().with_context(|| format!("cannot pack {}", path.display()))
}

fn zip_folder(root: &Path) -> anyhow::Result<Vec<u8>> {
    // A user's global ignore list would make the archive differ between machines.
    let walk = WalkBuilder::new(root)
        .standard_filters(false)
        .git_ignore(true)
        .parents(true)
        .require_git(is_in_repository(root))
        .add_custom_ignore_filename(".fissileignore")
        .follow_links(true)
        .filter_entry(|entry| entry.file_name() != ".git")
        .sort_by_file_name(Ord::cmp)
        .build();
    let (mut zip, mut files, mut bytes) = (ZipWriter::new(Cursor::new(Vec::new())), 0, 0);
    for entry in walk {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if !metadata.is_file() {
            continue;
        }
        (files, bytes) = (files + 1, bytes + metadata.len());
        ensure!(bytes <= MAX_BYTES, "its files are over 1 GiB; list some in .gitignore");
        let parts = entry.path().strip_prefix(root)?.iter().map(|part| part.to_str());
        let name = parts
            .collect::<Option<Vec<_>>>()
            .with_context(|| format!("{:?} is not UTF-8", entry.path()))?
            .join("/");
        let options = SimpleFileOptions::default()
            .last_modified_time(DateTime::DEFAULT)
            .unix_permissions(mode(&metadata));
        zip.start_file(&name, options)?;
        io::copy(&mut fs::File::open(entry.path()).context(name)?, &mut zip)?;
    }
    ensure!(
        files > 0,
        "it has no files, or .gitignore lists them all; `!*` in a .fissileignore takes them back"
    );
    Ok(zip.finish()?.into_inner())
}

/// Then only that repository's `.gitignore` files apply, as in git.
fn is_in_repository(folder: &Path) -> bool {
    folder.canonicalize().is_ok_and(|it| it.ancestors().any(|above| above.join(".git").exists()))
}

/// As in git, only the executable bit counts.
#[cfg(unix)]
fn mode(metadata: &fs::Metadata) -> u32 {
    let is_executable =
        std::os::unix::fs::PermissionsExt::mode(&metadata.permissions()) & 0o100 != 0;
    if is_executable { 0o755 } else { 0o644 }
}

#[cfg(not(unix))]
fn mode(_: &fs::Metadata) -> u32 {
    0o755
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn folder(files: &[(&str, &str)]) -> TempDir {
        let folder = TempDir::new().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        folder
    }

    fn names(path: &Path) -> Vec<String> {
        let mut zip = zip::ZipArchive::new(Cursor::new(pack(path).unwrap().bytes)).unwrap();
        (0..zip.len())
            .map(|index| zip.by_index(index).unwrap().name().unwrap().to_string())
            .collect()
    }

    #[test]
    fn ignored_files_are_left_out_however_the_list_is_saved() {
        for list in ["*.log\nbuild/\n", "\u{feff}*.log\r\n\r\nbuild/\r\n"] {
            for repository in [".git/HEAD", "README"] {
                let files = [
                    repository,
                    "app/z.py",
                    "app/a.log",
                    "app/keep.log",
                    "app/build/x",
                    "app/lib/.env",
                    "app/.git/HEAD",
                ];
                let mut files = Vec::from_iter(files.map(|name| (name, "x")));
                files.retain(|(name, _)| *name != "app/.git/HEAD" || repository == "README");
                let place = if repository == "README" { "app/.gitignore" } else { ".gitignore" };
                files.extend([(place, list), ("app/.fissileignore", "!keep.log\n.*ignore")]);
                assert_eq!(
                    names(&folder(&files).path().join("app")),
                    ["keep.log", "lib/.env", "z.py"],
                    "{list:?}"
                );
            }
        }
    }

    #[test]
    fn only_names_and_contents_decide_the_archive() {
        let (first, second) =
            (folder(&[("a", "1"), ("b/c", "2")]), folder(&[("b/c", "2"), ("a", "1")]));
        fs::File::open(second.path().join("a"))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        assert_eq!(pack(first.path()).unwrap().sha256, pack(second.path()).unwrap().sha256);
        fs::write(second.path().join("a"), "3").unwrap();
        assert_ne!(pack(first.path()).unwrap().sha256, pack(second.path()).unwrap().sha256);
    }

    #[test]
    fn nothing_to_pack_is_an_error_that_says_why() {
        let all_ignored = folder(&[(".gitignore", "*"), ("a", "")]);
        for (path, cause) in
            [("", ".gitignore lists them all"), ("a", "it is empty"), ("b", "cannot pack")]
        {
            let error = format!("{:#}", pack(&all_ignored.path().join(path)).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
    }
}
