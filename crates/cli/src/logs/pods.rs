//! Reads containers' logs from the API server.

use futures::{AsyncBufReadExt, AsyncReadExt, Stream, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{Api, ResourceExt, api::LogParams};

use super::merge::Line;
use crate::cluster::with_timeout;

/// The rest of a longer line is left out.
const MAX_LINE_BYTES: u64 = 256 << 10;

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
