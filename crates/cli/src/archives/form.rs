//! The multipart form in which storagesvc takes an archive, and the URL of a stored one.

use http::{header, request::Builder};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub const ROUTE: &str = "/v1/archive";
const QUERY_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Framing {
    boundary: String,
}

impl Framing {
    pub fn new() -> Self {
        Self { boundary: format!("{:032x}", fastrand::u128(..)) }
    }

    /// What comes before the archive, and what comes after it.
    pub fn delimiters(&self) -> [String; 2] {
        let (boundary, field) = (
            &self.boundary,
            r#"Content-Disposition: form-data; name="uploadfile"; filename="archive""#,
        );
        [format!("--{boundary}\r\n{field}\r\n\r\n"), format!("\r\n--{boundary}--\r\n")]
    }

    /// Adds the headers for an archive of this size.
    pub fn describe(&self, request: Builder, size: u64) -> Builder {
        request
            .header(
                header::CONTENT_TYPE,
                format!("multipart/form-data; boundary={}", self.boundary),
            )
            .header(header::CONTENT_LENGTH, size + self.delimiters().concat().len() as u64)
            .header("x-file-size", size)
    }
}

pub fn archive_url(install_namespace: &str, id: &str) -> String {
    format!(
        "http://storagesvc.{install_namespace}{ROUTE}?id={}",
        utf8_percent_encode(id, QUERY_ENCODE_SET)
    )
}
