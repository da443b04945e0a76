//! A caller whose key or token has been verified.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::headers::header_value;

const PRINCIPAL: HeaderName = HeaderName::from_static("x-fissile-principal");
const PRINCIPAL_TYPE: HeaderName = HeaderName::from_static("x-fissile-principal-type");
const PRINCIPAL_CLAIMS: HeaderName = HeaderName::from_static("x-fissile-principal-claims");

/// The headers that name the caller, built once for all of its calls.
#[derive(Debug, PartialEq, Eq)]
pub struct Identity {
    name: HeaderValue,
    claims: Option<HeaderValue>,
}

impl Identity {
    pub fn of_key(name: &str) -> Self {
        Self { name: header_value(name.into()), claims: None }
    }

    /// Servers disagree on the encoding of headers, so the claims' JSON is escaped to ASCII.
    pub fn of_token(subject: &str, claims: &serde_json::Value) -> Self {
        let mut json = String::new();
        for letter in claims.to_string().chars() {
            match letter {
                ' '..='~' => json.push(letter),
                _ => json.extend(
                    letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")),
                ),
            }
        }
        // `%` is escaped too, or two subjects could look alike.
        const ESCAPED: &percent_encoding::AsciiSet =
            &percent_encoding::CONTROLS.add(b'%').add(b' ');
        let name = percent_encoding::utf8_percent_encode(subject, ESCAPED).to_string();
        Self { name: header_value(name.into()), claims: Some(header_value(json.into())) }
    }

    /// What tells one caller from another.
    pub fn principal(&self) -> (&'static str, &[u8]) {
        (if self.claims.is_some() { "jwt" } else { "api-key" }, self.name.as_bytes())
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.claims.as_ref().map_or(0, HeaderValue::len)
    }

    pub(crate) fn insert_into(&self, headers: &mut HeaderMap) {
        headers.insert(PRINCIPAL, self.name.clone());
        headers.insert(PRINCIPAL_TYPE, HeaderValue::from_static(self.principal().0));
        if let Some(claims) = &self.claims {
            headers.insert(PRINCIPAL_CLAIMS, claims.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tokens_text_reaches_the_function_as_ascii_and_reads_back_the_same() {
        let (claims, mut headers) =
            (serde_json::json!({"name": "Zoë 🦊\r\n\u{7f}"}), HeaderMap::new());
        Identity::of_token(" é%\n", &claims).insert_into(&mut headers);
        assert_eq!(headers[PRINCIPAL], "%20%C3%A9%25%0A");
        let sent = headers[PRINCIPAL_CLAIMS].to_str().unwrap();
        assert_eq!(serde_json::from_str::<serde_json::Value>(sent).unwrap(), claims);
    }
}
