//! A Package, a Function and an HTTPTrigger of one name.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::api::{FUNCTION, PACKAGE, TRIGGER, set_fields};
use crate::{Call, ENVIRONMENT, Echo, Namespace, Pod, ensure_eq, eventually, literal};

/// By default its code is `NAMESPACE/NAME`, and it takes GET and POST under `/NAMESPACE/NAME`.
/// Unless it is [`verified`](Self::verified), only a call loads it, so that a test decides when.
pub struct Function<'a> {
    pub name: String,
    pub path: String,
    /// What its [`Echo`] should show.
    pub code: String,
    pub(crate) namespace: &'a Namespace<'a>,
    archive: Option<Value>,
    keeps_package: bool,
    annotations: Value,
    pub(crate) spec: Value,
}

impl Namespace<'_> {
    pub fn function(&self, name: &str) -> Function<'_> {
        let code = format!("{}/{name}", self.name);
        let spec = json!({
            "environment": {"name": ENVIRONMENT, "namespace": self.name},
            "package": {"packageref": {"name": name, "namespace": self.name}},
            "InvokeStrategy":
                {"StrategyType": "execution", "ExecutionStrategy": {"ExecutorType": "poolmgr"}},
            // Keep a single pod, because starting pods is what makes tests slow.
            "concurrency": 1,
            "requestsPerPod": 32,
            "idletimeout": 86400,
        });
        let path = format!("/{code}");
        Function {
            name: name.to_owned(),
            path,
            code,
            namespace: self,
            archive: None,
            keeps_package: false,
            annotations: json!({"fissile.io/verify": "never"}),
            spec,
        }
    }

    /// Applies an HTTPTrigger. `fields` replace those of its spec, which has no path.
    pub async fn trigger(&self, name: &str, function: &str, fields: Value) -> Result<()> {
        let mut spec = json!({
            "relativeurl": "",
            "methods": ["GET", "POST"],
            "functionref": {"type": "name", "name": function},
        });
        set_fields(&mut spec, fields);
        self.apply(TRIGGER, name, json!({"spec": spec})).await.map(drop)
    }
}

impl Function<'_> {
    pub fn code(self, code: impl Into<String>) -> Self {
        Self { code: code.into(), ..self }
    }

    /// The Package's deployment archive, in place of the code as a literal.
    pub fn archive(self, archive: Value) -> Self {
        Self { archive: Some(archive), ..self }
    }

    pub(crate) fn keeping_its_package(self) -> Self {
        Self { keeps_package: true, ..self }
    }

    /// Its code is loaded as soon as it changes, as that of a user's Function is.
    pub fn verified(self) -> Self {
        self.annotation("fissile.io/verify", "")
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.annotations[key] = value.into();
        self
    }

    pub fn environment(mut self, name: &str) -> Self {
        self.spec["environment"]["name"] = name.into();
        self
    }

    /// Replaces these fields of the Function's spec.
    pub fn spec(mut self, fields: Value) -> Self {
        set_fields(&mut self.spec, fields);
        self
    }

    /// Applies the three resources, and does not wait.
    pub async fn apply(self) -> Result<Self> {
        let archive = self.archive.clone().unwrap_or_else(|| literal(self.code.as_bytes()));
        let package = json!({"environment": self.spec["environment"], "deployment": archive});
        if self.spec["package"]["packageref"]["name"].is_string() && !self.keeps_package {
            self.namespace.apply(PACKAGE, &self.name, json!({"spec": package})).await?;
        }
        self.namespace
            .apply(
                FUNCTION,
                &self.name,
                json!({"metadata": {"annotations": self.annotations}, "spec": self.spec}),
            )
            .await?;
        self.namespace.trigger(&self.name, &self.name, json!({"prefix": self.path})).await?;
        Ok(self)
    }

    /// Applies it and waits until it can be called, without calling it.
    pub async fn deploy(self) -> Result<Self> {
        let function = self.apply().await?;
        function.callable().await?;
        Ok(function)
    }

    /// Deploys it and calls it once. Returns the pod too, once that is marked as served.
    pub async fn warm(self) -> Result<(Self, Pod)> {
        let function = self.deploy().await?;
        function.check().await?;
        let pod = function.pod().await?;
        Ok((function, pod))
    }

    /// A GET through the Service `router`.
    pub fn call(&self) -> Call {
        Call::get(self.router(), &self.path)
    }

    pub(crate) fn router(&self) -> SocketAddr {
        self.namespace.cluster.router
    }

    /// One call, which must be answered by this function's code.
    pub async fn check(&self) -> Result<Echo> {
        let answer = self.call().send().await?;
        match answer.echo() {
            Ok(echo) => {
                ensure_eq!(echo.code, self.code);
                Ok(echo)
            }
            Err(error) => {
                let function = self.namespace.find(FUNCTION, &self.name).await?.unwrap_or_default();
                Err(error.context(format!("{} has the status {}", self.code, function["status"])))
            }
        }
    }

    /// Waits until it can be called. The first call must then succeed.
    pub async fn serves(&self) -> Result<Echo> {
        self.callable().await?;
        self.check().await
    }

    /// Calls it until it answers.
    pub async fn heals(&self) -> Result<Echo> {
        eventually(&format!("{} to answer", self.path), async || self.check().await).await
    }

    async fn callable(&self) -> Result<()> {
        self.namespace.reports(FUNCTION, &self.name, true, "Available").await?;
        self.routed().await
    }

    /// Waits until every router has the route. It probes with a method that the route rejects,
    /// which starts no pod.
    pub async fn routed(&self) -> Result<()> {
        self.namespace.cluster.routers_answer(|| self.call().method("DELETE"), 405).await
    }

    /// Waits until no router has its route.
    pub async fn unrouted(&self) -> Result<()> {
        self.namespace.cluster.routers_answer(|| self.call().method("DELETE"), 404).await
    }

    /// Its pods, wherever they run and in whatever state.
    pub async fn pods(&self) -> Result<Vec<Pod>> {
        let selector =
            format!("functionNamespace={},functionName={}", self.namespace.name, self.name);
        self.namespace.cluster.api.pods(&selector).await
    }

    /// Waits until it has exactly one pod, ready and served.
    pub async fn pod(&self) -> Result<Pod> {
        eventually(&format!("one served pod of {}", self.path), async || {
            let mut pods = self.pods().await?;
            let steady = pods.iter().all(|pod| pod.served && pod.ready && !pod.terminating);
            ensure!(steady && pods.len() == 1, "there are {pods:?}");
            pods.pop().context("no pod")
        })
        .await
    }

    pub async fn has_no_pods(&self) -> Result<()> {
        eventually(&format!("the pods of {} to go", self.path), async || {
            let pods = self.pods().await?;
            ensure!(pods.is_empty(), "there are {pods:?}");
            Ok(())
        })
        .await
    }
}

impl crate::Cluster {
    /// Waits until every ready router gives this status to the call.
    pub async fn routers_answer(&self, call: impl Fn() -> Call, status: u16) -> Result<()> {
        eventually(&format!("every router to answer {status}"), async || {
            for router in self.routers().await? {
                call().to(router).send().await?.expect_status(status)?;
            }
            Ok(())
        })
        .await
    }
}
