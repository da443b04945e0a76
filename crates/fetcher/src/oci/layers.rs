//! Flattens an image's layers into one folder. All I/O here is blocking.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fetcher_api::Failure;
use flate2::bufread::MultiGzDecoder;
use tar::{Archive, Entry, EntryType};

use super::invalid;
use crate::archive;
use crate::unpack::{Limits, Unpacker, entry_failed, refused, relative_path};

/// Before a file's name, it deletes that file of the layers below.
const WHITEOUT: &str = ".wh.";
/// In a folder, it deletes all that the layers below have there.
const OPAQUE: &str = ".wh..wh..opq";

pub(super) struct Layer {
    pub(super) file: PathBuf,
    pub(super) digest: String,
    is_gzip: bool,
}

/// The library keeps an entry's long name and extended attributes in memory, however large.
const MAX_HEADER_BYTES: u64 = 256 << 10;

/// A layer's tar. Reading it fails once `allowance` is used up.
struct Tar {
    reader: io::Take<Box<dyn Read>>,
    allowance: Rc<Cell<u64>>,
}

impl Read for Tar {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.allowance.get() == 0 {
            return Err(refused("an entry's header is too large"));
        }
        let count = self.reader.by_ref().take(self.allowance.get()).read(buffer)?;
        self.allowance.update(|left| left - count as u64);
        Ok(count)
    }
}

impl Layer {
    pub(super) fn new(file: PathBuf, digest: String, media_type: &str) -> Result<Self, Failure> {
        let is_gzip = media_type.ends_with("gzip");
        if !is_gzip && !media_type.ends_with("tar") {
            return Err(invalid(format_args!(
                "a layer has the type {media_type:.100}, and only tar and tar+gzip can be unpacked"
            )));
        }
        Ok(Self { file, digest, is_gzip })
    }

    /// Visits each entry with its path in the image. Returns what is left of `budget`, which bounds
    /// the work on entries that are never written.
    fn visit(
        &self,
        budget: u64,
        mut each: impl FnMut(&Path, &mut Entry<Tar>) -> io::Result<()>,
    ) -> Result<u64, Failure> {
        let corrupt = |error| invalid(format_args!("cannot read layer {}: {error}", self.digest));
        let file = BufReader::new(File::open(&self.file).map_err(corrupt)?);
        let reader: Box<dyn Read> =
            if self.is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let allowance = Rc::new(Cell::new(MAX_HEADER_BYTES));
        let mut archive =
            Archive::new(Tar { reader: reader.take(budget), allowance: allowance.clone() });
        let visited = archive.entries().map_err(corrupt)?.try_for_each(|entry| {
            let mut entry = entry.map_err(corrupt)?;
            if entry.header().entry_type().is_gnu_sparse() {
                return Err(invalid("a layer has a sparse file, which cannot be unpacked"));
            }
            allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let visited = path_in_image(&name).and_then(|path| each(&path, &mut entry));
            let skipped = visited.and_then(|()| io::copy(&mut entry, &mut io::sink()));
            allowance.set(MAX_HEADER_BYTES);
            skipped.map(drop).map_err(|error| entry_failed(&name, &error))
        });
        match archive.into_inner().reader.limit() {
            0 => Err(invalid("the image's layers unpack to more than the limit of an archive")),
            left => visited.map(|()| left),
        }
    }
}

fn path_in_image(name: &str) -> io::Result<PathBuf> {
    relative_path(name.trim_start_matches('/'))
}

/// What an entry deletes, if it is a whiteout.
fn deleted_by(path: &Path) -> Option<PathBuf> {
    let (parent, name) = (path.parent()?, path.file_name()?.to_str()?);
    match name.strip_prefix(WHITEOUT)? {
        _ if name == OPAQUE => Some(parent.to_owned()),
        // These would name the folder itself or its parent.
        "" | "." | ".." => Some(path.to_owned()),
        deleted => Some(parent.join(deleted)),
    }
}

/// Writes what the image has below `sub_path` into `to`.
pub(super) fn flatten(
    layers: &[Layer],
    sub_path: &Path,
    to: &Path,
    limits: Limits,
) -> Result<(), Failure> {
    layers
        .iter()
        .try_for_each(|it| archive::verify(&it.file, it.digest.trim_start_matches("sha256:")))?;
    let (mut unpacker, mut budget) = (Unpacker::new(to, limits)?, limits.bytes);
    for (index, layer) in layers.iter().enumerate() {
        // Whiteouts apply only to the layers below, wherever they stand in their own.
        if index > 0 {
            layer.visit(budget, |path, _| {
                let Some(deleted) = deleted_by(path) else { return Ok(()) };
                let own = if sub_path.starts_with(&deleted) {
                    Ok(Path::new(""))
                } else {
                    deleted.strip_prefix(sub_path)
                };
                own.map_or(Ok(()), |own| unpacker.remove(own))
            })?;
        }
        budget = layer.visit(budget, |path, entry| match path.strip_prefix(sub_path) {
            Ok(own) if own.parent().is_some() && deleted_by(path).is_none() => {
                add(&mut unpacker, to, sub_path, own, entry)
            }
            _ => Ok(()),
        })?;
    }
    unpacker.finish()?;
    if fs::read_dir(to).is_ok_and(|mut entries| entries.next().is_some()) {
        return Ok(());
    }
    Err(invalid(format_args!("the image has no files in the folder /{}", sub_path.display())))
}

/// An entry replaces whatever a lower layer has at its path, but folders are merged.
fn add(
    unpacker: &mut Unpacker,
    root: &Path,
    sub_path: &Path,
    path: &Path,
    entry: &mut Entry<Tar>,
) -> io::Result<()> {
    let type_ = entry.header().entry_type();
    if !(type_.is_dir() && root.join(path).is_dir()) {
        unpacker.remove(path)?;
    }
    let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
    match type_ {
        EntryType::Directory => unpacker.add_folders(path),
        EntryType::Regular | EntryType::Continuous => {
            unpacker.add_file(path, entry.header().mode()? & 0o111 != 0, entry)
        }
        EntryType::Symlink => unpacker.add_link(path, target),
        EntryType::Link => {
            let original = path_in_image(&target)?;
            let original = original
                .strip_prefix(sub_path)
                .ok()
                .and_then(|own| File::open(root.join(own)).ok());
            let original = original.ok_or_else(|| {
                refused(format!(
                    "it is a hard link to {target:?}, which is not a file in the folder"
                ))
            })?;
            unpacker.add_file(
                path,
                original.metadata()?.permissions().mode() & 0o111 != 0,
                original,
            )
        }
        // Devices and pipes are of no use to a function.
        _ => Ok(()),
    }
}
