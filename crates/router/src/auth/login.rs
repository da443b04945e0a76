//! Fission's login: one user, and HS256 tokens.

use anyhow::Context;
use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use clap::{ArgAction, Args};
use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use ring::hmac;
use serde_json::{Value, json};

use invoker::Failure;

const MAX_LOGIN_BYTES: usize = 4096;
/// The clock of the router that checks a token may be behind that of the router that issued it.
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
    encoding_key: EncodingKey,
    decoding_key: DecodingKey,
    validation: Validation,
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
        let encoding_key =
            EncodingKey::from_secret(key.as_bytes()).context("JWT_SIGNING_KEY is empty")?;
        let decoding_key =
            DecodingKey::from_secret(key.as_bytes()).context("JWT_SIGNING_KEY is empty")?;
        // `jsonwebtoken` applies the same leeway to `nbf` and `exp`, so `admits` checks both
        // instead.
        let mut validation = Validation::new(Algorithm::HS256);
        (validation.validate_exp, validation.validate_aud) = (false, false);
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
        let credentials = hmac::sign(&key, json!([username, password]).to_string().as_bytes());
        Ok(Some(Login { settings: self, encoding_key, decoding_key, validation, key, credentials }))
    }
}

impl Login {
    pub fn path(&self) -> &str {
        &self.settings.auth_path
    }

    pub async fn log_in(&self, body: Body) -> Result<Response, Failure> {
        let body = crate::body::read(body, MAX_LOGIN_BYTES, |_| Ok(())).await?;
        let given: Value = serde_json::from_slice(&body).or(Err(Failure::BadRequest))?;
        let given = json!([given["username"], given["password"]]).to_string();
        hmac::verify(&self.key, given.as_bytes(), self.credentials.as_ref())
            .or(Err(Failure::Unauthorized))?;
        let token = self.issue(Timestamp::now()).or(Err(Failure::Panic))?;
        let answer = json!({"accesstoken": token, "tokentype": "Bearer"});
        Ok((StatusCode::CREATED, Json(answer)).into_response())
    }

    pub fn admits(&self, headers: &HeaderMap, now: Timestamp) -> bool {
        self.current_claims(headers, now).is_some()
    }

    /// The claims of a token that is signed with the login's key, and valid now.
    pub fn current_claims(&self, headers: &HeaderMap, now: Timestamp) -> Option<Value> {
        let now = now.as_second() as f64;
        self.claims(headers).filter(|claims| {
            claims["exp"].as_f64().is_some_and(|expiry| now < expiry)
                && claims["nbf"].as_f64().is_none_or(|start| start <= now + CLOCK_SKEW_SECONDS)
        })
    }

    fn issue(&self, now: Timestamp) -> jsonwebtoken::errors::Result<String> {
        let now = now.as_second();
        let expiry = now + i64::from(self.settings.jwt_expiry_seconds);
        let claims = json!({"exp": expiry, "nbf": now, "iss": self.settings.jwt_issuer});
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.encoding_key)
    }

    fn claims(&self, headers: &HeaderMap) -> Option<Value> {
        let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let token = scheme.eq_ignore_ascii_case("bearer").then_some(token)?;
        Some(jsonwebtoken::decode(token, &self.decoding_key, &self.validation).ok()?.claims)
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
    fn a_token_is_valid_only_with_its_key_and_within_its_lifetime() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let admits = |key, token: &str, second| {
            let header = (AUTHORIZATION, format!("Bearer {token}").try_into().unwrap());
            login(key).admits(&HeaderMap::from_iter([header]), at(second))
        };
        let token = login("a").issue(at(1000)).unwrap();
        assert_eq!(
            [900, 1000, 1119, 1120].map(|s| admits("a", &token, s)),
            [false, true, true, false]
        );
        assert!(!admits("b", &token, 1000));
        assert!(!admits("a", &token[..=token.rfind('.').unwrap()], 1000));
    }

    #[test]
    fn a_token_of_the_last_release_passes_and_an_unsigned_one_does_not() {
        let admits = |token: &str| {
            let header = (AUTHORIZATION, format!("bearer {token}").try_into().unwrap());
            login("a")
                .admits(&HeaderMap::from_iter([header]), Timestamp::from_second(1000).unwrap())
        };
        let claims = "eyJleHAiOjExMjAsImlzcyI6ImZpc3Npb24iLCJuYmYiOjEwMDB9";
        let signature = "lXensbHUYdM-Z8e7-E4BgHTIAQIqjraSgxgSKLQyNWg";
        assert!(admits(&format!("eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.{claims}.{signature}")));
        assert!(!admits(&format!("eyJhbGciOiJub25lIn0.{claims}.")));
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
