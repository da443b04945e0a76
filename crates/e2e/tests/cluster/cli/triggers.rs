use anyhow::{Result, ensure};
use e2e::api::TIMER;
use e2e::{Call, Cluster, ensure_eq, eventually};

use test_brokers::{Broker, PASSWORD, Redis};

use super::Program;
use crate::brokers::{NAME, Shop, node, written};

#[tokio::test]
#[ignore = "needs a cluster and FISSION_CLI"]
async fn routes_and_timers_call_their_function() -> Result<()> {
    let program = Program::find()?;
    let cluster = Cluster::shared().await?;
    let tenant = cluster.tenant("cli-trigger").await?;
    let cli = program.within(&tenant)?;
    cli.environment("").await?;
    cli.write("code", "routed")?;
    cli.run("fn create --name f --env e --code code --concurrency 1 --rpp 8").await?;

    let [old, new] = ["old", "new"].map(|last| format!("/{}/{last}", tenant.name));
    let get = |path| Call::get(cluster.router, path);
    cli.run(&format!("route create --name r --function f --url {old} --method GET")).await?;
    cluster.routers_answer(|| get(&old), 200).await?;
    cli.prints("route list", &old).await?;
    cli.run(&format!("route update --name r --url {new}")).await?;
    cluster.routers_answer(|| get(&old), 404).await?;
    ensure_eq!(get(&new).echo().await?.code, "routed");
    // What `fn test` reaches by its port-forward stays closed to the public.
    cli.serves("f", "routed").await?;
    let direct = format!("/fission-function/{}/f", tenant.name);
    get(&direct).send().await?.expect_status(404)?;

    let line = "timer create --name t --function f --cron '@every 1000h' --subpath /?id=tick";
    cli.prints(line, "Current Server Time").await?;
    tenant.reports(TIMER, "t", true, "CronRegistered").await?;
    cli.run("timer update --name t --cron '@every 1s'").await?;
    cli.prints("timer list", "@every 1s").await?;
    // The function counts each look as one more call with the timer's id.
    let mut looks = 0;
    eventually("a tick", async || {
        looks += 1;
        ensure!(get(&new).query("id", "tick").echo().await?.seen > looks, "there was none");
        Ok(())
    })
    .await?;
    cli.run("timer delete --name t").await?;
    cli.run("route delete --name r").await?;
    cluster.routers_answer(|| get(&new), 404).await
}

#[tokio::test]
#[ignore = "needs a cluster and FISSION_CLI"]
async fn a_brokers_trigger_is_created_awaited_and_updated() -> Result<()> {
    let (program, cluster) = (Program::find()?, Cluster::shared().await?);
    let (shop, redis) = tokio::try_join!(Shop::open(&cluster, "redis"), Redis::start(node()?))?;
    let (cli, keys) = (program.within(&shop.tenant)?, redis.keys(PASSWORD));
    shop.set_secret(&keys.secret).await?;
    let address = e2e::api::text(&keys.metadata["address"]);
    let flags = format!(
        "--mqtype redis --topic in --resptopic out --secret {NAME} --metadata address={address}"
    );
    cli.run(&format!("mqt create --name {NAME} --function {NAME} {flags}")).await?;
    cli.run(&format!("mqt wait --name {NAME} --for condition=Ready")).await?;
    redis.write("in", &["a".to_owned()]).await?;
    ensure_eq!(written(&redis, "out", 1).await?, ["re: a"]);
    cli.run(&format!("mqt update --name {NAME} --topic other")).await?;
    redis.write("other", &["b".to_owned()]).await?;
    ensure_eq!(written(&redis, "out", 2).await?, ["re: a", "re: b"]);
    cli.prints("mqt list", "other").await?;
    cli.run(&format!("mqt delete --name {NAME}")).await?;
    shop.has_no_connector().await
}
