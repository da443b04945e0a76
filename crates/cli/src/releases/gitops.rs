//! Recognizes the tools that would undo a change made by hand.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// How a label, an annotation or a field manager of each tool begins.
const MARKS: [(&str, &str); 8] = [
    ("argocd", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/", "Flux"),
    ("helm.toolkit.fluxcd.io/", "Flux"),
    ("kustomize-controller", "Flux"),
    ("helm-controller", "Flux"),
    ("configsync.gke.io", "Config Sync"),
    ("meta.helm.sh/", "Helm"),
    ("fission-uid", "`fission spec apply`"),
];

pub fn manager_of(metadata: &ObjectMeta) -> Option<&'static str> {
    let keys = metadata.labels.iter().chain(&metadata.annotations).flat_map(|map| map.keys());
    let managers = metadata.managed_fields.iter().flatten().flat_map(|entry| &entry.manager);
    let names: Vec<_> = keys.chain(managers).collect();
    let found = MARKS.iter().find(|(mark, _)| names.iter().any(|name| name.starts_with(mark)));
    found.map(|(_, tool)| *tool)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    #[test]
    fn a_tool_is_known_by_a_label_an_annotation_or_a_field_manager() {
        let found = [
            json!({ "managedFields": [{ "manager": "argocd-controller" }] }),
            json!({ "labels": { "helm.toolkit.fluxcd.io/name": "a" }, "annotations": { "meta.helm.sh/release-name": "a" } }),
            json!({ "labels": { "team": "argocd" }, "managedFields": [{ "manager": "kubectl-edit" }] }),
        ];
        let found = found.map(|metadata| super::manager_of(&from_value(metadata).unwrap()));
        assert_eq!(found, [Some("Argo CD"), Some("Flux"), None]);
    }
}
