//! The API server: the writes of users, controllers and kubelets.

use std::{sync::Arc, time::Duration};

use model::{FunctionKey, FunctionPod, LoadState};
use scheduler::Deployment;

use crate::{
    objects::{Function, Tenant, Update},
    world::World,
};

impl World {
    /// `None` unlabels the namespace.
    pub fn set_tenant(&mut self, name: &str, tenant: Option<Tenant>) {
        self.log(format_args!("api: tenant {name} is {tenant:?}"));
        self.write(&name.into(), Update::Tenant(name.into(), tenant));
    }

    pub fn resize_pool(&mut self, name: &str, pool_size: usize) {
        if let Some(tenant) = self.api.tenants.get(name).cloned() {
            self.set_tenant(name, Some(Tenant { pool_size, ..tenant }));
        }
    }

    pub fn create_function(&mut self, tenant: &str, name: &str, function: Function) -> FunctionKey {
        let uid = format!("{name}-{}", self.next_id()).into();
        let key = FunctionKey { namespace: tenant.into(), name: name.into(), uid };
        self.set_function(&key, Some(function));
        key
    }

    /// Gives the function a new revision.
    pub fn update_function(&mut self, key: &FunctionKey, edit: impl FnOnce(&mut Function)) {
        self.edit_function(key, |function| {
            function.earlier.insert(function.revision_id(), function.behaviour);
            function.revision += 1;
            edit(function);
        });
    }

    /// Changes the function, and keeps its revision.
    pub fn edit_function(&mut self, key: &FunctionKey, edit: impl FnOnce(&mut Function)) {
        if let Some(mut function) = self.api.functions.get(key).cloned() {
            edit(&mut function);
            self.set_function(key, Some(function));
        }
    }

    /// Whether the executor has recorded that the function's current code has loaded.
    pub fn load_state(&self, key: &FunctionKey) -> Option<LoadState> {
        Some(self.api.functions.get(key)?.load_record(self.loads.get(key))?.state)
    }

    pub fn has_deployment(&self, key: &FunctionKey) -> bool {
        self.api.deployments.contains_key(key)
    }

    pub fn delete_function(&mut self, key: &FunctionKey) {
        self.set_function(key, None);
    }

    /// The function's pods that are not ending.
    pub fn pods_of(&self, key: &FunctionKey) -> Vec<Arc<FunctionPod>> {
        self.api.pods.values().filter(|pod| pod.is_for(key) && !pod.terminating).cloned().collect()
    }

    /// The tenant's pods that wait in a pool.
    pub fn warm_pods(&self, tenant: &str) -> Vec<Arc<FunctionPod>> {
        let pods = self.api.pods_in(tenant).into_iter();
        pods.filter(|pod| pod.in_pool && !pod.terminating && pod.hosted.is_empty()).collect()
    }

    fn set_function(&mut self, key: &FunctionKey, function: Option<Function>) {
        self.log(format_args!("api: function {} is {function:?}", key.uid));
        self.write(&key.namespace, Update::Function(key.clone(), function));
    }

    /// `None` deletes the Deployment.
    pub(crate) fn set_replicas(&mut self, key: &FunctionKey, replicas: Option<i32>) {
        self.log(format_args!("api: Deployment {} has {replicas:?} replicas", key.uid));
        let resource_version = self.next_id().to_string();
        let deployment =
            Deployment { name: key.uid.clone(), resource_version, replicas, problem: None };
        self.write(&key.namespace, Update::Deployment(key.clone(), replicas.map(|_| deployment)));
    }

    pub(crate) fn create_pod(&mut self, mut pod: FunctionPod, avoid_nodes: Vec<Arc<str>>) {
        (pod.uid, pod.created) = (pod.name.clone(), self.wall());
        self.schedule_pod(pod.name.clone(), avoid_nodes);
        self.write_pod(pod);
    }

    /// It does nothing to a pod that is gone.
    pub(crate) fn edit_pod(&mut self, name: &str, edit: impl FnOnce(&mut FunctionPod)) {
        let Some(old) = self.api.pods.get(name) else { return };
        let mut pod = FunctionPod::clone(old);
        edit(&mut pod);
        if pod.terminating {
            (pod.started, pod.healthy) = (false, false);
        }
        if pod != **old {
            self.write_pod(pod);
        }
    }

    pub(crate) fn delete_pod(&mut self, name: &Arc<str>, grace: Duration) {
        self.edit_pod(name, |pod| (pod.terminating, pod.needs_deleting) = (true, false));
        self.terminate(name.clone(), self.now + grace);
    }

    pub(crate) fn remove_pod(&mut self, name: &Arc<str>) {
        if let Some(tenant) = self.api.pods.get(name).map(|pod| pod.namespace.clone()) {
            self.log(format_args!("api: pod {name} is gone"));
            self.write(&tenant, Update::Pod(name.clone(), None));
        }
    }

    fn write_pod(&mut self, mut pod: FunctionPod) {
        pod.resource_version = self.next_id().to_string();
        if self.trace.is_some() {
            let functions: Vec<_> = pod.functions().map(|key| &key.uid).collect();
            let flags = [
                (pod.in_pool, " in-pool"),
                (pod.healthy, " healthy"),
                (pod.served, " served"),
                (pod.terminating, " terminating"),
            ];
            let flags: String = flags.iter().filter(|(is, _)| *is).map(|(_, word)| *word).collect();
            let FunctionPod { name, node, revision, .. } = &pod;
            self.log(format_args!("api: pod {name} on {node} for {functions:?} {revision}{flags}"));
        }
        self.write(&pod.namespace.clone(), Update::Pod(pod.name.clone(), Some(Arc::new(pod))));
    }

    fn write(&mut self, tenant: &Arc<str>, update: Update) {
        self.broadcast(&update);
        self.api.apply(update);
        self.reconcile_soon(tenant);
    }
}
