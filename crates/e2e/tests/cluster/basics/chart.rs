//! What the chart renders for other people's clusters.

use anyhow::{Context, Result, ensure};
use e2e::api::{CLAIM, CRD, DEPLOYMENT, text};
use e2e::{Cluster, ensure_eq, render};
use serde_json::{Value, json};

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Result<&'a Value> {
    let found = objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
    found.with_context(|| format!("there is no {kind} {name}"))
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn no_prune_or_uninstall_deletes_tenants_data() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let mut kept = cluster.home.list(CLAIM, "").await?;
    if !e2e::on_fissions_crds() {
        kept.push(cluster.api.get(CRD, "functions.fission.io").await?);
    }
    let placed = render(&json!({"functionNamespace": "pods"}), "kind: Namespace").await?;
    kept.push(find(&placed, "Namespace", "pods")?.clone());
    for annotations in kept.iter().map(|object| &object["metadata"]["annotations"]) {
        ensure_eq!(annotations["helm.sh/resource-policy"], "keep");
        ensure_eq!(annotations["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
        ensure_eq!(annotations["kustomize.toolkit.fluxcd.io/prune"], "disabled");
    }
    // Argo CD may take all that has the label `instance` for its own.
    let tenant = cluster.tenant("tracked").await?;
    for pool in tenant.list(DEPLOYMENT, "").await? {
        let options = text(&pool["metadata"]["annotations"]["argocd.argoproj.io/sync-options"]);
        ensure!(options.contains("Prune=false"), "{}", pool["metadata"]);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn with_existing_secrets_two_renders_are_equal() -> Result<()> {
    let values = json!({
        "authentication": {"enabled": true, "existingSecret": "login"},
        "internalAuth": {"existingSecret": "internal"},
        "executor": {"signingKeySecret": "signing"},
    });
    let objects = render(&values, "kind:").await?;
    ensure!(objects == render(&values, "kind:").await?, "they differ");
    ensure!(objects.iter().all(|object| object["kind"] != "Secret"), "there is a Secret");
    let router = find(&objects, "Deployment", "router")?.to_string();
    ensure!(
        router.contains(r#""name":"login""#) && router.contains(r#""name":"internal""#),
        "{router}"
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_routers_service_type_has_fissions_name_too() -> Result<()> {
    for (values, expected) in [
        (json!({"routerServiceType": "LoadBalancer"}), "LoadBalancer"),
        (json!({"routerServiceType": null, "router": {"serviceType": "NodePort"}}), "NodePort"),
    ] {
        let services = render(&values, "kind: Service\n").await?;
        ensure_eq!(find(&services, "Service", "router")?["spec"]["type"], expected);
        ensure_eq!(find(&services, "Service", "router-internal")?["spec"]["type"], "ClusterIP");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn fissions_values_for_production_take_effect() -> Result<()> {
    let router = json!({
        "autoscaling": {"enabled": true, "maxReplicas": 9},
        "podDisruptionBudget": {"minAvailable": 1},
        "securityContext": {"runAsUser": 1234},
        "lingerSeconds": 40,
    });
    let objects = render(&json!({"priorityClassName": "high", "router": router}), "kind:").await?;
    let spec = &find(&objects, "Deployment", "router")?["spec"];
    let pod = &spec["template"]["spec"];
    ensure_eq!(
        json!([spec["replicas"], pod["priorityClassName"], pod["securityContext"]["runAsUser"]]),
        json!([null, "high", 1234])
    );
    ensure_eq!(pod["terminationGracePeriodSeconds"], 40 + 120 + 5);
    ensure_eq!(find(&objects, "HorizontalPodAutoscaler", "router")?["spec"]["maxReplicas"], 9);
    ensure_eq!(find(&objects, "PodDisruptionBudget", "router")?["spec"]["minAvailable"], 1);

    let blocking = json!({"router": {"podDisruptionBudget": {"minAvailable": "100%"}}});
    let refusal = format!("{:?}", render(&blocking, "kind:").await.err());
    ensure!(refusal.contains("allows no eviction"), "{refusal}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn renewals_of_leases_have_a_priority_of_their_own() -> Result<()> {
    let _cluster = Cluster::shared().await?;
    let metrics = e2e::command::run("kubectl get --raw /metrics").await?;
    let series = r#"apiserver_flowcontrol_dispatched_requests_total{flow_schema="fissile-leases",priority_level="fissile-leases"}"#;
    ensure!(metrics.contains(series), "the API server has sent no request there");
    Ok(())
}
