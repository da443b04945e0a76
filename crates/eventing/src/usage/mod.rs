//! `fissile.v1.UsageRecords`, and the leader's upkeep of the records.

mod stored_bytes;

use std::time::Duration;

use clap::{Args, value_parser};
use event_store::{Store, UsageKey};
use rpc::{
    HOUR_SECONDS,
    v1::{
        ListUsageRequest, TenantId, UsageAmounts, UsageBatch, UsagePage, UsagePosition,
        UsageRecord, usage_records_server::UsageRecords,
    },
};
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use crate::service::status_of;
pub use stored_bytes::StoredBytes;

const PAGE_SIZE: u32 = 2000;
const SWEEP_INTERVAL: Duration = Duration::from_mins(10);

#[derive(Args, Clone)]
pub struct UsageSettings {
    /// How long usage records are kept.
    #[arg(long, env = "FISSILE_USAGE_RETENTION_DAYS", default_value_t = 62, value_parser = value_parser!(u16).range(1..))]
    usage_retention_days: u16,
}

#[derive(Clone)]
pub struct UsageService {
    pub store: Store,
    pub settings: UsageSettings,
}

fn to_store(
    UsageRecord { tenant, function, hour, amounts }: UsageRecord,
) -> event_store::UsageRecord {
    let TenantId { name: tenant_name, uid: tenant_uid } = tenant.unwrap_or_default();
    let it = amounts.unwrap_or_default();
    let amounts = [
        it.calls,
        it.errors,
        it.run_micros,
        it.pod_millis,
        it.memory_byte_seconds,
        it.build_millis,
        it.stored_bytes,
    ];
    event_store::UsageRecord { key: UsageKey { hour, tenant_uid, function }, tenant_name, amounts }
}

fn from_store(
    event_store::UsageRecord { key, tenant_name, amounts }: event_store::UsageRecord,
) -> UsageRecord {
    let [calls, errors, run_micros, pod_millis, memory_byte_seconds, build_millis, stored_bytes] =
        amounts;
    UsageRecord {
        tenant: Some(TenantId { name: tenant_name, uid: key.tenant_uid }),
        function: key.function,
        hour: key.hour,
        amounts: Some(UsageAmounts {
            calls,
            errors,
            run_micros,
            pod_millis,
            memory_byte_seconds,
            build_millis,
            stored_bytes,
        }),
    }
}

fn parse_token(token: &str) -> Option<UsageKey> {
    let ((hour, rest), is_plain) =
        (token.split_once('_')?, token.bytes().all(|it| it.is_ascii_graphic()));
    let (uid, function) = rest.split_once('_').filter(|_| is_plain)?;
    Some(UsageKey {
        hour: hour.parse().ok()?,
        tenant_uid: uid.to_owned(),
        function: function.to_owned(),
    })
}

impl UsageService {
    /// Never returns.
    pub async fn sweep(&self) {
        let retention = Duration::from_hours(24 * u64::from(self.settings.usage_retention_days));
        loop {
            while self.store.sweep_usage(retention).await == Ok(true) {}
            sleep(SWEEP_INTERVAL).await;
        }
    }
}

#[tonic::async_trait]
impl UsageRecords for UsageService {
    async fn add(&self, request: Request<UsageBatch>) -> tonic::Result<Response<UsagePosition>> {
        let UsageBatch { source, from, to, records } = request.into_inner();
        let added = self
            .store
            .add_usage(source, [from, to], records.into_iter().map(to_store).collect())
            .await;
        Ok(UsagePosition { position: added.map_err(status_of)? }.into())
    }

    async fn list(&self, request: Request<ListUsageRequest>) -> tonic::Result<Response<UsagePage>> {
        let ListUsageRequest { tenant_uid, from, to, page_token } = request.into_inner();
        let first = match &*page_token {
            "" => {
                UsageKey { hour: from.max(0) / HOUR_SECONDS * HOUR_SECONDS, ..UsageKey::default() }
            }
            token => parse_token(token)
                .ok_or_else(|| Status::invalid_argument("the token is not a page's nextToken"))?,
        };
        let end = if to == 0 { i64::MAX } else { to };
        let mut records =
            self.store.usage(tenant_uid, first, end, PAGE_SIZE + 1).await.map_err(status_of)?;
        let next = (records.len() > PAGE_SIZE as usize).then(|| records.pop()).flatten();
        let next =
            next.map(|it| format!("{}_{}_{}", it.key.hour, it.key.tenant_uid, it.key.function));
        let records = records.into_iter().map(from_store).collect();
        Ok(UsagePage { records, next_page_token: next.unwrap_or_default() }.into())
    }
}
