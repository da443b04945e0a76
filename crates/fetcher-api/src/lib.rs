//! The protocol by which the executor tells a pod's fetcher to load a function.
//!
//! ```text
//! executor ---- signed Load ----> fetcher (:8000) ---- specialize ----> runtime (:8888)
//!          <-- 200 or Failure --
//! ```
//!
//! The executor posts a [`Load`] as JSON to [`ROUTE`] on [`PORT`], with a [`Signer`]'s signature in
//! [`SIGNATURE_HEADER`]. The fetcher answers 200 once the runtime has the function, or else a
//! [`Failure`] as JSON. Tenants' pods hold only the public key, so no pod can send a load to
//! another. [`build`] has the protocol between buildermgr and the fetcher.

pub mod build;
mod failure;
mod load;
mod signature;

pub use failure::{Failure, Reason};
pub use load::{ConfigId, FunctionId, InlineArchive, Load, PackageId};
pub use signature::{KeyError, Refusal, Signer, Verifier};

/// The fetcher's port.
pub const PORT: u16 = 8000;
/// The port of the environment's server.
pub const RUNTIME_PORT: u16 = 8888;

pub const ROUTE: &str = "/load";
pub const HEALTH_ROUTE: &str = "/healthz";
/// Answers 200 once a function has been loaded.
pub const READY_ROUTE: &str = "/ready";
/// Answers once the runtime has no open connections. It is the pod's preStop hook.
pub const DRAIN_ROUTE: &str = "/drain";
pub const SIGNATURE_HEADER: &str = "x-fissile-signature";

/// On the response to a load: how many microseconds were spent fetching files.
pub const FETCH_TIME_HEADER: &str = "x-fissile-fetch-micros";
/// The fetcher's environment variable that holds [`Signer::public_key`].
pub const PUBLIC_KEY_ENV: &str = "FISSILE_PUBLIC_KEY";
/// The fetcher's environment variable that holds its pod's UID.
pub const POD_UID_ENV: &str = "FISSILE_POD_UID";

/// Where both containers mount the volume for code.
pub const CODE_DIR: &str = "/userfunc";
/// Where both containers mount the volume for Secrets.
pub const SECRETS_DIR: &str = "/secrets";
/// Where both containers mount the volume for ConfigMaps.
pub const CONFIGS_DIR: &str = "/configs";
/// Where `token` and `ca.crt` are mounted, in the fetcher's container only.
pub const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The file in [`SERVICE_ACCOUNT_DIR`] that holds a token for [`STORAGE_AUDIENCE`].
pub const STORAGE_TOKEN_FILE: &str = "storage-token";
pub const STORAGE_AUDIENCE: &str = "storagesvc";
/// The fetcher's environment variable that holds the host of the install's storagesvc.
pub const STORAGE_ENV: &str = "FISSILE_STORAGE_HOST";
/// The registries that may be reached over plain HTTP, with commas between.
pub const INSECURE_REGISTRIES_ENV: &str = "FISSILE_INSECURE_REGISTRIES";
/// The service account of function pods, whose pull secrets apply to every image.
pub const ACCOUNT: &str = "fission-fetcher";

/// The loopback port on which the fetcher forwards a function's requests to the tenant API.
pub const TENANT_API_PORT: u16 = 8891;
/// The runtime's environment variable that holds the URL of that port.
pub const URL_ENV: &str = "FISSILE_URL";
/// The fetcher's environment variable that holds the host of the install's tenant API.
pub const TENANT_API_ENV: &str = "FISSILE_TENANT_API_HOST";
/// The file in [`SERVICE_ACCOUNT_DIR`] that holds a token for the tenant API.
pub const TENANT_API_TOKEN_FILE: &str = "tenant-api-token";

/// Encodes in lower-case hex, the form used for checksums and signatures.
pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
