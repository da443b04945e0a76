//! Answers one MCP request: lists the tools that its caller may see, or calls one.

use std::{collections::BTreeMap, ops::Bound, sync::Arc, time::Duration};

use axum::{body::Body, extract::Request};
use http::{HeaderValue, Method, header::CONTENT_TYPE};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use invoker::{Callee, Failure, Identity, Outcome, Source, invoke};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
};
use serde_json::Value;
use tokio::time::timeout;

use super::Mcp;
use crate::{
    caller::Caller,
    routes::tools::{ToolFunction, add_by_name, spec_of},
};

/// For a request, and for a function's response.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ERROR_BYTES: usize = 512;
const PAGE_SIZE: usize = 100;

/// The tenants whose tools a caller may use.
pub enum Visible {
    All,
    Some(Vec<String>),
}

pub struct ToolServer {
    pub mcp: Arc<Mcp>,
    pub caller: Caller,
    pub identity: Option<Arc<Identity>>,
    pub visible: Visible,
}

impl ToolServer {
    /// The first tools of each visible tenant from this name on. Hidden tenants compete for no name.
    fn tools(&self, from: Bound<&str>, count: usize) -> BTreeMap<Arc<str>, Arc<ToolFunction>> {
        let routes = &self.mcp.routes;
        let tenants: Vec<_> = match &self.visible {
            Visible::All => routes.all_applied().into_iter().map(|(_, applied)| applied).collect(),
            Visible::Some(names) => names.iter().map(|name| routes.applied(name)).collect(),
        };
        let mut tools = BTreeMap::new();
        for tenant in &tenants {
            let own = tenant.tools.by_name.range::<str, _>((from, Bound::Unbounded));
            own.take(count).for_each(|(_, function)| add_by_name(&mut tools, function));
        }
        tools
    }

    /// The error is what the model is told. A server error's body may hold secrets, so it is left out.
    async fn call(&self, tenant: &str, function: &str, arguments: Value) -> Result<String, String> {
        let failed = |failure: Failure| {
            let reason = failure.reason().map(|it| format!(" ({it})")).unwrap_or_default();
            format!("the call failed with {}{reason}", failure.status())
        };
        let _permit =
            self.mcp.calls.try_acquire(tenant).ok_or_else(|| failed(Failure::Overloaded))?;
        let callee = self.mcp.routes.find(tenant, function);
        let function =
            callee.as_ref().and_then(Callee::pick).ok_or_else(|| failed(Failure::NotFound))?;
        let mut request = Request::new(Body::from(arguments.to_string()));
        *request.method_mut() = Method::POST;
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let call = self.caller.invocation(
            function,
            Source::Direct { prefix_len: 0 },
            self.identity.as_deref(),
            request,
        );
        let (head, body) = match invoke(call).await {
            Outcome::Responded(response) => response.into_parts(),
            Outcome::Rejected(failure) | Outcome::NotSent(failure) | Outcome::MaybeRan(failure) => {
                return Err(failed(failure));
            }
        };
        let body = Limited::new(body, MAX_MESSAGE_BYTES).collect().await.map_err(|error| {
            match error.is::<LengthLimitError>() {
                true => "the function's response is larger than 1 MiB".to_owned(),
                false => failed(Failure::FunctionError),
            }
        })?;
        let text = String::from_utf8_lossy(&body.to_bytes()).into_owned();
        match head.status {
            status if status.is_success() => Ok(text),
            status if status.is_client_error() => Err(format!(
                "the function answered {status}: {}",
                &text[..text.floor_char_boundary(MAX_ERROR_BYTES)]
            )),
            status => Err(format!("the function answered {status}")),
        }
    }
}

impl ServerHandler for ToolServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("fissile", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let cursor = request.and_then(|request| request.cursor);
        let all =
            self.tools(cursor.as_deref().map_or(Bound::Unbounded, Bound::Included), PAGE_SIZE + 1);
        let tools = all.values().take(PAGE_SIZE).filter_map(|function| spec_of(function));
        let tools = tools.map(|it| {
            Tool::new(it.name.to_string(), it.tool.description.clone(), it.tool.schema())
        });
        let mut page = ListToolsResult::with_all_items(tools.collect());
        page.next_cursor = all.keys().nth(PAGE_SIZE).map(ToString::to_string);
        Ok(page)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let function = self.tools(Bound::Included(&request.name), 1).remove(&*request.name);
        // A hidden tool gives the same error as one that does not exist.
        let (function, spec) =
            function.as_ref().and_then(|it| Some((it, spec_of(it)?))).ok_or_else(|| {
                ErrorData::invalid_params(format!("unknown tool {:.200?}", request.name), None)
            })?;
        let call = self.call(
            &function.namespace,
            &spec.function,
            request.arguments.unwrap_or_default().into(),
        );
        let result = match context.ct.run_until_cancelled(timeout(CALL_TIMEOUT, call)).await {
            Some(Ok(Ok(text))) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Some(Ok(Err(cause))) => CallToolResult::error(vec![ContentBlock::text(cause)]),
            _ => {
                CallToolResult::error(vec![ContentBlock::text("the call did not end within 60 s")])
            }
        };
        Ok(result.into())
    }
}
