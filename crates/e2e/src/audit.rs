//! The control plane's requests, from the API server's audit log.

use std::fs;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::api::text;

/// Covers the requests since it was started.
pub struct Audit {
    path: String,
    offset: usize,
}

#[derive(Debug)]
pub struct AuditEntry {
    pub user: String,
    pub verb: String,
    pub resource: String,
    pub uri: String,
    /// The status of the response.
    pub code: u64,
}

impl AuditEntry {
    /// Reviews are created, but not stored.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
            && !self.resource.ends_with("reviews")
    }
}

impl Audit {
    pub fn start() -> Result<Self> {
        let path = std::env::var("FISSILE_AUDIT_LOG").context("FISSILE_AUDIT_LOG")?;
        Ok(Self { offset: fs::metadata(&path)?.len().try_into()?, path })
    }

    pub fn entries(&self) -> Result<Vec<AuditEntry>> {
        let mut log = fs::read(&self.path)?;
        if log.len() < self.offset {
            // It has been rotated.
            log = [fs::read(format!("{}.1", self.path))?, log].concat();
        }
        let lines = log.get(self.offset..).unwrap_or_default().split(|byte| *byte == b'\n');
        // The first and last lines may be partial.
        let events = lines.filter_map(|line| serde_json::from_slice::<Value>(line).ok());
        let entries = events.map(|event| AuditEntry {
            user: text(&event["user"]["username"]).to_owned(),
            verb: text(&event["verb"]).to_owned(),
            resource: text(&event["objectRef"]["resource"]).to_owned(),
            uri: text(&event["requestURI"]).to_owned(),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
        });
        Ok(entries.collect())
    }
}
