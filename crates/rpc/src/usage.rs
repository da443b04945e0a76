//! Sums usage, and gives it the form that people read.

use std::ops::AddAssign;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::v1::{UsageAmounts, UsageRecord};

pub const HOUR_SECONDS: i64 = 3600;

impl AddAssign for UsageAmounts {
    fn add_assign(&mut self, more: Self) {
        *self = Self {
            calls: self.calls.saturating_add(more.calls),
            errors: self.errors.saturating_add(more.errors),
            run_micros: self.run_micros.saturating_add(more.run_micros),
            pod_millis: self.pod_millis.saturating_add(more.pod_millis),
            memory_byte_seconds: self.memory_byte_seconds.saturating_add(more.memory_byte_seconds),
            build_millis: self.build_millis.saturating_add(more.build_millis),
            stored_bytes: self.stored_bytes.max(more.stored_bytes),
        };
    }
}

/// A record in the JSON of the tenant API and of the plugin.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageRow {
    pub start: Timestamp,
    pub namespace: String,
    pub namespace_uid: String,
    pub function: String,
    pub calls: u64,
    pub errors: u64,
    pub run_seconds: f64,
    pub pod_seconds: f64,
    pub memory_mebibyte_seconds: f64,
    pub build_seconds: f64,
    pub stored_bytes: u64,
}

impl From<UsageRecord> for UsageRow {
    fn from(UsageRecord { tenant, function, hour, amounts }: UsageRecord) -> Self {
        let (tenant, amounts) = (tenant.unwrap_or_default(), amounts.unwrap_or_default());
        Self {
            start: Timestamp::from_second(hour).unwrap_or_default(),
            namespace: tenant.name,
            namespace_uid: tenant.uid,
            function,
            calls: amounts.calls,
            errors: amounts.errors,
            run_seconds: amounts.run_micros as f64 / 1e6,
            pod_seconds: amounts.pod_millis as f64 / 1e3,
            memory_mebibyte_seconds: amounts.memory_byte_seconds as f64 / f64::from(1 << 20),
            build_seconds: amounts.build_millis as f64 / 1e3,
            stored_bytes: amounts.stored_bytes,
        }
    }
}
