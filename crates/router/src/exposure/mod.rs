//! The Ingresses and HTTPRoutes that triggers ask for. They live beside the Service `router`.

mod entrance;
mod policy;
mod wish;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use fission_api::conditions::reasons;
use kube::{Api, Client, ResourceExt};
use ns_lifecycle::{Cache, Scope, Subscription, describe_error};
use serde_json::Value;
use service::{Fault, Server};
use workload::{Install, Kind, Made, Objects, Trouble, marks, object_name};

use entrance::{Entrance, HttpRoute, Ingress};
pub use policy::Policy;
use route_table::{HostError, Hosts};
pub use wish::Wish;

const PART: &str = "triggers";
const MAX_LABEL_BYTES: usize = 63;

pub struct Exposure {
    install: Install,
    namespace: String,
    policy: Policy,
    ingresses: Objects<Ingress>,
    /// Kubernetes gives an Ingress the default class only at creation, so an update must keep it.
    classes: Cache<Option<String>>,
    http_routes: Option<Objects<HttpRoute>>,
}

#[derive(Default)]
pub struct Exposed {
    /// By the trigger's name.
    pub faults: HashMap<String, Fault>,
    pub to_retry: Option<anyhow::Error>,
}

pub fn host_fault(error: HostError) -> Fault {
    Fault::new("HostNotAllowed", error)
}

fn tenant_of(made: &Made) -> Option<&str> {
    let (tenant, _uid) = made.made_for.split_once('/')?;
    (made.part == PART && !made.terminating).then_some(tenant)
}

impl Exposure {
    pub fn watch(server: &Server, policy: Policy) -> Arc<Self> {
        let (watches, install) = (&server.watches, Install::new(&server.settings.instance));
        let namespace = server.settings.pod_namespace.to_string();
        let api = Api::namespaced(watches.client(), &namespace);
        let class = |ingress: Ingress| ingress.spec["ingressClassName"].as_str().map(str::to_owned);
        Arc::new(Self {
            ingresses: Objects::watch_in(watches, &install, &namespace),
            classes: watches.watch_api(api, Some(&install.selector()), class),
            http_routes: policy
                .gateway_api
                .then(|| Objects::watch_in(watches, &install, &namespace)),
            install,
            namespace,
            policy,
        })
    }

    /// Has drift repaired, and the objects of former tenants removed.
    pub fn own(&self, subscription: &Subscription) {
        let http_routes = self.http_routes.iter().map(|objects| &objects.cache);
        for cache in http_routes.chain([&self.ingresses.cache]) {
            subscription.own(cache, |_, made| tenant_of(made).map(str::to_owned));
        }
    }

    /// Makes a tenant's objects those that these triggers, given by name and UID, wish for.
    pub async fn apply(
        &self,
        client: &Client,
        scope: &Scope,
        hosts: &Hosts,
        wishes: Vec<(&str, &str, &Wish)>,
    ) -> anyhow::Result<Exposed> {
        let (mut exposed, mut ingresses, mut http_routes) = (Exposed::default(), vec![], vec![]);
        for (trigger, uid, wish) in wishes {
            let wish = &match hosts.to_publish(scope.namespace(), &wish.hosts) {
                Ok(hosts) => Wish { hosts, ..wish.clone() },
                Err(error) => {
                    exposed.faults.insert(trigger.to_owned(), host_fault(error));
                    continue;
                }
            };
            let owner = [&**scope.namespace(), trigger, uid];
            let name = object_name(scope.namespace(), trigger, uid);
            let planned = if wish.parents.is_some() {
                let spec = self.policy.http_route(wish);
                spec.map(|spec| http_routes.push((trigger, self.object(&name, owner, wish, spec))))
            } else {
                let class = self.classes.get(&self.namespace, &name).and_then(|c| (*c).clone());
                let spec = self.policy.ingress(wish, class);
                spec.map(|spec| ingresses.push((trigger, self.object(&name, owner, wish, spec))))
            };
            exposed.faults.extend(planned.err().map(|fault| (trigger.to_owned(), fault)));
        }
        self.keep(client, scope, &self.ingresses, ingresses, &mut exposed).await?;
        if let Some(objects) = &self.http_routes {
            self.keep(client, scope, objects, http_routes, &mut exposed).await?;
        }
        Ok(exposed)
    }

    fn object<const GATEWAY: bool>(
        &self,
        name: &str,
        [tenant, trigger, uid]: [&str; 3],
        wish: &Wish,
        spec: Value,
    ) -> Entrance<GATEWAY> {
        let metadata = self.install.metadata(PART, &self.namespace, name);
        let mut object = Entrance::new(metadata, &wish.annotations, spec);
        object.annotations_mut().insert(marks::MADE_FOR.into(), format!("{tenant}/{uid}"));
        let labels = [
            ("triggerNamespace", tenant),
            ("triggerName", trigger),
            ("functionName", &wish.function),
        ];
        let labels = labels.into_iter().filter(|(_, value)| value.len() <= MAX_LABEL_BYTES);
        object.labels_mut().extend(labels.map(|(key, value)| (key.into(), value.into())));
        object
    }

    async fn keep<K: Kind>(
        &self,
        client: &Client,
        scope: &Scope,
        objects: &Objects<K>,
        wanted: Vec<(&str, K)>,
        exposed: &mut Exposed,
    ) -> anyhow::Result<()> {
        // Deletion comes first, since a controller may refuse two objects for one host and path.
        let names: HashSet<_> = wanted.iter().map(|(_, object)| object.name_any()).collect();
        for made in objects.cache.list(&self.namespace) {
            if tenant_of(&made) == Some(scope.namespace()) && !names.contains(&made.name) {
                objects.delete(client, scope, &made).await?;
            }
        }
        for (trigger, object) in wanted {
            let message = match objects.ensure(client, object).await {
                Ok(()) => continue,
                Err(Trouble::Refused(fault)) => fault.message,
                Err(Trouble::Failed(error)) => {
                    let message = describe_error(&*error);
                    if !is_denied_by_admission(&error) {
                        exposed.to_retry = Some(error);
                    }
                    message
                }
            };
            let fault = Fault::new(reasons::INVALID_INGRESS_CONFIG, message);
            exposed.faults.insert(trigger.to_owned(), fault);
        }
        Ok(())
    }
}

fn is_denied_by_admission(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.message.contains(" denied "))
}
