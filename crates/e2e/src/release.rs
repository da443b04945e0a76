//! Versions, aliases and canaries.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::api::{ALIAS, CANARY, FUNCTION, PACKAGE, TRIGGER, condition, set_fields, text};
use crate::{Function, Namespace, eventually};

impl Function<'_> {
    /// Applies it, and waits as a script would until every call runs its code.
    pub async fn release(self) -> Result<Self> {
        let function = self.verified().apply().await?;
        let (tenant, name) = (function.namespace, &function.name);
        let package = tenant.find(PACKAGE, name).await?;
        let origin =
            package.map(|it| format!("generation {} of its Package", it["metadata"]["generation"]));
        eventually(&format!("{} to be rolled out", function.code), async || {
            let object = tenant.get(FUNCTION, name).await?;
            let rollout = condition(&object, "RolledOut");
            let is_current = rollout["observedGeneration"] == object["metadata"]["generation"]
                && text(&rollout["message"]).ends_with(origin.as_deref().unwrap_or_default());
            ensure!(
                is_current && rollout["status"] == "True",
                "its status is {}",
                object["status"]
            );
            Ok(())
        })
        .await?;
        function.routed().await?;
        Ok(function)
    }

    /// Waits for the last write that follows its first load: the status of its version's Package.
    pub async fn published(&self) -> Result<()> {
        let package = format!("{}-v1-pkg", self.name);
        self.namespace.reports(PACKAGE, &package, true, "NoBuildRequired").await.map(drop)
    }

    /// Replaces the `functionref` of its trigger.
    pub async fn route_to(&self, reference: Value) -> Result<()> {
        let fields = json!({"prefix": self.path, "functionref": reference});
        self.namespace.trigger(&self.name, &self.name, fields).await
    }

    /// Shares its trigger's calls among these functions.
    pub async fn weigh(&self, weights: Value) -> Result<()> {
        self.route_to(json!({"type": "function-weights", "name": "", "functionweights": weights}))
            .await
    }

    pub async fn weights(&self) -> Result<Value> {
        Ok(self.namespace.get(TRIGGER, &self.name).await?["spec"]["functionref"]["functionweights"]
            .take())
    }

    /// Waits until every router answers its route with this code.
    pub async fn answers_with(&self, code: &str) -> Result<()> {
        eventually(&format!("{} to answer with {code}", self.path), async || {
            for router in self.namespace.cluster.routers().await? {
                crate::ensure_eq!(self.call().to(router).echo().await?.code, code);
            }
            Ok(())
        })
        .await
    }
}

impl Namespace<'_> {
    /// Applies an alias of the Function `f`, and waits until it is resolved.
    pub async fn alias(&self, name: &str, mut spec: Value) -> Result<Value> {
        spec["functionName"] = "f".into();
        self.apply(ALIAS, name, json!({"spec": spec})).await?;
        self.reports(ALIAS, name, true, "Resolved").await
    }

    /// Applies a canary with steps of 50 % and 1 s, each judged on 5 calls. `fields` replace those.
    pub async fn canary(
        &self,
        name: &str,
        [trigger, old, new]: [&str; 3],
        fields: Value,
    ) -> Result<()> {
        let mut spec = json!({"trigger": trigger, "oldfunction": old, "newfunction": new, "weightincrement": 50, "duration": "1s", "failurethreshold": 10});
        set_fields(&mut spec, fields);
        let metadata = json!({"annotations": {"fissile.io/min-calls": "5"}});
        self.apply(CANARY, name, json!({"metadata": metadata, "spec": spec})).await.map(drop)
    }

    /// Waits until a canary is `succeeded`, `failed` or `aborted`, and returns what it has seen.
    pub async fn canary_ends(&self, name: &str, state: &str) -> Result<String> {
        eventually(&format!("canary {name} to be {state}"), async || {
            let canary = self.get(CANARY, name).await?;
            ensure!(canary["status"]["status"] == state, "its status is {}", canary["status"]);
            Ok(text(&condition(&canary, "Progressing")["message"]).to_owned())
        })
        .await
    }
}
