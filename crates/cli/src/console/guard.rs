//! Keeps other web pages, and other users of the machine, out of the console.

use anyhow::anyhow;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{
    Method,
    header::{HOST, ORIGIN},
    request::Parts,
    uri::Authority,
};
use ring::{digest, rand};

pub struct Guard {
    /// It is in the path, because a browser would send a cookie to every port of 127.0.0.1.
    secret: String,
}

impl Guard {
    pub fn new() -> anyhow::Result<Self> {
        let random = rand::generate::<[u8; 18]>(&rand::SystemRandom::new());
        let random = random.map_err(|_| anyhow!("the system gave no random bytes"))?;
        Ok(Self { secret: BASE64_URL_SAFE_NO_PAD.encode(random.expose()) })
    }

    /// The path that all others start with.
    pub fn base(&self) -> String {
        format!("/{}/", self.secret)
    }

    /// The path after the base, or why the request is refused.
    pub fn check<'a>(&self, request: &'a Parts) -> Result<&'a str, &'static str> {
        let header = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
        // Another site's name can be made to resolve to 127.0.0.1. Any port will do, for `ssh -L`.
        let host = header(HOST).and_then(|host| host.parse::<Authority>().ok());
        let host = host
            .filter(|it| ["127.0.0.1", "localhost", "[::1]"].contains(&it.host()))
            .ok_or("The console answers only at 127.0.0.1 and localhost.")?;
        let is_own = |origin: &str| origin.strip_prefix("http://") == Some(host.as_str());
        if !header(ORIGIN).map_or(request.method == Method::GET, is_own) {
            return Err("The console takes changes only from its own pages.");
        }
        let path = request.uri.path().trim_start_matches('/');
        let (secret, rest) = path.split_once('/').unwrap_or((path, ""));
        // Comparing hashes takes a time that tells nothing about the secret.
        let hash = |text: &str| digest::digest(&digest::SHA256, text.as_bytes());
        if hash(secret).as_ref() != hash(&self.secret).as_ref() {
            return Err(
                "Open the URL that `kubectl fissile console` printed. Each run has a new one.",
            );
        }
        Ok(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_needs_the_secret_a_loopback_name_and_no_other_origin() {
        let guard = Guard { secret: "s".into() };
        let own = "127.0.0.1:80";
        for (method, host, origin, path, expected) in [
            ("GET", own, None, "/s/a/b?c", Some("a/b")),
            ("GET", "localhost:9", None, "/s", Some("")),
            ("POST", own, Some("http://127.0.0.1:80"), "/s/a", Some("a")),
            ("GET", own, None, "/", None),
            ("GET", own, None, "/ss/a", None),
            ("GET", "rebound.example:80", None, "/s/", None),
            ("GET", "127.0.0.1.example", None, "/s/", None),
            ("GET", own, Some("https://other.example"), "/s/", None),
            ("POST", own, Some("http://127.0.0.1:81"), "/s/a", None),
            ("POST", own, Some("null"), "/s/a", None),
            ("POST", own, None, "/s/a", None),
        ] {
            let request = http::Request::builder().method(method).uri(path).header(HOST, host);
            let request = origin.into_iter().fold(request, |it, value| it.header(ORIGIN, value));
            let (request, ()) = request.body(()).unwrap().into_parts();
            assert_eq!(guard.check(&request).ok(), expected, "{request:?}");
        }
    }
}
