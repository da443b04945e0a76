use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

/// The ASCII characters that people and servers leave unescaped in a URL. Non-ASCII is always
/// escaped.
const TO_ESCAPE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// An archive's address. It displays without credentials and query, which are often secret.
#[derive(Clone)]
pub(crate) struct Url {
    /// Without credentials.
    pub(crate) uri: Uri,
    /// From the `user:password@` part.
    pub(crate) authorization: Option<HeaderValue>,
}

impl Url {
    /// Takes only http and https.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let uri: Uri = percent_encode(text.trim_ascii(), TO_ESCAPE).to_string().parse().ok()?;
        let scheme = uri.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
        let authority = uri.authority()?.as_str();
        let (credentials, server) = match authority.rsplit_once('@') {
            Some((credentials, server)) => (Some(credentials), server),
            None => (None, authority),
        };
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        let uri: Uri = format!("{scheme}://{server}{path}").parse().ok()?;
        // `Uri` takes any text as a port, such as the start of a password that holds a '/'.
        let well_formed = uri.host().is_some_and(|host| !host.is_empty())
            && (uri.port().is_some() || uri.host() == Some(server));
        well_formed.then(|| Self { uri, authorization: credentials.and_then(basic_authorization) })
    }

    pub(crate) fn is_https(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    /// Resolves a redirect's `Location`. Credentials are kept only for the same origin.
    pub(crate) fn follow(&self, location: &[u8]) -> Option<Self> {
        let (scheme, server, path) = (self.uri.scheme()?, self.uri.authority()?, self.uri.path());
        let has_scheme = location.iter().find(|byte| b":/?#".contains(byte)) == Some(&b':');
        let base = match location {
            _ if has_scheme => String::new(),
            [b'/', b'/', ..] => format!("{scheme}:"),
            [b'/', ..] => format!("{scheme}://{server}"),
            [b'?', ..] => format!("{scheme}://{server}{path}"),
            _ => format!("{scheme}://{server}{}/", path.rsplit_once('/')?.0),
        };
        let mut next = Self::parse(&[base.as_bytes(), location].concat())?;
        if next.uri.scheme() == Some(scheme) && next.uri.authority() == Some(server) {
            next.authorization = next.authorization.or_else(|| self.authorization.clone());
        }
        Some(next)
    }
}

fn basic_authorization(credentials: &str) -> Option<HeaderValue> {
    let mut pair: Vec<u8> = percent_decode_str(credentials).collect();
    if !credentials.contains(':') {
        pair.push(b':');
    }
    format!("Basic {}", STANDARD.encode(pair)).try_into().ok()
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let scheme = self.uri.scheme_str().unwrap_or_default();
        let server = self.uri.authority().map_or("", |server| server.as_str());
        write!(formatter, "{scheme}://{server}{:.200}", self.uri.path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_resolve_and_keep_credentials_within_the_origin() {
        let url = Url::parse(b"https://me:p%40ss@a.test/dir/file?key=1").unwrap();
        assert_eq!(url.authorization.as_ref().unwrap(), "Basic bWU6cEBzcw==");
        assert_eq!(url.to_string(), "https://a.test/dir/file");
        for (location, expected, keeps_credentials) in [
            ("other", "https://a.test/dir/other", true),
            ("/é b?at=http://x", "https://a.test/%C3%A9%20b?at=http://x", true),
            ("?page=2", "https://a.test/dir/file?page=2", true),
            ("//b.test/x#part", "https://b.test/x", false),
            ("https://a.test:444/x", "https://a.test:444/x", false),
            ("http://[fd00::1]/x", "http://[fd00::1]/x", false),
        ] {
            let next = url.follow(location.as_bytes()).unwrap();
            assert_eq!(next.uri.to_string(), expected);
            assert_eq!(next.authorization.is_some(), keeps_credentials, "{location}");
        }
    }

    #[test]
    fn only_well_formed_http_urls_parse() {
        for text in
            ["", "a.test/x", "file:///x", "archive://x", "http://", "http://me:pa/ss@a.test"]
        {
            assert!(Url::parse(text.as_bytes()).is_none(), "{text}");
        }
    }
}
