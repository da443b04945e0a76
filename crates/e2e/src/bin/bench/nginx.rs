//! The baseline for warm calls: the host's nginx, in a pod as the router is.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use e2e::{Certificate, Pod, eventually};
use serde_json::json;
use tempfile::TempDir;

use crate::{Bench, api::path, load::Connection, processes::Processes};

const NAME: &str = "nginx";

pub struct Nginx {
    pub address: SocketAddr,
    pub processes: Processes,
    _folder: TempDir,
}

/// It adds the headers that the router adds, with values of the same length.
fn configuration(function: SocketAddr, has_tls: bool) -> String {
    // The client prefers TLS 1.3, and gets it from the router.
    let tls = "listen 8443 ssl reuseport; ssl_certificate cert; ssl_certificate_key key; ssl_protocols TLSv1.3;";
    let tls = if has_tls { tls } else { "" };
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = folders.map(|name| format!("{name}_temp_path {name};")).join(" ");
    format!(
        r#"daemon off; user root; worker_processes auto; pid pid; error_log stderr;
        events {{ worker_connections 4096; }}
        http {{
          access_log off; keepalive_requests 100000000; {folders}
          client_max_body_size 0; proxy_request_buffering off; proxy_max_temp_file_size 0;
          proxy_buffers 4 32k;
          upstream function {{ server {function}; keepalive 128; keepalive_requests 100000000; }}
          server {{
            listen 8888 reuseport; {tls}
            location / {{
              proxy_pass http://function;
              proxy_http_version 1.1;
              proxy_set_header Connection "";
              proxy_set_header X-Fission-Function-Namespace t0;
              proxy_set_header X-Fission-Function-Name f;
              proxy_set_header X-Fission-Function-Uid 00000000-0000-0000-0000-000000000000;
              proxy_set_header X-Fission-Function-Resourceversion 1000;
              proxy_set_header X-Fission-Full-Url $request_uri;
              proxy_set_header X-Fission-Request-Id $request_id;
              proxy_set_header Forwarded "host=$http_host;";
              proxy_set_header X-Forwarded-Host $http_host;
              proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
              add_header X-Fission-Request-Id $request_id;
              add_header X-Content-Type-Options nosniff;
              add_header Vary Origin;
            }}
          }}
        }}"#
    )
}

impl Nginx {
    pub async fn start(
        bench: &Bench,
        function: SocketAddr,
        tls: Option<&Certificate>,
    ) -> Result<Self> {
        let program = e2e::command::run("which nginx").await.context("run dev/setup")?;
        let folder = TempDir::new()?;
        std::fs::write(folder.path().join("nginx.conf"), configuration(function, tls.is_some()))?;
        for (name, text) in tls.iter().flat_map(|it| [("cert", &it.pem), ("key", &it.key_pem)]) {
            std::fs::write(folder.path().join(name), text)?;
        }
        let container = json!({
            "name": NAME, "image": "localhost/busybox:1",
            "command": ["chroot", "/host", program.trim(), "-e", "stderr", "-p", folder.path(), "-c", "nginx.conf"],
            "volumeMounts": [{"name": "host", "mountPath": "/host"}],
            // The router's request, and so its share of a busy node.
            "resources": {"requests": {"cpu": "100m"}},
        });
        let spec = json!({"containers": [container], "volumes": [{"name": "host", "hostPath": {"path": "/"}}]});
        let pod = json!({"metadata": {"name": NAME}, "spec": spec});
        bench.add_namespace(NAME).await?;
        eventually("nginx's pod", async || bench.api.create("pods", NAME, &pod).await).await?;
        let (pod, address) = eventually("nginx to answer", async || {
            let pod = bench.api.get(&format!("{}/{NAME}", path("pods", NAME))).await?;
            let address = Pod::from(&pod).address(8888)?;
            Connection::open(address).await?.call("/").await?;
            Ok((pod, address))
        })
        .await?;
        Ok(Self { address, processes: Processes::of(&[pod], |_| true)?, _folder: folder })
    }
}
