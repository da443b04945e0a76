//! The subscriber that reconciles a tenant's service account and role bindings.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{join, join_all};
use k8s_openapi::api::{
    core::v1::ServiceAccount,
    rbac::v1::{RoleBinding, RoleRef, Subject},
};
use kube::{Client, ResourceExt};
use model::events::{CLIENT_ACCOUNT, INSTALL_NAMESPACE_ANNOTATION, VIEWER_ACCOUNT};
use ns_lifecycle::{
    NamespaceManager, NamespaceSubscriber, Placement, Scope, Subscription, Watches,
};

use crate::{Install, Kind, Objects};

pub const FETCHER_ACCOUNT: &str = fetcher_api::ACCOUNT;
pub const BUILDER_ACCOUNT: &str = "fission-builder";

/// Binds the chart's ClusterRole `<release>-<role>` in each tenant, as `fissile-<role>`.
#[derive(Clone)]
pub struct RoleGrant {
    pub role: &'static str,
    /// The namespace and name of a service account. `None` means the tenant's own account.
    pub to: Option<(String, String)>,
    /// Creates the binding in the namespace of the tenant's pods, instead of the tenant's own.
    pub in_pod_namespace: bool,
}

#[derive(Clone)]
pub struct Accounts {
    pub accounts: Objects<ServiceAccount>,
    bindings: Objects<RoleBinding>,
    /// The account's name, which also distinguishes the executor's objects from buildermgr's.
    name: &'static str,
    home: for<'a> fn(&'a Placement, &'a str) -> &'a str,
    grants: Vec<RoleGrant>,
    /// The install's namespace, if tenants also get the accounts of the tenant API.
    tenant_api: Option<String>,
    install: Install,
    placement: Arc<Placement>,
}

struct AccountsSubscriber {
    accounts: Accounts,
    client: Client,
}

impl Accounts {
    /// `home` returns the namespace of a tenant's account.
    pub fn watch(
        watches: &Watches,
        install: Install,
        placement: Arc<Placement>,
        name: &'static str,
        home: for<'a> fn(&'a Placement, &'a str) -> &'a str,
        grants: Vec<RoleGrant>,
    ) -> Self {
        Self {
            accounts: Objects::watch_part(watches, &install, name),
            bindings: Objects::watch_part(watches, &install, name),
            placement,
            name,
            home,
            grants,
            tenant_api: None,
            install,
        }
    }

    /// Also gives each tenant the accounts whose tokens its people show to the tenant API. They have
    /// no rights in Kubernetes.
    pub fn with_tenant_api(self, install_namespace: &str) -> Self {
        Self { tenant_api: Some(install_namespace.to_owned()), ..self }
    }

    pub fn subscribe(&self, manager: &NamespaceManager, client: &Client) -> Subscription {
        let subscriber = AccountsSubscriber { accounts: self.clone(), client: client.clone() };
        let subscription = manager.subscribe("service-accounts", Arc::new(subscriber));
        self.accounts.own(&subscription, self.name, &self.placement);
        self.bindings.own(&subscription, self.name, &self.placement);
        subscription
    }

    fn accounts(&self, tenant: &str) -> Vec<ServiceAccount> {
        let account = |namespace, name| ServiceAccount {
            metadata: self.install.metadata(self.name, namespace, name),
            automount_service_account_token: Some(false),
            ..ServiceAccount::default()
        };
        let mut accounts = vec![account((self.home)(&self.placement, tenant), self.name)];
        if let Some(install_namespace) = &self.tenant_api {
            accounts.extend([CLIENT_ACCOUNT, VIEWER_ACCOUNT].map(|name| {
                let mut account = account(tenant, name);
                account
                    .annotations_mut()
                    .insert(INSTALL_NAMESPACE_ANNOTATION.to_owned(), install_namespace.clone());
                account
            }));
        }
        accounts
    }

    fn binding(&self, tenant: &str, grant: &RoleGrant) -> RoleBinding {
        let home = (self.home)(&self.placement, tenant);
        let own = || (home.to_owned(), self.name.to_owned());
        let (namespace, name) = grant.to.clone().unwrap_or_else(own);
        RoleBinding {
            metadata: self.install.metadata(
                self.name,
                if grant.in_pod_namespace { home } else { tenant },
                &format!("fissile-{}", grant.role),
            ),
            role_ref: RoleRef {
                api_group: "rbac.authorization.k8s.io".to_owned(),
                kind: "ClusterRole".to_owned(),
                name: format!("{}-{}", self.install.name(), grant.role),
            },
            subjects: Some(vec![Subject {
                kind: "ServiceAccount".to_owned(),
                name,
                namespace: Some(namespace),
                api_group: None,
            }]),
        }
    }
}

impl AccountsSubscriber {
    async fn reconcile(
        &self,
        scope: &Scope,
        accounts: Vec<ServiceAccount>,
        bindings: Vec<RoleBinding>,
    ) -> anyhow::Result<()> {
        let (accounts, bindings) = join(
            self.reconcile_kind(scope, &self.accounts.accounts, accounts),
            self.reconcile_kind(scope, &self.accounts.bindings, bindings),
        )
        .await;
        accounts.and(bindings)
    }

    async fn reconcile_kind<K: Kind>(
        &self,
        scope: &Scope,
        objects: &Objects<K>,
        wanted: Vec<K>,
    ) -> anyhow::Result<()> {
        let Accounts { name, home, placement, .. } = &self.accounts;
        let tenant = scope.namespace();
        for owned in objects.list(scope, name, [tenant, home(placement, tenant)]).await? {
            let is_wanted = |object: &K| {
                object.name_any() == owned.name
                    && object.namespace().as_deref() == Some(&owned.namespace)
            };
            if !wanted.iter().any(is_wanted) {
                objects.delete(&self.client, scope, &owned).await?;
            }
        }
        let written =
            join_all(wanted.into_iter().map(|object| objects.ensure(&self.client, object))).await;
        Ok(written.into_iter().collect::<Result<(), _>>()?)
    }
}

#[async_trait]
impl NamespaceSubscriber for AccountsSubscriber {
    async fn add(&self, scope: &Scope) -> anyhow::Result<()> {
        self.resync(scope).await
    }

    async fn resync(&self, scope: &Scope) -> anyhow::Result<()> {
        let (accounts, tenant) = (&self.accounts, scope.namespace());
        let bindings =
            accounts.grants.iter().map(|grant| accounts.binding(tenant, grant)).collect();
        self.reconcile(scope, accounts.accounts(tenant), bindings).await
    }

    async fn remove(&self, scope: &Scope) -> anyhow::Result<()> {
        self.reconcile(scope, Vec::new(), Vec::new()).await
    }
}
