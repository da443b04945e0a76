//! How a Function's conditions follow its Package.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fission_api::{
    BuildStatus, PackageRef,
    conditions::{DesiredCondition, PACKAGE_READY, reasons},
};
use ns_lifecycle::{Cache, Listener};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{caches::Package, definition::Function, delay_queue::DelayQueue};

/// `fission function update` reads the Function, edits its Package and then writes the Function. A
/// status write in between makes the command fail with a conflict, so the status write waits up to
/// this long for the command's write.
const SETTLE_TIME: Duration = Duration::from_secs(2);

/// A tenant and the name of a Package.
type Key = (Arc<str>, Arc<str>);

struct Edits {
    /// The deadline and the version of each Package's last edit.
    last: Mutex<HashMap<Key, (Instant, String)>>,
    due: DelayQueue<Key>,
}

/// The Packages that have just been edited.
pub struct RecentEdits {
    edits: Arc<Edits>,
    _listener: Listener,
}

impl RecentEdits {
    pub fn follow(packages: &Cache<Package>) -> Self {
        let edits = Arc::new(Edits { last: Mutex::default(), due: DelayQueue::new(SETTLE_TIME) });
        let shared = edits.clone();
        let _listener = packages.on_change(move |change| {
            let (Some(old), Some(new)) = (&change.old, &change.new) else { return };
            if is_edit(old, new) {
                let key = (change.namespace.clone(), change.name.clone());
                let mut last = shared.last.lock();
                last.insert(key.clone(), (shared.due.push(key), new.resource_version.clone()));
            }
        });
        Self { edits, _listener }
    }

    /// Whether the Function's Package has been edited, and the Function's own update may follow.
    pub fn expects_function_update(&self, function: &Function, package: &PackageRef) -> bool {
        let key = (function.namespace.clone(), package.name.as_str().into());
        self.edits.last.lock().get(&key).is_some_and(|(_, version)| !package.has_seen(version))
    }

    /// Waits until `SETTLE_TIME` has passed since a Package's last edit, and returns the Package.
    /// Cancel safe.
    pub async fn settled(&self) -> Key {
        loop {
            let key = self.edits.due.pop().await;
            let mut last = self.edits.last.lock();
            if last.get(&key).is_some_and(|(deadline, _)| *deadline <= Instant::now()) {
                last.remove(&key);
                return key;
            }
        }
    }
}

/// Whether a user has changed the Package's spec or asked for a build. A build that stores its
/// archive is not an edit: delaying that status write would only make it collide with the user's
/// next command.
fn is_edit(old: &Package, new: &Package) -> bool {
    let [was, is] = [old, new].map(|package| package.status.build_status);
    let [before, after] = [old, new].map(|package| package.spec.as_ref().ok()?.deployment.as_ref());
    let delivered = was == Some(BuildStatus::Running) && after.is_some() && after != before;
    let asked = is == Some(BuildStatus::Pending)
        && was != is
        && old.status.conditions == new.status.conditions;
    // `kubectl fissile deploy` waits for the status, and retries after a conflict.
    let is_from_deploy = new.spec.as_ref().is_ok_and(|it| it.is_from_deploy);
    asked || (old.generation != new.generation && !delivered && !is_from_deploy)
}

/// The `PackageReady` condition, which is added by the first build. It is not changed while a build
/// runs, since that write could collide with a user's command (see `SETTLE_TIME`).
pub fn package_ready(function: &Function, package: &Package) -> Option<DesiredCondition<'static>> {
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
    Some(DesiredCondition { type_: PACKAGE_READY, status, reason, message })
}
