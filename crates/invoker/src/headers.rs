//! The headers that the invoker sets, and those it must not pass on.

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_ORIGIN, CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, VARY,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_encode_byte;

use crate::RequestId;

pub const COMPONENT: HeaderName = HeaderName::from_static("x-fission-component");
pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub const FULL_URL: HeaderName = HeaderName::from_static("x-fission-full-url");
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-fission-request-id");
pub const TIMER_NAME: HeaderName = HeaderName::from_static("x-fission-timer-name");

/// The headers that name a function, built once for all of its calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionHeaders([(HeaderName, HeaderValue); 4]);

impl FunctionHeaders {
    pub fn new(namespace: &str, name: &str, uid: &str, resource_version: &str) -> Self {
        let pairs = [
            ("x-fission-function-namespace", namespace),
            ("x-fission-function-name", name),
            ("x-fission-function-uid", uid),
            ("x-fission-function-resourceversion", resource_version),
        ];
        Self(pairs.map(|(name, value)| (HeaderName::from_static(name), header_value(value.into()))))
    }

    pub fn remove_from(&self, headers: &mut HeaderMap) {
        self.0.iter().for_each(|(name, _)| drop(headers.remove(name)));
    }

    pub fn insert_into(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.0 {
            headers.insert(name, value.clone());
        }
    }
}

/// Percent-encodes what a header cannot carry: control bytes, and a space at either end.
pub fn header_value(mut bytes: Vec<u8>) -> HeaderValue {
    let len = bytes.len();
    let needs_encoding = |(at, byte): (usize, &u8)| {
        byte.is_ascii_control() || (*byte == b' ' && (at == 0 || at + 1 == len))
    };
    if bytes.iter().enumerate().any(needs_encoding) {
        let mut encoded = Vec::with_capacity(len + 2);
        for (at, byte) in bytes.iter().enumerate() {
            if needs_encoding((at, byte)) {
                encoded.extend_from_slice(percent_encode_byte(*byte).as_bytes());
            } else {
                encoded.push(*byte);
            }
        }
        bytes = encoded;
    }
    HeaderValue::from_maybe_shared(Bytes::from(bytes)).unwrap_or(HeaderValue::from_static(""))
}

/// Removes the hop-by-hop headers, and any header for which `also` returns true.
pub fn remove_hop_by_hop(headers: &mut HeaderMap, also: impl Fn(&HeaderName) -> bool) {
    let mut removed: Vec<_> =
        headers.keys().filter(|name| is_hop_by_hop(name) || also(name)).cloned().collect();
    if removed.contains(&TRANSFER_ENCODING) {
        // The chunked encoding framed the body, so a `Content-Length` sent with it may be wrong.
        removed.push(CONTENT_LENGTH);
    }
    if removed.contains(&CONNECTION) {
        let lists = headers.get_all(CONNECTION).iter();
        let names = lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
        let names = names.map(<[u8]>::trim_ascii).filter(|name| {
            !name.eq_ignore_ascii_case(b"keep-alive") && !name.eq_ignore_ascii_case(b"close")
        });
        removed.extend(names.filter_map(|name| HeaderName::from_bytes(name).ok()));
    }
    for name in removed {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// Whether only the router may set this request header, because functions trust its value.
pub fn is_reserved(name: &HeaderName) -> bool {
    // WSGI and CGI servers do not tell `_` from `-`.
    let name = name.as_str().bytes().map(|byte| if byte == b'_' { b'-' } else { byte });
    let starts_with = |prefix: &str| name.clone().take(prefix.len()).eq(prefix.bytes());
    starts_with("x-fissi")
        && (starts_with("x-fission-function-")
            || starts_with("x-fission-params-")
            || starts_with("x-fission-timer-")
            || starts_with("x-fission-invocation-")
            // A function could replay a signature.
            || starts_with("x-fission-auth-")
            || starts_with("x-fissile-principal")
            || name.clone().eq("x-fission-full-url".bytes()))
}

pub fn add_response_headers(headers: &mut HeaderMap, request_id: Option<&RequestId>) {
    if let Some(request_id) = request_id {
        headers.insert(REQUEST_ID, request_id.header_value());
    }
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    vary_by_origin(headers);
}

/// Adds `Vary: Origin`, so that a cache does not serve one origin's response to another. It is not
/// needed if every origin is allowed.
pub fn vary_by_origin(headers: &mut HeaderMap) {
    let any_origin = headers.get(ACCESS_CONTROL_ALLOW_ORIGIN).is_some_and(|origin| origin == "*");
    let lists = headers.get_all(VARY).iter();
    let listed = lists
        .flat_map(|list| list.as_bytes().split(|byte| *byte == b','))
        .any(|name| name.trim_ascii().eq_ignore_ascii_case(b"origin"));
    if !any_origin && !listed {
        headers.append(VARY, HeaderValue::from_static("Origin"));
    }
}
