//! Label names. Those inherited from Fission must stay, because its CLI selects pods by them.

pub const ENVIRONMENT_NAME: &str = "environmentName";
pub const ENVIRONMENT_NAMESPACE: &str = "environmentNamespace";
pub const ENVIRONMENT_UID: &str = "environmentUid";

pub const FUNCTION_NAME: &str = "functionName";
pub const FUNCTION_NAMESPACE: &str = "functionNamespace";
pub const FUNCTION_UID: &str = "functionUid";
pub const FUNCTION_GENERATION: &str = "fission.io/function-generation";

/// On the pods and the Package of a FunctionVersion: the version's name.
pub const FUNCTION_VERSION: &str = "fission.io/function-version";
/// On a FunctionVersion.
pub const VERSION_FUNCTION_NAME: &str = "fission.io/function-name";
/// On a FunctionVersion.
pub const VERSION_FUNCTION_UID: &str = "fission.io/function-uid";
/// `true` on the pods that `provisionedConcurrency` keeps.
pub const PROVISIONED: &str = "fission.io/provisioned";

/// Its value is [`ExecutorType::as_str`](crate::ExecutorType::as_str).
pub const EXECUTOR_TYPE: &str = "executorType";
/// `true` while a pod is in its warm pool, `false` once a function has claimed it.
pub const MANAGED: &str = "managed";
/// `true` while a pod may be sent calls.
pub const SERVED: &str = "fission.io/served";

/// On every object that Fissile creates, with the value [`MANAGED_BY_FISSILE`].
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MANAGED_BY_FISSILE: &str = "fissile";
/// Tells one install's objects from another's.
pub const INSTANCE: &str = "app.kubernetes.io/instance";
