//! Runs the build command as Fission's builder does.

use std::fs::File;
use std::io::{PipeWriter, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use fetcher_api::{Failure, Reason};
use tokio::time::sleep;

use super::Folders;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) async fn run(
    words: &[String],
    folders: &Folders,
    deadline: u64,
    log: PipeWriter,
) -> Result<(), Failure> {
    let (program, arguments) = words.split_first().map_or(("", &[][..]), |(p, rest)| (p, rest));
    let source = folders.source();
    let folder = if source.is_dir() { &source } else { &folders.work };
    let failed = |cause: &dyn std::fmt::Display| {
        let hint = script_with_crlf(words, folder).map(|script| {
            format!("; {script} has Windows line endings (CRLF), so save it with LF")
        });
        let hint = hint.unwrap_or_default();
        Failure::new(Reason::BuildFailed, format_args!("the build command {program} {cause}{hint}"))
    };
    let mut child = log
        .try_clone()
        .and_then(|errors| {
            Command::new(program)
                .args(arguments)
                .current_dir(folder)
                .env("SRC_PKG", &source)
                .env("DEPLOY_PKG", folders.output())
                .env_remove(fetcher_api::build::STEP_ENV)
                .stdin(Stdio::null())
                // One pipe for both keeps the log in order.
                .stdout(log)
                .stderr(errors)
                .spawn()
        })
        .map_err(|error| failed(&format_args!("cannot be started: {error}")))?;
    loop {
        match child.try_wait().map_err(|error| failed(&format_args!("was lost: {error}")))? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(failed(&format_args!("ended with {status}"))),
            None if UNIX_EPOCH.elapsed().is_ok_and(|now| now.as_secs() >= deadline) => {
                // The command's child processes end with the container.
                let _ = child.kill().and_then(|()| child.wait());
                return Err(Failure::new(Reason::TimedOut, "the build ran past its deadline"));
            }
            None => sleep(POLL_INTERVAL).await,
        }
    }
}

/// The kernel and shells take a carriage return for part of a word, and then report a missing file.
fn script_with_crlf<'a>(words: &'a [String], folder: &Path) -> Option<&'a String> {
    let start_of = |word: &str| {
        let path = Some(folder.join(word)).filter(|path| path.is_file())?;
        let mut start = Vec::new();
        File::open(path).ok()?.take(4096).read_to_end(&mut start).ok()?;
        Some(start)
    };
    let has_crlf = |(place, word): &(usize, &String)| {
        start_of(word).is_some_and(|start| {
            let is_script = word.ends_with(".sh") || (*place == 0 && start.starts_with(b"#!"));
            is_script && start.windows(2).any(|pair| pair == b"\r\n")
        })
    };
    words.iter().enumerate().find(has_crlf).map(|(_, word)| word)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    async fn build(words: &[&str], deadline: u64) -> Result<String, Failure> {
        let work = tempfile::TempDir::new().unwrap();
        let folders = Folders { work: work.path().into(), tools: work.path().into() };
        std::fs::create_dir(folders.source()).unwrap();
        std::fs::write(folders.source().join("main"), "code").unwrap();
        for (name, shell) in [("build.sh", "/bin/sh"), ("build", "/usr/bin/env sh")] {
            let path = folders.source().join(name);
            std::fs::write(&path, format!("#!{shell}\r\ntrue\r\n")).unwrap();
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        let words: Vec<_> = words.iter().map(|word| word.to_string()).collect();
        let (output, log) = super::super::output::Output::capture().unwrap();
        run(&words, &folders, deadline, log).await?;
        Ok(std::fs::read_to_string(folders.output()).unwrap() + &output.tail().await)
    }

    #[tokio::test]
    async fn it_runs_in_the_source_folder_with_both_paths_set() {
        let script = "cat main $SRC_PKG/main > $DEPLOY_PKG; echo -n 1 >&2; echo 2";
        assert_eq!(build(&["sh", "-c", script], u64::MAX).await.unwrap(), "codecode12\n");
    }

    #[tokio::test]
    async fn each_failure_names_its_cause() {
        for (words, deadline, reason, cause) in [
            (&["sh", "-c", "exit 3"][..], u64::MAX, Reason::BuildFailed, "exit status: 3"),
            (&["./absent"], u64::MAX, Reason::BuildFailed, "./absent cannot be started"),
            (&["./main"], u64::MAX, Reason::BuildFailed, "Permission denied"),
            (&["./build.sh"], u64::MAX, Reason::BuildFailed, "./build.sh has Windows line endings"),
            (
                &["sh", "build.sh"],
                u64::MAX,
                Reason::BuildFailed,
                "build.sh has Windows line endings",
            ),
            (&["./build"], u64::MAX, Reason::BuildFailed, "./build has Windows line endings"),
            (&["sleep", "60"], 0, Reason::TimedOut, "deadline"),
        ] {
            let failure = build(words, deadline).await.unwrap_err();
            assert!(failure.reason == reason && failure.message.contains(cause), "{failure}");
        }
    }
}
