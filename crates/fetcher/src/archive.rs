//! Verifies a fetched archive and installs it where the runtime expects it. All I/O here is
//! blocking.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fetcher_api::{Failure, Reason};
use ring::digest;

use crate::disk::{self, write_failed};
use crate::unpack::{FILE_MODE, Limits};
use crate::unzip::unzip;

/// The first record of a zip: an entry, the end of an empty one, or a marker of a one-part split.
const ZIP_SIGNATURES: [&[u8]; 3] = [b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08"];

/// An empty `expected` accepts anything.
pub(crate) fn verify(archive: &Path, expected: &str) -> Result<(), Failure> {
    if expected.is_empty() {
        return Ok(());
    }
    let actual = File::open(archive)
        .and_then(|file| sha256_hex(&file))
        .map_err(|error| write_failed(archive, &error))?;
    if actual.eq_ignore_ascii_case(expected) {
        return Ok(());
    }
    let message = format!("the archive's sha256 checksum is {actual}, not {expected}");
    Err(Failure::new(Reason::ChecksumMismatch, message))
}

pub(crate) fn sha256_hex(file: &File) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(64 * 1024, file);
    let mut hash = digest::Context::new(&digest::SHA256);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hash.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(fetcher_api::hex(hash.finish()))
}

/// Consumes `archive`. `code_path` is created atomically: a folder for a zip, otherwise a file.
pub(crate) fn install(archive: &Path, code_path: &Path, keep_archive: bool) -> Result<(), Failure> {
    let failed = |error| write_failed(code_path, &error);
    // An earlier attempt may have left its code here.
    disk::remove(code_path).map_err(failed)?;
    let mut file = File::open(archive).map_err(failed)?;
    if keep_archive || !starts_as_zip(&mut file).map_err(failed)? {
        file.set_permissions(Permissions::from_mode(FILE_MODE)).map_err(failed)?;
        return fs::rename(archive, code_path).map_err(failed);
    }
    let unpacked = archive.with_extension("unpacked");
    disk::remove(&unpacked).map_err(failed)?;
    unzip(BufReader::new(file), &unpacked, Limits::DEFAULT)?;
    // The stock dotnet8 runtime reads the zip itself, from where Fission's fetcher leaves it.
    match code_path.ends_with("deployarchive") {
        true => fs::rename(archive, code_path.with_extension("tmp")).map_err(failed)?,
        false => fs::remove_file(archive).map_err(failed)?,
    }
    fs::rename(unpacked, code_path).map_err(failed)
}

fn starts_as_zip(file: &mut File) -> io::Result<bool> {
    let mut start = Vec::new();
    file.take(4).read_to_end(&mut start)?;
    Ok(ZIP_SIGNATURES.contains(&start.as_slice()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Entry, zip_of};

    #[test]
    fn the_zip_stays_where_the_dotnet8_runtime_reads_it() {
        let (folder, zip) = (tempfile::tempdir().unwrap(), zip_of(&[("a", Entry::File("b"))]));
        let path = |name| folder.path().join(name);
        fs::write(path("download"), &zip).unwrap();
        install(&path("download"), &path("deployarchive"), false).unwrap();
        assert_eq!(fs::read(path("deployarchive/a")).unwrap(), b"b");
        assert_eq!(fs::read(path("deployarchive.tmp")).unwrap(), zip);
    }
}
