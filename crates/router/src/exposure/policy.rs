//! Turns a wish into a spec, if the install allows it.
//!
//! These objects act with the standing of the install's namespace: they can name its Secrets, and
//! many annotations configure a controller that all tenants share.

use clap::{ArgAction, Args};
use fission_api::{ParentRef, conditions::reasons};
use serde_json::{Value, json};
use service::Fault;

use super::Wish;

const SERVICE: &str = "router";
const SERVICE_PORT: u16 = 80;
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

#[derive(Args, Default)]
pub struct Policy {
    /// The class of Ingresses. The cluster's default if unset.
    #[arg(long, env = "FISSILE_INGRESS_CLASS")]
    ingress_class: Option<String>,
    /// The annotations that a trigger may set. A last `*` matches any ending.
    #[arg(long, env = "FISSILE_ALLOWED_ANNOTATIONS", value_delimiter = ',')]
    allowed_annotations: Vec<String>,
    /// The TLS Secrets that a trigger may name. A last `*` matches any ending.
    #[arg(long, env = "FISSILE_ALLOWED_TLS_SECRETS", value_delimiter = ',')]
    allowed_tls_secrets: Vec<String>,
    /// Whether to make HTTPRoutes.
    #[arg(long, env = "GATEWAY_API_ENABLED", action = ArgAction::Set, default_value_t = false)]
    pub(super) gateway_api: bool,
    /// The Gateway for a trigger that names none, as `name` or `namespace/name`.
    #[arg(long, env = "GATEWAY_DEFAULT_PARENTREF")]
    default_parent: Option<String>,
}

fn allows(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => text.starts_with(start),
        None => text == pattern,
    })
}

fn not_allowed(what: &str, name: &str, value: &str) -> Fault {
    let message = format_args!("the Helm value ingress.{value} does not allow the {what} {name:?}");
    Fault::new(reasons::INVALID_INGRESS_CONFIG, message)
}

impl Policy {
    pub(super) fn ingress(&self, wish: &Wish, live_class: Option<String>) -> Result<Value, Fault> {
        self.check_annotations(wish)?;
        let backend = json!({"service": {"name": SERVICE, "port": {"number": SERVICE_PORT}}});
        let path =
            json!({"path": wish.path, "pathType": "ImplementationSpecific", "backend": backend});
        let http = json!({"paths": [path]});
        let mut rules: Vec<_> =
            wish.hosts.iter().map(|host| json!({"host": host, "http": http})).collect();
        if rules.is_empty() {
            rules.push(json!({"http": http}));
        }
        let mut spec = json!({"rules": rules});
        if !wish.tls.is_empty() {
            if !allows(&self.allowed_tls_secrets, &wish.tls) {
                return Err(not_allowed("Secret", &wish.tls, "allowedTLSSecrets"));
            }
            spec["tls"] = json!([{"secretName": wish.tls}]);
            if !wish.hosts.is_empty() {
                spec["tls"][0]["hosts"] = json!(wish.hosts);
            }
        }
        let class = self.ingress_class.clone().or(live_class);
        if let Some(class) = class.filter(|_| !wish.annotations.contains_key(CLASS_ANNOTATION)) {
            spec["ingressClassName"] = class.into();
        }
        Ok(spec)
    }

    /// It spells out the API's defaults, so that what is read back equals what was written.
    pub(super) fn http_route(&self, wish: &Wish) -> Result<Value, Fault> {
        if !self.gateway_api {
            let message = "provider gateway needs the Helm value gatewayAPI.enabled";
            return Err(Fault::new(reasons::NOT_SUPPORTED, message));
        }
        self.check_annotations(wish)?;
        let mut parents: Vec<_> = wish.parents.iter().flatten().map(parent).collect();
        if parents.is_empty() {
            let default = self.default_parent.as_deref().ok_or_else(|| {
                let message = "spec.routeConfig.gateway.parentRefs: is required, since the Helm \
                               value gatewayAPI.defaultParentRef is not set";
                Fault::new(reasons::INVALID_INGRESS_CONFIG, message)
            })?;
            let (namespace, name) = default.split_once('/').unwrap_or(("", default));
            let (namespace, name) = (namespace.into(), name.into());
            parents.push(parent(&ParentRef { namespace, name, ..ParentRef::default() }));
        }
        let backend = json!({"group": "", "kind": "Service", "name": SERVICE, "port": SERVICE_PORT, "weight": 1});
        let matches = json!([{"path": {"type": "PathPrefix", "value": wish.path}}]);
        let mut spec = json!({"parentRefs": parents, "rules": [{"matches": matches, "backendRefs": [backend]}]});
        if !wish.hosts.is_empty() {
            spec["hostnames"] = json!(wish.hosts);
        }
        Ok(spec)
    }

    fn check_annotations(&self, wish: &Wish) -> Result<(), Fault> {
        let is_refused = |key: &&String| {
            key.starts_with("fissile.io/") || !allows(&self.allowed_annotations, key)
        };
        let refused = wish.annotations.keys().find(is_refused);
        refused.map_or(Ok(()), |key| Err(not_allowed("annotation", key, "allowedAnnotations")))
    }
}

fn parent(parent: &ParentRef) -> Value {
    let mut json =
        json!({"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": parent.name});
    for (key, value) in [("namespace", &parent.namespace), ("sectionName", &parent.section_name)] {
        if !value.is_empty() {
            json[key] = json!(value);
        }
    }
    if let Some(port) = parent.port {
        json["port"] = port.into();
    }
    json
}

#[cfg(test)]
mod tests {
    use fission_api::Spec;

    use super::*;

    fn wish(route: Value) -> Wish {
        let spec = json!({"prefix": "/a", "host": "a.test", "routeConfig": route});
        Wish::of(&Spec::parse(spec).unwrap()).unwrap()
    }

    #[test]
    fn secrets_and_annotations_need_the_installs_leave() {
        let (allowed_annotations, allowed_tls_secrets) = (vec!["*".into()], vec!["tls-*".into()]);
        let open = Policy { allowed_annotations, allowed_tls_secrets, ..Policy::default() };
        let tls = wish(json!({"provider": "ingress", "tls": "tls-a"}));
        let annotated = |key: &str| wish(json!({"provider": "ingress", "annotations": {key: "1"}}));
        assert!(Policy::default().ingress(&tls, None).is_err());
        assert!(Policy::default().ingress(&annotated("a"), None).is_err());
        assert!(open.ingress(&annotated("fissile.io/made-for"), None).is_err());
        assert!(open.ingress(&annotated("a"), None).is_ok());
        let spec = open.ingress(&tls, Some("edge".into())).unwrap();
        assert_eq!(spec["tls"], json!([{"secretName": "tls-a", "hosts": ["a.test"]}]));
        assert_eq!(spec["ingressClassName"], "edge");
    }

    #[test]
    fn an_http_route_needs_the_gateway_api_and_a_parent() {
        let wish = wish(json!({"provider": "gateway"}));
        let mut policy = Policy::default();
        assert_eq!(policy.http_route(&wish).unwrap_err().reason, reasons::NOT_SUPPORTED);
        policy.gateway_api = true;
        assert_eq!(policy.http_route(&wish).unwrap_err().reason, reasons::INVALID_INGRESS_CONFIG);
        policy.default_parent = Some("infra/edge".into());
        assert_eq!(policy.http_route(&wish).unwrap()["parentRefs"][0]["namespace"], "infra");
    }
}
