//! A storagesvc client. It signs with one tenant's key, so that a Package cannot be used to copy
//! another tenant's archive.

use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Request, request::Builder};
use http_body_util::{BodyExt, Empty, Limited, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::Api;
use ring::digest::{self, Digest, SHA256};
use runtime::hmac::Secrets;
use tokio::{
    fs::File,
    io::{AsyncSeekExt, AsyncWriteExt},
    time::timeout,
};
use tokio_util::io::ReaderStream;

use super::form::{Framing, ROUTE, archive_url};
use crate::{
    cluster::{Cluster, with_timeout},
    forward,
};

const PORT: u16 = 8000;
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1800);
const MAX_RESPONSE_BYTES: usize = 4096;

pub struct Storage<'a> {
    pub install_namespace: &'a str,
    tenant: &'a str,
    cluster: &'a Cluster,
    pod: Pod,
    /// `None` if the install does not require signatures.
    secrets: Option<Secrets>,
}

/// An archive on disk, ready to be sent as a form. The signature needs the form's hash beforehand.
pub struct Form {
    framing: Framing,
    file: File,
    size: u64,
    hash: Digest,
}

/// The Secret from which a storagesvc takes its key. An operator may have named another.
fn secret_name(pod: &Pod) -> Option<&str> {
    let mut variables = pod.spec.as_ref()?.containers.iter().flat_map(|it| &it.env).flatten();
    let variable = variables.find(|it| it.name == "FISSION_INTERNAL_AUTH_SECRET")?;
    Some(&variable.value_from.as_ref()?.secret_key_ref.as_ref()?.name)
}

impl<'a> Storage<'a> {
    pub async fn of(
        cluster: &'a Cluster,
        install_namespace: &'a str,
        tenant: &'a str,
    ) -> anyhow::Result<Self> {
        let pod = cluster
            .ready_pods(install_namespace, "svc=storagesvc")
            .await?
            .pop()
            .context("no storagesvc")?;
        let secrets = Api::<Secret>::namespaced(cluster.client.clone(), install_namespace);
        let name = secret_name(&pod).unwrap_or("fission-internal-auth");
        let secret = with_timeout(secrets.get_opt(name)).await?;
        let secret = secret.and_then(|secret| secret.data?.remove("secret"));
        Ok(Self {
            install_namespace,
            tenant,
            cluster,
            pod,
            secrets: secret.map(|key| Secrets::new([key.0])),
        })
    }

    pub async fn download(&self, target: &str) -> anyhow::Result<Form> {
        let nothing = digest::digest(&SHA256, b"");
        let mut body = self.send(Request::get(target), Empty::<Bytes>::new(), &nothing).await?;
        let framing = Framing::new();
        let [opening, closing] = framing.delimiters();
        let (mut file, mut size) = (File::from_std(tempfile::tempfile()?), 0);
        let mut hash = digest::Context::new(&SHA256);
        hash.update(opening.as_bytes());
        while let Some(frame) =
            timeout(STALL_TIMEOUT, body.frame()).await.context("the download stalled")?
        {
            let piece = frame?.into_data().unwrap_or_default();
            hash.update(&piece);
            size += piece.len() as u64;
            file.write_all(&piece).await.context("cannot write a temporary file")?;
        }
        hash.update(closing.as_bytes());
        file.flush().await.context("cannot write a temporary file")?;
        file.rewind().await?;
        Ok(Form { framing, file, size, hash: hash.finish() })
    }

    /// Returns the URL to put in the Package.
    pub async fn upload(&self, Form { framing, file, size, hash }: Form) -> anyhow::Result<String> {
        let request = framing.describe(Request::post(ROUTE), size);
        let [opening, closing] = framing.delimiters().map(|text| stream::iter([Ok(text.into())]));
        let pieces = opening.chain(ReaderStream::with_capacity(file, 64 << 10)).chain(closing);
        let answer = self.send(request, StreamBody::new(pieces.map_ok(Frame::data)), &hash).await?;
        let answer: serde_json::Value = serde_json::from_str(&text_of(answer).await)?;
        let id = answer["id"].as_str().context("the answer names no archive")?;
        Ok(archive_url(self.install_namespace, id))
    }

    async fn send<B>(&self, request: Builder, body: B, hash: &Digest) -> anyhow::Result<Incoming>
    where
        B: Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static,
    {
        let request = request.header("x-fission-auth-namespace", self.tenant).body(body)?;
        let (mut head, body) = request.into_parts();
        if let Some(secrets) = &self.secrets {
            secrets.sign(
                &format!("storagesvc:{}", self.tenant),
                &mut head,
                hash,
                jiff::Timestamp::now(),
            );
        }
        let sent = forward::http(self.cluster, &self.pod, PORT, Request::from_parts(head, body));
        let (head, body) = timeout(TRANSFER_TIMEOUT, sent).await??.into_parts();
        if !head.status.is_success() {
            bail!(
                "storagesvc.{} answered {}: {}",
                self.install_namespace,
                head.status,
                text_of(body).await.trim()
            );
        }
        Ok(body)
    }
}

async fn text_of(body: Incoming) -> String {
    let read = timeout(STALL_TIMEOUT, Limited::new(body, MAX_RESPONSE_BYTES).collect()).await;
    let bytes = read.ok().and_then(Result::ok).map(|all| all.to_bytes()).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}
