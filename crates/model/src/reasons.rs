//! The reasons of conditions.

/// For any kind: the spec cannot be parsed, or breaks a rule.
pub const INVALID_SPEC: &str = "InvalidSpec";
/// For any kind: the spec asks for something that Fissile does not do.
pub const NOT_SUPPORTED: &str = "NotSupported";

/// For any kind that a suspension stops.
pub const TENANT_SUSPENDED: &str = "TenantSuspended";

pub const AVAILABLE: &str = "Available";
pub const ENVIRONMENT_NOT_FOUND: &str = "EnvironmentNotFound";
pub const PACKAGE_NOT_FOUND: &str = "PackageNotFound";
pub const PACKAGE_NOT_READY: &str = "PackageNotReady";
pub const PACKAGE_READY: &str = "PackageReady";
pub const PACKAGE_BUILD_FAILED: &str = "PackageBuildFailed";

/// For `Ready`: no node can take a pod.
pub const UNSCHEDULABLE: &str = "Unschedulable";
/// For `Ready`: the kubelet cannot pull an image of the pod.
pub const IMAGE_PULL_FAILED: &str = "ImagePullFailed";
/// For `Ready`: the pod ended or could not be reached before it had loaded the function.
pub const POD_FAILED: &str = "PodFailed";
/// For `Ready`: a container of the pod does not stay up.
pub const CONTAINER_FAILED: &str = "ContainerFailed";
/// For `Ready`: the tenant is at its limit `pods`.
pub const POD_LIMIT_REACHED: &str = "PodLimitReached";
/// For `Ready`: a start has waited too long for the tenant's limit `startsPerSecond`.
pub const START_RATE_REACHED: &str = "StartRateReached";

/// For `PodReplaced`: the pod stopped answering.
pub const UNRESPONSIVE: &str = "Unresponsive";
/// For `PodReplaced`: the function's process ended.
pub const EXITED: &str = "Exited";
/// For `PodReplaced`: the kubelet or a drain evicted the pod.
pub const EVICTED: &str = "Evicted";

pub const NO_BUILD_REQUIRED: &str = "NoBuildRequired";
pub const BUILD_PENDING: &str = "BuildPending";
pub const BUILD_RUNNING: &str = "BuildRunning";
pub const BUILD_SUCCEEDED: &str = "BuildSucceeded";
pub const BUILD_FAILED: &str = "BuildFailed";

pub const ROUTE_ADMITTED: &str = "RouteAdmitted";
pub const FUNCTION_NOT_FOUND: &str = "FunctionNotFound";
pub const ROUTE_CONFLICT: &str = "RouteConflict";
pub const INVALID_ROUTE_TEMPLATE: &str = "InvalidRouteTemplate";
pub const INVALID_CORS_CONFIG: &str = "InvalidCorsConfig";
pub const INVALID_INGRESS_CONFIG: &str = "InvalidIngressConfig";

/// For an HTTPTrigger: the RoutePolicy that it names does not exist.
pub const POLICY_NOT_FOUND: &str = "PolicyNotFound";
/// For an HTTPTrigger: its RoutePolicy cannot be used.
pub const POLICY_INVALID: &str = "PolicyInvalid";
/// For a RoutePolicy: routers may not fetch the keys of its issuer.
pub const ISSUER_NOT_ALLOWED: &str = "IssuerNotAllowed";
/// For a RoutePolicy: the router has no keys of its issuer.
pub const ISSUER_UNAVAILABLE: &str = "IssuerUnavailable";

pub const CRON_REGISTERED: &str = "CronRegistered";
pub const TICKS_SKIPPED: &str = "TicksSkipped";
pub const INVALID_CRON: &str = "InvalidCron";

pub const SUBSCRIBED: &str = "Subscribed";
pub const WATCH_START_FAILED: &str = "WatchStartFailed";
/// For a trigger that needs `eventing`: the install has none.
pub const EVENTING_DISABLED: &str = "EventingDisabled";
/// For a trigger that needs `eventing`: the store is down, or its disk is full.
pub const STORE_UNAVAILABLE: &str = "StoreUnavailable";
/// For a trigger that needs `eventing`: the tenant is at `queuedEvents` or `queuedEventBytes`.
pub const QUEUE_FULL: &str = "QueueFull";
/// For a trigger that needs `eventing`: the tenant has too many older ones of its kind.
pub const TRIGGER_LIMIT_REACHED: &str = "TriggerLimitReached";

/// For a broker's trigger: its connector has not connected yet.
pub const STARTING: &str = "Starting";
/// For a broker's trigger: the executor gets no answer from its connector.
pub const CONNECTOR_UNREACHABLE: &str = "ConnectorUnreachable";
/// For a trigger of the kind `fission`: the operator has not given this tenant the install's Kafka.
pub const BROKER_NOT_GRANTED: &str = "BrokerNotGranted";
pub const BROKER_UNREACHABLE: &str = "BrokerUnreachable";
pub const LOGIN_REFUSED: &str = "LoginRefused";
pub const TOPIC_NOT_FOUND: &str = "TopicNotFound";
/// For a broker's trigger: the broker answered with an error that has no reason of its own.
pub const BROKER_REFUSED: &str = "BrokerRefused";
/// For a broker's trigger: a key is in neither its `metadata` nor its Secret.
pub const MISSING_KEY: &str = "MissingKey";
/// For a broker's trigger: a key there has a value that cannot be used.
pub const INVALID_KEY: &str = "InvalidKey";
/// For a broker's trigger: a message has reached no function for a while.
pub const CALLS_REFUSED: &str = "CallsRefused";

/// For `RolledOut`: a pod is loading the current code, or old pods still serve.
pub const PROGRESSING: &str = "Progressing";
/// For `RolledOut`: the current code cannot serve.
pub const BLOCKED: &str = "Blocked";
/// For `RolledOut`: no pod will try the current code before the function is called.
pub const NOT_LOADED: &str = "NotLoaded";
/// For an alias or a canary: a version that it names does not exist.
pub const VERSION_NOT_FOUND: &str = "VersionNotFound";
