//! The id that ties a call's request, response and log lines together.

use http::{HeaderMap, HeaderValue};

use super::headers::{REQUEST_ID, header_value};

const MAX_BYTES: usize = 192;

/// 1 to 192 bytes of visible ASCII.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestId(HeaderValue);

impl RequestId {
    /// The caller's `X-Fission-Request-Id` if it is fit for use, else a new UUID.
    pub fn of(headers: &HeaderMap) -> Self {
        let given = headers.get(REQUEST_ID).filter(|id| {
            (1..=MAX_BYTES).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
        });
        Self(given.cloned().unwrap_or_else(new_uuid))
    }

    pub fn as_str(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }

    pub(super) fn header_value(&self) -> HeaderValue {
        self.0.clone()
    }
}

/// A version 4 UUID. It is no secret, so a fast generator will do.
fn new_uuid() -> HeaderValue {
    let mut random = fastrand::u128(..);
    let mut text = *b"xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx";
    for byte in &mut text {
        let digits: &[u8] = match byte {
            b'x' => b"0123456789abcdef",
            b'y' => b"89ab",
            _ => continue,
        };
        *byte = digits[random as usize % digits.len()];
        random >>= 4;
    }
    header_value(text.to_vec())
}
