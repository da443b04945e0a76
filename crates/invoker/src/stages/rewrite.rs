//! Rewrites the caller's request for the function, and the function's response for the caller.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};

use axum::body::Body;
use http::header::{COOKIE, EXPECT, FORWARDED, HOST, TRANSFER_ENCODING};
use http::uri::PathAndQuery;
use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri, Version, request,
    response,
};

use crate::headers::{
    COMPONENT, FORWARDED_FOR, FORWARDED_HOST, FULL_URL, FunctionHeaders, REQUEST_ID, TIMER_NAME,
    add_response_headers, header_value, is_reserved, remove_hop_by_hop,
};
use crate::upstream::tunnel::{add_websocket_headers, asks_for_websocket};
use crate::{Invocation, Principal, RequestId, Source};

/// Adds the headers that identify the function and the caller, and rewrites the path.
pub fn request(call: &mut Invocation<'_>) {
    let (path, params) = match &mut call.source {
        Source::Route { path, params, .. } => (*path, std::mem::take(params)),
        Source::Direct { prefix_len } => (UpstreamPath::After(*prefix_len), Vec::new()),
        Source::Timer { name } => {
            (UpstreamPath::After(0), vec![(TIMER_NAME, name.as_bytes().into())])
        }
        Source::Stored => return complete_stored(call),
    };
    let peer = match call.principal {
        Principal::Client(address) | Principal::Verified(address, _) => address,
        // Functions expect every call to have an `X-Forwarded-For`.
        Principal::Platform => Ipv4Addr::LOCALHOST.into(),
    };
    let rewrite = Rewrite {
        function: &call.function.headers,
        path,
        params,
        request_id: call.request_id,
        peer,
    };
    let (mut head, body) = std::mem::take(&mut call.request).into_parts();
    rewrite_request(&mut head, rewrite);
    if let Principal::Verified(_, identity) = call.principal {
        identity.insert_into(&mut head.headers);
    }
    call.request = Request::from_parts(head, body);
}

/// The request as the function would get it now, without the headers that a later
/// [`Source::Stored`] call adds.
pub fn request_to_store(mut call: Invocation<'_>) -> Request<Body> {
    request(&mut call);
    let headers = call.request.headers_mut();
    call.function.headers.remove_from(headers);
    headers.remove(HOST);
    call.request
}

fn complete_stored(call: &mut Invocation<'_>) {
    let target = call.request.uri().to_string();
    let headers = call.request.headers_mut();
    call.function.headers.insert_into(headers);
    headers.insert(REQUEST_ID, call.request_id.header_value());
    headers.entry(FULL_URL).or_insert_with(|| header_value(target.into()));
    headers.entry(FORWARDED_FOR).or_insert(HeaderValue::from_static("127.0.0.1"));
}

/// Removes the hop-by-hop headers, and adds the headers that every response has.
pub fn response(response: Response<Body>, request_id: &RequestId) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    rewrite_response(&mut head, request_id);
    Response::from_parts(head, body)
}

/// The part of the caller's path that the function sees, with the caller's escaping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpstreamPath {
    /// Just `/`.
    Root,
    /// The path after this many bytes, with a leading slash added if it has none.
    After(usize),
}

impl UpstreamPath {
    /// `prefix_len` is `None` for an exact route, on which `keep_prefix` has no effect.
    pub fn new(prefix_len: Option<usize>, keep_prefix: bool) -> Self {
        prefix_len.map_or(Self::Root, |len| Self::After(if keep_prefix { 0 } else { len }))
    }

    fn apply(self, original: &PathAndQuery) -> Uri {
        let rest = match self {
            Self::Root => "",
            Self::After(0) => return original.clone().into(),
            Self::After(len) => original.path().get(len..).unwrap_or_default(),
        };
        let rest = rest.strip_prefix('/').unwrap_or(rest);
        let text = match original.query() {
            None if rest.is_empty() => return Uri::default(),
            None => ["/", rest].concat(),
            Some(query) => ["/", rest, "?", query].concat(),
        };
        // The pieces come from a valid request target, so the result is valid too.
        PathAndQuery::try_from(text).map(Uri::from).unwrap_or_default()
    }
}

/// What is added to one request.
#[derive(Debug)]
struct Rewrite<'a> {
    pub function: &'a FunctionHeaders,
    pub path: UpstreamPath,
    /// Headers that a caller cannot set, such as those of path variables.
    pub params: Vec<(HeaderName, Vec<u8>)>,
    pub request_id: &'a RequestId,
    pub peer: IpAddr,
}

/// The host that a request asks for, with its port. Empty if it names none.
pub fn request_host(request: &request::Parts) -> &str {
    match request.uri.authority() {
        Some(authority) => authority.as_str().rsplit('@').next().unwrap_or_default(),
        None => request.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default(),
    }
}

/// `Host` is left alone, since each attempt sets it to its pod's address.
fn rewrite_request(request: &mut request::Parts, rewrite: Rewrite<'_>) {
    let host = match request.headers.get(HOST) {
        Some(host) if request.uri.authority().is_none() => host.clone(),
        _ => header_value(request_host(request).into()),
    };
    let original = std::mem::take(&mut request.uri).into_parts().path_and_query;
    let original = original.unwrap_or(PathAndQuery::from_static("/"));
    request.uri = rewrite.path.apply(&original);
    let websocket = asks_for_websocket(request);
    if std::mem::replace(&mut request.version, Version::HTTP_11) == Version::HTTP_2 {
        join_cookies(&mut request.headers);
    }

    let headers = &mut request.headers;
    let chunked = headers.contains_key(TRANSFER_ENCODING);
    // Remove headers before adding the router's, so that a caller cannot strip those by listing
    // them in `Connection`. The listener answers `Expect` itself.
    remove_hop_by_hop(headers, |name| is_reserved(name) || name == EXPECT);
    headers.reserve(10 + rewrite.params.len());
    if chunked {
        // Without this header, a GET of unknown length is sent with no body.
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if websocket {
        add_websocket_headers(headers);
    }
    rewrite.function.insert_into(headers);
    for (name, value) in rewrite.params {
        headers.insert(name, header_value(value));
    }
    headers.insert(FULL_URL, header_value(original.as_str().into()));
    headers.insert(REQUEST_ID, rewrite.request_id.header_value());
    add_forwarded_host(headers, host);
    add_forwarded_for(headers, rewrite.peer);
}

/// HTTP/2 may send each cookie in a header of its own, and HTTP/1 may not.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        let joined = cookies.join(&b"; "[..]);
        headers.insert(COOKIE, header_value(joined));
    }
}

fn add_forwarded_host(headers: &mut HeaderMap, host: HeaderValue) {
    if host.is_empty() || headers.contains_key(FORWARDED) || headers.contains_key(FORWARDED_HOST) {
        return;
    }
    let is_ipv6 = host.as_bytes().starts_with(b"[");
    let quote: &[u8] = if is_ipv6 { b"\"" } else { b"" };
    let forwarded = [b"host=", quote, host.as_bytes(), quote, b";"].concat();
    headers.insert(FORWARDED, header_value(forwarded));
    headers.insert(FORWARDED_HOST, host);
}

fn add_forwarded_for(headers: &mut HeaderMap, peer: IpAddr) {
    let mut chain = Vec::with_capacity(48);
    for earlier in headers.get_all(FORWARDED_FOR) {
        chain.extend_from_slice(earlier.as_bytes());
        chain.extend_from_slice(b", ");
    }
    // Writing to a vector cannot fail.
    let _ = write!(chain, "{}", peer.to_canonical());
    headers.insert(FORWARDED_FOR, header_value(chain));
}

fn rewrite_response(response: &mut response::Parts, request_id: &RequestId) {
    response.version = Version::HTTP_11;
    // A function may not set `X-Fission-Component`, which tells clients that Fissile itself failed.
    remove_hop_by_hop(&mut response.headers, |name| name == COMPONENT);
    if response.status == StatusCode::SWITCHING_PROTOCOLS {
        add_websocket_headers(&mut response.headers);
    }
    add_response_headers(&mut response.headers, Some(request_id));
}

#[cfg(test)]
mod tests;
