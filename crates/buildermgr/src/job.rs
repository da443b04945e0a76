//! The Job of one build: fetch the source, run the command with no token, upload the result.

use fetcher_api::{
    PackageId,
    build::{EXIT_FINAL, RUNNER, STEP_ENV, Step, TOOLS_DIR, WORK_DIR},
};
use k8s_openapi::{
    api::{
        batch::v1::{
            Job, JobSpec, PodFailurePolicy, PodFailurePolicyOnExitCodesRequirement,
            PodFailurePolicyOnPodConditionsPattern, PodFailurePolicyRule,
        },
        core::v1::{Container, PodSpec, PodTemplateSpec, SecurityContext},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    jiff::Timestamp,
};
use workload::{
    BUILDER_ACCOUNT, Install, keys, overlay,
    template::{self, FETCHER, FetcherSettings, empty_volume, mount, variable},
};

use crate::{package::Package, plan::Build};

pub const PART: &str = "builds";
pub const BUILDER: &str = "builder";
const FETCH: &str = "fetch-source";
const VOLUMES: [(&str, &str); 2] = [("packages", WORK_DIR), ("fissile-tools", TOOLS_DIR)];
/// Retries of a build whose pod is lost or fails for a transient reason.
const BACKOFF_LIMIT: i32 = 3;
/// The command is stopped this long before the pod, since deleting the pod deletes the log.
const LOG_MARGIN_SECONDS: i64 = 5;

pub struct JobTemplate {
    pub install: Install,
    pub fetcher: FetcherSettings,
    pub pull_policy: String,
    pub overlay: Option<Box<PodSpec>>,
    pub timeout_seconds: u32,
    /// A namespace with no label for Pod Security enforces `restricted`.
    pub restricted_by_default: bool,
}

/// Where a build runs.
pub struct JobTarget<'a> {
    pub namespace: &'a str,
    /// The namespace enforces Pod Security `restricted`.
    pub restricted: bool,
}

impl JobTemplate {
    pub fn job(&self, package: &Package, build: &Build, target: &JobTarget, now: Timestamp) -> Job {
        let requested = build.source.timeout_seconds.unwrap_or(u32::MAX);
        let timeout = i64::from(requested.min(self.timeout_seconds));
        let mut metadata =
            self.install.metadata(PART, target.namespace, &build.record.job_name(package));
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(keys::OWNER_UID.to_owned(), package.uid.to_string());

        let mut labels = build.builder.inherited.labels.clone();
        labels.extend(metadata.labels.clone().unwrap_or_default());
        let mut annotations = build.builder.inherited.annotations.clone();
        annotations.insert(keys::MAIN_CONTAINER.to_owned(), BUILDER.to_owned());
        annotations.insert(keys::PACKAGE.to_owned(), package.name.to_string());
        let deadline = now.as_second().saturating_add(timeout).unsigned_abs();
        let template = PodTemplateSpec {
            metadata: Some(ObjectMeta {
                labels: Some(labels),
                annotations: Some(annotations),
                ..ObjectMeta::default()
            }),
            spec: Some(self.pod(package, build, target, deadline)),
        };
        let spec = JobSpec {
            active_deadline_seconds: Some(timeout + LOG_MARGIN_SECONDS),
            backoff_limit: Some(BACKOFF_LIMIT),
            pod_failure_policy: Some(failure_policy()),
            template,
            ..JobSpec::default()
        };
        Job { metadata, spec: Some(spec), status: None }
    }

    /// Runs Fission's side-by-side containers in sequence, as init containers.
    fn pod(&self, package: &Package, build: &Build, target: &JobTarget, deadline: u64) -> PodSpec {
        let mut pod = self.overlaid_pod(build, target);
        let mut containers = std::mem::take(&mut pod.containers).into_iter();
        let [builder, fetcher] = [(); 2].map(|()| containers.next().unwrap_or_default());
        let fetch = Step::Fetch {
            namespace: package.namespace.to_string(),
            package: PackageId {
                name: package.name.to_string(),
                uid: package.uid.to_string(),
                digest: build.source.digest.clone(),
            },
        };
        let run = Step::Run { command: build.builder.command(&build.source.command), deadline };
        // An overlay's probes and hooks are meant for Fission's long-lived builder server.
        let builder = Container {
            command: Some(vec![format!("{TOOLS_DIR}/{RUNNER}")]),
            args: None,
            lifecycle: None,
            liveness_probe: None,
            readiness_probe: None,
            startup_probe: None,
            restart_policy: None,
            termination_message_path: None,
            ..builder
        };
        let sidecars = containers
            .map(|sidecar| Container { restart_policy: Some("Always".to_owned()), ..sidecar });
        let steps = [step(FETCH, fetcher.clone(), &fetch), step(BUILDER, builder, &run)];
        pod.init_containers.get_or_insert_default().extend(sidecars.chain(steps));
        pod.containers = vec![step(FETCHER, fetcher, &Step::Upload)];
        pod.restart_policy = Some("Never".to_owned());
        pod
    }

    /// The builder comes first, then the fetcher, then any that overlays add.
    fn overlaid_pod(&self, build: &Build, target: &JobTarget) -> PodSpec {
        let spec = &build.builder.spec;
        let named = spec.container.as_ref().map(|container| &*container.name);
        let name = named.filter(|name| spec.podspec.is_some() && !["", FETCHER].contains(name));
        let mounts = || VOLUMES.map(|(name, path)| mount(name, path));
        let mut builder = Container {
            name: name.unwrap_or(BUILDER).to_owned(),
            image: Some(spec.image.trim().to_owned()),
            image_pull_policy: Some(self.pull_policy.clone()),
            volume_mounts: Some(mounts().into()),
            ..Container::default()
        };
        if target.restricted {
            // The image's user, often root, would be rejected, and the fetcher's user has no home.
            let context = self.fetcher.restricted();
            builder.security_context =
                Some(SecurityContext { read_only_root_filesystem: None, ..context });
            builder.env = Some(vec![variable("HOME", WORK_DIR)]);
        }
        spec.container.iter().for_each(|patch| overlay::merge_container(&mut builder, patch));
        let mut fetcher = self.fetcher.container(FETCHER);
        fetcher.volume_mounts.get_or_insert_default().extend(mounts());
        let volumes = VOLUMES.map(|(name, _)| empty_volume(name)).into_iter();
        let mut pod = PodSpec {
            containers: vec![builder, fetcher],
            volumes: Some(volumes.chain([template::token_volume(&[])]).collect()),
            service_account_name: Some(BUILDER_ACCOUNT.to_owned()),
            image_pull_secrets: template::pull_secret(&build.builder.pull_secret),
            termination_grace_period_seconds: Some(LOG_MARGIN_SECONDS),
            ..template::bare_pod()
        };
        self.overlay
            .iter()
            .chain(&spec.podspec)
            .for_each(|patch| overlay::merge_pod(&mut pod, patch));
        self.fetcher.add_pull_secrets(&mut pod);
        pod
    }
}

fn step(name: &str, mut container: Container, step: &Step) -> Container {
    let json = serde_json::to_string(step).unwrap_or_default();
    let variables = container.env.get_or_insert_default();
    variables.retain(|variable| variable.name != STEP_ENV);
    variables.push(variable(STEP_ENV, &json));
    Container { name: name.to_owned(), ..container }
}

fn failure_policy() -> PodFailurePolicy {
    let evicted = PodFailurePolicyOnPodConditionsPattern {
        type_: "DisruptionTarget".to_owned(),
        status: "True".to_owned(),
    };
    let final_exit = PodFailurePolicyOnExitCodesRequirement {
        operator: "In".to_owned(),
        values: vec![EXIT_FINAL.into()],
        container_name: None,
    };
    let rule = |action: &str, on_exit_codes, on_pod_conditions| PodFailurePolicyRule {
        action: action.to_owned(),
        on_exit_codes,
        on_pod_conditions,
    };
    let rules =
        vec![rule("Ignore", None, Some(vec![evicted])), rule("FailJob", Some(final_exit), None)];
    PodFailurePolicy { rules }
}
