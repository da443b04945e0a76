//! Generates the chart's CRDs. It is test code so that no server links a schema or YAML library.

use std::path::Path;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::{
    AliasSpec, BuildStatus, CanarySpec, CanaryState, EnvironmentSpec, FunctionSpec, HistoryEntry,
    HttpTriggerSpec, MessageQueueTriggerSpec, PackageSpec, RoutePolicySpec, Spec, TimeTriggerSpec,
    VERSION, VersionSpec, WatchTriggerSpec,
};

/// Stands for a Kubernetes type, whose own schema would take hundreds of kilobytes.
pub(crate) type Opaque = Map<String, Value>;

/// An environment variable.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
#[expect(dead_code, reason = "only its schema is used")]
pub(crate) struct Variable {
    /// The variable's name.
    name: Option<String>,
    /// Its value. Quote a number or a boolean.
    value: Option<String>,
    /// In place of `value`: a `secretKeyRef` or a `configMapKeyRef`, with a `name` and a `key`.
    value_from: Option<Opaque>,
}

const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
const AGE: [&str; 3] = ["Age", "date", ".metadata.creationTimestamp"];
const HEADER: &str =
    "# Generated from crates/fission-api by `UPDATE_CRDS=1 cargo test -p fission-api`.\n";

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// Rewrites a schema into the subset that Kubernetes takes, accepting blanks as the parser does.
fn make_structural(schema: &mut Value) {
    let node = schema.as_object_mut().unwrap();
    for key in ["title", "default", "format", "nullable"] {
        node.remove(key);
    }
    if let Some(Value::String(description)) = node.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    // A field that the parser refuses must be kept too, or the API server would drop it in silence.
    if node.get("additionalProperties").is_some_and(Value::is_boolean) {
        node.remove("additionalProperties");
    }
    let type_ = node.get("type").cloned();
    // A map has no unknown fields, and its values are checked.
    if type_.as_ref().is_none_or(|t| t == "object") && !node.contains_key("additionalProperties") {
        node.insert(KEEP_UNKNOWN.into(), true.into());
    }
    if let Some(Value::Array(choices)) = node.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
        if type_.is_some_and(|t| t == "string") {
            choices.insert(0, "".into());
        }
    }
    if let Some(items) = node.get_mut("items") {
        make_structural(items);
    }
    if let Some(values) = node.get_mut("additionalProperties") {
        make_structural(values);
    }
    if let Some(Value::Object(properties)) = node.get_mut("properties") {
        for property in properties.values_mut() {
            make_structural(property);
            // A stored null would fail an enum. Without `nullable` the API server drops it first.
            if property.get("enum").is_none() {
                property["nullable"] = true.into();
            }
        }
    }
}

fn status_schema() -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let generation =
        json!({"type": "integer", "description": "The generation that was looked at."});
    json!({
        "type": "object",
        "description": "What the control plane has observed.",
        KEEP_UNKNOWN: true,
        "properties": {"conditions": {
            "type": "array",
            "description": "One entry for each aspect of the object's state.",
            "nullable": true,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
            "items": {
                "type": "object",
                KEEP_UNKNOWN: true,
                "required": ["type", "status", "lastTransitionTime"],
                "properties": {
                    "type": text("The aspect, such as Ready."),
                    "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
                    "reason": text("The cause, in one word for programs."),
                    "message": text("The cause, for people."),
                    "observedGeneration": generation,
                    "lastTransitionTime": {
                        "type": "string",
                        "format": "date-time",
                        "description": "When the status last changed.",
                    },
                },
            },
        }},
    })
}

fn package_status_schema() -> Value {
    let mut status = status_schema();
    let properties = &mut status["properties"];
    properties["buildstatus"] = schema_of::<BuildStatus>();
    properties["buildlog"] = json!({"type": "string", "description": "The build's output."});
    properties["lastUpdateTimestamp"] = json!({
        "type": "string",
        "format": "date-time",
        "nullable": true,
        "description": "When the build status was last written.",
    });
    status
}

fn function_status_schema() -> Value {
    let mut status = status_schema();
    for (field, type_, description) in [
        ("servingRevision", "string", "The revision of the last rollout that has ended."),
        ("servingPackageGeneration", "integer", "The Package's generation in that rollout."),
        ("provisionedReady", "integer", "The provisioned pods that are loaded."),
        ("provisionedTarget", "integer", "The pods to provision now, within `concurrency`."),
        ("provisionedSpecTarget", "integer", "The pods that the spec asks for now."),
    ] {
        status["properties"][field] = json!({"type": type_, "description": description});
    }
    status
}

fn alias_status_schema() -> Value {
    let mut status = status_schema();
    let properties = &mut status["properties"];
    properties["resolvedVersion"] =
        json!({"type": "string", "description": "The primary version."});
    properties["history"] = schema_of::<Vec<HistoryEntry>>();
    properties["history"]["description"] = "The last ten primary versions, oldest first.".into();
    status
}

fn canary_status_schema() -> Value {
    let mut status = status_schema();
    status["properties"]["status"] = schema_of::<CanaryState>();
    status
}

fn crd<S: Spec + JsonSchema>(short: &[&str], columns: &[[&str; 3]], status: Value) -> Value {
    let common = [
        ["Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#],
        ["Reason", "string", r#".status.conditions[?(@.type=="Ready")].reason"#],
        AGE,
    ];
    let columns = [columns, &common].concat();
    let mut spec = schema_of::<S>();
    for field in ["secrets", "configmaps"] {
        spec["properties"].get_mut(field).into_iter().for_each(merge_by_name);
    }
    definition([S::GROUP, S::KIND, S::PLURAL], short, &columns, spec, status)
}

/// Lets several tools each apply their own entries of a list, as Fission's CRD does.
fn merge_by_name(list: &mut Value) {
    list["x-kubernetes-list-type"] = "map".into();
    list["x-kubernetes-list-map-keys"] = json!(["name"]);
    list["items"]["required"] = json!(["name"]);
    list["items"]["properties"]["name"].as_object_mut().unwrap().remove("nullable");
}

fn definition(
    [group, kind, plural]: [&str; 3],
    short: &[&str],
    columns: &[[&str; 3]],
    spec: Value,
    status: Value,
) -> Value {
    let columns: Vec<_> = columns
        .iter()
        .map(|[name, type_, path]| json!({"name": name, "type": type_, "jsonPath": path}))
        .collect();
    let mut names = json!({
        "kind": kind,
        "listKind": format!("{kind}List"),
        "plural": plural,
        "singular": kind.to_lowercase(),
    });
    if !short.is_empty() {
        names["shortNames"] = json!(short);
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": names,
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": spec["description"],
                    KEEP_UNKNOWN: true,
                    "required": ["spec"],
                    "properties": {
                        "apiVersion": {"type": "string"},
                        "kind": {"type": "string"},
                        "metadata": {"type": "object"},
                        "spec": spec,
                        "status": status,
                    },
                }},
            }],
        },
    })
}

fn all() -> [Value; 11] {
    let environment = ["Environment", "string", ".spec.environment.name"];
    let owner = ["Function", "string", ".spec.functionName"];
    let function = ["Function", "string", ".spec.functionref.name"];
    [
        crd::<EnvironmentSpec>(
            &[],
            &[["Image", "string", ".spec.runtime.image"], ["Pool", "integer", ".spec.poolsize"]],
            status_schema(),
        ),
        crd::<PackageSpec>(
            &["pkg"],
            &[environment, ["Build", "string", ".status.buildstatus"]],
            package_status_schema(),
        ),
        crd::<FunctionSpec>(
            &["fn"],
            &[environment, ["Package", "string", ".spec.package.packageref.name"]],
            function_status_schema(),
        ),
        definition(
            [VersionSpec::GROUP, VersionSpec::KIND, VersionSpec::PLURAL],
            &["fnver"],
            &[owner, ["Sequence", "integer", ".spec.sequence"], AGE],
            schema_of::<VersionSpec>(),
            status_schema(),
        ),
        crd::<AliasSpec>(
            &["fnalias"],
            &[
                owner,
                ["Version", "string", ".status.resolvedVersion"],
                ["Weight", "integer", ".spec.weight"],
                ["Secondary", "string", ".spec.secondaryVersion"],
            ],
            alias_status_schema(),
        ),
        crd::<TimeTriggerSpec>(&[], &[["Cron", "string", ".spec.cron"], function], status_schema()),
        crd::<HttpTriggerSpec>(
            &[],
            &[
                ["Host", "string", ".spec.host"],
                ["Path", "string", ".spec.relativeurl"],
                ["Prefix", "string", ".spec.prefix"],
                function,
            ],
            status_schema(),
        ),
        crd::<RoutePolicySpec>(&[], &[["Issuer", "string", ".spec.jwt.issuer"]], status_schema()),
        crd::<CanarySpec>(
            &[],
            &[["Trigger", "string", ".spec.trigger"], ["Status", "string", ".status.status"]],
            canary_status_schema(),
        ),
        crd::<WatchTriggerSpec>(
            &[],
            &[["Type", "string", ".spec.type"], function],
            status_schema(),
        ),
        crd::<MessageQueueTriggerSpec>(
            &[],
            &[
                ["Type", "string", ".spec.messageQueueType"],
                ["Topic", "string", ".spec.topic"],
                function,
            ],
            status_schema(),
        ),
    ]
}

#[test]
fn the_charts_crds_match_the_types() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../charts/fissile/definitions");
    for mut crd in all() {
        crd.sort_all_objects();
        let path =
            folder.join(format!("{}.yaml", crd["spec"]["names"]["plural"].as_str().unwrap()));
        if std::env::var_os("UPDATE_CRDS").is_some() {
            let yaml = serde_saphyr::to_string(&crd).unwrap();
            std::fs::write(&path, format!("{HEADER}{yaml}")).unwrap();
        }
        let stored: Value =
            serde_saphyr::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
        assert!(stored == crd, "{} is stale: run this test with UPDATE_CRDS=1", path.display());
    }
}

#[test]
fn schemas_hold_no_defaults_and_nothing_that_kubernetes_refuses() {
    for crd in all().map(|crd| crd.to_string()) {
        for key in ["default", "$ref", "allOf", "anyOf", "oneOf", "const", "maximum"] {
            assert!(!crd.contains(&format!("\"{key}\":")), "{key} in {crd}");
        }
    }
}
