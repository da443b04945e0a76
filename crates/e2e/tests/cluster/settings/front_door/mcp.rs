//! Functions as MCP tools, with the official client and the conformance suite.

use anyhow::{Result, ensure};
use e2e::api::{FUNCTION, SERVICE, text};
use e2e::command::{run, run_with_input};
use e2e::{Call, Echo, Inbox, api_keys, ensure_eq, eventually, required, sha256};
use serde_json::{Value, json};

use super::install;

pub async fn client(url: &str, headers: &Value, tools: &str) -> Result<Value> {
    let python = required("FISSILE_TOOLS")? + "/venv/bin/python";
    let line = format!("{python} crates/e2e/programs/mcp_client.py {url} {tools}");
    Ok(serde_json::from_str(&run_with_input(&line, &headers.to_string()).await?)?)
}

pub fn tool(name: &str, schema: Value) -> Value {
    json!({"tool": {"toolName": name, "description": "A test.", "inputSchema": schema}})
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_tenants_endpoint_has_its_own_tools_and_no_others() -> Result<()> {
    let cluster = install().await?;
    let (first, second) = tokio::try_join!(cluster.tenant("first"), cluster.tenant("second"))?;
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    let older = first.function("f").spec(tool("weather", schema.clone())).deploy().await?;
    first.has_condition(FUNCTION, "f", "ToolExposed", "ToolExposed").await?;
    let hidden = json!({"tool": {"description": "A test."}});
    first.function("hidden").spec(hidden).deploy().await?;
    let newer = second.function("f").spec(tool("weather", schema.clone())).deploy().await?;
    second.has_condition(FUNCTION, "f", "ToolExposed", "ToolExposed").await?;
    second.function("twin").spec(tool("weather", Value::Null)).apply().await?;
    second.why_names("twin", ["tool", "ToolNameConflict", "spec.tool.toolName"]).await?;

    let path = format!("/_mcp/{}", second.name);
    first.trigger("thief", "hidden", json!({"prefix": path})).await?;
    first.why_names("hidden", ["trigger", "PathReserved", "another path"]).await?;
    Call::get(cluster.router, &path).post("{}").send().await?.expect_status(403)?;
    second.route_policy("mcp", json!({"apiKeys": api_keys(&["agent"])})).await?;
    cluster.routers_answer(|| Call::get(cluster.router, &path).post("{}"), 401).await?;
    let tools = format!("weather {}-hidden", first.name);
    for router in cluster.routers().await? {
        let seen =
            client(&format!("http://{router}{path}"), &json!({"x-api-key": "agent"}), &tools)
                .await?;
        ensure_eq!(seen["tools"], json!({"weather": schema}));
        let echo: Echo = serde_json::from_str(text(&seen["calls"][0]["text"]))?;
        ensure_eq!((&echo.code, echo.header("x-fissile-principal")), (&newer.code, "agent"));
        ensure_eq!(echo.body_sha256, sha256(br#"{"city":"Oslo"}"#));
        ensure!(text(&seen["calls"][1]["refused"]).contains("unknown tool"), "{seen}");
    }

    let service = cluster.home.get(SERVICE, "mcp").await?;
    let shared = format!("http://{}:8890/mcp", text(&service["spec"]["clusterIP"]));
    let seen = client(&shared, &json!({}), &tools).await?;
    ensure!(text(&seen["calls"][0]["text"]).contains(&older.code), "{seen}");
    ensure_eq!(seen["calls"][1]["isError"], false);

    first.patch(FUNCTION, "hidden", json!({"spec": {"tool": null}})).await?;
    eventually("the tool to go", async || {
        let status = first.get(FUNCTION, "hidden").await?["status"].to_string();
        ensure!(!status.contains("ToolExposed") && status.contains("Available"), "{status}");
        Ok(())
    })
    .await
}

/// The other scenarios need prompts, resources, images or messages from the server.
#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_conformance_suite_passes_for_tools() -> Result<()> {
    let (cluster, inbox) = (install().await?, Inbox::start().await?);
    let tenant = cluster.tenant("conformance").await?;
    inbox.answer(|_| Some(500));
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}},
        "additionalProperties": false,
    });
    tenant.function("text").spec(tool("test_simple_text", Value::Null)).deploy().await?;
    tenant.function("schema").spec(tool("json_schema_2020_12_tool", schema)).deploy().await?;
    inbox
        .function(&tenant, "error")
        .spec(tool("test_error_handling", Value::Null))
        .deploy()
        .await?;
    tenant.route_policy("mcp", json!({})).await?;
    let path = format!("/_mcp/{}", tenant.name);
    cluster
        .routers_answer(
            || Call::get(cluster.router, &path).header("accept", "text/event-stream"),
            405,
        )
        .await?;

    let suite = required("FISSILE_TOOLS")? + "/node/node_modules/.bin/conformance";
    for scenario in [
        "server-initialize",
        "ping",
        "tools-list",
        "tools-call-simple-text",
        "tools-call-error",
        "json-schema-2020-12",
    ] {
        let output = run(&format!(
            "{suite} server --url http://{}{path} --scenario {scenario}",
            cluster.router
        ))
        .await?;
        ensure!(output.contains(" 0 failed") && !output.contains("Passed: 0/"), "{output}");
    }
    let from_a_page =
        Call::get(cluster.router, &path).post("{}").header("origin", "https://page.test");
    from_a_page.send().await?.expect_status(403).map(drop)
}
