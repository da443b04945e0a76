//! What the API server refuses at once.

use anyhow::{Result, ensure};
use e2e::api::{ALIAS, Api, CANARY, FUNCTION, PACKAGE, TRIGGER, VERSION};
use e2e::command::warnings;
use e2e::{Cluster, Component};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn a_mistake_is_refused_with_its_cause() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("refused").await?;
    let function =
        tenant.function("f").spec(json!({"env": [{"name": "A", "value": "a"}]})).release().await?;
    tenant.alias("prod", json!({"version": "f-v1"})).await?;
    tenant.canary("c", ["none", "f", "g"], json!({})).await?;
    let spec = |spec| json!({"spec": spec});
    let annotation = |key: &str, value| json!({"metadata": {"annotations": {key: value}}});
    let from_pod = json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}});
    for (kind, name, patch, cause) in [
        (FUNCTION, "f", spec(json!({"env": [{"name": "LD_PRELOAD"}]})), "LD_PRELOAD is reserved"),
        (FUNCTION, "f", spec(json!({"env": [{"name": "A=b"}]})), "a name must be letters"),
        (FUNCTION, "f", spec(json!({"env": [from_pod]})), "secretKeyRef or configMapKeyRef"),
        (
            FUNCTION,
            "f",
            spec(json!({"secrets": [{"name": "s", "mountPath": "a/../.."}]})),
            "mountPath",
        ),
        (
            FUNCTION,
            "f",
            spec(json!({"provisionedConcurrency": {"target": -1}})),
            "must not be negative",
        ),
        (FUNCTION, "f", annotation("fissile.io/verify", "no"), "always or never"),
        (FUNCTION, "f", annotation("fissile.io/target-concurrency", "0"), "above 0"),
        (
            TRIGGER,
            "f",
            spec(json!({"functionref": {"alias": "prod", "version": "f-v1"}})),
            "both alias and version",
        ),
        (TRIGGER, "f", spec(json!({"functionref": {"version": "1"}})), "such as f-v1"),
        (ALIAS, "prod", spec(json!({"version": "g-v1"})), "such as f-v1"),
        (ALIAS, "prod", spec(json!({"version": null})), "either version or packageDigest"),
        (ALIAS, "prod", spec(json!({"weight": 5})), "needs spec.secondaryVersion"),
        (ALIAS, "prod", spec(json!({"weight": 101, "secondaryVersion": "f-v2"})), "from 0 to 100"),
        (CANARY, "c", spec(json!({"duration": "5"})), "is not a duration"),
        (CANARY, "c", spec(json!({"newfunction": "f"})), "must differ"),
        (CANARY, "c", annotation("fissile.io/min-calls", "many"), "above 0"),
        (VERSION, "f-v1", spec(json!({"sequence": 2})), "cannot be changed"),
        (
            PACKAGE,
            "f-v1-pkg",
            spec(json!({"deployment": {"literal": "YQ=="}})),
            "cannot be changed",
        ),
    ] {
        let refusal = format!("{:?}", tenant.patch(kind, name, patch).await);
        ensure!(refusal.starts_with("Err") && refusal.contains(cause), "no {cause:?} in {refusal}");
    }
    let privileged = spec(json!({"snapshot": {"podspec": {"hostNetwork": true}}}));
    let refusal = format!("{:?}", tenant.apply(VERSION, "f-v7", privileged).await);
    ensure!(refusal.contains("spec.snapshot.podspec.hostNetwork: is not allowed"), "{refusal}");

    let patch = spec(json!({"env": null}));
    let warning =
        warnings(&format!("kubectl patch function/f -n {} --type merge -p {patch}", tenant.name))
            .await?;
    ensure!(warning.contains("this update removes spec.env"), "{warning}");

    function.weigh(json!({"f": 1, "g": 0})).await?;
    let router = Api::connect_as(&Component::Router.account()).await?.namespaced(&tenant.name);
    let weights = |weights| json!({"functionref": {"functionweights": weights}});
    for (spec, is_allowed) in [
        (weights(json!({"g": 1})), true),
        (weights(json!({"h": 1})), false),
        (json!({"prefix": "/other"}), false),
    ] {
        let refusal = router.patch(TRIGGER, "f", json!({"spec": spec})).await.err();
        let is_refused = format!("{refusal:?}").contains("only the weights");
        ensure!(if is_allowed { refusal.is_none() } else { is_refused }, "{spec}: {refusal:?}");
    }
    Ok(())
}
