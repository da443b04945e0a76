//! RoutePolicies, and the triggers that name them.

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{ROUTE_POLICY, TRIGGER, condition};
use crate::grpc::{Grpc, PORT};
use crate::{Call, Component, Function, Namespace, ensure_eq, eventually, sha256};

impl Call {
    pub fn key(self, key: &str) -> Self {
        self.header("x-api-key", key)
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }
}

/// The value of `apiKeys` in which each key is its own name.
pub fn api_keys(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"name": name, "sha256": sha256(name.as_bytes())})).collect()
}

impl Namespace<'_> {
    pub async fn route_policy(&self, name: &str, spec: Value) -> Result<()> {
        self.apply(ROUTE_POLICY, name, json!({"spec": spec})).await.map(drop)
    }
}

impl Function<'_> {
    /// Has its trigger name this RoutePolicy.
    pub async fn name_policy(&self, policy: &str) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {"fissile.io/policy": policy}}});
        self.namespace.patch(TRIGGER, &self.name, patch).await.map(drop)
    }

    /// Gives it a RoutePolicy of its own name, and waits until every router has that.
    pub async fn protect(&self, spec: Value) -> Result<()> {
        self.namespace.route_policy(&self.name, spec).await?;
        eventually("a router to judge the policy", async || {
            let policy = self.namespace.get(ROUTE_POLICY, &self.name).await?;
            ensure_eq!(
                condition(&policy, "Ready")["observedGeneration"],
                policy["metadata"]["generation"]
            );
            Ok(())
        })
        .await?;
        self.name_policy(&self.name).await?;
        self.has_policy(&self.name).await
    }

    /// Waits until its route is under this policy on every router. It makes no call.
    pub async fn has_policy(&self, policy: &str) -> Result<()> {
        let cluster = self.namespace.cluster;
        let token = cluster.status_token().await?;
        eventually(&format!("{} to be under {policy}", self.path), async || {
            for router in cluster.pods(Component::Router).await? {
                let request = json!({"method": "GET", "path": self.path});
                let client = Grpc::new(router.address(PORT)?).token(&token);
                let explanation = client.call("fissile.v1.Routes/Explain", request).await?;
                ensure_eq!(explanation["matches"][0]["policy"], policy);
            }
            Ok(())
        })
        .await
    }
}
