//! What the role `fissile-tenant-view` in one namespace is enough for.

use anyhow::{Result, ensure};
use e2e::api::{TRIGGER, items, text};
use e2e::{Cluster, Namespace, ensure_eq, eventually};
use serde_json::{Value, json};

async fn ask(tenant: &Namespace<'_>, arguments: &str) -> Result<(i32, Value)> {
    let (code, [stdout, stderr]) =
        tenant.kubectl_as("view", &format!("fissile {arguments} -o json")).await?;
    ensure!(code < 2, "{stderr}");
    Ok((code, serde_json::from_str(&stdout)?))
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_viewer_checks_the_whole_namespace_and_reads_its_limits() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("viewed").await?;
    tenant.grant("view").await?;
    tenant.function("f").deploy().await?;
    let states = async |expected: &[&str]| {
        eventually("the namespace's rows", async || {
            let (code, answer) = ask(&tenant, "why").await?;
            let rows = items(&answer["resources"]).iter();
            let rows = rows.map(|it| {
                format!("{} {}{}", text(&it["resource"]), text(&it["state"]), text(&it["reason"]))
            });
            let rows = Vec::from_iter(rows.map(|row| row.replace(&tenant.name, "N")));
            ensure!(rows == expected, "{answer}");
            Ok(code)
        })
        .await
    };
    ensure_eq!(states(&["Namespace N ok", "Function f ok"]).await?, 0);
    tenant.function("g").environment("nowhere").apply().await?;
    tenant.patch(TRIGGER, "f", json!({"spec": {"functionref": {"name": "typo"}}})).await?;
    let expected = [
        "Namespace N ok",
        "Function f ok",
        "Function g brokenEnvironmentNotFound",
        "HTTPTrigger f brokenFunctionNotFound",
    ];
    ensure_eq!(states(&expected).await?, 1);

    tenant.set_policy(json!({"pods": 7, "routes": "off", "callsPerSecond": 2.5})).await?;
    eventually("the limits", async || {
        let limits = &ask(&tenant, "limits").await?.1["limits"];
        ensure_eq!(
            json!([limits["pods"], limits["routes"], limits["callsPerSecond"]]),
            json!([7, null, 2.5])
        );
        let table = tenant.plugin_as("view", "limits").await?;
        ensure!(
            table.lines().any(|row| row.split_whitespace().take(2).eq(["pods", "7"])),
            "{table}"
        );
        let triggers = tenant.list(TRIGGER, "").await?.len().to_string();
        ensure!(
            table.lines().any(|row| row.split_whitespace().eq(["routes", "off", &triggers])),
            "{table}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_viewer_asks_about_a_url_and_learns_nothing_of_other_tenants() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (mine, theirs) =
        tokio::try_join!(cluster.tenant("url-mine"), cluster.tenant("url-theirs"))?;
    mine.grant("view").await?;
    let path = mine.function("f").deploy().await?.path;
    let their_path = theirs.function("hidden").deploy().await?.path;
    theirs.trigger("hidden-too", "hidden", json!({"relativeurl": format!("{path}/taken")})).await?;

    let answer = eventually("their trigger to take the call", async || {
        let (code, answer) = ask(&mine, &format!("why --url http://any.test{path}/taken")).await?;
        ensure!(
            code == 1 && answer["match"].is_null() && answer["shadowed"][0]["trigger"] == "f",
            "{answer}"
        );
        Ok(answer.to_string())
    })
    .await?;
    ensure!(!answer.contains(&theirs.name) && !answer.contains("hidden"), "{answer}");
    let (code, answer) = ask(&mine, &format!("why --url {path}/caf%C3%A9?a=b")).await?;
    ensure!(
        code == 0 && answer["match"]["trigger"] == "f" && answer["allTenants"] == false,
        "{answer}"
    );
    let (code, answer) = ask(&mine, &format!("why --url {path}/taken -X DELETE")).await?;
    ensure!(code == 1 && items(&answer["otherMethods"]).len() == 1, "{answer}");
    let nobodys = ask(&mine, &format!("why --url {their_path}-not")).await?;
    ensure_eq!(ask(&mine, &format!("why --url {their_path}")).await?, nobodys);

    let line = format!(
        "kubectl fissile why --url {their_path} -n {} --as {}-view",
        theirs.name, mine.name
    );
    let (code, [_, error]) = e2e::command::exit_and_output(&line, "").await?;
    ensure!(code == 2 && error.contains("fissile-tenant-view"), "{code}: {error}");
    Ok(())
}
