//! Writes the entries of a tenant's archive without letting them leave their folder or fill the disk.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use fetcher_api::{Failure, Reason};

use crate::disk;

/// Open to all, because runtimes write beside the code and may be any user.
pub(crate) const FILE_MODE: u32 = 0o666;
const EXECUTABLE_MODE: u32 = 0o777;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// Files, links and folders, including folders that are only implied by a path.
    pub(crate) entries: usize,
    /// Counted as they are written, since an archive's declared sizes may lie.
    pub(crate) bytes: u64,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self { entries: 100_000, bytes: 2 << 30 };
}

/// Every path is below the root, as [`relative_path`] gives it.
pub(crate) struct Unpacker<'a> {
    root: &'a Path,
    limits: Limits,
    entries: usize,
    bytes: u64,
    /// Each link's target. Links are made last, so nothing is ever written through one.
    links: BTreeMap<PathBuf, String>,
}

impl<'a> Unpacker<'a> {
    pub(crate) fn new(root: &'a Path, limits: Limits) -> Result<Self, Failure> {
        disk::ensure_dir(root, EXECUTABLE_MODE)
            .map_err(|error| disk::write_failed(root, &error))?;
        Ok(Self { root, limits, entries: 0, bytes: 0, links: BTreeMap::new() })
    }

    pub(crate) fn add_file(
        &mut self,
        path: &Path,
        executable: bool,
        content: impl Read,
    ) -> io::Result<()> {
        self.add_parent(path)?;
        let mode = if executable { EXECUTABLE_MODE } else { FILE_MODE };
        let mut file = disk::create_file(&self.root.join(path), mode)?;
        let written = io::copy(&mut content.take(self.limits.bytes - self.bytes + 1), &mut file)?;
        self.count_bytes(written)
    }

    pub(crate) fn add_link(&mut self, path: &Path, target: String) -> io::Result<()> {
        check_link(self.add_parent(path)?, &target)?;
        self.count_bytes(target.len() as u64)?;
        self.links.insert(path.to_owned(), target);
        Ok(())
    }

    /// Removes whatever is at the path, and all that is below it. It still counts against the limits.
    pub(crate) fn remove(&mut self, path: &Path) -> io::Result<()> {
        let below = self.links.range(path.to_owned()..).map(|(link, _)| link);
        for link in Vec::from_iter(below.take_while(|link| link.starts_with(path)).cloned()) {
            self.links.remove(&link);
        }
        let target = self.root.join(path);
        if target.exists() { disk::remove(&target) } else { Ok(()) }
    }

    pub(crate) fn finish(self) -> Result<(), Failure> {
        self.links.iter().try_for_each(|(path, target)| {
            symlink(target, self.root.join(path))
                .map_err(|error| entry_failed(&path.to_string_lossy(), &error))
        })
    }

    fn add_parent<'p>(&mut self, path: &'p Path) -> io::Result<&'p Path> {
        let parent = path.parent().ok_or_else(|| refused("it has no name"))?;
        self.add_folders(parent)?;
        self.count_entry().map(|()| parent)
    }

    pub(crate) fn add_folders(&mut self, path: &Path) -> io::Result<()> {
        if self.root.join(path).is_dir() {
            return Ok(());
        }
        let mut folder = self.root.to_owned();
        // The root itself is gone if all was removed.
        disk::ensure_dir(&folder, EXECUTABLE_MODE)?;
        for segment in path {
            folder.push(segment);
            if disk::ensure_dir(&folder, EXECUTABLE_MODE)? {
                self.count_entry()?;
            }
        }
        Ok(())
    }

    fn count_entry(&mut self) -> io::Result<()> {
        self.entries += 1;
        if self.entries > self.limits.entries {
            let limit = self.limits.entries;
            return Err(refused(format!(
                "the archive is over the limit of {limit} files and folders"
            )));
        }
        Ok(())
    }

    fn count_bytes(&mut self, bytes: u64) -> io::Result<()> {
        self.bytes += bytes;
        if self.bytes > self.limits.bytes {
            let limit = self.limits.bytes >> 20;
            return Err(refused(format!(
                "the archive unpacks to more than the limit of {limit} MiB"
            )));
        }
        Ok(())
    }
}

pub(crate) fn relative_path(name: &str) -> io::Result<PathBuf> {
    if matches!(name.as_bytes(), [b'/', ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', b'/', ..]) {
        return Err(refused("its path is absolute, so it escapes the archive's folder"));
    }
    if name.split('/').any(|segment| segment == "..") {
        return Err(refused("its path escapes the archive's folder"));
    }
    Ok(name.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect())
}

/// A target may start with `..` components, up to the link's own depth, and must then only descend.
///
/// A later `..` could escape from wherever another link leads. Without one, following any chain of
/// accepted links stays inside the folder.
pub(crate) fn check_link(parent: &Path, target: &str) -> io::Result<()> {
    let steps = || Path::new(target).components().filter(|step| *step != Component::CurDir);
    let climbs = steps().take_while(|step| *step == Component::ParentDir).count();
    let descends = steps().skip(climbs).all(|step| matches!(step, Component::Normal(_)));
    if climbs <= parent.components().count() && descends {
        return Ok(());
    }
    Err(refused(format!("it links to {target:?}, which may escape the archive's folder")))
}

pub(crate) fn refused(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.into())
}

pub(crate) fn entry_failed(name: &str, error: &io::Error) -> Failure {
    let reason = match error.kind() {
        ErrorKind::StorageFull
        | ErrorKind::QuotaExceeded
        | ErrorKind::ReadOnlyFilesystem
        | ErrorKind::PermissionDenied => Reason::WriteFailed,
        _ => Reason::InvalidArchive,
    };
    let name = &name[..name.floor_char_boundary(200)];
    Failure::new(reason, format_args!("cannot unpack entry {name:?}: {error}"))
}
