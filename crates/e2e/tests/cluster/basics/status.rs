use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use e2e::api::{ROLE_BINDING, SERVICE_ACCOUNT, items, text};
use e2e::grpc::{AUDIENCE, Grpc};
use e2e::{Cluster, Component, RELEASE, ensure_eq, eventually};
use serde_json::{Value, json};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn each_component_reports_all_components_through_a_port_forward() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("status").await?;
    tenant.in_phase("ACTIVE").await?;
    let pods: BTreeSet<_> = cluster.restarts().await?.into_keys().collect();

    for component in Component::ALL {
        let grpc = Grpc::forwarded(component).await?;
        let services = grpc.services().await?;
        for service in ["fissile.v1.Status", "grpc.health.v1.Health"] {
            ensure!(services.contains(service), "{component:?} has only {services}");
        }
        let status = grpc.tenant(&tenant.name).await?;
        let replicas = items(&status["replicas"]);
        ensure_eq!(field_set(replicas, "pod"), pods);
        ensure!(replicas.iter().all(|replica| replica["phase"] == "ACTIVE"), "{status}");
        for (name, part) in [
            ("executor", "poolmgr"),
            ("router", "routes"),
            ("buildermgr", "packages"),
            ("eventing", "functions"),
        ] {
            let leads =
                |replica: &&Value| replica["component"] == name && replica["role"] == "LEADER";
            let leaders: Vec<_> = replicas.iter().filter(leads).collect();
            ensure!(leaders.len() == 1, "{name} has not one leader: {status}");
            ensure!(field_set(items(&leaders[0]["parts"]), "name").contains(part), "{status}");
        }

        let own =
            grpc.call("fissile.v1.Status/GetTenant", json!({"namespace": tenant.name})).await?;
        ensure_eq!(
            field_set(items(&own["replicas"]), "component"),
            BTreeSet::from([component.name().to_owned()])
        );
        expect_code(grpc.tenant("no-such-tenant").await, "NotFound")?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn tenants_can_be_listed_in_pages_and_watched() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (old, new) = (cluster.tenant("listed").await?, cluster.namespace("watched").await?);
    let grpc = cluster.grpc(Component::Router).await?.token(&cluster.status_token().await?);

    let (mut names, mut token) = (Vec::new(), String::new());
    loop {
        let request = json!({"all_components": true, "page_size": 10, "page_token": token});
        let page = grpc.call("fissile.v1.Status/ListTenants", request).await?;
        let tenants = items(&page["tenants"]);
        ensure!(tenants.len() <= 10, "a page of {}", tenants.len());
        names.extend(tenants.iter().map(|tenant| text(&tenant["namespace"]).to_owned()));
        ensure!(names.is_sorted_by(|a, b| a < b), "out of order, or repeated: {names:?}");
        token = text(&page["nextPageToken"]).to_owned();
        if token.is_empty() {
            break;
        }
    }
    ensure!(names.contains(&old.name) && !names.contains(&new.name), "{names:?}");

    let in_phase = |event: &Value, name: &str, phase: &str| {
        let replicas = items(&event["changed"]["replicas"]);
        event["changed"]["namespace"] == name
            && field_set(replicas, "component").len() == Component::ALL.len()
            && replicas.iter().all(|replica| replica["phase"] == phase)
    };
    let mut watch =
        grpc.stream("fissile.v1.Status/WatchTenants", json!({"all_components": true}))?;
    watch.until("the old tenant", |event| event["changed"]["namespace"] == old.name).await?;
    watch.until("the end of the list", |event| event["synced"].is_object()).await?;
    new.label().await?;
    watch.until("the new tenant", |event| in_phase(event, &new.name, "ACTIVE")).await?;
    new.unlabel().await?;
    watch.until("its removal", |event| in_phase(event, &new.name, "REMOVED")).await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn status_needs_a_token_with_rights_and_health_needs_none() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("tokens").await?;
    for account in ["operator", "nobody"] {
        tenant.apply(SERVICE_ACCOUNT, account, json!({})).await?;
    }
    let role = format!("{RELEASE}-status-reader");
    let binding = json!({
        "metadata": tenant.as_owner().await?,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": "operator", "namespace": tenant.name}],
    });
    cluster.home.apply(ROLE_BINDING, &tenant.name, binding).await?;
    let good = tenant.token("operator", AUDIENCE).await?;
    let without_rights = tenant.token("nobody", AUDIENCE).await?;
    let for_another = tenant.token("operator", "another-audience").await?;

    for component in Component::ALL {
        let client = async || cluster.grpc(component).await;
        let with_token = client().await?.token(&good);
        let status =
            eventually("the binding to apply", async || with_token.tenant(&tenant.name).await);
        ensure_eq!(status.await?["namespace"], tenant.name);

        let anonymous = client().await?;
        let health = anonymous.call("grpc.health.v1.Health/Check", json!({})).await?;
        ensure_eq!(health["status"], "SERVING");
        for method in ["GetTenant", "ListTenants", "WatchTenants"] {
            let answer = anonymous.call(&format!("fissile.v1.Status/{method}"), json!({})).await;
            expect_code(answer, "Unauthenticated")?;
        }
        for (token, code) in
            [(&without_rights, "PermissionDenied"), (&for_another, "Unauthenticated")]
        {
            expect_code(client().await?.token(token).tenant(&tenant.name).await, code)?;
        }
    }
    Ok(())
}

fn field_set(objects: &[Value], field: &str) -> BTreeSet<String> {
    objects.iter().map(|object| text(&object[field]).to_owned()).collect()
}

fn expect_code(answer: Result<Value>, code: &str) -> Result<()> {
    let refused = answer.as_ref().is_err_and(|error| error.to_string().contains(code));
    ensure!(refused, "wanted {code}, but got {answer:?}");
    Ok(())
}
