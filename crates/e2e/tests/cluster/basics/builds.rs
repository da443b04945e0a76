use anyhow::{Result, ensure};
use e2e::api::{ENV, FUNCTION, JOB, PACKAGE, condition, text};
use e2e::build::{HANG, producing, source};
use e2e::{Audit, Cluster, ENVIRONMENT, ensure_eq, eventually, literal};
use serde_json::json;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn kubectl_alone_builds_once_per_source_and_a_failed_rebuild_changes_nothing() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (tenant, audit) = (cluster.tenant("b1").await?, Audit::start()?);
    tenant.builder(json!({})).await?;
    tenant.source_package("f", &format!("echo out; echo err >&2; {}", producing("one"))).await?;
    let function = tenant.built_function("f", "one").apply().await?;
    let status = &tenant.built("f").await?["status"];
    ensure_eq!(
        (&status["buildstatus"], &status["buildlog"]),
        (&json!("succeeded"), &json!("out\nerr\n"))
    );
    let first = function.serves().await?;

    for _ in 0..2 {
        tenant.source_package("f", &producing("two")).await?;
        tenant.built("f").await?;
    }
    let function = function.code("two");
    function.leaves(&first.pod).await?;
    tenant.has_no_builds().await?;
    ensure_eq!(tenant.jobs_made(&audit)?, 2);
    ensure_eq!(tenant.get(FUNCTION, "f").await?["metadata"]["generation"], 1);

    // As `fission spec apply` does it, which clears the deployment archive.
    let good = tenant.get(PACKAGE, "f").await?["spec"]["deployment"].clone();
    let traffic = function.traffic(10).await?;
    let broken = source("seq 100000; echo syntax error; exit 2")?;
    tenant.patch(PACKAGE, "f", json!({"spec": {"source": broken, "deployment": null}})).await?;
    let log = tenant.failed_build("f", "BuildFailed").await?;
    let ending = "100000\nsyntax error\nthe build command sh ended with exit status: 2\n";
    ensure!(log.ends_with(ending) && log.starts_with("[the start"), "{:.200}", log);
    ensure_eq!(tenant.get(PACKAGE, "f").await?["spec"]["deployment"], good);
    eventually("the Function to tell of the failed build", async || {
        let function = tenant.get(FUNCTION, "f").await?;
        ensure_eq!(condition(&function, "PackageReady")["reason"], "PackageBuildFailed");
        ensure_eq!(condition(&function, "Ready")["status"], "True");
        Ok(())
    })
    .await?;
    tenant.has_no_builds().await?;
    ensure_eq!(tenant.jobs_made(&audit)?, 3);
    traffic.stop().await?.expect_no_failure()
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_package_reports_at_once_why_it_cannot_be_built() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("b2").await?;
    tenant.delete(ENV, ENVIRONMENT).await?;
    tenant.source_package("f", &producing("code")).await?;
    let waiting = tenant.reports(PACKAGE, "f", false, "EnvironmentNotFound").await?;
    ensure_eq!(waiting["status"]["buildstatus"], "pending");
    tenant.built_function("f", "code").apply().await?;

    tenant.pool(0).await?;
    ensure!(tenant.failed_build("f", "NoBuilder").await?.contains("spec.builder.image"));
    tenant.reports(FUNCTION, "f", false, "PackageNotReady").await?;
    tenant.builder(json!({"command": "make && make install"})).await?;
    ensure!(tenant.failed_build("f", "InvalidSpec").await?.contains("no shell"));

    tenant
        .builder(json!({"image": "localhost/absent:1", "container": {"name": "builder", "imagePullPolicy": "Never"}}))
        .await?;
    tenant.reports(PACKAGE, "f", false, "ImagePullFailed").await?;

    tenant.limit_pods(0).await?;
    tenant.builder(json!({})).await?;
    tenant.reports(PACKAGE, "f", false, "QuotaExceeded").await?;
    tenant.limit_pods(5).await?;
    tenant.built("f").await?;
    let environment = tenant.get(ENV, ENVIRONMENT).await?;
    ensure_eq!(condition(&environment, "BuilderReady")["status"], "True");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_build_ends_at_its_deadline_or_with_a_newer_source() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("deadline").await?;
    tenant.builder(json!({})).await?;
    tenant.source_package("f", HANG).await?;
    let hanging = tenant.building("f", None).await?;
    let job = &tenant.list(JOB, "").await?[0];
    ensure_eq!(job["spec"]["activeDeadlineSeconds"], 1805);

    tenant.source_package("f", &format!("{HANG}; true")).await?;
    tenant.building("f", Some(&hanging)).await?;
    ensure_eq!(tenant.list(JOB, "").await?.len(), 1);

    let annotations = json!({"fissile.io/build-timeout-seconds": "2"});
    tenant.patch(PACKAGE, "f", json!({"metadata": {"annotations": annotations}})).await?;
    ensure!(tenant.failed_build("f", "TimedOut").await?.contains("past its deadline"));
    tenant.has_no_builds().await?;

    // Offboarding stops a build, too.
    let annotations = json!({"fissile.io/build-timeout-seconds": null});
    tenant.patch(PACKAGE, "f", json!({"metadata": {"annotations": annotations}})).await?;
    tenant.building("f", None).await?;
    tenant.unlabel().await?;
    tenant.has_no_builds().await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_build_runs_restricted_with_its_overlay_and_no_token() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("sealed").await?;
    tenant.set_label("pod-security.kubernetes.io/enforce", Some("restricted")).await?;
    let container = json!({"name": "builder", "env": [{"name": "GREETING", "value": "hello"}]});
    tenant.builder(json!({"container": container})).await?;
    let script = "find /var/run /run /fissile /packages -name '*token*' 2>/dev/null; \
                  echo $GREETING $(id -u); umask 077; mkdir $DEPLOY_PKG; echo x > $DEPLOY_PKG/main";
    tenant.source_package("f", script).await?;
    ensure_eq!(tenant.built("f").await?["status"]["buildlog"], "hello 65532\n");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_bad_source_or_result_fails_its_build_with_the_cause() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("bad-source").await?;
    tenant.builder(json!({})).await?;
    tenant.source_package("empty", "true").await?;
    let spec = json!({"environment": {"name": ENVIRONMENT, "namespace": ""}, "source": literal(b"PK\x03\x04cut")});
    tenant.apply(PACKAGE, "corrupt", json!({"spec": spec})).await?;
    ensure!(tenant.failed_build("empty", "BuildFailed").await?.contains("left nothing"));
    ensure!(
        tenant.failed_build("corrupt", "InvalidArchive").await?.contains("cannot read the zip")
    );

    // As `fission package rebuild` asks for it.
    let audit = Audit::start()?;
    tenant.patch(PACKAGE, "empty/status", json!({"status": {"buildstatus": "pending"}})).await?;
    eventually("a second build", async || {
        ensure_eq!(tenant.jobs_made(&audit)?, 1);
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn functions_of_a_fission_spec_follow_our_writes_to_their_package() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("spec").await?;
    let marked = json!({"annotations": {"fission-uid": "1"}});
    let environment = json!({"name": ENVIRONMENT, "namespace": tenant.name});
    let apply = async |code: &[u8]| {
        let spec = json!({"environment": environment, "deployment": literal(code)});
        let package = tenant.apply(PACKAGE, "f", json!({"metadata": marked, "spec": spec})).await?;
        let version = text(&package["metadata"]["resourceVersion"]).to_owned();
        let reference = json!({"name": "f", "namespace": tenant.name, "resourceversion": version});
        let spec = json!({"package": {"packageref": reference}});
        let function = tenant.built_function("f", str::from_utf8(code)?).spec(spec).apply().await?;
        tenant.patch(FUNCTION, "f", json!({"metadata": marked})).await?;
        function.heals().await
    };
    for code in [b"one", b"two"] {
        apply(code).await?;
        eventually("the Function to name the Package's version", async || {
            let (package, function) =
                (tenant.get(PACKAGE, "f").await?, tenant.get(FUNCTION, "f").await?);
            ensure_eq!(package["status"]["buildstatus"], "none");
            let named = &function["spec"]["package"]["packageref"]["resourceversion"];
            ensure_eq!(*named, package["metadata"]["resourceVersion"]);
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_large_archive_passes_through_fetchers_that_have_64_mib() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (tenant, size) = (cluster.tenant("large").await?, e2e::scaled(20, 1000) * 1_000_000);
    let limited = json!({"name": "fetcher", "resources": {"limits": {"memory": "64Mi"}}});
    let podspec = json!({"containers": [limited]});
    let builder = json!({"image": e2e::build::BUILDER_IMAGE, "podspec": podspec});
    let runtime = json!({"image": e2e::RUNTIME_IMAGE, "podspec": podspec});
    tenant.environment(ENVIRONMENT, json!({"builder": builder, "runtime": runtime})).await?;
    // A single file, which is built from the folder around it.
    let script = format!("head -c {size} /dev/zero > $DEPLOY_PKG");
    let source =
        cluster.storage().await?.with_key_of(&tenant.name).archive(script.as_bytes()).await?;
    let environment = json!({"name": ENVIRONMENT, "namespace": tenant.name});
    let spec = json!({"environment": environment, "source": source, "buildcmd": "sh source"});
    tenant.apply(PACKAGE, "f", json!({"spec": spec})).await?;
    e2e::within(std::time::Duration::from_secs(300), "the build", async || tenant.built("f").await)
        .await?;
    tenant.built_function("f", &format!("{size} bytes")).deploy().await?.check().await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster and FISSILE_CRDS"]
async fn the_example_builds_and_serves() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("example").await?;
    e2e::command::run(&format!("kubectl apply -n {} -f examples/build.yaml", tenant.name)).await?;
    ensure_eq!(tenant.built("squares").await?["status"]["buildlog"], "computed 10 squares\n");
    eventually("its answer", async || {
        let answer = e2e::Call::get(cluster.router, "/squares").send().await?;
        ensure!(answer.text().ends_with("64, 81]"), "{}", answer.text());
        Ok(())
    })
    .await
}
