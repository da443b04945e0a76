//! Asynchronous calls, the tenant API, and the event store's PostgreSQL.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use test_postgres::PostgresServer;

use crate::api::{ROLE_BINDING, SECRET, SERVICE, items, text};
use crate::command::exit_and_output;
use crate::{Answer, Call, Exclusive, NODE_IP, Namespace, eventually};

pub const TENANT_API_AUDIENCE: &str = "fissile-tenant-api";

impl Call {
    pub fn asynchronous(self) -> Self {
        self.header("x-fission-invoke-mode", "async")
    }

    /// Sends it as an asynchronous call, requires a 202, and returns the call's id.
    pub async fn enqueue(self) -> Result<String> {
        self.asynchronous().send().await?.invocation_id()
    }
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn invocation_id(&self) -> Result<String> {
        let id = self.expect_status(202)?.header("x-fission-invocation-id");
        ensure!(id.len() == 41 && self.json()["invocationId"] == id, "{self}");
        Ok(id.to_owned())
    }
}

/// The tenant API, with one account's token.
pub struct TenantApi {
    address: SocketAddr,
    token: String,
}

impl TenantApi {
    pub fn call(&self, target: &str) -> Call {
        Call::get(self.address, target).header("x-fissile-token", &self.token)
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { address: self.address, token: token.to_owned() }
    }

    pub async fn look_up(&self, id: &str) -> Result<Value> {
        Ok(self.call(&format!("/invocations/{id}")).send().await?.expect_status(200)?.json())
    }

    /// Waits until a call is in this state, and returns it.
    pub async fn reaches(&self, id: &str, state: &str) -> Result<Value> {
        eventually(&format!("{id} to be {state}"), async || {
            let call = self.look_up(id).await?;
            ensure!(call["state"] == state, "it is {call}");
            Ok(call)
        })
        .await
    }

    /// Waits until there are exactly this many.
    pub async fn dead_letters(&self, count: usize) -> Result<Vec<Value>> {
        eventually(&format!("{count} dead letters"), async || {
            let page = self.call("/dead-letters").send().await?.expect_status(200)?.json();
            ensure!(items(&page["messages"]).len() == count, "there are {page}");
            Ok(items(&page["messages"]).to_vec())
        })
        .await
    }

    /// Returns the id of the event's call for each trigger.
    pub async fn publish(&self, topic: &str, body: &str) -> Result<Vec<String>> {
        let answer = self.call(&format!("/topics/{topic}")).post(body.to_owned()).send().await?;
        let accepted = answer.expect_status(202)?.json();
        Ok(items(&accepted["invocationIds"]).iter().map(|id| text(id).to_owned()).collect())
    }
}

impl Namespace<'_> {
    /// As `fissile-client`.
    pub async fn tenant_api(&self) -> Result<TenantApi> {
        let service = self.cluster.home.get(SERVICE, "tenant-api").await?;
        let address = SocketAddr::new(text(&service["spec"]["clusterIP"]).parse()?, 80);
        Ok(TenantApi { address, token: self.token("fissile-client", TENANT_API_AUDIENCE).await? })
    }

    /// Binds the role `fissile-tenant-LEVEL` to the user `NAMESPACE-LEVEL`, and waits for that.
    pub async fn grant(&self, level: &str) -> Result<()> {
        let role = json!({"kind": "ClusterRole", "name": format!("fissile-tenant-{level}")});
        let subjects = json!([{"kind": "User", "name": format!("{}-{level}", self.name)}]);
        self.apply(ROLE_BINDING, level, json!({"roleRef": role, "subjects": subjects})).await?;
        eventually("the role to apply", async || {
            let (code, output) = self.kubectl_as(level, "get functions").await?;
            ensure!(code == 0, "{output:?}");
            Ok(())
        })
        .await
    }

    /// Runs kubectl as the user of [`Self::grant`]. Returns its exit code, stdout and stderr.
    pub async fn kubectl_as(&self, level: &str, arguments: &str) -> Result<(i32, [String; 2])> {
        exit_and_output(&format!("kubectl {arguments} -n {0} --as {0}-{level}", self.name), "")
            .await
    }
}

impl Exclusive {
    /// Starts PostgreSQL, and returns it with the Helm values `eventing.postgres` that use it.
    pub async fn postgres(&self, move_from_sqlite: bool) -> Result<(PostgresServer, Value)> {
        let (server, name) =
            (PostgresServer::start(NODE_IP.parse()?).await?, crate::unique("postgres"));
        let entries = json!({"url": server.url() + "\n", "ca.crt": server.authority()});
        self.home.apply(SECRET, &name, json!({"stringData": entries})).await?;
        Ok((server, json!({"existingSecret": name, "moveFromSqlite": move_from_sqlite})))
    }

    /// Puts two replicas of `eventing` on a new PostgreSQL.
    pub async fn use_postgres(&self) -> Result<PostgresServer> {
        let (server, postgres) = self.postgres(false).await?;
        self.upgrade(json!({"eventing": {"replicas": 2, "postgres": postgres}})).await?;
        self.settled().await?;
        Ok(server)
    }
}
