use std::fmt::Display;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use fetcher_api::Verifier;
use http::uri::Authority;

use crate::storage::{self, Storage};
use crate::tenant_api::TenantApi;

const API_HOST_ENV: &str = "KUBERNETES_SERVICE_HOST";
const API_PORT_ENV: &str = "KUBERNETES_SERVICE_PORT";
const LISTEN_ENV: &str = "FISSILE_LISTEN_ADDRESS";

#[derive(Debug, thiserror::Error)]
#[error("{name}: {cause}")]
pub struct BadSetting {
    name: &'static str,
    cause: String,
}

fn bad(name: &'static str, cause: impl Display) -> BadSetting {
    BadSetting { name, cause: cause.to_string() }
}

pub struct Settings {
    pub(crate) verifier: Verifier,
    pub(crate) pod_uid: String,
    /// By default the protocol's port, on every address.
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) access: Access,
    pub(crate) tenant_api: Option<TenantApi>,
    /// Those that may be reached over plain HTTP, with commas between.
    pub(crate) insecure_registries: String,
    pub(crate) runtime: SocketAddr,
    /// Holds the kernel's lists of the pod's connections, `tcp` and `tcp6`.
    pub(crate) sockets_dir: PathBuf,

    pub(crate) code_dir: PathBuf,
    pub(crate) secrets_dir: PathBuf,
    pub(crate) configs_dir: PathBuf,
}

/// How to reach the API server and storagesvc.
pub(crate) struct Access {
    pub(crate) api_server: Authority,
    pub(crate) account_dir: PathBuf,
    pub(crate) storage: Option<Storage>,
}

struct Variables<F>(F);

fn environment() -> Variables<impl Fn(&str) -> Option<String>> {
    Variables(|name: &str| std::env::var(name).ok())
}

impl<F: Fn(&str) -> Option<String>> Variables<F> {
    fn optional<T: FromStr<Err: Display>>(
        &self,
        name: &'static str,
    ) -> Result<Option<T>, BadSetting> {
        let text = self.0(name).filter(|text| !text.trim().is_empty());
        text.map(|text| text.trim().parse().map_err(|error| bad(name, error))).transpose()
    }

    fn required<T: FromStr<Err: Display>>(&self, name: &'static str) -> Result<T, BadSetting> {
        self.optional(name)?.ok_or_else(|| bad(name, "is not set"))
    }

    fn access(&self) -> Result<Access, BadSetting> {
        let (host, port): (String, u16) =
            (self.required(API_HOST_ENV)?, self.required(API_PORT_ENV)?);
        let api_server = match host.parse::<Ipv6Addr>() {
            Ok(address) => format!("[{address}]:{port}"),
            Err(_) => format!("{host}:{port}"),
        };
        let account_dir = PathBuf::from(fetcher_api::SERVICE_ACCOUNT_DIR);
        let storage = |server| Storage { server, token_file: storage::token_file(&account_dir) };
        Ok(Access {
            api_server: api_server.parse().map_err(|error| bad(API_HOST_ENV, error))?,
            storage: self.optional(fetcher_api::STORAGE_ENV)?.map(storage),
            account_dir,
        })
    }

    fn settings(&self) -> Result<Settings, BadSetting> {
        Ok(Settings {
            verifier: Verifier::new(&self.required::<String>(fetcher_api::PUBLIC_KEY_ENV)?)
                .map_err(|error| bad(fetcher_api::PUBLIC_KEY_ENV, error))?,
            pod_uid: self.required(fetcher_api::POD_UID_ENV)?,
            listen: self.optional(LISTEN_ENV)?,
            access: self.access()?,
            tenant_api: self.optional(fetcher_api::TENANT_API_ENV)?.map(|server| TenantApi {
                server,
                token_file: [fetcher_api::SERVICE_ACCOUNT_DIR, fetcher_api::TENANT_API_TOKEN_FILE]
                    .iter()
                    .collect(),
            }),
            insecure_registries: self
                .optional(fetcher_api::INSECURE_REGISTRIES_ENV)?
                .unwrap_or_default(),
            runtime: (Ipv4Addr::LOCALHOST, fetcher_api::RUNTIME_PORT).into(),
            sockets_dir: "/proc/net".into(),
            code_dir: fetcher_api::CODE_DIR.into(),
            secrets_dir: fetcher_api::SECRETS_DIR.into(),
            configs_dir: fetcher_api::CONFIGS_DIR.into(),
        })
    }
}

impl Access {
    pub(crate) fn from_env() -> Result<Self, BadSetting> {
        environment().access()
    }
}

impl Settings {
    pub fn from_env() -> Result<Self, BadSetting> {
        environment().settings()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings_with(changed: &str, value: &str) -> Result<Settings, BadSetting> {
        Variables(|name: &str| match name {
            _ if name == changed => Some(value.into()),
            fetcher_api::PUBLIC_KEY_ENV => Some(crate::testing::signer().public_key()),
            fetcher_api::POD_UID_ENV => Some("pod".into()),
            API_HOST_ENV => Some("api.test".into()),
            API_PORT_ENV => Some("443".into()),
            _ => None,
        })
        .settings()
    }

    #[test]
    fn an_ipv6_api_server_gets_brackets() {
        assert_eq!(
            settings_with(API_HOST_ENV, "fd00::1").unwrap().access.api_server,
            "[fd00::1]:443"
        );
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (name, value) in [
            (fetcher_api::PUBLIC_KEY_ENV, "short"),
            (fetcher_api::POD_UID_ENV, " "),
            (API_HOST_ENV, "a b"),
            (API_PORT_ENV, "70000"),
            (LISTEN_ENV, "here"),
        ] {
            assert_eq!(settings_with(name, value).err().unwrap().name, name);
        }
    }
}
