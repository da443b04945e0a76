//! The chart's alerts and dashboard, against a real Prometheus that scrapes the install.

use anyhow::{Context, Result, ensure};
use e2e::{
    Call, Cluster, FAIL_TO_LOAD, Prometheus,
    api::{TOPIC_READER, items, text},
    build::producing,
    eventually, render,
};
use serde_json::{Value, json};
use test_brokers::{Broker, Keys, PASSWORD, Redis};

use super::event_triggers::named;

const RUNBOOK: &str = include_str!("../../../../../docs/operators/runbook.md");

#[tokio::test]
#[ignore = "needs a cluster"]
async fn every_alert_and_panel_has_data_and_a_removed_tenants_series_are_dropped() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let on = json!({"enabled": true});
    let values = json!({"serviceMonitor": on, "prometheusRule": on, "grafana": {"dashboards": {"enable": true}}});
    let objects = render(&values, "fissile-monitoring").await?;
    let object =
        |kind: &str| objects.iter().find(|object| object["kind"] == kind).context("not rendered");
    let rules = &object("PrometheusRule")?["spec"];
    let prometheus = Prometheus::start(&cluster, &object("ServiceMonitor")?["spec"], rules).await?;

    let tenant = cluster.tenant("measured").await?;
    tenant.builder(json!({})).await?;
    tenant.source_package("f", &producing("built")).await?;
    tenant.built_function("f", "built").apply().await?.serves().await?;
    let odd = format!("/{}/{{id:\\d+}}/\"", tenant.name);
    tenant.trigger("odd", "f", json!({"relativeurl": odd})).await?;
    cluster
        .routers_answer(|| Call::get(cluster.router, &format!("/{}/1/%22", tenant.name)), 200)
        .await?;
    tenant
        .function("broken")
        .code(FAIL_TO_LOAD)
        .deploy()
        .await?
        .call()
        .send()
        .await?
        .expect_status(500)?;
    Call::get(cluster.router, &format!("/{}/f?status=400", tenant.name)).enqueue().await?;
    let redis = Redis::start(crate::brokers::node()?).await?;
    let Keys { mut metadata, .. } = redis.keys(PASSWORD);
    metadata["password"] = PASSWORD.into();
    let spec = json!({"messageQueueType": "redis", "topic": "in", "metadata": metadata, "functionref": named("f")});
    tenant.apply(TOPIC_READER, "f", json!({"spec": spec})).await?;
    tenant.set_policy(json!({"routes": 1})).await?;

    let own = format!("function_namespace={:?}", tenant.name);
    prometheus
        .finds(&format!("fission_function_calls_total{{{own}, path={odd:?}, code=\"200\"}}"), true)
        .await?;
    prometheus
        .finds(&format!("fission_function_errors_total{{{own}, function_name=\"broken\"}}"), true)
        .await?;
    for usage in ["calls_total", "pod_seconds_total", "build_seconds_total", "stored_bytes"] {
        prometheus
            .finds(&format!("fissile_tenant_{usage}{{tenant={:?}}} > 0", tenant.name), true)
            .await?;
    }
    prometheus.finds("count(up == 1) == 7", true).await?;

    let dashboard =
        object("ConfigMap")?["data"].as_object().and_then(|files| files.values().next());
    let dashboard: Value = serde_json::from_str(text(dashboard.context("no dashboard")?))?;
    ensure!(items(&dashboard["panels"]).len() > 10, "{dashboard}");
    for panel in items(&dashboard["panels"]) {
        let query = text(&panel["targets"][0]["expr"]);
        prometheus
            .finds(&query.replace("$__rate_interval", "2m").replace("$tenant", &tenant.name), true)
            .await?;
    }

    let alerts = items(&rules["groups"][0]["rules"]);
    for alert in alerts {
        ensure!(
            RUNBOOK.contains(&format!("## {}\n", text(&alert["alert"]))),
            "the runbook lacks {alert}"
        );
        // This install has no certificate. The test of TLS runs those alerts.
        if text(&alert["expr"]).contains("fissile_tls_") {
            continue;
        }
        let (measured, _) =
            text(&alert["expr"]).rsplit_once(['<', '>']).context("no comparison")?;
        prometheus.finds(&measured.replace(" or vector(0)", ""), true).await?;
    }
    eventually("the rules to be evaluated", async || {
        let loaded = prometheus.get("rules").await?;
        let loaded = items(&loaded["groups"][0]["rules"]);
        ensure!(
            loaded.len() == alerts.len() && loaded.iter().all(|rule| rule["health"] == "ok"),
            "{loaded:?}"
        );
        Ok(())
    })
    .await?;
    prometheus
        .finds(r#"ALERTS{alertname="FissileTenantAtLimit", component="router"}"#, true)
        .await?;
    prometheus.finds(r#"ALERTS{severity="critical"}"#, false).await?;

    // Its archives stay, and so does their size.
    tenant.unlabel().await?;
    let (name, kept) = (&tenant.name, "__name__!~\"fissile_tenant_stored_bytes.*\"");
    prometheus.finds(&format!("{{{own}}}"), false).await?;
    prometheus.finds(&format!("{{tenant={name:?}, {kept}}}"), false).await
}
