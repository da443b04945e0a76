//! Unpacks a tenant's zip.

use std::fmt::Display;
use std::io::{self, Read, Seek};
use std::path::Path;

use fetcher_api::{Failure, Reason};
use zip::ZipArchive;
use zip::read::{Config, ZipFile};
use zip::unstable::read::ZipIterable;

use crate::unpack::{Limits, Unpacker, entry_failed, relative_path};

const MAX_LINK_BYTES: u64 = 4096;

pub(crate) fn unzip(mut zip: impl Read + Seek, to: &Path, limits: Limits) -> Result<(), Failure> {
    // Opening the archive holds every entry's header in memory, so count them first.
    let declared = ZipIterable::try_new(&mut zip, Config::default()).map_err(corrupt)?.len();
    if declared > limits.entries {
        let cause = format!("the zip has {declared} entries, over the limit of {}", limits.entries);
        return Err(Failure::new(Reason::InvalidArchive, cause));
    }
    let mut archive = ZipArchive::new(zip).map_err(corrupt)?;
    let mut unpacker = Unpacker::new(to, limits)?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(corrupt)?;
        let name = entry_name(&entry)?;
        add(&mut unpacker, &name, &mut entry).map_err(|error| entry_failed(&name, &error))?;
    }
    unpacker.finish()
}

fn add(unpacker: &mut Unpacker, name: &str, entry: &mut ZipFile<impl Read>) -> io::Result<()> {
    let path = relative_path(name)?;
    if path.starts_with("__MACOSX") {
        Ok(())
    } else if name.ends_with('/') || entry.unix_mode().is_some_and(is_folder_mode) {
        unpacker.add_folders(&path)
    } else if entry.is_symlink() {
        unpacker.add_link(&path, io::read_to_string(entry.take(MAX_LINK_BYTES))?)
    } else {
        unpacker.add_file(&path, entry.unix_mode().is_some_and(|mode| mode & 0o111 != 0), entry)
    }
}

/// Many tools write UTF-8 names without setting the flag that says so.
fn entry_name(entry: &ZipFile<impl Read>) -> Result<String, Failure> {
    let name = match str::from_utf8(entry.name_raw()) {
        Ok(name) => name.into(),
        Err(_) => entry.name().map_err(corrupt)?,
    };
    Ok(name.replace('\\', "/"))
}

fn is_folder_mode(mode: u32) -> bool {
    mode & 0o170_000 == 0o040_000
}

fn corrupt(cause: impl Display) -> Failure {
    Failure::new(Reason::InvalidArchive, format_args!("cannot read the zip: {cause}"))
}

#[cfg(test)]
mod tests;
