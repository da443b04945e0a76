//! Decides whose call it is, when it matches one tenant's protected route and another's route.
//!
//! That happens only on the shared hosts. The usual winner is the most specific route, and any
//! tenant can declare one. So here a credential goes to the tenant that it is meant for, and any
//! other call to the tenant that was there first.

use http::{HeaderMap, Method, header::AUTHORIZATION};
use jiff::Timestamp;
use route_policy::API_KEY;
use route_table::{Lookup, Table};

use super::Target;

/// Bounds the work for a path that thousands of tenants protect.
const MAX_POLICIES_ASKED: usize = 64;

/// The strongest comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// The route's policy knows the call's credential.
    Credential,
    /// The call has a credential, and the route's policy is closed or was not asked.
    PossibleCredential,
    Path,
}

pub fn lookup(
    table: &Table<Target>,
    host: &str,
    method: &Method,
    path: &str,
    headers: &HeaderMap,
) -> Lookup<Target> {
    let found = match table.lookup(host, method, path) {
        Lookup::Found(found) if found.has_rivals => found,
        other => return other,
    };
    let rivals = table.rivals(&found.target.tenant, host, method, path);
    let all = rivals.iter().map(|rival| (&*rival.target, Some(rival)));
    let mut all: Vec<_> = all.chain([(&*found.target, None)]).collect();
    all.sort_by_key(|(target, _)| (seniority(target), !target.is_protected()));

    let has_credential = headers.contains_key(API_KEY) || headers.contains_key(AUTHORIZATION);
    let claims = all.into_iter().enumerate().filter_map(|(place, (target, rival))| {
        let guard = target.guard.as_deref().filter(|guard| guard.is_protected());
        let is_recorded = guard.is_some_and(|guard| guard.protected_since.is_some());
        let asked = guard
            .and_then(|guard| guard.policy.as_ref().ok())
            .filter(|_| place < MAX_POLICIES_ASKED);
        let claim = match asked {
            Some(policy) if has_credential && policy.recognizes(headers) => Claim::Credential,
            None if has_credential && is_recorded => Claim::PossibleCredential,
            _ if rival.is_none_or(|rival| is_recorded && rival.takes_method) => Claim::Path,
            _ => return None,
        };
        Some(((claim, place), rival))
    });
    match claims.min_by(|(own, _), (other, _)| own.cmp(other)) {
        Some((_, Some(rival))) if rival.takes_method => Lookup::Found(rival.found()),
        Some((_, Some(rival))) => Lookup::WrongMethod(rival.target.rule.methods().to_vec()),
        _ => Lookup::Found(found),
    }
}

fn seniority(target: &Target) -> Timestamp {
    match target.guard.as_deref().filter(|guard| guard.is_protected()) {
        Some(guard) => guard.protected_since.unwrap_or(Timestamp::MAX),
        None => target.created,
    }
}
