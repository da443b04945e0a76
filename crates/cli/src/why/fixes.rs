//! The suggested fix for each reason.

use kube::ResourceExt;

use super::facts::Facts;

/// The chart's default. A tenant cannot read the install's own selector.
pub const TENANT_LABEL: &str = "fission.io/managed";

pub fn of(link: &str, reason: &str, facts: &Facts) -> String {
    let Facts { tenant, name, .. } = facts;
    let spec = facts.function.as_ref().and_then(|function| function.spec.as_ref().ok());
    let environment = spec.map_or("", |spec| &spec.environment.name);
    let package = facts.package.as_ref().map(ResourceExt::name_any).unwrap_or_default();
    let is_image =
        facts.package.iter().flat_map(|it| &it.spec).any(|it| it.deployment.oci.is_some());
    let operator = "ask the operator to";
    match reason {
        "SecretNotFound" if link == "trigger" => format!("create that Secret in namespace {tenant}, or correct the trigger's spec.secret"),
        "ImagePullFailed" | "ContainerFailed" | "PodFailed" | "PodRefused" | "ConnectorUnreachable" if link == "connector" => format!(
            "see what the connector's pod ran into, and if this lasts tell the operator: kubectl events -n {tenant} --types Warning"
        ),
        "Starting" => format!("wait a moment. If this lasts: kubectl get pods -n {tenant} -l fissile.io/part=connectors"),
        "BrokerUnreachable" => format!("check the broker's address and TLS keys, that it runs, and that pods in {tenant} may connect to it"),
        "LoginRefused" => "correct the login in the trigger's Secret or metadata. It then heals by itself.".to_owned(),
        "TopicNotFound" => "create it on the broker, or correct its name in the trigger".to_owned(),
        "MissingKey" | "InvalidKey" => "set that key in the trigger's spec.metadata, or in the Secret that spec.secret names".to_owned(),
        "BrokerRefused" => "correct the key that the broker objects to, or give the user the right that it names".to_owned(),
        "BrokerNotGranted" => format!("{operator} add {tenant} to the Helm value kafka.tenants, or use mqtkind keda with a broker of your own"),
        "CallsRefused" => "mend the function, or raise the limit that the detail names. No message is lost meanwhile.".to_owned(),
        "EventingDisabled" if link == "connector" => format!("give the trigger an errorTopic, or {operator} set the Helm value eventing.enabled=true"),
        "NamespaceNotFound" => "check the name after -n".to_owned(),
        "NotATenant" => {
            format!("{operator} run: kubectl label namespace {tenant} {TENANT_LABEL}=true")
        }
        "NotServed" | "NotSeen" | "TenantNotReady" => format!(
            "if this lasts, {operator} check that {tenant} is a tenant: kubectl fissile tenants -n {tenant}"
        ),
        "AccessDenied" | "Forbidden" => format!(
            "{operator} allow that request. With watchScope=namespace, `helm get notes` prints the \
             role bindings that a tenant needs. It then heals by itself."
        ),
        "TenantSuspended" => {
            format!("{operator} lift the suspension, in the ConfigMap fissile-tenants")
        }
        "PodLimitReached" => {
            format!("delete functions or shrink pools, or {operator} raise the limit `pods`")
        }
        "StartRateReached" => format!(
            "raise requestsPerPod so that fewer pods start, or {operator} raise the limit `startsPerSecond`"
        ),
        "RouteLimitReached" => {
            format!(
                "delete other triggers. For the limit `routes`, {operator} raise it; for the budget of regexes, use a plain {{name}} or a prefix."
            )
        }
        "QueueFull" => format!(
            "look for dead letters with `kubectl fissile dlq list -n {tenant}`, make the functions faster, or {operator} raise the limit"
        ),
        "EventingDisabled" => format!("{operator} set the Helm value eventing.enabled=true"),
        "StoreUnavailable" => format!("if this lasts, {operator} look at eventing's log"),
        "TriggerLimitReached" => "delete other triggers of this kind".to_owned(),
        "WatchStartFailed" => {
            format!("if this lasts, {operator} check eventing's rights in {tenant}")
        }
        "UnknownField" => "correct or remove the field. `kubectl explain KIND.spec` lists the fields, and a route is protected by a RoutePolicy.".to_owned(),
        "NoMethods" => "add the methods to the trigger's spec, as in `methods: [GET]`".to_owned(),
        "LiteralSegment" => "write a variable as {id}, and use spec.prefix for all paths below one".to_owned(),
        "LastRunFailed" => format!("mend the function, and try it without waiting for a tick: kubectl fissile invoke -n {tenant} {name}"),
        "NoTrigger" if !facts.dangling.is_empty() => format!("if that trigger is meant for this function, write {name} in its spec.functionref"),
        "NoTrigger" => format!(
            "if callers from outside should reach it: fission route create -n {tenant} --name {name} --function {name} --url /{name}"
        ),
        "RouteConflict" => {
            "change the trigger's host, path or methods, or delete the older one. An \
             operator sees which that is with `kubectl fissile why --url URL`, and can give this \
             tenant a host of its own."
                .to_owned()
        }
        "PathReserved" => "give the trigger another path".to_owned(),
        "PolicyNotFound" => format!("create that RoutePolicy, or correct the trigger's annotation fissile.io/policy: kubectl get routepolicies -n {tenant}"),
        "PolicyInvalid" | "PolicyLimitReached" => format!("correct what the detail names, which opens the route again: kubectl get routepolicies -n {tenant}"),
        "IssuerNotAllowed" => format!("{operator} add the issuer to the Helm value router.allowedIssuers, or put its keys into spec.jwt.jwks"),
        "IssuerUnavailable" => format!("check spec.jwt.issuer and that the issuer runs. If it does, {operator} check that routers can reach it."),
        "McpDisabled" => format!("{operator} set the Helm value mcp.enabled=true"),
        "ToolNameConflict" => "give one of the two Functions another spec.tool.toolName".to_owned(),
        "HostNotAllowed" => format!("use a host of this tenant's, or {operator} assign it one"),
        "FunctionNotFound" if link == "weights" => "create it again, or take it out of the trigger's functionweights".to_owned(),
        "Blocked" => format!("call it to try the code again, or return to code that loads: kubectl fissile rollback -n {tenant} {name}"),
        "FunctionCannotLoad" => format!("mend that function, or roll it back: kubectl fissile why -n {tenant} FUNCTION"),
        "FunctionNotFound" if facts.function.is_some() && link == "trigger" => format!("name an alias or a version that exists: kubectl fissile versions -n {tenant} {name}"),
        "VersionNotFound" | "DigestUnmatched" => format!("point the alias to a version that exists: kubectl fissile versions -n {tenant} {name}"),
        "PublishFailed" => format!("correct what the detail names. Versions count against the limit `storedBytes`, and a lower spec.versioning.retain frees room. Otherwise {operator} look at the executor's log."),
        "ProvisionedClamped" => format!("lower the target, delete functions or shrink pools, or {operator} raise the limit `pods`"),
        "ProvisionedDisabled" => "remove spec.provisionedConcurrency; a Deployment has MinScale for this".to_owned(),
        "TriggerNotFound" | "TriggerNotWeighted" => "correct the CanaryConfig's spec, or the trigger or alias that it names".to_owned(),
        "CanaryConflict" => "wait until the other canary has ended, or delete it".to_owned(),
        "FunctionNotFound" if name.is_empty() && link == "trigger" => format!("correct the trigger's spec.functionref, or create what it names: kubectl get functions -n {tenant}"),
        "FunctionNotFound" => {
            format!("create it, or check the name: kubectl get functions -n {tenant}")
        }
        "SecretNotFound" | "ConfigMapNotFound" | "PackageNotFound" | "EnvironmentNotFound" => {
            let kind = reason.trim_end_matches("NotFound");
            format!(
                "create that {kind} in namespace {tenant}, or have the Function name one that exists"
            )
        }
        "BuildFailed" => format!(
            "read the log, and mend the source: kubectl get packages.fission.io -n {tenant} {package} \
             -o jsonpath='{{.status.buildlog}}'"
        ),
        "BuildPending" | "BuildRunning" => {
            format!("kubectl wait -n {tenant} --for condition=Ready packages.fission.io/{package}")
        }
        "DownloadFailed" | "ChecksumMismatch" | "InvalidArchive" if is_image => {
            format!("correct spec.deployment.oci of Package {package}, or its pull secret, and then call the function")
        }
        "DownloadFailed" | "ChecksumMismatch" | "InvalidArchive" | "PackageNotReady" => {
            format!(
                "give Package {package} an archive that can be fetched, with the right checksum"
            )
        }
        "ImagePullFailed" if environment.is_empty() => {
            "correct the image, or add a pull secret".to_owned()
        }
        "ImagePullFailed" => {
            format!("correct the image or the imagepullsecret of Environment {environment}")
        }
        "QuotaExceeded" => {
            format!("free some room, or raise the quota: kubectl describe quota -n {tenant}")
        }
        "LoadFailed" => "mend the code or its entry point, or roll back. The runtime refused to load it.".to_owned(),
        "MissingCpuRequest" => format!("set spec.resources.requests.cpu in Function {name}"),
        "TicksSkipped" => "make the timers' functions faster, or spread their schedules".to_owned(),
        "Unschedulable" => format!("lower the pod's requests, or {operator} add a node that fits"),
        "PodRefused" => format!(
            "give the pod what the detail asks for, in runtime.container of the Environment or in the Function's podspec. For more: kubectl events -n {tenant} --types Warning"
        ),
        "ContainerFailed" | "PodFailed" | "TimedOut" => {
            format!("see what its pods ran into: kubectl events -n {tenant} --types Warning")
        }
        _ => "correct what the detail names. It then heals by itself.".to_owned(),
    }
}
