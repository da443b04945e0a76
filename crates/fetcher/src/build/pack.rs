//! Packs a build's output into the deployment archive. It runs as the build's user, who can read
//! that output.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fetcher_api::{Failure, Reason};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::disk;
use crate::download::MAX_DOWNLOAD_BYTES;
use crate::unpack::{Limits, check_link};

/// A folder is zipped, and a file is used as the archive. Anything that a load would reject fails
/// the build now.
pub(super) fn pack(output: &Path, archive: &Path) -> Result<(), Failure> {
    let failed = |cause: &dyn std::fmt::Display| Failure::new(Reason::BuildFailed, cause);
    if !output.exists() {
        return Err(failed(&"the build command left nothing at $DEPLOY_PKG"));
    }
    let write = || {
        let mut file = disk::create_file(archive, 0o644)?;
        if output.is_dir() {
            zip_folder(output, &file, Limits::DEFAULT)?;
        } else {
            io::copy(&mut File::open(output)?, &mut file)?;
        }
        require(file.metadata()?.len() <= MAX_DOWNLOAD_BYTES, "the archive is over 1 GiB")
    };
    write().map_err(|error| failed(&format_args!("cannot pack $DEPLOY_PKG: {error}")))
}

fn zip_folder(root: &Path, file: &File, limits: Limits) -> io::Result<()> {
    let mut zip = ZipWriter::new(BufWriter::new(file));
    let (mut folders, mut entries, mut bytes) = (vec![PathBuf::new()], 0, 0);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let (path, metadata) = (folder.join(entry.file_name()), entry.metadata()?);
            entries += 1;
            bytes += if metadata.is_dir() { 0 } else { metadata.len() };
            require(entries <= limits.entries, format!("it has over {} entries", limits.entries))?;
            require(bytes <= limits.bytes, format!("it has over {} MiB", limits.bytes >> 20))?;
            add(&mut zip, root, &path, &metadata)
                .map_err(|error| io::Error::new(error.kind(), format!("{path:?}: {error}")))?;
            folders.extend(metadata.is_dir().then_some(path));
        }
    }
    zip.finish()?.flush()
}

fn add(
    zip: &mut ZipWriter<BufWriter<&File>>,
    root: &Path,
    path: &Path,
    metadata: &fs::Metadata,
) -> io::Result<()> {
    let text = |path: &Path| {
        let text = path.to_str().filter(|text| !text.contains('\\')).map(str::to_owned);
        text.ok_or_else(|| io::Error::other("names must be UTF-8, with no backslash"))
    };
    let options = SimpleFileOptions::default().unix_permissions(metadata.permissions().mode());
    if metadata.is_dir() {
        zip.add_directory(text(path)?, options)?;
    } else if metadata.is_symlink() {
        let target = text(&fs::read_link(root.join(path))?)?;
        check_link(path.parent().unwrap_or(path), &target)?;
        zip.add_symlink(text(path)?, target, options)?;
    } else {
        require(metadata.is_file(), "it is no file, folder or link")?;
        zip.start_file(text(path)?, options.compression_level(Some(2)))?;
        io::copy(&mut File::open(root.join(path))?, zip)?;
    }
    Ok(())
}

fn require(holds: bool, otherwise: impl Into<String>) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(ErrorKind::InvalidData, otherwise.into())) }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;
    use crate::testing::mode;

    fn output() -> (TempDir, [PathBuf; 3]) {
        let folder = TempDir::new().unwrap();
        let paths = ["output", "archive", "code"].map(|name| folder.path().join(name));
        fs::create_dir_all(paths[0].join("bin/empty")).unwrap();
        disk::create_file(&paths[0].join("bin/é"), 0o700).unwrap().write_all(b"run").unwrap();
        symlink("bin/é", paths[0].join("link")).unwrap();
        (folder, paths)
    }

    #[test]
    fn what_is_packed_unpacks_the_same() {
        let (_folder, [output, archive, code]) = output();
        pack(&output, &archive).unwrap();
        crate::archive::install(&archive, &code, false).unwrap();
        assert_eq!(fs::read_to_string(code.join("link")).unwrap(), "run");
        assert!(code.join("link").is_symlink() && code.join("bin/empty").is_dir());
        assert_eq!(mode(code.join("bin/é")), 0o777);

        pack(&output.join("bin/é"), &archive).unwrap();
        assert_eq!(fs::read_to_string(archive).unwrap(), "run");
    }

    #[test]
    fn what_could_not_be_loaded_fails_the_build() {
        let (_folder, [output, archive, absent]) = output();
        assert!(pack(&absent, &archive).unwrap_err().message.contains("left nothing"));
        for (entries, bytes, cause) in [(3, 99, "over 3 entries"), (9, 5, "MiB")] {
            let file = File::create(&archive).unwrap();
            let error = zip_folder(&output, &file, Limits { entries, bytes }).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
        symlink("/usr/bin/python3", output.join("bin/python")).unwrap();
        let message = pack(&output, &archive).unwrap_err().message;
        assert!(message.contains("bin/python") && message.contains("may escape"), "{message}");
    }
}
