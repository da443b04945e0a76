//! A real image registry with a login, and images that GNU tar and crane make.

use std::{fs, net::TcpListener, path::PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::command::{Running, run};
use crate::{NODE_IP, eventually};

const USER: &str = "puller";
const PASSWORD_IN_BCRYPT: &str = "$2b$04$263.w7MHK4s3FsTJN4UneexbV9Lum.t4akiqrmcY2yuE950id6OeO";

/// Runs until it is dropped.
pub struct Registry {
    pub host: String,
    _process: Running,
    folder: TempDir,
}

impl Registry {
    pub const PASSWORD: &str = "secret-word";

    pub async fn start() -> Result<Self> {
        let (folder, host) =
            (TempDir::new()?, TcpListener::bind((NODE_IP, 0))?.local_addr()?.to_string());
        let path = |name: &str| folder.path().join(name);
        let config = json!({
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": true}},
            "storage": {"filesystem": {"rootdirectory": path("data")}},
            "http": {"addr": host},
            "auth": {"htpasswd": {"realm": "test", "path": path("users")}},
        });
        fs::write(path("users"), format!("{USER}:{PASSWORD_IN_BCRYPT}\n"))?;
        fs::write(path("registry.yaml"), config.to_string())?;
        fs::write(path("config.json"), Self::docker_config(&host, Self::PASSWORD))?;
        let process =
            Running::start(&format!("docker-registry serve {}", path("registry.yaml").display()))?;
        eventually("the registry", async || Ok(TcpStream::connect(&host).await?)).await?;
        Ok(Self { host, _process: process, folder })
    }

    fn docker_config(host: &str, password: &str) -> String {
        json!({"auths": {host: {"username": USER, "password": password}}}).to_string()
    }

    pub fn pull_secret(&self, password: &str) -> Value {
        let config = Self::docker_config(&self.host, password);
        json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config}})
    }

    pub async fn crane(&self, arguments: &str) -> Result<String> {
        let line = format!(
            "env DOCKER_CONFIG={} crane --insecure {arguments}",
            self.folder.path().display()
        );
        Ok(run(&line).await?.trim().to_owned())
    }

    /// Pushes an image with these layers of paths and contents, and returns its full name.
    pub async fn push(
        &self,
        name: &str,
        layers: &[&[(&str, &str)]],
        flags: &str,
    ) -> Result<String> {
        let (image, mut arguments) = (format!("{}/{name}", self.host), flags.to_owned());
        for files in layers {
            let folder: PathBuf = self.folder.path().join(crate::unique("layer"));
            for (path, content) in files.iter().map(|(path, content)| (folder.join(path), content))
            {
                path.parent().map(fs::create_dir_all).transpose()?;
                fs::write(path, content)?;
            }
            run(&format!("tar -C {0} -cf {0}.tar .", folder.display())).await?;
            arguments += &format!(" --new_layer {}.tar", folder.display());
        }
        self.crane(&format!("append --new_tag {image} {arguments}")).await?;
        Ok(image)
    }
}
