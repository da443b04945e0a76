//! A real PostgreSQL server for tests, with a password and TLS.
//!
//! ```text
//! PostgresServer::start --> initdb, a certificate --> postgres --> url(), authority()
//! ```

use std::{
    fs::{self, File},
    net::{IpAddr, SocketAddr, TcpListener},
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};

pub const PASSWORD: &str = "test-password";
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs until it is dropped.
pub struct PostgresServer {
    address: SocketAddr,
    authority: String,
    process: Option<Child>,
    folder: TempDir,
}

/// PostgreSQL refuses to run as root, so root takes another id in a user namespace.
fn command(program: &str) -> Command {
    if !geteuid().is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("unshare");
    command.args(["--map-user=65534", "--map-group=65534", program]);
    command
}

impl PostgresServer {
    pub async fn start(ip: IpAddr) -> Result<Self> {
        let folder = TempDir::new()?;
        let path = |name: &str| folder.path().join(name);
        fs::write(path("password"), PASSWORD)?;
        let output = command("initdb")
            .args(["--no-sync", "--username=fissile", "--auth=scram-sha-256", "--pwfile=password"])
            .args(["--locale=C", "--encoding=UTF8", "data"])
            .current_dir(&folder)
            .output()
            .await
            .context("cannot start initdb; run dev/setup")?;
        ensure!(output.status.success(), "initdb: {}", String::from_utf8_lossy(&output.stderr));

        let identity = rcgen::generate_simple_self_signed([ip.to_string()])?;
        fs::write(path("data/server.crt"), identity.cert.pem())?;
        fs::write(path("data/server.key"), identity.signing_key.serialize_pem())?;
        fs::set_permissions(path("data/server.key"), fs::Permissions::from_mode(0o600))?;
        fs::write(path("data/pg_hba.conf"), "hostssl all all all scram-sha-256\n")?;

        let address = TcpListener::bind((ip, 0))?.local_addr()?;
        let mut server = Self { address, authority: identity.cert.pem(), process: None, folder };
        server.restart().await?;
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("postgres://fissile:{PASSWORD}@{}/postgres", self.address)
    }

    /// The server's own certificate, in PEM.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    /// Ends every process of the server at once, with no checkpoint, as a crash does.
    pub async fn kill(&mut self) -> Result<()> {
        self.signal();
        if let Some(mut process) = self.process.take() {
            process.wait().await?;
        }
        Ok(())
    }

    /// Starts the server on its data, and waits until it has recovered.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill().await?;
        let log = self.folder.path().join("log");
        let process = command("postgres")
            .args(["-D", "data", "-l", "-k", "", "-c", "dynamic_shared_memory_type=mmap"])
            .args(["-h", &self.address.ip().to_string(), "-p", &self.address.port().to_string()])
            .current_dir(&self.folder)
            .stderr(File::create(&log)?)
            .spawn()?;
        self.process = Some(process);
        let read_log = || fs::read_to_string(&log).unwrap_or_default();
        let ready = async {
            while !read_log().contains("ready to accept connections") {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(START_TIMEOUT, ready).await.with_context(read_log)
    }

    fn signal(&self) {
        let id = self.process.as_ref().and_then(Child::id);
        if let Some(pid) = id.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // It fails only if the process has ended.
            let _ = kill_process(pid, Signal::QUIT);
        }
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.signal();
    }
}
