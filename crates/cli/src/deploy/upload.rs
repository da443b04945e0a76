//! Puts code into a Package's archive: inline, or by an upload through the tenant API.

use std::convert::Infallible;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use fission_api::MAX_LITERAL_BYTES;
use futures::{StreamExt, stream};
use http::Request;
use http_body_util::StreamBody;
use hyper::body::Frame;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::pack::Code;
use crate::{
    archives::form::{Framing, archive_url},
    cluster::Cluster,
    events::client::TenantApi,
    output::Output,
};

/// `kubectl apply` copies an object into an annotation of at most 256 KiB, and base64 adds a third.
const MAX_APPLIED_LITERAL_BYTES: usize = 190 << 10;
const CHUNK_BYTES: usize = 64 << 10;

/// `stored` is the archive that the Package has now.
pub async fn archive(
    cluster: &Cluster,
    code: &Code,
    stored: &Value,
    is_dry_run: bool,
    output: Output,
) -> anyhow::Result<Value> {
    let (size, prints_manifest) = (code.bytes.len(), is_dry_run && output != Output::Table);
    if size <= MAX_LITERAL_BYTES {
        if prints_manifest && size > MAX_APPLIED_LITERAL_BYTES {
            eprintln!(
                "The code is too large for a plain `kubectl apply`. Add --server-side to it."
            );
        }
        let literal = BASE64_STANDARD.encode(&code.bytes);
        return Ok(if stored["literal"] == literal {
            stored.clone()
        } else {
            json!({"type": "literal", "literal": literal})
        });
    }
    if stored["url"].is_string() && stored["checksum"]["sum"] == code.sha256 {
        return Ok(stored.clone());
    }
    ensure!(
        !prints_manifest,
        "the code has {size} bytes, and a manifest holds at most 256 KiB; deploy it once without --dry-run, which uploads it"
    );
    let url = if is_dry_run {
        eprintln!("{} would be uploaded.", indicatif::HumanBytes(size as u64));
        None
    } else {
        Some(upload(cluster, &code.bytes).await.context("cannot upload the code")?)
    };
    Ok(json!({"type": "url", "url": url, "checksum": {"type": "sha256", "sum": code.sha256}}))
}

async fn upload(cluster: &Cluster, bytes: &Bytes) -> anyhow::Result<String> {
    let (api, framing) = (TenantApi::to_edit(cluster).await?, Framing::new());
    let style = ProgressStyle::with_template("Uploading {wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = ProgressBar::new(bytes.len() as u64).with_style(style);
    let chunks = Vec::from_iter(bytes.chunks(CHUNK_BYTES).map(|chunk| bytes.slice_ref(chunk)));
    let chunks = stream::iter(chunks).inspect({
        let bar = bar.clone();
        move |chunk| bar.inc(chunk.len() as u64)
    });
    let request = framing.describe(Request::builder().method("POST"), bytes.len() as u64);
    let [opening, closing] = framing.delimiters().map(|text| stream::iter([Bytes::from(text)]));
    let frames =
        opening.chain(chunks).chain(closing).map(|it| Ok::<_, Infallible>(Frame::data(it)));
    let answer = api.stream(cluster, request, "/archives", StreamBody::new(frames)).await;
    bar.finish_and_clear();
    let Value::String(id) = answer?["id"].take() else { bail!("the answer names no archive") };
    eprintln!("Uploaded {}.", indicatif::HumanBytes(bytes.len() as u64));
    Ok(archive_url(&api.install_namespace, &id))
}
