//! What the control plane's own accounts may do.

use anyhow::{Result, ensure};
use e2e::api::{Api, NAMESPACE, SECRET, SERVICE_ACCOUNT};
use e2e::command::run_with_input;
use e2e::{Cluster, Component, HOME, Namespace, RUNTIME_IMAGE};
use serde_json::{Value, json};

const OUTSIDE: &str = "is not a tenant of this install";

/// A dry run under the component's account. With an empty `cause`, the object must be accepted.
async fn create(by: Component, place: &Namespace<'_>, object: Value, cause: &str) -> Result<()> {
    let (account, namespace) = (by.account(), &place.name);
    let line = format!(
        "kubectl create -f - --dry-run=server -n {namespace} --as system:serviceaccount:{account}"
    );
    let outcome = run_with_input(&line, &object.to_string()).await;
    let refusal = outcome.err().map(|error| error.to_string()).unwrap_or_default();
    let as_expected = refusal.contains(cause) && refusal.is_empty() == cause.is_empty();
    ensure!(as_expected, "{object} in {} gave {refusal:?}, not {cause:?}", place.name);
    Ok(())
}

fn object(version: &str, kind: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = version.into();
    fields["kind"] = kind.into();
    fields["metadata"] = json!({"name": "probe"});
    fields
}

fn pod_spec(account: &str) -> Value {
    json!({"serviceAccountName": account, "containers": [{"name": "c", "image": RUNTIME_IMAGE}]})
}

fn pod(account: &str) -> Value {
    object("v1", "Pod", json!({"spec": pod_spec(account)}))
}

fn deployment(account: &str) -> Value {
    let labels = json!({"app": "probe"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec(account)});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    object("apps/v1", "Deployment", json!({"spec": spec}))
}

/// As a connector's: the default account, with a token for this audience only.
fn deployment_with_token(audience: &str) -> Value {
    let (mut object, token) = (deployment(""), json!({"path": "token", "audience": audience}));
    let pod = &mut object["spec"]["template"]["spec"];
    pod["automountServiceAccountToken"] = false.into();
    pod["volumes"] =
        json!([{"name": "v", "projected": {"sources": [{"serviceAccountToken": token}]}}]);
    object
}

fn job(account: &str) -> Value {
    let mut pod = pod_spec(account);
    pod["restartPolicy"] = "Never".into();
    object("batch/v1", "Job", json!({"spec": {"template": {"spec": pod}}}))
}

fn binding(role: &str, namespace: &str, account: &str) -> Value {
    let fields = json!({
        "roleRef": {"kind": "ClusterRole", "name": format!("fissile-{role}")},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": account}],
    });
    object("rbac.authorization.k8s.io/v1", "RoleBinding", fields)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_control_plane_reads_no_secret_and_writes_nothing_outside_its_tenants() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let outside = cluster.namespace("outside").await?;
    outside.apply(SERVICE_ACCOUNT, "fission-fetcher", json!({})).await?;
    // Its being ready shows that a new install's policies are in force.
    let tenant = cluster.tenant("inside").await?;
    let executor = Component::Executor;
    ensure!(tenant.allows(&executor.account(), "list", SECRET).await?, "it cannot read a tenant's");
    for account in Component::ALL.map(Component::account) {
        for api in [&*outside, &cluster.home, &cluster.api] {
            for verb in ["get", "list", "watch"] {
                ensure!(!api.allows(&account, verb, SECRET).await?, "{account} may {verb} Secrets");
            }
        }
        ensure!(!cluster.api.allows(&account, "patch", NAMESPACE).await?, "{account} may label");
    }

    let reader = binding("config-reader", HOME, "fissile-executor");
    for object in [pod("fission-fetcher"), deployment("fission-fetcher"), reader] {
        create(executor, &tenant, object.clone(), "").await?;
        create(executor, &outside, object, OUTSIDE).await?;
    }
    for object in [job("fission-builder"), binding("build-logs", HOME, "fissile-buildermgr")] {
        create(Component::Buildermgr, &tenant, object.clone(), "").await?;
        create(Component::Buildermgr, &outside, object, OUTSIDE).await?;
    }

    let (api, name) = (Api::connect_as(&executor.account()).await?, &outside.name);
    let status = &format!("{name}/status");
    let label = json!({"metadata": {"labels": {"fission.io/managed": "true"}}});
    let owners = json!({"metadata": tenant.as_owner().await?});
    let other = json!({"status": {"conditions": [{"type": "Other", "status": "True"}]}});
    for (target, patch, cause) in [
        (name, label.clone(), "cannot patch resource"),
        (status, label, "metadata.labels:"),
        (status, owners, "metadata.ownerReferences:"),
        (status, other, "status.conditions:"),
    ] {
        let outcome = api.patch(NAMESPACE, target, patch).await;
        ensure!(format!("{outcome:?}").contains(cause), "{outcome:?} does not name {cause}");
    }
    let outcome = api.namespaced(name).delete(SERVICE_ACCOUNT, "fission-fetcher").await;
    ensure!(format!("{outcome:?}").contains("only what this install made"), "{outcome:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn in_a_tenant_the_control_plane_is_limited_to_its_own_roles_and_accounts() -> Result<()> {
    use Component::{Buildermgr, Executor};
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("fenced").await?;
    tenant.apply(SERVICE_ACCOUNT, "admin", json!({})).await?;
    let own = &tenant.name;
    let exposed = json!({"spec": {"type": "NodePort", "ports": [{"port": 80}]}});
    for (component, object, cause) in [
        (Executor, binding("fetcher", own, "fission-fetcher"), ""),
        // RBAC alone would let it pass on the rights that it holds.
        (Executor, binding("executor-tenant", own, "fission-fetcher"), "roleRef:"),
        (Executor, binding("fetcher", own, "admin"), "subjects:"),
        (Executor, binding("fetcher", "other", "fission-fetcher"), "subjects:"),
        (Buildermgr, binding("builder", HOME, "fissile-buildermgr"), "subjects:"),
        (Buildermgr, job("fission-fetcher"), "serviceAccountName:"),
        (Executor, pod("admin"), "serviceAccountName:"),
        (Executor, deployment("admin"), "serviceAccountName:"),
        (Executor, deployment(""), "serviceAccountName:"),
        (Executor, deployment_with_token(e2e::TENANT_API_AUDIENCE), ""),
        (Executor, deployment_with_token(""), "serviceAccountName:"),
        (Executor, object("v1", "ServiceAccount", json!({})), "metadata.name:"),
        (Executor, object("v1", "Service", exposed), "spec.type:"),
    ] {
        create(component, &tenant, object, cause).await?;
    }
    Ok(())
}
