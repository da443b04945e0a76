//! Downloads an archive. This module never has the API server's token, so it cannot leak it.

use std::fmt::Display;
use std::path::Path;

use fetcher_api::{Failure, Reason};
use http::{Response, StatusCode, header::LOCATION};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::client::{Client, RETRY_DELAYS_MS, STALL_TIMEOUT, Trust, causes};
use crate::disk::write_failed;
use crate::storage::{self, Storage};
use crate::url::Url;

const MAX_REDIRECTS: usize = 10;
pub(crate) const MAX_DOWNLOAD_BYTES: u64 = if cfg!(test) { 1 << 20 } else { 1 << 30 };

pub(crate) async fn download(
    url: &str,
    trust: &Trust,
    storage: Option<&Storage>,
    to: &Path,
) -> Result<(), Failure> {
    let mut url = Url::parse(url.as_bytes()).ok_or_else(|| {
        Failure::new(Reason::DownloadFailed, "the archive's url is not a valid http or https URL")
    })?;
    let storage = storage.filter(|storage| storage.serves(&url.uri));
    if let Some(storage) = storage {
        url.authorization = Some(storage.authorization().map_err(|cause| failed(&url, cause))?);
    }
    let (url, response) = open(url, "*/*", trust, storage).await?;
    match response.status() {
        StatusCode::OK => save(&url, response.into_body(), to, 0).await.map(drop),
        status if storage.is_some_and(|storage| storage.serves(&url.uri)) => {
            let cause = storage::read_text(response.into_body()).await;
            Err(failed(&url, format_args!("{status}: {}", cause.trim())))
        }
        status => Err(failed(&url, format_args!("the server answered {status}"))),
    }
}

/// Follows redirects, and returns the last address with its response.
pub(crate) async fn open(
    mut url: Url,
    media_types: &str,
    trust: &Trust,
    storage: Option<&Storage>,
) -> Result<(Url, Response<Incoming>), Failure> {
    let delays = if storage.is_some() { storage::RETRY_DELAYS_MS } else { RETRY_DELAYS_MS };
    for _ in 0..=MAX_REDIRECTS {
        let trust = if url.is_https() { trust } else { &Trust::NoRoots };
        // Tests must not pick up the proxy of the machine that they run on.
        let client = match cfg!(test) || storage.is_some_and(|storage| storage.serves(&url.uri)) {
            true => Client::new(trust),
            false => Client::through(outbound::Proxies::from_env(), trust),
        };
        let client = client.map_err(|cause| failed(&url, cause))?;
        let response =
            client.get_accepting(media_types, &url.uri, url.authorization.as_ref(), delays).await;
        let response = response.map_err(|cause| failed(&url, cause))?;
        match (response.status().as_u16(), response.headers().get(LOCATION)) {
            (301..=303 | 307 | 308, Some(location)) => url = redirect(&url, location.as_bytes())?,
            _ => return Ok((url, response)),
        }
    }
    Err(failed(&url, format_args!("more than {MAX_REDIRECTS} redirects")))
}

fn redirect(from: &Url, location: &[u8]) -> Result<Url, Failure> {
    match from.follow(location) {
        None => Err(failed(from, "it redirects to no valid http or https URL")),
        Some(to) if from.is_https() && !to.is_https() => {
            Err(failed(from, "it redirects from https to plain http"))
        }
        Some(to) => Ok(to),
    }
}

/// `received` is what the archive's earlier parts have used of the limit. Returns the new total.
pub(crate) async fn save(
    url: &Url,
    mut body: Incoming,
    to: &Path,
    mut received: u64,
) -> Result<u64, Failure> {
    let mut file = File::create(to).await.map_err(|error| write_failed(to, &error))?;
    while let Some(frame) = timeout(STALL_TIMEOUT, body.frame())
        .await
        .map_err(|_| failed(url, format_args!("no data for {STALL_TIMEOUT:?}")))?
    {
        let frame = frame.map_err(|error| failed(url, causes(&error)))?;
        let Some(data) = frame.data_ref() else { continue };
        received += data.len() as u64;
        if received.saturating_add(body.size_hint().lower()) > MAX_DOWNLOAD_BYTES {
            let limit = MAX_DOWNLOAD_BYTES >> 20;
            return Err(failed(url, format_args!("it is over the limit of {limit} MiB")));
        }
        file.write_all(data).await.map_err(|error| write_failed(to, &error))?;
    }
    file.flush().await.map(|()| received).map_err(|error| write_failed(to, &error))
}

pub(crate) fn failed(url: &Url, cause: impl Display) -> Failure {
    Failure::new(Reason::DownloadFailed, format_args!("cannot download {url}: {cause}"))
}

#[cfg(test)]
mod tests;
