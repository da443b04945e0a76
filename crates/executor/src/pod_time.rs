//! Measures the time and the memory of function pods, for the usage records.

use std::sync::Arc;

use model::FunctionPod;
use ns_lifecycle::Listener;
use runtime::metering::{Activity, Kind, TimeMeter, UsageStore};

use crate::caches::Caches;

/// A warm pod or a shared one belongs to no function. The meter stops once the listener is dropped.
pub fn follow(store: Arc<dyn UsageStore>, caches: &Caches) -> (Arc<TimeMeter>, Listener) {
    let meter = TimeMeter::new(store, Kind::Pods, |activity| activity.subject.clone());
    let (shared, placement) = (meter.clone(), caches.placement.clone());
    let activity = move |pod: &FunctionPod| {
        let activity = || Activity {
            tenant: placement.tenant_of(&pod.namespace).into(),
            subject: pod.function.as_ref().map(|it| it.name.clone()).unwrap_or_default(),
            memory_bytes: pod.memory_request,
        };
        pod.started.then(|| (pod.uid.clone(), activity()))
    };
    let listener = caches.pods.follow(move |change| {
        let since = change.new.as_ref().filter(|_| change.old.is_none()).map(|pod| pod.created);
        shared.observe([&change.old, &change.new].map(|pod| activity(pod.as_ref()?)), since);
    });
    (meter, listener)
}
