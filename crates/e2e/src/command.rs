//! Running kubectl, helm and the other programs on the cluster's PATH.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};
use tokio::time::timeout;

pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Stands for a space inside a word.
pub const SPACE: char = '␣';
const TIME_LIMIT: Duration = Duration::from_secs(240);

/// Runs a command line, with no shell or quoting, and returns its output. A failure shows stderr.
pub async fn run(line: &str) -> Result<String> {
    run_with_input(line, "").await
}

pub async fn run_with_input(line: &str, input: &str) -> Result<String> {
    outputs(line, input).await.map(|[stdout, _]| stdout)
}

/// Like [`run`], but returns what it wrote to stderr.
pub async fn warnings(line: &str) -> Result<String> {
    outputs(line, "").await.map(|[_, stderr]| stderr)
}

async fn outputs(line: &str, input: &str) -> Result<[String; 2]> {
    let (code, [stdout, stderr]) = exit_and_output(line, input).await?;
    ensure!(code == 0, "`{line:.200}` failed: {stdout}{stderr}");
    Ok([stdout, stderr])
}

/// Returns the exit code, stdout and stderr.
pub async fn exit_and_output(line: &str, input: &str) -> Result<(i32, [String; 2])> {
    let mut child = spawn(line)?;
    child.stdin.take().context("no stdin")?.write_all(input.as_bytes()).await?;
    let output = timeout(TIME_LIMIT, child.wait_with_output()).await;
    let output = output.with_context(|| format!("`{line:.200}` did not end"))??;
    let texts =
        [&output.stdout, &output.stderr].map(|out| String::from_utf8_lossy(out).into_owned());
    Ok((output.status.code().unwrap_or(-1), texts))
}

/// For `Drop`, which can neither wait asynchronously nor fail.
pub(crate) fn clean_up(line: &str) {
    match command(line).output() {
        Ok(output) if output.status.success() => {}
        other => eprintln!("could not clean up with `{line}`: {other:?}"),
    }
}

pub(crate) fn command(line: &str) -> Command {
    let mut words = line.split_whitespace().map(|word| word.replace(SPACE, " "));
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(REPOSITORY);
    command
}

fn spawn(line: &str) -> Result<Child> {
    let mut command = tokio::process::Command::from(command(line));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true).spawn().with_context(|| format!("cannot start `{line}`"))
}

/// A program that runs until this is dropped.
pub struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub fn start(line: &str) -> Result<Self> {
        let mut child = spawn(line)?;
        let lines = BufReader::new(child.stdout.take().context("no stdout")?).lines();
        Ok(Self { child, lines })
    }

    pub async fn next_line(&mut self) -> Result<String> {
        if let Some(line) = self.lines.next_line().await? {
            return Ok(line);
        }
        let mut stderr = Vec::new();
        tokio::io::copy(self.child.stderr.as_mut().context("no stderr")?, &mut stderr).await?;
        anyhow::bail!("the program ended: {}", String::from_utf8_lossy(&stderr))
    }
}
