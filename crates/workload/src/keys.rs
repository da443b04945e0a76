//! Labels and annotations of Fissile's own.

/// Label: the subscriber that owns this object.
pub const PART: &str = "fissile.io/part";
/// Label: the template that a pool pod was made from.
pub const TEMPLATE: &str = "fissile.io/template";

/// Label: the name of a connector's trigger, cut to 63 characters.
pub const TRIGGER: &str = "fissile.io/trigger";
/// Label: the UID of a connector's trigger.
pub const TRIGGER_UID: &str = "fissile.io/trigger-uid";
/// Annotation: the install that created this object. It identifies the object even if its labels
/// are removed.
pub const INSTALL: &str = "fissile.io/install";
/// Annotation: a digest of the object as Fissile wrote it.
pub const WRITTEN: &str = "fissile.io/written";
/// Annotation: the generation that Fissile's last write produced.
pub const GENERATION: &str = "fissile.io/generation";
/// Annotation: the UID of the resource that this object was made for.
pub const OWNER_UID: &str = "fissile.io/made-for";
/// Annotation: the name of the Package that a pod builds.
pub const PACKAGE: &str = "fissile.io/package";
/// Annotation: the revision that a pod holds, or is to load.
pub const REVISION: &str = "fissile.io/revision";
/// Annotation: the runtime's restart count when it was loaded. Another restart loses the code.
pub const LOADED_AT_RESTART: &str = "fissile.io/loaded-at-restart";
/// Annotation, followed by a Function's UID: `<name>/<revision>` of a function in a shared pod.
pub const HOSTED_PREFIX: &str = "hosted.fissile.io/";
/// Annotation: when a pool was last used, roughly.
pub const USED_AT: &str = "fissile.io/used-at";
/// Annotation that a tenant sets on an Environment: how long its pool may be unused before it
/// sleeps.
pub const SLEEP_AFTER: &str = "fissile.io/sleep-after";
/// Annotation that a tenant sets on a Function: `always` or `never` load changed code before a call.
pub const VERIFY: &str = "fissile.io/verify";
/// Annotation that a tenant sets on a Function: the calls in flight that each replica should have.
pub const TARGET_CONCURRENCY: &str = "fissile.io/target-concurrency";
/// Annotation that a tenant sets on a Function: each new value asks for a version. The version gets
/// the same annotation.
pub const PUBLISH: &str = "fissile.io/publish";
/// Annotation that a tenant sets on a Function: `h2c` if its server speaks HTTP/2.
pub const PROTOCOL: &str = "fissile.io/protocol";
/// Annotation that a tenant sets on an HTTPTrigger: the name of its RoutePolicy.
pub const POLICY: &str = "fissile.io/policy";
/// Annotation that a tenant sets on a CanaryConfig: the fewest calls on which a step is judged.
pub const MIN_CALLS: &str = "fissile.io/min-calls";
/// Annotation on a Package: the generation that `kubectl fissile deploy` has written.
pub const DEPLOYED_GENERATION: &str = "fissile.io/deployed-generation";
/// Annotation: the digest of a FunctionVersion's code, as in a `LoadRecord`.
pub const CODE: &str = "fissile.io/code";
/// Annotation: `true` on a FunctionVersion whose code has failed to load.
pub const LOAD_FAILED: &str = "fissile.io/load-failed";
/// Annotation: lets the cluster autoscaler evict a pod that has an `emptyDir` and no ReplicaSet.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Annotation: the container that runs the function.
pub const MAIN_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
