//! Measures the time for which builds run, for the usage records.

use std::sync::Arc;

use ns_lifecycle::{Listener, Placement};
use runtime::metering::{Activity, Kind, TimeMeter, UsageStore};

use crate::{caches::Caches, progress::BuildPod};

/// A build counts for the first Function, by name, that uses its Package.
pub fn follow(
    store: Arc<dyn UsageStore>,
    caches: &Caches,
    placement: Arc<Placement>,
) -> (Arc<TimeMeter>, Listener) {
    let functions = caches.functions.clone();
    let meter = TimeMeter::new(store, Kind::Builds, move |build| {
        let user =
            functions.list(&build.tenant).into_iter().find(|it| *it.package == *build.subject);
        user.map(|function| function.name.clone()).unwrap_or_default()
    });
    let shared = meter.clone();
    let listener = caches.pods.follow(move |change| {
        let activity = |pod: &BuildPod| {
            let tenant = placement.tenant_of(&change.namespace).into();
            let activity = Activity { tenant, subject: pod.package.clone(), memory_bytes: 0 };
            pod.is_running.then(|| (change.name.clone(), activity))
        };
        let since = change.new.as_ref().filter(|_| change.old.is_none()).map(|pod| pod.created);
        shared.observe([&change.old, &change.new].map(|pod| activity(pod.as_ref()?)), since);
    });
    (meter, listener)
}
