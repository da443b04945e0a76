//! Converts a stored request to and from an HTTP request.

use bytes::Bytes;
use http::{HeaderValue, Request, header::CONTENT_LENGTH, request::Parts};

use crate::v1::{HttpHeader, HttpRequest};

/// The largest gRPC message that carries a request. A watched object can exceed a caller's limit.
pub const MAX_EVENT_MESSAGE_BYTES: usize = 16 << 20;

impl HttpRequest {
    pub fn pack(head: &Parts, body: Bytes) -> Self {
        let header = |(name, value): (&http::HeaderName, &HeaderValue)| HttpHeader {
            name: name.to_string(),
            value: value.as_bytes().to_vec(),
        };
        let headers = head.headers.iter().map(header).collect();
        Self { method: head.method.to_string(), target: head.uri.to_string(), headers, body }
    }

    pub fn post(body: impl Into<Bytes>) -> Self {
        Self {
            method: "POST".to_owned(),
            target: "/".to_owned(),
            body: body.into(),
            headers: Vec::new(),
        }
    }

    pub fn unpack(self) -> http::Result<Request<Bytes>> {
        let request = Request::builder().method(&*self.method).uri(self.target);
        let request =
            self.headers.into_iter().fold(request, |it, one| it.header(one.name, one.value));
        request.header(CONTENT_LENGTH, self.body.len()).body(self.body)
    }

    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().find(|header| header.name == name).map(|header| &*header.value)
    }

    /// Replaces a header. An empty value removes it.
    pub fn set_header(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.headers.retain(|header| header.name != name);
        if !value.as_ref().is_empty() {
            self.headers.push(HttpHeader { name: name.to_owned(), value: value.as_ref().to_vec() });
        }
    }
}
