//! Fission's archive API.

mod form;
mod queue;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::TryStreamExt;
use http::{Method, header, request::Parts};
use ns_lifecycle::NamespaceName;
use percent_encoding::percent_decode_str;
use ring::digest::{SHA256, digest};
use serde_json::json;

use self::queue::TransferQueue;
use crate::{
    auth::{Auth, Caller, Credentials},
    error::ApiError,
    name::Name,
    pruner::SharedOrphans,
    store::Store,
};
use form::{BodyReader, Form};

/// The most that a namespace may store, if it has a limit.
pub type Quota = Box<dyn Fn(&str) -> Result<Option<u64>, ApiError> + Send + Sync>;

pub struct Limits {
    pub archive_bytes: u64,
    /// The limit on the total size of the archives that have no owner.
    pub unowned_bytes: u64,
    pub quota: Quota,
}

pub struct Api {
    store: Arc<Store>,
    auth: Auth,
    orphans: SharedOrphans,
    limits: Limits,
    uploads: TransferQueue,
    /// Anybody can send a forged signature, which is detected only after the body has been written.
    unverified_uploads: TransferQueue,
    downloads: TransferQueue,
    /// One commit at a time for each namespace, so that two uploads cannot both take the last of
    /// its quota.
    commits: TransferQueue,
}

impl Api {
    pub fn new(store: Arc<Store>, auth: Auth, orphans: SharedOrphans, limits: Limits) -> Self {
        Self {
            store,
            auth,
            orphans,
            limits,
            uploads: TransferQueue::new("uploads", 16, 4),
            unverified_uploads: TransferQueue::new("uploads", 2, 2),
            downloads: TransferQueue::new("downloads", 256, 32),
            commits: TransferQueue::new("uploads", 18, 1),
        }
    }

    /// Each request must carry its peer as a `ConnectInfo<SocketAddr>`.
    pub fn routes(self) -> Router {
        let archive = get(read).delete(delete).post(upload);
        let routes = Router::new().route("/healthz", get("ok\n")).route("/v1/archive", archive);
        routes.with_state(Arc::new(self))
    }

    /// Authenticates a request that has no body.
    async fn caller(&self, head: &Parts) -> Result<Caller, ApiError> {
        self.auth.credentials(head).await?.verify(&digest(&SHA256, b""))
    }

    async fn list(&self, caller: &Caller) -> Result<Response, ApiError> {
        if !caller.has_key() {
            return Err(ApiError::Forbidden("a token cannot list archives"));
        }
        let archives = self.store.list(caller.tenant()).await?;
        let ids: Vec<_> = archives.iter().map(|(name, _)| self.store.id_of(name)).collect();
        Ok(Json(ids).into_response())
    }

    async fn download(&self, caller: &Caller, name: &Name) -> Result<(u64, Body), ApiError> {
        let permit = self.downloads.acquire(caller.tenant().map_or("", |tenant| tenant)).await?;
        let download = self.store.download(name).await?;
        let content = download.content.inspect_err(move |error| {
            let _held_until_the_end = &permit;
            tracing::error!(%error, "a download broke off");
        });
        Ok((download.size, Body::from_stream(content)))
    }

    async fn check_quota(&self, owner: Option<&NamespaceName>, size: u64) -> Result<(), ApiError> {
        let Some(owner) = owner else {
            let (used, limit) = (self.store.totals.unowned_bytes(), self.limits.unowned_bytes);
            let fits = used.saturating_add(size) <= limit;
            return fits.then_some(()).ok_or(ApiError::OverUnownedLimit { used, size, limit });
        };
        let Some(limit) = (self.limits.quota)(owner)? else { return Ok(()) };
        let used: u64 = self.store.list(Some(owner)).await?.iter().map(|(_, size)| size).sum();
        if used.saturating_add(size) > limit {
            return Err(ApiError::OverQuota { owner: owner.clone(), used, size, limit });
        }
        Ok(())
    }

    async fn receive(&self, head: &Parts, reader: &mut BodyReader) -> Result<Name, ApiError> {
        let credentials = self.auth.credentials(head).await?;
        if matches!(credentials, Credentials::Verified(Caller::Fetcher(_))) {
            return Err(ApiError::Forbidden("the account fission-fetcher cannot upload"));
        }
        if let Credentials::Verified(Caller::Uploader(namespace)) = &credentials {
            self.auth.tenants.require(namespace).await?;
        }
        let form = Form::from_headers(&head.headers)?;
        if form.size > self.limits.archive_bytes {
            return Err(ApiError::TooLarge { size: form.size, limit: self.limits.archive_bytes });
        }
        let name = Name::random(credentials.owner().cloned())?;
        // A port-forward needs RBAC permissions, so it skips the queue that anonymous callers can
        // fill. They then cannot block the CLI.
        let unverified =
            matches!(credentials, Credentials::Signed { .. }) && !self.auth.is_port_forward(head);
        let queue = if unverified { &self.unverified_uploads } else { &self.uploads };
        let _permit = queue.acquire(name.owner.as_deref().unwrap_or_default()).await?;
        if matches!(credentials, Credentials::Verified(_)) {
            self.check_quota(name.owner.as_ref(), form.size).await?;
        }
        let mut upload = self.store.upload(&name).await?;
        credentials.verify(&form.receive(reader, &mut upload).await?)?;
        let _permit_to_commit =
            self.commits.acquire(name.owner.as_deref().unwrap_or_default()).await?;
        self.check_quota(name.owner.as_ref(), form.size).await?;
        upload.commit().await?;
        tracing::info!(archive = %name, bytes = form.size, "stored an archive");
        Ok(name)
    }
}

async fn upload(State(api): State<Arc<Api>>, request: Request) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let mut reader = BodyReader::new(body);
    let received = api.receive(&head, &mut reader).await;
    reader.discard_the_rest();
    Ok(Json(json!({"id": api.store.id_of(&received?)})).into_response())
}

async fn read(State(api): State<Arc<Api>>, head: Parts) -> Result<Response, ApiError> {
    let caller = api.caller(&head).await?;
    let id = match id_in(&head) {
        Err(_) if head.method == Method::GET => return api.list(&caller).await,
        id => id?,
    };
    let name =
        api.store.name_in(&id).filter(|name| caller.can_read(name)).ok_or(ApiError::NotFound)?;
    api.orphans.lock().mark_used(name.uuid);
    let (size, body) = match head.method {
        Method::HEAD => (api.store.size(&name).await?, Body::empty()),
        _ => api.download(&caller, &name).await?,
    };
    // Always `local`: for `s3`, the CLI would give Packages an Amazon URL, whatever the endpoint
    // is.
    let kind = [("x-fission-storagetype", "local"), ("content-type", "application/octet-stream")];
    Ok((kind, [(header::CONTENT_LENGTH, size)], body).into_response())
}

async fn delete(State(api): State<Arc<Api>>, head: Parts) -> Result<(), ApiError> {
    let caller = api.caller(&head).await?;
    // Fission answers 400 here.
    let unknown = || ApiError::BadRequest(ApiError::NotFound.to_string());
    let name = api.store.name_in(&id_in(&head)?).ok_or_else(unknown)?;
    if !caller.can_read(&name) {
        return Err(ApiError::NotFound);
    }
    if !caller.may_delete(&name) {
        return Err(ApiError::Forbidden("deleting takes the plain key, or the owner's"));
    }
    match api.store.delete(&name).await {
        Err(ApiError::NotFound) => Err(unknown()),
        deleted => deleted.inspect(|()| tracing::info!(archive = %name, "deleted an archive")),
    }
}

fn id_in(head: &Parts) -> Result<String, ApiError> {
    let mut pairs = head.uri.query().unwrap_or_default().split('&');
    let id = pairs.find_map(|pair| pair.strip_prefix("id="));
    let id = id.ok_or_else(|| ApiError::BadRequest("the query has no id".into()))?;
    Ok(percent_decode_str(id).decode_utf8_lossy().into_owned())
}
