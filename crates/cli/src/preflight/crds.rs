//! Which features the cluster's CRDs would leave out.

use fission_api::GROUP;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use serde_json::json;

use crate::cluster::{Cluster, status_of, with_timeout};

/// The fields of each kind's spec that Fission 1.27's CRDs drop.
const NEW_FIELDS: [(&str, &[&str]); 5] = [
    (
        "functions",
        &[
            "env",
            "envFrom",
            "secrets.mountPath",
            "configmaps.mountPath",
            "provisionedConcurrency",
            "versioning",
            "invocation",
            "tool.alias",
        ],
    ),
    ("httptriggers", &["functionref.alias", "functionref.version", "invocationMode"]),
    ("timetriggers", &["functionref.alias", "functionref.version"]),
    ("messagequeuetriggers", &["functionref.alias", "functionref.version"]),
    ("kuberneteswatchtriggers", &["functionref.alias", "functionref.version"]),
];

fn keeps(crd: &CustomResourceDefinition, field: &str) -> bool {
    let root = json!(crd.spec.versions.first().and_then(|version| version.schema.as_ref()));
    let mut schema = &root["openAPIV3Schema"];
    for name in ["spec"].into_iter().chain(field.split('.')) {
        let object = schema.get("items").unwrap_or(schema);
        schema = &object["properties"][name];
        if schema.is_null() {
            return object["x-kubernetes-preserve-unknown-fields"] == true;
        }
    }
    true
}

pub(super) async fn notes(cluster: &Cluster) -> anyhow::Result<Vec<String>> {
    let (api, mut notes) =
        (Api::<CustomResourceDefinition>::all(cluster.client.clone()), Vec::new());
    for (plural, fields) in NEW_FIELDS {
        let crd = match with_timeout(api.get_opt(&format!("{plural}.{GROUP}"))).await {
            Err(error) if status_of(&error) == Some(403) => {
                return Ok(vec![
                    "You may not read the CRDs, so it was not checked which fields they drop."
                        .to_owned(),
                ]);
            }
            crd => crd?,
        };
        let dropped: Vec<_> = fields
            .iter()
            .copied()
            .filter(|field| crd.as_ref().is_some_and(|it| !keeps(it, field)))
            .collect();
        if !dropped.is_empty() {
            notes.push(format!(
                "The CRD of {plural} drops {}. To use those fields, apply Fissile's CRDs.",
                dropped.join(", ")
            ));
        }
    }
    Ok(notes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_kept_if_its_parent_lists_it_or_keeps_unknown_ones() {
        let spec = json!({ "properties": {
            "secrets": { "items": { "properties": { "mountPath": {} } } },
            "configmaps": { "items": { "properties": { "name": {} } } },
            "functionref": { "x-kubernetes-preserve-unknown-fields": true },
        } });
        let version =
            json!({ "schema": { "openAPIV3Schema": { "properties": { "spec": spec } } } });
        let crd = serde_json::from_value(json!({ "spec": { "versions": [version] } })).unwrap();
        let kept = ["secrets.mountPath", "functionref.alias", "configmaps.mountPath", "env"]
            .map(|it| keeps(&crd, it));
        assert_eq!(kept, [true, true, false, false]);
    }
}
