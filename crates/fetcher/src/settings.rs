use std::fmt::Display;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use http::uri::Authority;
use loading::Verifier;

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
    pub(crate) api_server: Authority,
    pub(crate) runtime: SocketAddr,
    /// Holds the kernel's lists of the pod's connections, `tcp` and `tcp6`.
    pub(crate) sockets_dir: PathBuf,
    pub(crate) account_dir: PathBuf,
    pub(crate) code_dir: PathBuf,
    pub(crate) secrets_dir: PathBuf,
    pub(crate) configs_dir: PathBuf,
}

impl Settings {
    pub fn from_env() -> Result<Self, BadSetting> {
        Self::from_lookup(|name| std::env::var(name).ok())
    }

    fn from_lookup(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, BadSetting> {
        let optional =
            |name| lookup(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let required = |name| optional(name).ok_or_else(|| bad(name, "is not set"));

        let verifier = Verifier::new(&required(loading::PUBLIC_KEY_ENV)?)
            .map_err(|error| bad(loading::PUBLIC_KEY_ENV, error))?;
        let pod_uid = required(loading::POD_UID_ENV)?;
        let host = required(API_HOST_ENV)?;
        let port: u16 =
            required(API_PORT_ENV)?.parse().map_err(|error| bad(API_PORT_ENV, error))?;
        let api_server = match host.parse::<Ipv6Addr>() {
            Ok(address) => format!("[{address}]:{port}"),
            Err(_) => format!("{host}:{port}"),
        };
        let listen = optional(LISTEN_ENV).map(|text| text.parse()).transpose();
        Ok(Self {
            verifier,
            pod_uid,
            listen: listen.map_err(|error| bad(LISTEN_ENV, error))?,
            api_server: api_server.parse().map_err(|error| bad(API_HOST_ENV, error))?,
            runtime: (Ipv4Addr::LOCALHOST, loading::RUNTIME_PORT).into(),
            sockets_dir: "/proc/net".into(),
            account_dir: loading::SERVICE_ACCOUNT_DIR.into(),
            code_dir: loading::CODE_DIR.into(),
            secrets_dir: loading::SECRETS_DIR.into(),
            configs_dir: loading::CONFIGS_DIR.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings_with(changed: &str, value: &str) -> Result<Settings, BadSetting> {
        Settings::from_lookup(|name| match name {
            _ if name == changed => Some(value.into()),
            loading::PUBLIC_KEY_ENV => Some(crate::testing::signer().public_key()),
            loading::POD_UID_ENV => Some("pod".into()),
            API_HOST_ENV => Some("api.test".into()),
            API_PORT_ENV => Some("443".into()),
            _ => None,
        })
    }

    #[test]
    fn an_ipv6_api_server_gets_brackets() {
        assert_eq!(settings_with(API_HOST_ENV, "fd00::1").unwrap().api_server, "[fd00::1]:443");
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (name, value) in [
            (loading::PUBLIC_KEY_ENV, "short"),
            (loading::POD_UID_ENV, " "),
            (API_HOST_ENV, "a b"),
            (API_PORT_ENV, "70000"),
            (LISTEN_ENV, "here"),
        ] {
            assert_eq!(settings_with(name, value).err().unwrap().name, name);
        }
    }
}
