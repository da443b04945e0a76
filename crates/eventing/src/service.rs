//! `fissile.v1.Events`: what routers ask of the event store.

use std::{sync::Arc, time::Duration};

use event_store::{
    Call, Error, NewCall, NewDeadLetter, Page, Publication, Selection, State, Store, Tenant,
};
use prost::Message;
use rpc::v1::{
    Accepted, AddDeadLetterRequest, Affected, DeadLetterSelection, DeadLetters, DeliveryResult,
    EnqueueRequest, GetInvocationRequest, Invocation, ListDeadLettersRequest, PublishRequest,
    TenantId, events_server::Events,
};
use tokio::time::{sleep, timeout};
use tonic::{Request, Response, Status};

use crate::{
    census::Census,
    cloud_event::{Source, format_time},
    metrics::EventMetrics,
    policy::{Payload, Policy},
    tenants::Tenants,
};

/// Fission's ids start with this. The store keeps only the hex digits after it.
const ID_PREFIX: &str = "asyncinv/";
/// How long this replica's cache may lag behind that of the router.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);
const CATCH_UP_INTERVAL: Duration = Duration::from_millis(20);

pub fn public_id(id: &str) -> String {
    format!("{ID_PREFIX}{id}")
}

fn parse_id(text: &str) -> tonic::Result<String> {
    let id = text.trim().to_ascii_lowercase();
    let id = id.strip_prefix(ID_PREFIX).unwrap_or(&id);
    if id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(id.to_owned());
    }
    Err(Status::invalid_argument(format!("{text:.60} is not {ID_PREFIX} and 32 hex digits")))
}

fn tenant_of(id: Option<TenantId>) -> tonic::Result<Tenant> {
    let id = id.ok_or_else(|| Status::invalid_argument("the request names no tenant"))?;
    Ok(Tenant { uid: id.uid.into(), name: id.name.into() })
}

fn selection_of(request: DeadLetterSelection) -> tonic::Result<(Tenant, Selection)> {
    let ids = request.ids.iter().map(|id| parse_id(id)).collect::<Result<_, _>>()?;
    Ok((tenant_of(request.tenant)?, if request.all { Selection::All } else { Selection::Ids(ids) }))
}

pub fn status_of(error: Error) -> Status {
    match error {
        Error::OverQuota(limit) => Status::resource_exhausted(limit.name()),
        other => Status::unavailable(other.to_string()),
    }
}

pub struct EventsService {
    pub store: Store,
    pub tenants: Arc<Tenants>,
    pub census: Arc<Census>,
    pub metrics: EventMetrics,
}

impl EventsService {
    fn unsuspended(&self, id: Option<TenantId>) -> tonic::Result<Tenant> {
        let tenant = tenant_of(id)?;
        let is_suspended = self.tenants.configs.of(&tenant.name).suspended;
        if is_suspended { Err(Status::permission_denied("suspended")) } else { Ok(tenant) }
    }

    async fn policy(&self, tenant: &Tenant, name: &str, uid: &str) -> tonic::Result<Policy> {
        let cached = async {
            loop {
                match self.tenants.function(tenant, name) {
                    Some(function) if function.uid == uid => return function,
                    _ => sleep(CATCH_UP_INTERVAL).await,
                }
            }
        };
        let function = timeout(CATCH_UP_TIMEOUT, cached).await;
        let function =
            function.map_err(|_| Status::unavailable("eventing has not seen the Function"))?;
        function
            .policy()
            .map_err(|cause| Status::invalid_argument(format!("Function {name}: {cause}")))
    }

    fn accept(
        &self,
        tenant: &Tenant,
        source: &'static str,
        stored: Result<Vec<String>, Error>,
    ) -> tonic::Result<Response<Accepted>> {
        let ids = stored.map_err(|error| {
            self.metrics.refused(&error);
            if let Error::OverQuota(limit) = error {
                self.census.note_refusal(tenant, limit);
            }
            status_of(error)
        })?;
        self.metrics.accepted(source, ids.len());
        Ok(Accepted { invocation_ids: ids.iter().map(|id| public_id(id)).collect() }.into())
    }

    fn describe(&self, call: Call) -> Invocation {
        let state = match call.state {
            State::Pending if call.is_running(self.store.now()) => "running",
            State::Pending => "queued",
            State::Finished if call.reason.is_empty() => "succeeded",
            State::Finished => "failed",
            State::Dead => "dead",
        };
        let due_at = call.due().filter(|_| state == "queued").map(format_time).unwrap_or_default();
        let (payload, result) = (Some(call.payload), Some(call.result));
        Invocation {
            id: public_id(&call.id),
            function: call.function,
            state: state.to_owned(),
            reason: call.reason,
            attempts: call.attempts,
            depth: call.depth,
            due_at,
            enqueued_at: format_time(call.created),
            ended_at: if call.state == State::Pending {
                String::new()
            } else {
                format_time(call.since)
            },
            request: payload
                .filter(|it| !it.is_empty())
                .and_then(|it| Some(Payload::decode(it).ok()?.request)),
            result: result
                .filter(|it| !it.is_empty())
                .and_then(|it| DeliveryResult::decode(it).ok()),
        }
    }
}

#[tonic::async_trait]
impl Events for EventsService {
    async fn enqueue(&self, request: Request<EnqueueRequest>) -> tonic::Result<Response<Accepted>> {
        let EnqueueRequest {
            tenant,
            function,
            function_uid,
            request,
            dedup_key,
            delay_millis,
            depth,
        } = request.into_inner();
        let (tenant, mut request) = (self.unsuspended(tenant)?, request.unwrap_or_default());
        let policy = self.policy(&tenant, &function, &function_uid).await?;
        Source::new(&tenant.name, "functions", &function).describe(
            &mut request,
            "call",
            self.store.now(),
        );
        let call = NewCall {
            function,
            dedup_key: (!dedup_key.is_empty()).then(|| dedup_key.escape_ascii().to_string()),
            delay: Duration::from_millis(delay_millis),
            depth,
            payload: Payload::pack(request, Some(policy)),
            ..NewCall::default()
        };
        let stored = self.store.enqueue(&tenant, call, self.tenants.quota(&tenant)).await;
        self.accept(&tenant, "call", stored.map(|id| vec![id]))
    }

    async fn publish(&self, request: Request<PublishRequest>) -> tonic::Result<Response<Accepted>> {
        let PublishRequest { tenant, topic, request, depth } = request.into_inner();
        let (tenant, mut request) = (self.unsuspended(tenant)?, request.unwrap_or_default());
        Source::new(&tenant.name, "topics", &topic).describe(
            &mut request,
            "topic.event",
            self.store.now(),
        );
        let event = Publication { topic, depth, payload: Payload::pack(request, None) };
        let stored = self.store.publish(&tenant, event, self.tenants.quota(&tenant)).await;
        self.accept(&tenant, "topic", stored)
    }

    async fn get_invocation(
        &self,
        request: Request<GetInvocationRequest>,
    ) -> tonic::Result<Response<Invocation>> {
        let GetInvocationRequest { tenant, id } = request.into_inner();
        let (tenant, id) = (tenant_of(tenant)?, parse_id(&id)?);
        let call = self.store.get(&tenant, &id).await.map_err(status_of)?.ok_or_else(|| {
            let (name, id) = (&tenant.name, public_id(&id));
            Status::not_found(format!(
                "namespace {name} has no call {id}; results are kept for up to a day"
            ))
        })?;
        Ok(self.describe(call).into())
    }

    async fn list_dead_letters(
        &self,
        request: Request<ListDeadLettersRequest>,
    ) -> tonic::Result<Response<DeadLetters>> {
        let ListDeadLettersRequest { tenant, page_size, page_token } = request.into_inner();
        let page = if page_token.is_empty() {
            Some(Page::default())
        } else {
            Page::from_token(&page_token)
        };
        let page =
            page.ok_or_else(|| Status::invalid_argument("the token is not a page's nextToken"))?;
        let size = if page_size == 0 { 100 } else { page_size.min(1000) };
        let calls =
            self.store.dead_letters(&tenant_of(tenant)?, page, size).await.map_err(status_of)?;
        let next = calls.get(size as usize - 1).map(|last| Page::after(last).token());
        let invocations = calls.into_iter().map(|call| self.describe(call)).collect();
        Ok(DeadLetters { invocations, next_page_token: next.unwrap_or_default() }.into())
    }

    async fn add_dead_letter(
        &self,
        request: Request<AddDeadLetterRequest>,
    ) -> tonic::Result<Response<Accepted>> {
        let AddDeadLetterRequest { tenant, function, request, reason, attempts, result } =
            request.into_inner();
        let (tenant, mut request) = (self.unsuspended(tenant)?, request.unwrap_or_default());
        if !function.is_empty() {
            Source::new(&tenant.name, "functions", &function).describe(
                &mut request,
                "call",
                self.store.now(),
            );
        }
        let payload = Payload::pack(request, Some(self.tenants.policy(&tenant, &function)));
        let result = result.unwrap_or_default().encode_to_vec().into();
        let letter = NewDeadLetter { function, payload, reason, attempts, result };
        let stored = self.store.add_dead_letter(&tenant, letter, self.tenants.quota(&tenant)).await;
        self.accept(&tenant, "broker", stored.map(|id| vec![id]))
    }

    async fn redrive(
        &self,
        request: Request<DeadLetterSelection>,
    ) -> tonic::Result<Response<Affected>> {
        let (tenant, selection) = selection_of(request.into_inner())?;
        let count = self.store.redrive(&tenant, selection).await.map_err(status_of)?;
        Ok(Affected { count: count as u64 }.into())
    }

    async fn purge(
        &self,
        request: Request<DeadLetterSelection>,
    ) -> tonic::Result<Response<Affected>> {
        let (tenant, selection) = selection_of(request.into_inner())?;
        let count = self.store.purge(&tenant, selection).await.map_err(status_of)?;
        Ok(Affected { count: count as u64 }.into())
    }
}
