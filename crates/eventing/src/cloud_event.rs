//! CloudEvents' attributes, as binary-mode headers. A delivery adds `ce-id` and `ce-specversion`.

use event_store::Millis;
use jiff::Timestamp;
use rpc::v1::HttpRequest;

/// In RFC 3339.
pub fn format_time(time: Millis) -> String {
    format!("{:.3}", Timestamp::from_millisecond(time).unwrap_or_default())
}

/// Where an event comes from: an object or a topic of a tenant.
#[derive(Clone, Debug, PartialEq)]
pub struct Source(String);

impl Source {
    pub fn new(tenant: &str, plural: &str, name: &str) -> Self {
        Self(format!("/namespaces/{tenant}/{plural}/{name}"))
    }

    /// `type_` is the part after `io.fissile.`.
    pub fn describe(&self, request: &mut HttpRequest, type_: &str, time: Millis) {
        request.set_header("ce-source", &self.0);
        request.set_header("ce-type", format!("io.fissile.{type_}"));
        request.set_header("ce-time", format_time(time));
    }
}
