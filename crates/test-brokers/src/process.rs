//! A server's process, with a folder of its own.

use std::{
    fs::{self, File},
    net::{IpAddr, SocketAddr, TcpListener},
    path::PathBuf,
    sync::atomic::{AtomicU16, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

const START_TIMEOUT: Duration = Duration::from_secs(240);
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// A port below the kernel's own range, so that no connection takes it while its server is down.
pub fn free_address(ip: IpAddr) -> Result<SocketAddr> {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    let is_free = |port: &u16| TcpListener::bind(("0.0.0.0", *port)).is_ok();
    let port = (0..1000).map(|_| NEXT.fetch_add(1, Relaxed)).find(is_free);
    Ok((ip, port.context("no port is free")?).into())
}

/// What `dev/setup` has installed under this name.
pub fn tool(name: &str) -> Result<PathBuf> {
    Ok(PathBuf::from(std::env::var("FISSILE_TOOLS").context("source dev/env.sh first")?).join(name))
}

/// Ends the process and its children when it is dropped.
struct Group(Child);

impl Group {
    fn signal(&self) {
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // It fails only if they have ended.
            let _ = kill_process_group(pid, Signal::KILL);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal();
    }
}

pub struct Process {
    running: Mutex<Option<Group>>,
    folder: TempDir,
}

impl Process {
    pub fn new() -> Result<Self> {
        Ok(Self { running: Mutex::default(), folder: TempDir::new()? })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs the command in the folder, and waits until `probe` passes.
    pub async fn start<T, F: Future<Output = Result<T>>>(
        &self,
        command: &mut Command,
        probe: impl Fn() -> F,
    ) -> Result<()> {
        self.kill().await?;
        let log = File::create(self.path("log"))?;
        command.current_dir(&self.folder).process_group(0).stdout(log.try_clone()?).stderr(log);
        let child =
            command.spawn().with_context(|| format!("cannot start {command:?}; run dev/setup"))?;
        let (mut group, deadline) = (Group(child), Instant::now() + START_TIMEOUT);
        while let Err(error) =
            timeout(PROBE_TIMEOUT, probe()).await.unwrap_or_else(|it| Err(anyhow!(it))).map(drop)
        {
            if Instant::now() > deadline || group.0.try_wait()?.is_some() {
                return Err(error.context(format!(
                    "{command:?} logged: {}",
                    fs::read_to_string(self.path("log"))?
                )));
            }
            sleep(Duration::from_millis(200)).await;
        }
        *self.running.lock().await = Some(group);
        Ok(())
    }

    pub async fn kill(&self) -> Result<()> {
        if let Some(mut group) = self.running.lock().await.take() {
            group.signal();
            group.0.wait().await?;
        }
        Ok(())
    }
}
