//! PostgreSQL, which several replicas can share.

use std::{collections::HashMap, error::Error, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures::{TryFutureExt, TryStreamExt, future::join_all};
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_postgres::{
    AsyncMessage, Client, Config,
    config::SslMode,
    types::{FromSql, IsNull, ToSql, Type, to_sql_checked},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{Backend, Connection};
use crate::{
    Observer, Tenant, Wakeup, schema,
    sql::{Row, Statement, Value, sql},
};

const WRITERS: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(10);
const RECONNECT_DELAY: Duration = Duration::from_millis(500);
/// A frozen replica must not keep a tenant's row locked. Every query is written for one index, and
/// the planner must use it even while the statistics still describe an empty table.
const SETTINGS: &str = "SET synchronous_commit = on; SET statement_timeout = '10s';
    SET idle_in_transaction_session_timeout = '10s'; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off";

type BoxError = Box<dyn Error + Send + Sync>;

pub struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
    /// Starts each of this process's notifications, so that it can ignore them.
    sender: String,
}

struct PostgresConnection {
    client: Client,
    sender: String,
    prepared: HashMap<&'static str, tokio_postgres::Statement>,
    _driver: AbortOnDropHandle<()>,
}

impl Postgres {
    /// Unless the URL says `sslmode=disable`, TLS is required, and the server's certificate must
    /// come from a public authority or from one in `authorities`, which is PEM.
    pub fn new(url: &str, authorities: &str) -> anyhow::Result<Self> {
        let url = url.trim_start_matches('\u{feff}').trim();
        let url = url.replace("sslmode=verify-full", "sslmode=require");
        let mut config: Config = url
            .replace("sslmode=verify-ca", "sslmode=require")
            .parse()
            .context("the URL is not like postgres://USER:PASSWORD@HOST/DATABASE")?;
        if config.get_ssl_mode() != SslMode::Disable {
            config.ssl_mode(SslMode::Require);
        }
        config.application_name("fissile-eventing").keepalives_idle(KEEPALIVE);
        config.keepalives_interval(KEEPALIVE / 3).keepalives_retries(3);

        let mut roots = outbound::system_roots().map_err(anyhow::Error::from_boxed)?;
        let own = outbound::parse_roots(authorities).map_err(|error| anyhow!("ca.crt: {error}"))?;
        roots.extend(own.roots);
        let tls = rustls::ClientConfig::builder_with_provider(outbound::crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(tls),
            sender: format!("{:016x}", fastrand::u64(..)),
        })
    }

    /// Returns the client, and the future that drives it until the connection ends.
    async fn dial(
        &self,
        mut on_notification: impl FnMut(&str) + Send + 'static,
    ) -> anyhow::Result<(Client, AbortOnDropHandle<()>)> {
        let dialled = timeout(CONNECT_TIMEOUT, self.config.connect(self.tls.clone())).await;
        let (client, mut connection) = dialled.context("PostgreSQL did not answer")??;
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) =
                std::future::poll_fn(|context| connection.poll_message(context)).await
            {
                if let AsyncMessage::Notification(notification) = message {
                    on_notification(notification.payload());
                }
            }
        });
        Ok((client, AbortOnDropHandle::new(driver)))
    }

    async fn relay_wakeups(&self, observer: Arc<dyn Observer>) -> anyhow::Result<()> {
        let (listener, own) = (observer.clone(), self.sender.clone());
        let relay = move |text: &str| {
            if let Some(wakeup) = parse_wakeup(text).filter(|_| !text.starts_with(&own)) {
                listener.wake(wakeup);
            }
        };
        let (client, driver) = self.dial(relay).await?;
        timeout(ANSWER_TIMEOUT, client.batch_execute("LISTEN fissile_wakeups")).await??;
        observer.missed_wakeups();
        driver.await?;
        bail!("the connection was closed")
    }
}

fn parse_wakeup(text: &str) -> Option<Wakeup> {
    let [_, due, uid, name, queue] = text.splitn(5, ' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let tenant = Tenant { uid: uid.into(), name: name.into() };
    Some(Wakeup { tenant, queue: queue.to_owned(), due: due.parse().ok()? })
}

#[async_trait(?Send)]
impl Backend for Postgres {
    fn writers(&self) -> usize {
        WRITERS
    }

    async fn connect(&self) -> anyhow::Result<Box<dyn Connection>> {
        let (client, _driver) = self.dial(|_| ()).await?;
        let mut connection = PostgresConnection {
            client,
            sender: self.sender.clone(),
            prepared: HashMap::new(),
            _driver,
        };
        connection.run_script(SETTINGS).await?;
        connection.run_script("BEGIN; SELECT pg_advisory_xact_lock(hashtext('fissile'))").await?;
        schema::migrate(&mut connection).await?;
        connection.run_script("COMMIT").await?;
        Ok(Box::new(connection))
    }

    fn listen(self: Arc<Self>, observer: Arc<dyn Observer>) -> Option<JoinHandle<()>> {
        Some(tokio::spawn(async move {
            loop {
                if let Err(error) = self.relay_wakeups(observer.clone()).await {
                    tracing::debug!(error = format!("{error:#}"), "cannot listen to PostgreSQL");
                }
                sleep(RECONNECT_DELAY).await;
            }
        }))
    }
}

impl PostgresConnection {
    async fn pipeline(&mut self, statements: Vec<Statement>) -> anyhow::Result<Vec<Row>> {
        for Statement { text, .. } in &statements {
            if !self.prepared.contains_key(text) {
                self.prepared.insert(text, self.client.prepare(text).await?);
            }
        }
        // Each future sends its statement when it is first polled, so they go out in order, and
        // share one round trip.
        let queries = statements.iter().map(|Statement { text, parameters }| {
            let rows = self.client.query_raw(&self.prepared[text], parameters);
            tokio::task::unconstrained(rows.and_then(TryStreamExt::try_collect::<Vec<_>>))
        });
        let mut results = join_all(queries).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        let read = |row: tokio_postgres::Row| {
            let values = (0..row.len()).map(|column| row.try_get(column));
            Ok(Row(values.collect::<Result<Vec<_>, _>>()?.into_iter()))
        };
        results.pop().into_iter().flatten().map(read).collect()
    }
}

#[async_trait(?Send)]
impl Connection for PostgresConnection {
    fn begin(&self) -> Statement {
        sql!("BEGIN ISOLATION LEVEL READ COMMITTED")
    }

    async fn run(&mut self, statements: Vec<Statement>) -> anyhow::Result<Vec<Row>> {
        timeout(ANSWER_TIMEOUT, self.pipeline(statements))
            .await
            .context("PostgreSQL did not answer")?
    }

    async fn run_script(&mut self, script: &str) -> anyhow::Result<()> {
        let script = script.replace("BLOB", "BYTEA");
        let answer = timeout(ANSWER_TIMEOUT, self.client.batch_execute(&script)).await;
        Ok(answer.context("PostgreSQL did not answer")??)
    }

    fn announce(&self, Wakeup { tenant, queue, due }: &Wakeup) -> Option<Statement> {
        let text = format!("{} {due} {} {} {queue}", self.sender, tenant.uid, tenant.name);
        Some(sql!("SELECT pg_notify('fissile_wakeups', $1)", &text))
    }

    fn is_closed(&self) -> bool {
        self.client.is_closed()
    }
}

impl ToSql for Value {
    fn to_sql(&self, type_: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(type_, out),
            Self::Text(text) => text.to_sql_checked(type_, out),
            Self::Blob(bytes) => (&bytes[..]).to_sql_checked(type_, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(type_: &Type, raw: &[u8]) -> Result<Self, BoxError> {
        Ok(match *type_ {
            Type::INT8 => Self::Integer(i64::from_sql(type_, raw)?),
            Type::TEXT => Self::Text(String::from_sql(type_, raw)?),
            _ => Self::Blob(Bytes::copy_from_slice(raw)),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, BoxError> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
