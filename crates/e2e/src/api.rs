//! An administrator's client for the API server. Objects are plain JSON, as a user writes them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::{Pod, within};

/// Outlasts a restart of the API server.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(120);
const JSON: &str = "application/json";

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    version: &'static str,
    pub name: &'static str,
    plural: &'static str,
}

const fn kind(version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { version, name, plural }
}

const ADMISSION: &str = "admissionregistration.k8s.io/v1";

pub const ALIAS: Kind = kind("fission.io/v1", "FunctionAlias", "functionaliases");
pub const CANARY: Kind = kind("fission.io/v1", "CanaryConfig", "canaryconfigs");
pub const CLAIM: Kind = kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const CLUSTER_ROLE_BINDING: Kind =
    kind("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings");
pub const CONFIG_MAP: Kind = kind("v1", "ConfigMap", "configmaps");
pub const CRD: Kind =
    kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const DEPLOYMENT: Kind = kind("apps/v1", "Deployment", "deployments");
pub const ENDPOINT_SLICE: Kind = kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
pub const ENV: Kind = kind("fission.io/v1", "Environment", "environments");
pub const EVENT: Kind = kind("v1", "Event", "events");
pub const FUNCTION: Kind = kind("fission.io/v1", "Function", "functions");
pub const HPA: Kind = kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
pub const HTTP_ROUTE: Kind = kind("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes");
pub const INGRESS: Kind = kind("networking.k8s.io/v1", "Ingress", "ingresses");
pub const JOB: Kind = kind("batch/v1", "Job", "jobs");
pub const LEASE: Kind = kind("coordination.k8s.io/v1", "Lease", "leases");
pub const NAMESPACE: Kind = kind("v1", "Namespace", "namespaces");
pub const NETWORK_POLICY: Kind = kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
pub const NODE: Kind = kind("v1", "Node", "nodes");
pub const PACKAGE: Kind = kind("fission.io/v1", "Package", "packages");
pub const POD: Kind = kind("v1", "Pod", "pods");
pub const POLICY: Kind =
    kind(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub const POLICY_BINDING: Kind =
    kind(ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");
pub const QUOTA: Kind = kind("v1", "ResourceQuota", "resourcequotas");
pub const ROLE: Kind = kind("rbac.authorization.k8s.io/v1", "Role", "roles");
pub const ROLE_BINDING: Kind = kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings");
pub const ROUTE_POLICY: Kind = kind("fissile.io/v1", "RoutePolicy", "routepolicies");
pub const SECRET: Kind = kind("v1", "Secret", "secrets");
pub const SERVICE: Kind = kind("v1", "Service", "services");
pub const SERVICE_ACCOUNT: Kind = kind("v1", "ServiceAccount", "serviceaccounts");
pub const TIMER: Kind = kind("fission.io/v1", "TimeTrigger", "timetriggers");
pub const TOPIC_READER: Kind = kind("fission.io/v1", "MessageQueueTrigger", "messagequeuetriggers");
pub const TRIGGER: Kind = kind("fission.io/v1", "HTTPTrigger", "httptriggers");
pub const VERSION: Kind = kind("fission.io/v1", "FunctionVersion", "functionversions");
pub const VOLUME: Kind = kind("v1", "PersistentVolume", "persistentvolumes");
pub const WATCH_TRIGGER: Kind =
    kind("fission.io/v1", "KubernetesWatchTrigger", "kuberneteswatchtriggers");
pub const WEBHOOK: Kind =
    kind(ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");

/// A string field, or "" if it is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list field, or nothing if it is absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// An object's condition of this type, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// Sets each of the top-level `fields` in `object`.
pub(crate) fn set_fields(object: &mut Value, fields: Value) {
    if let (Value::Object(object), Value::Object(fields)) = (object, fields) {
        object.extend(fields);
    }
}

/// Works in one namespace, or on cluster-wide objects. It retries through an outage.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    namespace: Option<String>,
}

impl Api {
    pub async fn connect() -> Result<Self> {
        Self::with(kube::Config::infer().await?)
    }

    /// Has only the rights of `account`, given as `NAMESPACE:NAME`.
    pub async fn connect_as(account: &str) -> Result<Self> {
        let mut config = kube::Config::infer().await?;
        config.auth_info.impersonate = Some(format!("system:serviceaccount:{account}"));
        Self::with(config)
    }

    fn with(mut config: kube::Config) -> Result<Self> {
        config.default_retry = false;
        Ok(Self { client: config.try_into()?, namespace: None })
    }

    pub fn namespaced(&self, namespace: &str) -> Self {
        Self { client: self.client.clone(), namespace: Some(namespace.to_owned()) }
    }

    pub async fn find(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        self.send("GET", &self.path(kind, name), JSON, &Value::Null).await
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Value> {
        self.require("GET", &self.path(kind, name), JSON, &Value::Null).await
    }

    /// The label selector must hold no spaces.
    pub async fn list(&self, kind: Kind, selector: &str) -> Result<Vec<Value>> {
        let path = format!("{}?labelSelector={selector}", self.collection(kind));
        Ok(items(&self.require("GET", &path, JSON, &Value::Null).await?["items"]).to_vec())
    }

    pub async fn pods(&self, selector: &str) -> Result<Vec<Pod>> {
        Ok(self.list(POD, selector).await?.iter().map(Pod::from).collect())
    }

    /// Creates or updates an object. Its type and name are filled in.
    pub async fn apply(&self, kind: Kind, name: &str, mut object: Value) -> Result<Value> {
        set_fields(&mut object, json!({"apiVersion": kind.version, "kind": kind.name}));
        object["metadata"]["name"] = name.into();
        let path = format!("{}?fieldManager=e2e&force=true", self.path(kind, name));
        self.require("PATCH", &path, "application/apply-patch+yaml", &object).await
    }

    /// A merge patch. `name` may end in a subresource.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Result<Value> {
        self.require("PATCH", &self.path(kind, name), "application/merge-patch+json", &patch).await
    }

    /// Does not wait, and ignores a missing object.
    pub async fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        self.send("DELETE", &self.path(kind, name), JSON, &Value::Null).await.map(drop)
    }

    /// Evicts a pod, as `kubectl drain` does.
    pub async fn evict(&self, pod: &str) -> Result<()> {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        self.require("POST", &format!("{}/eviction", self.path(POD, pod)), JSON, &eviction)
            .await
            .map(drop)
    }

    pub async fn token(&self, account: &str, audience: &str) -> Result<String> {
        let path = format!("{}/token", self.path(SERVICE_ACCOUNT, account));
        let request = json!({"spec": {"audiences": [audience]}});
        Ok(text(&self.require("POST", &path, JSON, &request).await?["status"]["token"]).to_owned())
    }

    /// What `kubectl auth can-i` says of `account`, given as `NAMESPACE:NAME`, in this scope.
    pub async fn allows(&self, account: &str, verb: &str, kind: Kind) -> Result<bool> {
        let group = kind.version.split_once('/').map_or("", |(group, _)| group);
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{account}"),
            "groups": ["system:serviceaccounts", "system:authenticated"],
            "resourceAttributes":
                {"namespace": self.namespace, "verb": verb, "group": group, "resource": kind.plural},
        }});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        Ok(self.require("POST", path, JSON, &review).await?["status"]["allowed"] == true)
    }

    fn collection(&self, Kind { version, plural, .. }: Kind) -> String {
        let root = if version.contains('/') { "apis" } else { "api" };
        match &self.namespace {
            Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
            None => format!("/{root}/{version}/{plural}"),
        }
    }

    fn path(&self, kind: Kind, name: &str) -> String {
        format!("{}/{name}", self.collection(kind))
    }

    async fn require(&self, method: &str, path: &str, type_: &str, body: &Value) -> Result<Value> {
        let found = self.send(method, path, type_, body).await?;
        found.with_context(|| format!("{method} {path}: not found"))
    }

    async fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Option<Value>> {
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let (status, answer) = within(OUTAGE_TIMEOUT, "the API server to answer", async || {
            let request = Request::builder().method(method).uri(path);
            let request = request.header("content-type", content_type).body(body.clone().into())?;
            let (head, answer) = self.client.send(request).await?.into_parts();
            let answer = String::from_utf8(answer.collect().await?.to_bytes().into())?;
            let busy = head.status.is_server_error() || head.status == 429;
            ensure!(!busy, "{method} {path}: {answer}");
            Ok((head.status, answer))
        })
        .await?;
        if status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        ensure!(status.is_success(), "{method} {path}: {answer}");
        Ok(Some(serde_json::from_str(&answer)?))
    }
}
