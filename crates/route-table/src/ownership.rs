//! Which tenant owns each host.

use std::collections::HashMap;
use std::sync::Arc;

/// Every host in it is in the form of [`normalize_host`](super::normalize_host).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts {
    /// The tenant domain, with a leading dot.
    suffix: Option<String>,
    owners: HashMap<String, Arc<str>>,
    /// The reverse of `owners`, sorted.
    assigned: HashMap<Arc<str>, Vec<String>>,
    shares_routes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner<'a> {
    Tenant(&'a str),
    Everyone,
    Nobody,
}

/// Whether a route matches on its tenant's own hosts, on the shared hosts, or on both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HostScopes {
    pub own: bool,
    pub shared: bool,
}

/// The messages never name the host's owner, since other tenants read them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    #[error("the host {0} is kept for another tenant")]
    Foreign(String),
    #[error("the host {0} is not this tenant's, and this install has no shared hosts")]
    NotAssigned(String),
    #[error("this tenant has no host of its own, and this install has no shared hosts")]
    NoneAtAll,
}

impl Default for Hosts {
    fn default() -> Self {
        Self::new(None, HashMap::new(), true)
    }
}

impl Hosts {
    pub fn new(
        tenant_domain: Option<&str>,
        owners: HashMap<String, Arc<str>>,
        shares_routes: bool,
    ) -> Self {
        let mut assigned = HashMap::<_, Vec<_>>::new();
        for (host, tenant) in &owners {
            assigned.entry(tenant.clone()).or_default().push(host.clone());
        }
        assigned.values_mut().for_each(|hosts| hosts.sort());
        let suffix = tenant_domain.map(|domain| format!(".{domain}"));
        Self { suffix, owners, assigned, shares_routes }
    }

    pub(crate) fn owner<'a>(&'a self, host: &'a str) -> Owner<'a> {
        if let Some(tenant) = self.owners.get(host) {
            return Owner::Tenant(tenant);
        }
        match self.suffix.as_deref().and_then(|suffix| host.strip_suffix(suffix)) {
            Some(name) if name.is_empty() || name.contains('.') => Owner::Nobody,
            Some(name) => Owner::Tenant(name),
            None if self.shares_routes => Owner::Everyone,
            None => Owner::Nobody,
        }
    }

    /// Where a tenant's route for `host` matches. An empty `host` means any host.
    pub(crate) fn scopes(&self, tenant: &str, host: &str) -> Result<HostScopes, HostError> {
        if host.is_empty() {
            let own = self.suffix.is_some() || self.assigned.contains_key(tenant);
            let scopes = HostScopes { own, shared: self.shares_routes };
            return (scopes.own || scopes.shared).then_some(scopes).ok_or(HostError::NoneAtAll);
        }
        match self.owner(host) {
            Owner::Everyone => Ok(HostScopes { own: false, shared: true }),
            Owner::Tenant(owner) if owner == tenant => Ok(HostScopes { own: true, shared: false }),
            Owner::Nobody if !self.shares_routes => Err(HostError::NotAssigned(host.to_owned())),
            Owner::Tenant(_) | Owner::Nobody => Err(HostError::Foreign(host.to_owned())),
        }
    }

    /// The hosts on which only this tenant's triggers match, sorted.
    pub fn owned_by(&self, tenant: &str) -> Vec<String> {
        let under_domain = self.suffix.iter().map(|suffix| format!("{tenant}{suffix}"));
        let assigned = self.assigned.get(tenant).into_iter().flatten().cloned();
        let mut own: Vec<_> = under_domain.chain(assigned).collect();
        own.sort();
        own.dedup();
        own
    }

    /// The hosts to publish for an Ingress or HTTPRoute that asks for `requested`. An empty list
    /// means any host.
    pub fn to_publish(&self, tenant: &str, requested: &[String]) -> Result<Vec<String>, HostError> {
        if requested.is_empty() && !self.shares_routes {
            self.scopes(tenant, "")?;
            return Ok(self.owned_by(tenant));
        }
        for host in requested {
            let host = super::normalize_host(host);
            self.scopes(tenant, &host)?;
            // A wildcard would put this tenant's certificate and annotations on the hosts it covers.
            let Some(ending) = host.strip_prefix('*') else { continue };
            let foreign = self.owners.iter().filter(|(_, owner)| ***owner != *tenant);
            if foreign.map(|(host, _)| host).chain(&self.suffix).any(|one| one.ends_with(ending)) {
                return Err(HostError::Foreign(host.into_owned()));
            }
        }
        Ok(requested.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_own_and_shared_hosts_are_published() {
        let owners = [("api.a.org", "a"), ("api.b.org", "b")];
        let owners = HashMap::from(owners.map(|(host, tenant)| (host.into(), tenant.into())));
        let open = Hosts::new(Some("fn.x.test"), owners.clone(), true);
        let closed = Hosts::new(Some("fn.x.test"), owners, false);
        for (host, when_open, when_closed) in [
            ("a.fn.x.test", true, true),
            ("api.a.org", true, true),
            ("free.org", true, false),
            ("afn.x.test", true, false),
            ("*.a.org", true, false),
            ("b.fn.x.test", false, false),
            ("x.a.fn.x.test", false, false),
            ("API.b.org.", false, false),
            ("*.b.org", false, false),
            ("*.org", false, false),
            ("*.fn.x.test", false, false),
            ("*.x.test", false, false),
        ] {
            let allowed = |hosts: &Hosts| hosts.to_publish("a", &[host.into()]).is_ok();
            assert_eq!((allowed(&open), allowed(&closed)), (when_open, when_closed), "{host}");
        }
        assert_eq!(open.to_publish("a", &[]), Ok(Vec::new()));
        assert_eq!(closed.to_publish("a", &[]).unwrap(), ["a.fn.x.test", "api.a.org"]);
        let bare = Hosts::new(None, HashMap::new(), false);
        assert_eq!(bare.to_publish("a", &[]), Err(HostError::NoneAtAll));
    }
}
