//! Pods, and signals to their processes.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::api::{condition, items, text};
use crate::command::{command, run};
use crate::node::ctr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    /// Its IPv4 address if it has one, since runtimes listen on no other.
    pub ip: Option<IpAddr>,
    pub node: String,
    pub ready: bool,
    pub terminating: bool,
    /// Whether routers may send it calls, once it is ready.
    pub served: bool,
    pub restarts: u64,
    container: String,
}

impl From<&Value> for Pod {
    fn from(pod: &Value) -> Self {
        let containers = &pod["status"]["containerStatuses"];
        let main = &pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"];
        let main =
            items(containers).iter().find(|it| it["name"] == *main).unwrap_or(&containers[0]);
        let labels = &pod["metadata"]["labels"];
        let ips = items(&pod["status"]["podIPs"]).iter();
        Self {
            node: text(&pod["spec"]["nodeName"]).to_owned(),
            name: text(&pod["metadata"]["name"]).to_owned(),
            ip: ips.filter_map(|ip| text(&ip["ip"]).parse().ok()).min_by_key(IpAddr::is_ipv6),
            ready: condition(pod, "Ready")["status"] == "True",
            terminating: !pod["metadata"]["deletionTimestamp"].is_null(),
            served: labels["fission.io/served"] == "true" || labels["executorType"] == "container",
            restarts: items(containers).iter().filter_map(|c| c["restartCount"].as_u64()).sum(),
            container: text(&main["containerID"]).replace("containerd://", ""),
        }
    }
}

impl Pod {
    pub fn address(&self, port: u16) -> Result<SocketAddr> {
        Ok((self.ip.with_context(|| format!("{self:?} has no IP"))?, port).into())
    }

    /// The peak resident memory of the main container's process.
    pub async fn peak_memory_kib(&self) -> Result<u64> {
        let processes = run(&format!("ctr --namespace k8s.io tasks ps {}", self.container)).await?;
        let pid = processes.split_whitespace().find_map(|word| word.parse::<u32>().ok());
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", pid.context("no process")?))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(peak.context("no VmHWM")?.trim().parse()?)
    }

    /// The cluster's own containerd finds the process, so no other process can be signalled and no
    /// root is needed.
    fn signal_command(&self, signal: &str) -> String {
        format!("{} tasks kill --signal {signal} {}", ctr(&self.node), self.container)
    }

    /// For a control-plane pod, use [`Exclusive::signal`](crate::Exclusive::signal).
    pub async fn signal(&self, signal: &str) -> Result<()> {
        run(&self.signal_command(signal)).await.map(drop)
    }

    /// For a control-plane pod, use [`Exclusive::freeze`](crate::Exclusive::freeze).
    pub async fn freeze(&self) -> Result<Frozen> {
        self.signal("SIGSTOP").await?;
        Ok(Frozen(self.clone()))
    }
}

/// A stopped process, which resumes when this is dropped.
pub struct Frozen(Pod);

impl Drop for Frozen {
    fn drop(&mut self) {
        // The pod may have been replaced meanwhile.
        drop(command(&self.0.signal_command("SIGCONT")).output());
    }
}
