//! A list that is read again only after it has changed, so that an open page costs the API server little.

use std::rc::Rc;

use futures::StreamExt;
use kube::api::WatchParams;
use tokio::{sync::Mutex, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster::{Cluster, status_of, visit},
    why::Kind,
};

/// This also bounds how long a watch that has silently died can hide a change.
const MAX_AGE: std::time::Duration = std::time::Duration::from_mins(1);

struct Listed<K> {
    objects: Rc<[K]>,
    /// It ends at the first change.
    watch: AbortOnDropHandle<()>,
}

pub struct Cache<K>(Mutex<Option<Listed<K>>>);

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Kind + Send + 'static> Cache<K> {
    /// Sorted by name. It is empty if the cluster lacks the kind.
    pub async fn get(&self, cluster: &Cluster) -> anyhow::Result<Rc<[K]>> {
        let mut cached = self.0.lock().await;
        if let Some(listed) = cached.as_ref().filter(|it| !it.watch.is_finished()) {
            return Ok(listed.objects.clone());
        }
        let (api, mut objects) = (K::api(cluster), Vec::new());
        let version = match visit(&api, "", |object| objects.push(object)).await {
            Err(error) if status_of(&error) == Some(404) => return Ok(Rc::default()),
            other => other?,
        };
        let watch = AbortOnDropHandle::new(tokio::spawn(async move {
            let first_change = async {
                let events = api.watch(&WatchParams::default().disable_bookmarks(), &version).await;
                events.ok()?.boxed().next().await
            };
            tokio::select! {
                _ = first_change => {}
                () = sleep(MAX_AGE) => {}
            }
        }));
        Ok(cached.insert(Listed { objects: objects.into(), watch }).objects.clone())
    }
}
