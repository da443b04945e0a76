//! Fission's login: one user, and HS256 tokens.

use anyhow::Context;
use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use clap::{ArgAction, Args};
use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use jiff::Timestamp;
use ring::hmac;
use serde_json::{Value, json};

use crate::wire::Failure;

const MAX_LOGIN_BYTES: usize = 4096;
/// The router that checks a token may be behind the one that made it.
const CLOCK_SKEW_SECONDS: f64 = 5.0;

#[derive(Args)]
pub struct LoginSettings {
    /// Whether calls on the public port need a token.
    #[arg(long, env = "FISSILE_AUTH", action = ArgAction::Set, default_value_t = false)]
    auth: bool,
    /// Where callers log in.
    #[arg(long, env = "FISSILE_AUTH_PATH", default_value = "/auth/login")]
    auth_path: String,
    #[arg(long, env = "AUTH_USERNAME")]
    auth_username: Option<String>,
    #[arg(long, env = "AUTH_PASSWORD", hide_env_values = true)]
    auth_password: Option<String>,
    #[arg(long, env = "JWT_SIGNING_KEY", hide_env_values = true)]
    jwt_signing_key: Option<String>,
    /// How long a token lasts.
    #[arg(long, env = "FISSILE_JWT_EXPIRY_SECONDS", default_value_t = 120)]
    jwt_expiry_seconds: u32,
    #[arg(long, env = "FISSILE_JWT_ISSUER", default_value = "fission")]
    jwt_issuer: String,
}

pub struct Login {
    settings: LoginSettings,
    key: hmac::Key,
    /// A MAC of the name and password, which can be compared in constant time.
    credentials: hmac::Tag,
}

impl LoginSettings {
    pub fn build(self) -> anyhow::Result<Option<Login>> {
        if !self.auth {
            return Ok(None);
        }
        let key = self.jwt_signing_key.as_ref().context("FISSILE_AUTH needs JWT_SIGNING_KEY")?;
        let username = self.auth_username.as_ref().context("FISSILE_AUTH needs AUTH_USERNAME")?;
        let password = self.auth_password.as_ref().context("FISSILE_AUTH needs AUTH_PASSWORD")?;
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
        let credentials = hmac::sign(&key, json!([username, password]).to_string().as_bytes());
        Ok(Some(Login { settings: self, key, credentials }))
    }
}

impl Login {
    pub fn path(&self) -> &str {
        &self.settings.auth_path
    }

    pub async fn log_in(&self, body: Body) -> Result<Response, Failure> {
        let body = super::read_body(body, MAX_LOGIN_BYTES, |_| Ok(())).await?;
        let given: Value = serde_json::from_slice(&body).or(Err(Failure::BadRequest))?;
        let given = json!([given["username"], given["password"]]).to_string();
        hmac::verify(&self.key, given.as_bytes(), self.credentials.as_ref())
            .or(Err(Failure::Unauthorized))?;
        let answer = json!({"accesstoken": self.issue(Timestamp::now()), "tokentype": "Bearer"});
        Ok((StatusCode::CREATED, Json(answer)).into_response())
    }

    pub fn admits(&self, headers: &HeaderMap, now: Timestamp) -> bool {
        let now = now.as_second() as f64;
        self.claims(headers).is_some_and(|claims| {
            claims["exp"].as_f64().is_some_and(|expiry| now < expiry)
                && claims["nbf"].as_f64().is_none_or(|start| start <= now + CLOCK_SKEW_SECONDS)
        })
    }

    fn issue(&self, now: Timestamp) -> String {
        let now = now.as_second();
        let expiry = now + i64::from(self.settings.jwt_expiry_seconds);
        let claims = json!({"exp": expiry, "nbf": now, "iss": self.settings.jwt_issuer});
        let parts = [json!({"alg": "HS256", "typ": "JWT"}), claims];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        format!("{signed}.{}", BASE64.encode(hmac::sign(&self.key, signed.as_bytes())))
    }

    /// The token's own `alg` is never read: it is HS256 or it fails.
    fn claims(&self, headers: &HeaderMap) -> Option<Value> {
        let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let (signed, signature) =
            scheme.eq_ignore_ascii_case("bearer").then_some(token)?.rsplit_once('.')?;
        hmac::verify(&self.key, signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        serde_json::from_slice(&BASE64.decode(signed.split_once('.')?.1).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(key: &str) -> Login {
        let settings = LoginSettings {
            auth: true,
            auth_path: "/auth/login".into(),
            auth_username: Some("admin".into()),
            auth_password: Some("secret".into()),
            jwt_signing_key: Some(key.into()),
            jwt_expiry_seconds: 120,
            jwt_issuer: "fission".into(),
        };
        settings.build().unwrap().unwrap()
    }

    #[test]
    fn a_token_holds_only_under_its_key_and_in_its_time() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let admits = |key, token: &str, second| {
            let header = (AUTHORIZATION, format!("Bearer {token}").try_into().unwrap());
            login(key).admits(&HeaderMap::from_iter([header]), at(second))
        };
        let token = login("a").issue(at(1000));
        assert_eq!(
            [900, 1000, 1119, 1120].map(|s| admits("a", &token, s)),
            [false, true, true, false]
        );
        assert!(!admits("b", &token, 1000));
        assert!(!admits("a", &token[..=token.rfind('.').unwrap()], 1000));
    }

    #[tokio::test]
    async fn only_the_right_password_logs_in() {
        for (body, status) in [
            (r#"{"username": "admin", "password": "secret"}"#, 201),
            (r#"{"username": "admin", "password": "other"}"#, 401),
            ("[]", 401),
            ("{", 400),
        ] {
            let outcome = login("a").log_in(body.into()).await;
            assert_eq!(outcome.map_or_else(Failure::status, |answer| answer.status()), status);
        }
    }
}
