//! What the API server says of a mistake at once.

use anyhow::{Result, ensure};
use e2e::Cluster;
use e2e::api::{FUNCTION, ROUTE_POLICY};
use e2e::command::warnings;
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_mistake_that_could_open_a_route_is_named() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("mistakes").await?;
    tenant.function("f").apply().await?;
    for (spec, cause) in [
        (json!({"apikeys": []}), "spec.apikeys: is unknown"),
        (json!({"apiKeys": null}), "spec.apiKeys: is blank"),
        (json!({"apiKeys": [{"name": "ci", "sha256": "fsl_key"}]}), "never the key"),
        (json!({"apiKeys": [{"name": "a b"}]}), "each name must be"),
        (json!({"jwt": {"audiences": ["a"]}}), "spec.jwt.issuer: is required"),
        (json!({"jwt": {"issuer": "a"}}), "spec.jwt.audiences"),
        (json!({"jwt": {"issuer": "a", "claims": {}}}), "spec.jwt.claims: is unknown"),
        (json!({"allowedAddresses": ["office"]}), "a CIDR range"),
        (json!({"allowedAddresses": ["10.0.0.0/33"]}), "a CIDR range"),
        (json!({"allowedAddresses": ["10.0.0.256"]}), "a CIDR range"),
        (json!({"allowedAddresses": ["::1/129"]}), "a CIDR range"),
        (json!({"rateLimit": {"requestsPerSecond": 0}}), "from 0.001"),
        (json!({"rateLimit": {"requestsPerSecond": 1, "burst": 0}}), "spec.rateLimit.burst"),
        (json!({"rateLimit": {"requestsPerSecond": 0.5, "by": "principal"}}), "needs spec.apiKeys"),
        (json!({"maxBodyBytes": "1MB"}), "such as 4096 or 1Mi"),
    ] {
        let refusal = format!("{:?}", tenant.route_policy("p", spec).await);
        ensure!(refusal.starts_with("Err") && refusal.contains(cause), "no {cause:?} in {refusal}");
    }
    let keys = Vec::from_iter((0..5000).map(|number| format!("key-{number}")));
    let keys = e2e::api_keys(&Vec::from_iter(keys.iter().map(String::as_str)));
    let ranges =
        ["0.0.0.0/0", "255.249.199.10/32", " 2001:DB8:1234:5678::/64", "::1/128"].repeat(250);
    let spec = json!({"apiKeys": keys, "allowedAddresses": ranges, "maxBodyBytes": 4096});
    tenant.route_policy("largest", spec).await?;
    tenant.reports(ROUTE_POLICY, "largest", true, "Available").await?;

    let patch = json!({"metadata": {"annotations": {"fissile.io/protocol": "grpc"}}});
    let refusal = format!("{:?}", tenant.patch(FUNCTION, "f", patch).await);
    ensure!(refusal.contains("must be h2c or http1"), "{refusal}");
    for (edit, cause) in [
        ("annotate httptrigger f fission.io/policy=staff", "fission.io/policy protects nothing"),
        // Of several such annotations, the warning names any one.
        (
            "annotate httptrigger f fission.io/policy- fissile.io/polcy=staff",
            "fissile.io/polcy protects nothing",
        ),
        (
            r#"patch routepolicy largest --type merge -p {"spec":{"apiKeys":null,"allowedAddresses":null}}"#,
            "routes are open",
        ),
        (
            r#"patch function f --type merge -p {"spec":{"tool":{"toolName":"a.b","description":"c"}}}"#,
            "toolName",
        ),
        ("annotate function f fissile.io/policy=staff", "protects nothing"),
        (
            r#"patch function f --type merge -p {"spec":{"tool":{"toolName":null,"description":null}}}"#,
            "not served as a tool",
        ),
    ] {
        let warning = warnings(&format!("kubectl {edit} -n {}", tenant.name)).await?;
        ensure!(warning.contains(cause), "no {cause:?} in {warning}");
    }
    Ok(())
}
