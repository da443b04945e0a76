//! How a Function's conditions follow its Package.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use fission_api::{
    BuildStatus,
    conditions::{PACKAGE_READY, Wanted, reasons},
};
use ns_lifecycle::{Cache, Listener};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::resources::{Function, Package};

/// `fission function update` reads the Function, edits its Package and then writes the Function. It
/// fails if we write the Function's status in between, so that waits this long after an edit.
const SETTLING: Duration = Duration::from_secs(1);

/// A tenant and the name of a Package.
type Key = (Arc<str>, Arc<str>);

type Deadlines = VecDeque<(Instant, Key)>;

#[derive(Default)]
struct Edits {
    recent: Mutex<(Deadlines, HashSet<Key>)>,
    added: Notify,
}

/// The Packages that have just been edited.
pub struct RecentEdits {
    edits: Arc<Edits>,
    _listener: Listener,
}

impl RecentEdits {
    pub fn follow(packages: &Cache<Package>) -> Self {
        let edits = Arc::<Edits>::default();
        let shared = edits.clone();
        let _listener = packages.on_change(move |change| {
            let (Some(old), Some(new)) = (&change.old, &change.new) else { return };
            let key = (change.namespace.clone(), change.name.clone());
            let (order, members) = &mut *shared.recent.lock();
            if old.generation != new.generation && members.insert(key.clone()) {
                order.push_back((Instant::now() + SETTLING, key));
                shared.added.notify_one();
            }
        });
        Self { edits, _listener }
    }

    pub fn contains(&self, package: &Package) -> bool {
        self.edits.recent.lock().1.contains(&(package.namespace.clone(), package.name.clone()))
    }

    /// Waits until an edit has settled, and gives its Package. It is safe to cancel.
    pub async fn settled(&self) -> Key {
        loop {
            let next = self.edits.recent.lock().0.front().cloned();
            let Some((at, key)) = next else {
                self.edits.added.notified().await;
                continue;
            };
            sleep_until(at).await;
            let (order, members) = &mut *self.edits.recent.lock();
            order.pop_front();
            members.remove(&key);
            return key;
        }
    }
}

/// It appears with the first build. While another runs it stays as it is, for the reason above.
pub fn package_ready(function: &Function, package: &Package) -> Option<Wanted<'static>> {
    let has_source = package.spec.as_ref().is_ok_and(|summary| summary.has_source);
    let shown = has_source || function.status.condition(PACKAGE_READY).is_some();
    let (status, reason, message) = match package.status.build_status.filter(|_| shown)? {
        BuildStatus::Pending | BuildStatus::Running => return None,
        BuildStatus::Succeeded | BuildStatus::None => {
            (true, reasons::PACKAGE_READY, "its Package is up to date")
        }
        BuildStatus::Failed => {
            (false, reasons::PACKAGE_BUILD_FAILED, "its Package's status says why the build failed")
        }
    };
    Some(Wanted { type_: PACKAGE_READY, status, reason, message })
}
