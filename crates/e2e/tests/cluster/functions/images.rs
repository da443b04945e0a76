//! Packages whose code is in an image.

use anyhow::{Result, ensure};
use e2e::api::{FUNCTION, PACKAGE, SECRET, SERVICE_ACCOUNT, condition, text};
use e2e::{Cluster, Executor, Function, Registry, eventually};
use serde_json::{Value, json};

fn archive(oci: Value) -> Value {
    json!({"type": "oci", "oci": oci})
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_image_serves_with_its_layers_and_a_pinned_one_ignores_its_tag() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (tenant, registry) = tokio::try_join!(cluster.tenant("image"), Registry::start())?;
    tenant.apply(SECRET, "login", registry.pull_secret(Registry::PASSWORD)).await?;
    let lower = [
        ("app/main", "old"),
        ("app/gone", "old"),
        ("app/lib/kept", "kept"),
        ("etc/other", "other"),
    ];
    let image = registry
        .push("team/code:1", &[&lower, &[("app/main", "new"), ("app/.wh.gone", "")]], "")
        .await?;
    let digest = registry.crane(&format!("digest {image}")).await?;
    registry.push("team/code:1", &[&[("app/main", "moved")]], "").await?;
    let oci = json!({"image": image, "digest": digest, "subPath": "app", "imagePullSecrets": [{"name": "absent"}, {"name": "login"}]});
    tenant
        .function("pinned")
        .archive(archive(oci))
        .code("lib/kept=kept\nmain=new")
        .deploy()
        .await?
        .check()
        .await?;
    tenant.reports(PACKAGE, "pinned", true, "NoBuildRequired").await?;

    // The account's pull secrets count too. An index gives the image for this node.
    tenant
        .patch(SERVICE_ACCOUNT, "fission-fetcher", json!({"imagePullSecrets": [{"name": "login"}]}))
        .await?;
    let (own, mut entries) =
        (if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }, String::new());
    for architecture in ["s390x", own] {
        let image = registry
            .push(
                &format!("team/code:{architecture}"),
                &[&[("main", architecture)]],
                "--oci-empty-base",
            )
            .await?;
        registry.crane(&format!("mutate --set-platform linux/{architecture} {image}")).await?;
        entries += &format!(" --manifest {image}");
    }
    let index = format!("{}/team/code:all", registry.host);
    registry.crane(&format!("index append --tag {index} {entries}")).await?;
    let deployed = |image: &str, code: String| {
        tenant
            .function("f")
            .on(Executor::Newdeploy)
            .archive(archive(json!({"image": image})))
            .code(code)
    };
    deployed(&index, format!("main={own}")).deploy().await?.check().await?;
    deployed(&image, "app/main=moved".to_owned()).apply().await?.heals().await.map(drop)
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_image_that_cannot_be_pulled_names_the_cause_and_never_serves() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (tenant, registry) = tokio::try_join!(cluster.tenant("bad-image"), Registry::start())?;
    let image = registry.push("code:1", &[&[("main", "code")]], "").await?;
    let oci = json!({"image": image, "imagePullSecrets": [{"name": "login"}]});
    let fails = async |function: &Function<'_>, cause: &str| {
        eventually(cause, async || {
            function.call().send().await?.expect_status(500)?;
            let found = tenant.get(FUNCTION, &function.name).await?;
            let message = text(&condition(&found, "Ready")["message"]);
            ensure!(message.contains(cause) && !message.contains("-word"), "{message}");
            Ok(())
        })
        .await
    };
    let function =
        tenant.function("f").archive(archive(oci.clone())).code("main=code").deploy().await?;
    fails(&function, "Secret login does not exist").await?;
    tenant.apply(SECRET, "login", registry.pull_secret("wrong-word")).await?;
    fails(&function, "refused the login").await?;
    tenant.why_names("f", ["package", "DownloadFailed", "pull secret"]).await?;
    tenant.apply(SECRET, "login", registry.pull_secret(Registry::PASSWORD)).await?;
    function.heals().await?;

    let with = |field: &str, value: &str| {
        let mut oci = oci.clone();
        oci[field] = value.into();
        tenant.function("other").archive(archive(oci))
    };
    let wrong = with("digest", &format!("sha256:{}", "0".repeat(64))).deploy().await?;
    fails(&wrong, "does not have it").await?;
    let mut both = archive(oci.clone());
    both["url"] = "http://storage.test/code".into();
    for (function, cause) in [
        (with("subPath", "a/../.."), "subPath"),
        (with("digest", "latest"), "digest"),
        (tenant.function("other").archive(both), "at most one of literal, url, or oci"),
    ] {
        let refusal = format!("{:?}", function.apply().await.err());
        ensure!(refusal.contains(cause), "{refusal}");
    }
    Ok(())
}
