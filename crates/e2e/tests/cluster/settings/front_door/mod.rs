//! TLS, issuers, proxies and MCP. They share one set of Helm values, which spares three upgrades.

pub mod mcp;
mod tls;
mod tokens;

use std::sync::LazyLock;

use anyhow::Result;
use e2e::{Authority, Cluster, Exclusive, Issuer, NODE_IP};
use serde_json::json;

#[expect(clippy::expect_used, reason = "a static cannot return an error")]
static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::new().expect("a key"));

async fn install() -> Result<Exclusive> {
    let router = json!({
        "tls": {"secrets": ["wildcard", "shop"]},
        "allowedIssuers": [Issuer::url()],
        "trustedProxies": [NODE_IP, "198.51.100.0/24"],
    });
    let mcp = json!({"enabled": true, "allowInsecure": true});
    Cluster::with_values(
        json!({"router": router, "mcp": mcp, "outbound": {"caBundle": AUTHORITY.pem()}}),
    )
    .await
}
