//! A real OpenID Connect issuer: Node's `oidc-provider`, which signs with `jose`.

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::command::{Running, run};
use crate::{Authority, NODE_IP, required};

const PORT: u16 = 9443;

/// Runs until it is dropped. Each start makes new keys.
pub struct Issuer {
    _process: Running,
    folder: TempDir,
}

impl Issuer {
    /// Its port is fixed, because the install must allow it before it starts.
    pub fn url() -> String {
        format!("https://{NODE_IP}:{PORT}")
    }

    pub async fn start(authority: &Authority) -> Result<Self> {
        let (folder, identity) = (TempDir::new()?, authority.issue(NODE_IP)?);
        for (name, text) in
            [("ca", authority.pem()), ("cert", identity.pem), ("key", identity.key_pem)]
        {
            std::fs::write(folder.path().join(name), text)?;
        }
        let mut process = Running::start(&format!(
            "env NODE_PATH={}/node/node_modules node crates/e2e/programs/issuer.cjs {} {}",
            required("FISSILE_TOOLS")?,
            Self::url(),
            folder.path().display()
        ))?;
        while process.next_line().await? != "listening" {}
        Ok(Self { _process: process, folder })
    }

    /// An access token for one of the clients in `issuer.cjs`, whose name is its `sub`.
    pub async fn token(&self, client: &str, audience: &str) -> Result<String> {
        let form = format!("grant_type=client_credentials&resource={audience}");
        let answer = self.get(&format!("/token --user {client}:secret --data {form}")).await?;
        Ok(answer["access_token"].as_str().with_context(|| answer.to_string())?.to_owned())
    }

    pub async fn keys(&self) -> Result<Value> {
        self.get("/jwks").await
    }

    async fn get(&self, request: &str) -> Result<Value> {
        let (folder, url) = (self.folder.path().display(), Self::url());
        let line = format!("curl -sS --noproxy * --cacert {folder}/ca {url}{request}");
        Ok(serde_json::from_str(&run(&line).await?)?)
    }
}
