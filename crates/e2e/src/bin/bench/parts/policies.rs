//! What a RoutePolicy and TLS add to a warm call, and a router's memory under a flood of callers.

use std::{fs, net::Ipv4Addr, net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use e2e::api::{NAMESPACE, POD, ROUTE_POLICY, SECRET, TRIGGER};
use e2e::{Authority, Cluster, Component, HOME, NODE_IP, Pod, api_keys, eventually};
use futures::future::try_join_all;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Bench,
    fleet::{NAME, trigger},
    load::{CONNECTIONS, Connection, HOST, Load, Shape},
    nginx::Nginx,
    processes::{Processes, quiet},
    report::Target,
};

const SERVING: &str = "t0";
const NEIGHBOUR: &str = "t1";
const ROUND: Duration = Duration::from_secs(1);
/// The differences are a few percent, which needs more samples than the other parts take.
const ROUNDS_FACTOR: usize = 6;
const KEY: &str = "fsl_0123456789012345678901234567890123456789012";
const FLOOD: u32 = 1_000_000;
const NEIGHBOURS_CALLERS: u32 = 1000;

/// One way to make a call, and the processes that pay for it.
#[derive(Clone)]
struct Side<'a> {
    address: SocketAddr,
    processes: &'a Processes,
    path: String,
    header: Option<(&'static str, String)>,
    tls: Option<&'a Authority>,
}

impl<'a> Side<'a> {
    fn new((address, processes): &'a (SocketAddr, Processes), path: &str) -> Self {
        Self { address: *address, processes, path: path.to_owned(), header: None, tls: None }
    }

    fn with_tls(&self, authority: &'a Authority) -> Self {
        let address = SocketAddr::new(self.address.ip(), 8443);
        Self { address, tls: Some(authority), ..self.clone() }
    }

    async fn connect(&self) -> Result<Connection> {
        let mut connection = match self.tls {
            Some(authority) => {
                Connection::over(authority.connect(self.address, HOST).await?).await?
            }
            None => Connection::open(self.address).await?,
        };
        if let Some((name, value)) = &self.header {
            connection.headers.insert(*name, value.parse()?);
        }
        Ok(connection)
    }

    /// The microseconds of CPU time for one call. Handshakes are left out.
    async fn cost(&self) -> Result<f64> {
        let connections = try_join_all((0..CONNECTIONS).map(|_| self.connect())).await?;
        let paths = std::slice::from_ref(&self.path);
        let load = Load { shape: Shape::Small, address: self.address, paths, span: ROUND };
        let before = self.processes.cpu_seconds();
        let calls = load.over(connections, None).await?.len();
        Ok((self.processes.cpu_seconds() - before) * 1e6 / calls as f64)
    }
}

/// The sides take turns. Returns each one's cost in each round.
async fn costs<const N: usize>(bench: &Bench, sides: [Side<'_>; N]) -> Result<[Vec<f64>; N]> {
    for side in &sides {
        eventually(&side.path, async || side.connect().await?.call(&side.path).await).await?;
        side.cost().await?;
    }
    quiet().await?;
    let mut costs = [const { Vec::new() }; N];
    for _ in 0..bench.settings.rounds.get() * ROUNDS_FACTOR {
        for (side, costs) in sides.iter().zip(&mut costs) {
            costs.push(side.cost().await?);
        }
    }
    Ok(costs)
}

/// Returns the path of a new route under a new policy.
async fn protect(cluster: &Cluster, tenant: &str, name: &str, spec: Value) -> Result<String> {
    let (api, path) = (cluster.api.namespaced(tenant), format!("/{tenant}/{name}"));
    api.apply(ROUTE_POLICY, name, json!({"spec": spec})).await?;
    let mut trigger = trigger(name, NAME, "relativeurl", &path);
    trigger["metadata"]["annotations"] = json!({"fissile.io/policy": name});
    api.apply(TRIGGER, name, trigger).await?;
    Ok(path)
}

/// A token with the claims that issuers commonly set, and the `jwt` of a policy that takes it.
fn token() -> Result<(String, Value)> {
    let key = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).ok().context("no key")?;
    let (issuer, now) = ("https://id.example.com/realms/shop", jiff::Timestamp::now().as_second());
    let claims = json!({
        "iss": issuer, "aud": "shop", "iat": now, "exp": now + 3600, "scope": "openid orders:read",
        "sub": "3f6c1b9e-52d4-4c0a-9d55-0b7a6f1e8c42", "jti": "a81d0c77-94be-4f0b-8f0e-6d2c5e7b1a39",
    });
    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let signed =
        [json!({"alg": "EdDSA"}), claims].map(|part| encode(part.to_string().as_bytes())).join(".");
    let token = format!("{signed}.{}", encode(key.sign(signed.as_bytes()).as_ref()));
    let jwk = json!({"kty": "OKP", "crv": "Ed25519", "x": encode(key.public_key().as_ref())});
    Ok((token, json!({"issuer": issuer, "audiences": ["shop"], "jwks": {"keys": [jwk]}})))
}

async fn router(cluster: &Cluster, name: &str) -> Result<(SocketAddr, Processes)> {
    eventually("the router", async || {
        let object = cluster.home.get(POD, name).await?;
        let pod = Pod::from(&object);
        ensure!(pod.ready, "{}", object["status"]);
        Ok((pod.address(8888)?, Processes::of(&[object], |_| true)?))
    })
    .await
}

/// Runs another build's program in a copy of a router's pod, beside that pod.
async fn compare_builds(
    bench: &Bench,
    cluster: &Cluster,
    own: &str,
    program: &Path,
    path: &str,
) -> Result<()> {
    const OTHER: &str = "other-router";
    let (folder, pod) = (TempDir::new()?, cluster.home.get(POD, own).await?);
    let copy = folder.path().join("router");
    fs::copy(program, &copy).context("cannot read BENCH_OTHER_ROUTER")?;
    let (mut labels, mut spec) = (pod["metadata"]["labels"].clone(), pod["spec"].clone());
    labels["pod-template-hash"] = OTHER.into();
    (spec["affinity"], spec["topologySpreadConstraints"]) = (json!({}), json!([]));
    let volume = json!({"name": OTHER, "hostPath": {"path": copy}});
    spec["volumes"].as_array_mut().context("no volumes")?.push(volume);
    let mounts = spec["containers"][0]["volumeMounts"].as_array_mut().context("no mounts")?;
    mounts.push(json!({"name": OTHER, "mountPath": "/router"}));
    let relaxed = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}});
    cluster.api.patch(NAMESPACE, HOME, relaxed).await?;
    let pod = json!({"metadata": {"labels": labels}, "spec": spec});
    eventually("the copy", async || cluster.home.apply(POD, OTHER, pod.clone()).await).await?;

    let (own, other) = (router(cluster, own).await?, router(cluster, OTHER).await?);
    let [own, other] = costs(bench, [Side::new(&own, path), Side::new(&other, path)]).await?;
    bench.report.add(
        "CPU time of a call with no policy, to the other build (µs)",
        &own,
        &other,
        Target::AtMost(1.03),
    )?;
    cluster.home.delete(POD, OTHER).await
}

async fn credentials(bench: &Bench, cluster: &Cluster, open: Side<'_>) -> Result<()> {
    let (token, jwt) = token()?;
    let path = protect(cluster, SERVING, "key", json!({"apiKeys": api_keys(&[KEY])})).await?;
    let with_key = Side { path, header: Some(("x-api-key", KEY.to_owned())), ..open.clone() };
    let path = protect(cluster, SERVING, "jwt", json!({"jwt": jwt})).await?;
    let with_token =
        Side { path, header: Some(("authorization", format!("Bearer {token}"))), ..open.clone() };
    let [open, key, token] = costs(bench, [open, with_key, with_token]).await?;
    for (name, costs) in [("an API key", key), ("a repeated JWT", token)] {
        let measure = format!("CPU time of a call with {name}, to no policy (µs)");
        bench.report.add(&measure, &costs, &open, Target::AtMost(1.1))?;
    }
    Ok(())
}

async fn tls(
    bench: &Bench,
    router: Side<'_>,
    nginx: Side<'_>,
    authority: &Authority,
) -> Result<()> {
    let sides = [router.with_tls(authority), nginx.with_tls(authority), router, nginx];
    let [router_tls, nginx_tls, router, nginx] = costs(bench, sides).await?;
    let ratios = |nginx: &[f64], router: &[f64]| {
        Vec::from_iter(nginx.iter().zip(router).map(|(nginx, router)| nginx / router))
    };
    bench.report.add(
        "CPU time of a call over TLS, to nginx with TLS (µs)",
        &router_tls,
        &nginx_tls,
        Target::None,
    )?;
    let (with, without) = (ratios(&nginx_tls, &router_tls), ratios(&nginx, &router));
    bench.report.add(
        "calls per CPU-second to nginx's with TLS, to that without",
        &with,
        &without,
        Target::AtLeast(0.9),
    )
}

/// Calls once from each of these many addresses, each with another key. Counts the answers with `status`.
async fn call_from(router: SocketAddr, path: &str, callers: u32, status: u16) -> Result<f64> {
    let shares = (0..CONNECTIONS as u32).map(async |first| {
        let (mut connection, mut count) = (Connection::open(router).await?, 0.0);
        for caller in (first..callers).step_by(CONNECTIONS) {
            let address = Ipv4Addr::from_bits(100 << 24 | caller);
            connection.headers.insert("x-forwarded-for", address.to_string().parse()?);
            connection.headers.insert("x-api-key", caller.into());
            count += f64::from(connection.send("GET", path).await?.0 == status);
        }
        anyhow::Ok(count)
    });
    Ok(try_join_all(shares).await?.into_iter().sum())
}

async fn flood(
    bench: &Bench,
    cluster: &Cluster,
    (router, processes): &(SocketAddr, Processes),
) -> Result<()> {
    let spec = json!({"apiKeys": [], "rateLimit": {"requestsPerSecond": 0.001, "by": "address"}});
    bench.add_tenant(NEIGHBOUR).await?;
    let (flooded, calm) = (
        protect(cluster, SERVING, "rate", spec.clone()).await?,
        protect(cluster, NEIGHBOUR, "rate", spec).await?,
    );
    for path in [&flooded, &calm] {
        cluster.routers_answer(|| e2e::Call::get(*router, path), 429).await?;
    }
    let before = processes.mebibytes()?;
    ensure!(
        call_from(*router, &calm, NEIGHBOURS_CALLERS, 401).await? == f64::from(NEIGHBOURS_CALLERS)
    );
    ensure!(call_from(*router, &flooded, FLOOD, 401).await? == f64::from(FLOOD));
    let growth = processes.peak_mebibytes()?[0] - before[0];
    bench.report.add(
        "growth of the router under a million keys and addresses (MiB)",
        &[growth],
        &[],
        Target::AtMost(32.0),
    )?;
    let limited = call_from(*router, &calm, NEIGHBOURS_CALLERS, 429).await?;
    bench.report.add(
        "another tenant's limited callers who are still limited",
        &[limited],
        &[],
        Target::Equal(NEIGHBOURS_CALLERS.into()),
    )
}

pub async fn run(bench: &Bench) -> Result<()> {
    let (cluster, path) =
        (Cluster::exclusive().await?, bench.add_serving_tenant(SERVING, 1).await?);
    let standby = cluster.standby(Component::Router).await?.name;
    credentials(bench, &cluster, Side::new(&router(&cluster, &standby).await?, &path)).await?;
    if let Some(program) = &bench.settings.other_router {
        compare_builds(bench, &cluster, &standby, program, &path).await?;
    }

    let authority = Authority::new()?;
    let certificate = authority.issue(HOST)?;
    cluster.home.apply(SECRET, "bench", certificate.secret()).await?;
    cluster
        .upgrade(json!({"router": {"tls": {"secrets": ["bench"]}, "trustedProxies": [NODE_IP]}}))
        .await?;
    cluster.settled().await?;
    let router = router(&cluster, &cluster.standby(Component::Router).await?.name).await?;
    let nginx = Nginx::start(bench, bench.serving_pod(SERVING).await?, Some(&certificate)).await?;
    let plain =
        Side { address: nginx.address, processes: &nginx.processes, ..Side::new(&router, &path) };
    tls(bench, Side::new(&router, &path), plain, &authority).await?;
    flood(bench, &cluster, &router).await
}
