//! The steps of a build. Each is one run of the program, in a container of its own.

mod command;
mod output;
mod pack;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fetcher_api::build::{Artifact, EXIT_FINAL, RUNNER, Step, TOOLS_DIR, WORK_DIR};
use fetcher_api::{Failure, PackageId, Reason};
use serde_json::json;

use crate::api::Api;
use crate::disk::write_failed;
use crate::settings::Access;
use crate::{archive, package};

const TERMINATION_MESSAGE: &str = "/dev/termination-log";

struct Folders {
    work: PathBuf,
    tools: PathBuf,
}

impl Folders {
    fn source(&self) -> PathBuf {
        self.work.join("source")
    }

    fn output(&self) -> PathBuf {
        self.work.join("deploy")
    }

    fn archive(&self) -> PathBuf {
        self.tools.join("archive")
    }
}

/// Runs the step, given as JSON, and returns the exit code. Only the build command writes output,
/// since the container's log is the build log.
pub async fn perform(step: &str) -> u8 {
    let mut tail = String::new();
    let (outcome, code) = match run(step, &mut tail).await {
        Ok(artifact) => (json!(artifact), 0),
        Err(failure) => {
            let is_transient = matches!(
                failure.reason,
                Reason::ApiUnavailable | Reason::Forbidden | Reason::PackageChanged
            );
            (json!(failure), if is_transient { 1 } else { EXIT_FINAL })
        }
    };
    // Not `fs::write`, which outside a pod would create a file in /dev.
    let file = File::options().write(true).truncate(true).open(TERMINATION_MESSAGE);
    match file.and_then(|mut file| write!(file, "{tail}\n{outcome}")) {
        Ok(()) => code,
        Err(error) => {
            eprintln!("cannot write {TERMINATION_MESSAGE}: {error}");
            EXIT_FINAL
        }
    }
}

async fn run(step: &str, tail: &mut String) -> Result<Option<Artifact>, Failure> {
    let invalid = |cause: &dyn std::fmt::Display| Failure::new(Reason::InvalidRequest, cause);
    let access = || Access::from_env().map_err(|error| invalid(&error));
    let folders = Folders { work: WORK_DIR.into(), tools: TOOLS_DIR.into() };
    match serde_json::from_str(step).map_err(|error| invalid(&error))? {
        Step::Fetch { namespace, package } => {
            fetch(&access()?, &namespace, &package, &folders).await.map(|()| None)
        }
        Step::Run { command, deadline } => {
            let (output, log) = output::Output::capture().map_err(|error| invalid(&error))?;
            let outcome = command::run(&command, &folders, deadline, log).await;
            *tail = output.tail().await;
            outcome?;
            let (output, archive) = (folders.output(), folders.archive());
            crate::disk::blocking(move || pack::pack(&output, &archive)).await.map(|()| None)
        }
        Step::Upload => {
            let storage = access()?.storage.ok_or_else(|| invalid(&"there is no storagesvc"))?;
            let path = folders.archive();
            let unreadable = |error| {
                Failure::new(Reason::BuildFailed, format_args!("cannot read its archive: {error}"))
            };
            let file = open_plain_file(&path).map_err(unreadable)?;
            let sha256 = archive::sha256_hex(&file).map_err(unreadable)?;
            storage.upload(file, sha256).await.map(Some)
        }
    }
}

async fn fetch(
    access: &Access,
    namespace: &str,
    expected: &PackageId,
    folders: &Folders,
) -> Result<(), Failure> {
    let runner = folders.tools.join(RUNNER);
    std::env::current_exe()
        .and_then(|own| fs::copy(own, &runner))
        .map_err(|error| write_failed(&runner, &error))?;
    let (api, fetched) = (Api::new(access, namespace)?, folders.work.join(".fissile.archive"));
    let storage = access.storage.as_ref();
    let sum =
        package::fetch(package::read(&api, expected, |spec| spec.source).await?, storage, &fetched)
            .await?;
    let source = folders.source();
    crate::disk::blocking(move || {
        archive::verify(&fetched, &sum)?;
        archive::install(&fetched, &source, false)
    })
    .await
}

/// Refuses symlinks: the build can write here, and could link to the fetcher's token to have it
/// uploaded.
fn open_plain_file(path: &Path) -> std::io::Result<File> {
    let refused = || std::io::Error::other("it is not a plain file");
    let seen = path.symlink_metadata()?;
    if !seen.is_file() {
        return Err(refused());
    }
    let file = File::open(path)?;
    let opened = file.metadata()?;
    if (seen.dev(), seen.ino()) == (opened.dev(), opened.ino()) { Ok(file) } else { Err(refused()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_in_place_of_the_archive_is_not_followed() {
        let folder = tempfile::TempDir::new().unwrap();
        let [token, link] = ["token", "archive"].map(|name| folder.path().join(name));
        fs::write(&token, "secret").unwrap();
        std::os::unix::fs::symlink(&token, &link).unwrap();
        assert!(open_plain_file(&token).is_ok());
        assert_eq!(open_plain_file(&link).unwrap_err().to_string(), "it is not a plain file");
    }
}
