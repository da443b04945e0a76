//! The names and limits of asynchronous calls and of the tenant API, which several programs share.

/// The largest body of an asynchronous call or an event.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// The depth of the last call in a chain of calls and events.
pub const MAX_DEPTH: u32 = 16;

pub const INVOKE_MODE: &str = "x-fission-invoke-mode";
pub const DEDUP_KEY: &str = "x-fission-dedup-key";
pub const DELAY: &str = "x-fissile-delay";
pub const INVOCATION_ID: &str = "x-fission-invocation-id";
pub const INVOCATION_ATTEMPT: &str = "x-fission-invocation-attempt";
pub const INVOCATION_DEPTH: &str = "x-fission-invocation-depth";

/// The name of the tenant API's Service.
pub const TENANT_API: &str = "tenant-api";
pub const AUDIENCE: &str = "fissile-tenant-api";
/// Not `Authorization`, which the API server's proxy removes, and which a function may need.
pub const TOKEN: &str = "x-fissile-token";
/// The service account that may do everything in the tenant API.
pub const CLIENT_ACCOUNT: &str = "fissile-client";
/// The service account that may only read there.
pub const VIEWER_ACCOUNT: &str = "fissile-viewer";
/// On those two accounts. It tells the plugin where the tenant API is.
pub const INSTALL_NAMESPACE_ANNOTATION: &str = "fissile.io/install-namespace";
