//! `kubectl fissile deploy`, with a tenant's rights.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use e2e::api::{CONFIG_MAP, FUNCTION, PACKAGE, SECRET, TIMER, TRIGGER, text};
use e2e::command::{Running, run_with_input};
use e2e::{Audit, Call, Cluster, FAIL_TO_LOAD, Namespace, ensure_eq, eventually};
use serde_json::json;
use tempfile::TempDir;

/// Returns the exit code, and stdout and stderr together.
async fn deploy(tenant: &Namespace<'_>, code: &Path, flags: &str) -> Result<(i32, String)> {
    let line = format!("fissile deploy f --code {} {flags}", code.display());
    tenant.kubectl_as("edit", &line).await.map(|(code, output)| (code, output.concat()))
}

async fn deploys(tenant: &Namespace<'_>, code: &Path, flags: &str) -> Result<String> {
    let (code, output) = deploy(tenant, code, flags).await?;
    ensure!(code == 0, "{output}");
    Ok(output)
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn a_deploy_returns_when_its_code_serves_and_changes_only_what_it_names() -> Result<()> {
    let (cluster, folder) = (Cluster::shared().await?, TempDir::new()?);
    let (tenant, code) = (cluster.tenant("deploy").await?, folder.path());
    tokio::try_join!(tenant.grant("edit"), tenant.grant("view"))?;
    let path = format!("/{}/f", tenant.name);
    let call = || Call::get(cluster.router, &path);
    for (name, content) in
        [("main", "one"), ("debug.log", "no"), (".gitignore", "*.log\r\n.gitignore\r\n")]
    {
        fs::write(code.join(name), content)?;
    }
    let (exit, output) = deploy(&tenant, code, "--env none").await?;
    ensure!(exit == 2 && output.contains("there is no Environment none"), "{output}");
    let output = deploys(
        &tenant,
        code,
        &format!("--env test --route {path} --entrypoint a.b --schedule @daily"),
    )
    .await?;
    ensure!(
        output.starts_with(&format!("http://router.fission.svc.cluster.local{path}\n")),
        "{output}"
    );
    let echo = call().echo().await?;
    ensure_eq!((echo.code.trim(), &*echo.entry_point), ("main=one", "a.b"));
    ensure_eq!(tenant.get(TIMER, "f").await?["spec"]["cron"], "@daily");

    let (exit, output) = deploy(&tenant, code, "--policy typo").await?;
    ensure!(exit == 2 && output.contains("there is no RoutePolicy typo"), "{output}");
    tenant.patch(FUNCTION, "f", json!({"spec": {"functionTimeout": 7}})).await?;
    fs::write(code.join("main"), "two")?;
    deploys(&tenant, code, "--var A=1 --method get").await?;
    let echo = call().query("variable", "A").echo().await?;
    ensure_eq!(
        (echo.code.trim(), &*echo.entry_point, echo.variable.as_deref()),
        ("main=two", "a.b", Some("1"))
    );
    ensure_eq!(tenant.get(FUNCTION, "f").await?["spec"]["functionTimeout"], 7);
    ensure_eq!(tenant.get(TRIGGER, "f").await?["spec"]["methods"], json!(["GET"]));

    let audit = Audit::start()?;
    ensure!(!deploys(&tenant, code, "--var A=1").await?.contains("configured"));
    let manifests = tenant.plugin_as("view", "deploy f --var A=2 --dry-run -o yaml").await?;
    ensure!(manifests.contains("kind: HTTPTrigger") && manifests.contains("@daily"), "{manifests}");
    let writes = audit.entries()?.into_iter().filter(|it| {
        it.uri.contains(&tenant.name) && it.is_write() && it.uri.contains("fission.io")
    });
    ensure_eq!(writes.filter(|it| !it.user.contains(":fissile-")).count(), 0);
    run_with_input(&format!("kubectl apply -n {} -f -", tenant.name), &manifests).await?;
    ensure_eq!(
        tenant.get(FUNCTION, "f").await?["spec"]["env"],
        json!([{"name": "A", "value": "2"}])
    );

    // Random bytes do not compress, so this literal is too large for kubectl's own annotation.
    let mut random = fastrand::Rng::with_seed(1);
    fs::write(code.join("large"), Vec::from_iter((0..200 << 10).map(|_| random.u8(..))))?;
    let line = format!("fissile deploy f --code {} --dry-run -o yaml", code.display());
    let (_, [manifests, advice]) = tenant.kubectl_as("view", &line).await?;
    ensure!(advice.contains("--server-side"), "{advice}");
    let apply = format!("kubectl apply -n {} -f -", tenant.name);
    ensure!(run_with_input(&apply, &manifests).await.is_err());
    run_with_input(&format!("{apply} --server-side --force-conflicts"), &manifests).await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn bad_code_fails_its_deploy_and_the_next_save_mends_it() -> Result<()> {
    let (cluster, folder) = (Cluster::shared().await?, TempDir::new()?);
    let (tenant, file) = (cluster.tenant("deploy-bad").await?, folder.path().join("code"));
    let (function, _) = tenant.function("f").verified().warm().await?;
    tenant.grant("edit").await?;
    fs::write(&file, format!("{FAIL_TO_LOAD} on line 3"))?;
    let (exit, output) = deploy(&tenant, &file, "").await?;
    ensure!(exit == 1 && output.contains("on line 3"), "{output}");
    function.check().await?;

    fs::write(&file, "mended")?;
    let mut watch = Running::start(&format!(
        "kubectl fissile deploy f --code {} --watch -n {1} --as {1}-edit",
        file.display(),
        tenant.name
    ))?;
    for (code, next) in [("mended", "saved"), ("saved", "saved")] {
        let url =
            tokio::time::timeout(std::time::Duration::from_secs(60), watch.next_line()).await??;
        ensure!(url.ends_with(&function.path), "{url}");
        ensure_eq!(function.call().echo().await?.code, code);
        fs::write(folder.path().join("code.new"), next)?;
        fs::rename(folder.path().join("code.new"), &file)?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_mistake_in_a_route_leaves_the_old_route_serving() -> Result<()> {
    let (cluster, folder) = (Cluster::shared().await?, TempDir::new()?);
    let (tenant, file) = (cluster.tenant("deploy-route").await?, folder.path().join("code"));
    let (taken, _) = tenant.function("older").warm().await?;
    tokio::try_join!(tenant.grant("edit"), tenant.grant("view"))?;
    // Of two triggers from the same second, the first by name wins.
    let (path, line) = (format!("/{}/z", tenant.name), "fissile deploy z");
    fs::write(&file, "one")?;
    let first =
        format!("{line} --env test --code {} --route {path} --schedule @daily", file.display());
    ensure_eq!(tenant.kubectl_as("edit", &first).await?.0, 0);
    let before = tenant.get(TRIGGER, "z").await?["spec"].clone();

    for (role, flags, exit, cause) in [
        ("edit", format!("--route {path}/{{id --var A=1"), 2, "unbalanced brace"),
        ("edit", format!("--route {path}/{{id --dry-run"), 2, "unbalanced brace"),
        ("view", format!("--route {path}/new"), 2, "the role fissile-tenant-edit"),
        ("edit", format!("--route {}", taken.path), 1, "its earlier path"),
    ] {
        let (code, [_, errors]) = tenant.kubectl_as(role, &format!("{line} {flags}")).await?;
        ensure!(code == exit && errors.contains(cause), "{flags}: {code}: {errors}");
        ensure_eq!(tenant.get(TRIGGER, "z").await?["spec"], before);
    }
    ensure!(tenant.get(FUNCTION, "z").await?["spec"]["env"].is_null());
    eventually("the old route to serve", async || {
        ensure_eq!(Call::get(cluster.router, &path).echo().await?.code, "one");
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_large_source_is_uploaded_once_and_built() -> Result<()> {
    let (cluster, folder) = (Cluster::shared().await?, TempDir::new()?);
    let (tenant, code) = (cluster.tenant("deploy-build").await?, folder.path());
    tokio::try_join!(tenant.grant("edit"), tenant.grant("view"), tenant.builder(json!({})))?;
    fs::write(
        code.join("noise"),
        Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(3 << 20)),
    )?;
    fs::write(code.join("build.sh"), "echo no compiler; exit 3")?;
    let flags = format!("--env test --route /{}/f", tenant.name);
    let output = deploys(&tenant, code, &format!("{flags} --dry-run")).await?;
    ensure!(output.contains("MiB would be uploaded.\npackage/f created (dry run)"), "{output}");
    let (exit, output) = deploy(&tenant, code, &format!("{flags} --dry-run -o yaml")).await?;
    ensure!(exit == 2 && output.contains("a manifest holds at most"), "{output}");
    tenant.set_policy(json!({"storedBytes": "1Mi"})).await?;
    let (exit, output) = deploy(&tenant, code, &flags).await?;
    ensure!(exit == 2 && output.contains("storedBytes"), "{output}");
    tenant.set_policy(json!({})).await?;
    let (exit, output) = deploy(&tenant, code, &flags).await?;
    ensure!(
        exit == 1 && output.contains("no compiler") && output.contains("the build failed"),
        "{output}"
    );
    ensure_eq!(tenant.find(FUNCTION, "f").await?, None);

    fs::write(
        code.join("build.sh"),
        "echo first; sleep 2; echo second; wc -c < noise > $DEPLOY_PKG",
    )?;
    let output = deploys(&tenant, code, &flags).await?;
    ensure!(output.contains("\nfirst\nsecond\nfunction/f created"), "{output}");
    ensure_eq!(
        Call::get(cluster.router, &format!("/{}/f", tenant.name)).echo().await?.code.trim(),
        (3 << 20).to_string()
    );
    ensure!(text(&tenant.get(PACKAGE, "f").await?["spec"]["source"]["url"]).contains(&tenant.name));
    ensure_eq!(tenant.plugin_as("view", "logs f --build").await?, "first\nsecond");
    let output = deploys(&tenant, code, &flags).await?;
    ensure!(output.contains("package/f unchanged") && !output.contains("Uploaded"), "{output}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn flags_give_a_function_its_executor_type_secrets_and_host() -> Result<()> {
    let (cluster, folder) = (Cluster::shared().await?, TempDir::new()?);
    let (tenant, code) = (cluster.tenant("flags").await?, folder.path().join("main"));
    tenant.grant("edit").await?;
    fs::write(&code, "one")?;
    tenant.apply(SECRET, "db", json!({"stringData": {"url": "secret"}})).await?;
    tenant.apply(CONFIG_MAP, "shop", json!({"data": {"name": "plain"}})).await?;
    let (name, host) = (&tenant.name, format!("{}.example", tenant.name));
    let call = || Call::get(cluster.router, "/flags").header("host", &host);

    let flags =
        "--env test --executor NewDeploy --secret db --configmap shop --secret-var URL=db/url";
    deploys(&tenant, &code, &format!("{flags} --route /flags --host {host}")).await?;
    let echo = call()
        .query("variable", "URL")
        .query("read", format!("/configs/{name}/shop/name"))
        .echo()
        .await?;
    ensure_eq!((echo.variable.as_deref(), echo.file.as_deref()), (Some("secret"), Some("plain")));
    ensure!(echo.pod.starts_with("newdeploy-"), "{}", echo.pod);

    deploys(&tenant, &code, "--executor poolmgr --unset-var URL").await?;
    let echo = call()
        .query("variable", "URL")
        .query("read", format!("/secrets/{name}/db/url"))
        .echo()
        .await?;
    ensure_eq!((echo.variable.as_deref(), echo.file.as_deref()), (None, Some("secret")));
    ensure!(echo.pod.starts_with("poolmgr-"), "{}", echo.pod);
    Ok(())
}
