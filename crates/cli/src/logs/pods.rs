//! Reads containers' logs from the API server.

use fission_api::labels;
use futures::{AsyncBufReadExt, AsyncReadExt, Stream, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{Api, ResourceExt, api::LogParams};
use workload::keys;

use super::merge::Line;
use crate::cluster::with_timeout;

/// The rest of a longer line is left out.
const MAX_LINE_BYTES: u64 = 256 << 10;

/// A pod has a function of its own, or is shared by several.
pub fn functions_of(pod: &Pod) -> impl Iterator<Item = &str> {
    let hosted = pod.annotations().iter().filter(|(key, _)| key.starts_with(keys::HOSTED_PREFIX));
    let own = pod.labels().get(labels::FUNCTION_NAME).map(String::as_str);
    own.into_iter().chain(hosted.filter_map(|(_, value)| value.split('/').next()))
}

pub fn newest_of(all: &[Pod], function: &str, count: usize) -> Vec<Pod> {
    let mut pods =
        Vec::from_iter(all.iter().filter(|pod| functions_of(pod).any(|it| it == function)));
    pods.sort_by_key(|pod| std::cmp::Reverse(pod.creation_timestamp()));
    pods.into_iter().take(count).cloned().collect()
}

pub fn status_of<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStatus> {
    let status = pod.status.as_ref()?;
    status
        .container_statuses
        .iter()
        .chain(&status.init_container_statuses)
        .flatten()
        .find(|it| it.name == container)
}

pub fn is_running(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.running.is_some())
}

/// The lines after `after`. It is `None` if the container has no such log, or the pod has gone.
pub async fn lines(
    api: &Api<Pod>,
    pod: &Pod,
    params: LogParams,
    after: Option<Timestamp>,
) -> anyhow::Result<Option<impl Stream<Item = Line> + use<>>> {
    let (name, params) =
        (pod.name_any(), LogParams { timestamps: true, since_time: after, ..params });
    let reader = match with_timeout(api.log_stream(&name, &params)).await {
        Err(error) if matches!(crate::cluster::status_of(&error), Some(400 | 404)) => {
            return Ok(None);
        }
        reader => Box::pin(reader?),
    };
    Ok(Some(stream::unfold((reader, name), move |(mut reader, name)| async move {
        loop {
            let mut bytes = Vec::new();
            (&mut reader)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut bytes)
                .await
                .ok()
                .filter(|read| *read > 0)?;
            // The API server rounds `after` down to the second.
            let line = Line::parse(&name, &String::from_utf8_lossy(&bytes));
            if let Some(line) = line.filter(|it| Some(it.time) > after) {
                return Some((line, (reader, name)));
            }
        }
    })))
}
