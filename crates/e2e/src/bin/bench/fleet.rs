//! The tenants and resources that are measured. Any install of Fission's API takes them.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use e2e::{Pod, RUNTIME_IMAGE, literal, within};
use serde_json::{Value, json};

use crate::{Bench, load::Connection};

/// How many concurrent writes the setup makes.
pub const SETUP_CONCURRENCY: usize = 16;
pub const SETUP_TIMEOUT: Duration = Duration::from_secs(900);
/// The name of each tenant's Environment, Package and first Function.
pub const NAME: &str = "f";
pub const CODE: &str = "hello";

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn one_pod() -> Value {
    json!({"concurrency": 1, "requestsPerPod": 1000, "idletimeout": 86400})
}

/// `field` is `relativeurl` or `prefix`.
pub fn trigger(name: &str, function: &str, field: &str, path: &str) -> Value {
    let mut spec = json!({"relativeurl": "", "methods": ["GET"], "functionref": {"type": "name", "name": function}});
    spec[field] = path.into();
    resource("HTTPTrigger", name, spec)
}

impl Bench {
    pub async fn add_namespace(&self, name: &str) -> Result<()> {
        self.api.create("namespaces", "", &json!({"metadata": {"name": name}})).await
    }

    /// Takes `KEY=VALUE`.
    pub async fn label(&self, namespace: &str, label: &str) -> Result<()> {
        let (key, value) = label.split_once('=').context("a label is KEY=VALUE")?;
        let patch = json!({"metadata": {"labels": {key: value}}});
        self.api.patch("namespaces", "", namespace, &patch).await
    }

    pub async fn add_tenant(&self, name: &str) -> Result<()> {
        self.add_namespace(name).await?;
        self.label(name, &self.settings.tenant_label).await
    }

    pub async fn add_environment(&self, tenant: &str, pool: usize) -> Result<()> {
        let runtime = json!({"image": RUNTIME_IMAGE});
        let spec = json!({"version": 3, "poolsize": pool, "runtime": runtime, "terminationGracePeriod": 1});
        self.api.create("environments", tenant, &resource("Environment", NAME, spec)).await
    }

    pub async fn add_package(&self, tenant: &str, code: &[u8]) -> Result<()> {
        let spec = json!({"environment": {"name": NAME, "namespace": tenant}, "deployment": literal(code)});
        self.api.create("packages", tenant, &resource("Package", NAME, spec)).await
    }

    /// It has one pod, which takes any number of calls.
    pub async fn add_function(&self, tenant: &str, name: &str) -> Result<()> {
        self.add_function_with(tenant, name, one_pod()).await
    }

    async fn add_function_with(&self, tenant: &str, name: &str, mut spec: Value) -> Result<()> {
        let strategy = json!({"ExecutorType": "poolmgr", "SpecializationTimeout": 120});
        spec["environment"] = json!({"name": NAME, "namespace": tenant});
        spec["package"] = json!({"packageref": {"name": NAME, "namespace": tenant}});
        spec["InvokeStrategy"] =
            json!({"StrategyType": "execution", "ExecutionStrategy": strategy});
        let mut function = resource("Function", name, spec);
        // A cold start can be timed only if the call is what loads the code.
        function["metadata"]["annotations"] = json!({"fissile.io/verify": "never"});
        self.api.create("functions", tenant, &function).await
    }

    /// A Function and its trigger. Returns the path.
    pub async fn add_routed_function(&self, tenant: &str, name: &str) -> Result<String> {
        self.add_routed_function_with(tenant, name, one_pod()).await
    }

    pub async fn add_routed_function_with(
        &self,
        tenant: &str,
        name: &str,
        spec: Value,
    ) -> Result<String> {
        let path = format!("/{tenant}/{name}");
        self.add_function_with(tenant, name, spec).await?;
        self.api.create("httptriggers", tenant, &trigger(name, name, "relativeurl", &path)).await?;
        Ok(path)
    }

    /// A tenant with a pool, and a function that has answered. Returns its path.
    pub async fn add_serving_tenant(&self, tenant: &str, pool: usize) -> Result<String> {
        self.add_tenant(tenant).await?;
        // Fission drops the events of a namespace that it has not onboarded yet.
        self.await_account(tenant).await?;
        self.add_environment(tenant, pool).await?;
        self.add_package(tenant, CODE.as_bytes()).await?;
        let path = self.add_routed_function(tenant, NAME).await?;
        within(SETUP_TIMEOUT / 5, "the first function to answer", async || {
            Connection::open(self.router).await?.call(&path).await
        })
        .await?;
        Ok(path)
    }

    pub async fn await_account(&self, tenant: &str) -> Result<()> {
        let account = format!("{}/fission-fetcher", crate::api::path("serviceaccounts", tenant));
        within(SETUP_TIMEOUT, "a tenant's account", async || {
            self.api.text(&account).await.map(drop)
        })
        .await
    }

    /// Probes with a method that the route rejects, which shows that the route exists and starts no
    /// pod.
    pub async fn await_route(&self, path: &str) -> Result<()> {
        within(SETUP_TIMEOUT, "a route", async || {
            let status = Connection::open(self.router).await?.send("DELETE", path).await?.0;
            ensure!(status == 405, "{path} gives {status}");
            Ok(())
        })
        .await
    }

    /// The address of the pod that runs a serving tenant's function.
    pub async fn serving_pod(&self, tenant: &str) -> Result<SocketAddr> {
        let pods = self.api.list("pods", tenant, &format!("functionName={NAME}")).await?;
        Pod::from(pods.first().context("the function has no pod")?).address(8888)
    }
}
