//! Finds a missing Secret or ConfigMap of a Function that nothing is starting.
//!
//! An idle Function's Secrets and ConfigMaps are not watched. So they are watched here from an edit
//! of the Function until its status is written, and for as long as one of them is missing.

use std::{collections::HashMap, sync::Arc};

use dashmap::DashMap;
use fetcher_api::Reason;
use fission_api::conditions::{READY, ROLLED_OUT};
use model::reasons;
use tokio::time::Instant;

use crate::{
    configs::Watch,
    context::Context,
    definition::Function,
    revision::{Blocked, Revision},
};

/// These faults are found before any Secret or ConfigMap is looked for, and so can hide its absence.
const EARLIER_FAULTS: [&str; 5] = [
    reasons::INVALID_SPEC,
    reasons::ENVIRONMENT_NOT_FOUND,
    "EnvironmentNotReady",
    reasons::PACKAGE_NOT_FOUND,
    reasons::PACKAGE_NOT_READY,
];

/// After this many refused watches, a missing object shows only when a pod is started.
const MAX_REFUSALS: u8 = 5;

#[derive(Default)]
struct Check {
    watches: Vec<Arc<Watch>>,
    refusals: u8,
    retry_at: Option<Instant>,
}

#[derive(Default)]
pub struct ConfigChecks {
    /// By tenant, and then by the Function's UID.
    tenants: DashMap<Arc<str>, HashMap<Arc<str>, Check>>,
}

fn is_missing_config(reason: &str) -> bool {
    [Reason::SecretNotFound, Reason::ConfigMapNotFound].iter().any(|it| it.as_str() == reason)
}

fn is_due(function: &Function) -> bool {
    let status = &function.status;
    // `Ready` names no generation on a working Function of Fission's CLI.
    let mut own = [READY, ROLLED_OUT].into_iter().filter_map(|type_| status.condition(type_));
    let is_seen = own.any(|it| it.observed_generation == function.generation);
    let ready = status.condition(READY).filter(|_| is_seen);
    ready.is_none_or(|it| is_missing_config(&it.reason) || EARLIER_FAULTS.contains(&&*it.reason))
}

impl ConfigChecks {
    /// The Function's revision, or `None` while its Secrets and ConfigMaps are being read. The
    /// tenant is requeued once they have been. `requeue` has the Function reconciled again later,
    /// and returns when.
    pub fn revision(
        &self,
        cx: &Context,
        function: &Arc<Function>,
        requeue: impl FnOnce() -> Instant,
    ) -> Option<Result<Revision, Blocked>> {
        let resolve = || Revision::of(&cx.caches, function, &cx.configs);
        let (mut check, mut revision) = (self.take(function), resolve());
        let fault = match &revision {
            Err(Blocked::By(fault)) => Some(fault.reason),
            _ => None,
        };
        let (is_held, is_unread) =
            (!check.watches.is_empty(), matches!(revision, Err(Blocked::ConfigsUnread)));
        let is_paused =
            check.refusals >= MAX_REFUSALS || check.retry_at.is_some_and(|at| Instant::now() < at);
        let is_wanted = is_due(function) || (check.refusals > 0 && is_unread);
        if is_held && fault == Some(Reason::Forbidden.as_str()) {
            // A new tenant's role binding may not be there yet, and its first call must not inherit
            // the refusal.
            check = Check {
                watches: Vec::new(),
                refusals: check.refusals + 1,
                retry_at: Some(requeue()),
            };
            revision = resolve();
        } else if !is_paused || !is_unread {
            let definition = function.spec.as_ref().ok();
            let definition = definition
                .filter(|_| is_wanted && (is_held || fault.is_none_or(is_missing_config)));
            let Some(definition) = definition else { return Some(revision) };
            check.watches = cx.configs.hold(&function.namespace, &definition.spec);
        }
        let is_reading = is_unread && !check.watches.is_empty();
        if !check.watches.is_empty() || check.refusals > 0 {
            let tenant = function.namespace.clone();
            self.tenants.entry(tenant).or_default().insert(function.uid.clone(), check);
        }
        (!is_reading).then_some(revision)
    }

    fn take(&self, function: &Function) -> Check {
        let mut check = None;
        self.tenants.remove_if_mut(&function.namespace, |_, checks| {
            check = checks.remove(&function.uid);
            checks.is_empty()
        });
        check.unwrap_or_default()
    }

    /// Ends the checks of the tenant's Functions for whose UID `keep` is false.
    pub fn retain(&self, tenant: &str, keep: impl Fn(&str) -> bool) {
        self.tenants.remove_if_mut(tenant, |_, checks| {
            checks.retain(|uid, _| keep(uid));
            checks.is_empty()
        });
    }
}
