//! The Deployment of one connector.

use std::path::PathBuf;

use connector_api::{CONFIG_ENV, Config, DRAIN_TIMEOUT, PORT, STATUS_ROUTE};
use k8s_openapi::{
    DeepMerge,
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy},
        core::v1::{
            Container, HTTPGetAction, PodSpec, PodTemplateSpec, Probe, ProjectedVolumeSource,
            SecretVolumeSource, ServiceAccountTokenProjection, Volume, VolumeProjection,
        },
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};
use model::{Fault, reasons};
use workload::{
    Install, keys, object_name,
    overlay::merge_pod,
    template::{TOKEN_VOLUME, Templates, bare_pod, mount, variable},
};

use crate::{
    broker_triggers::{CONNECTORS, Connector},
    settings::ConnectorSettings,
};

const CONTAINER: &str = "connector";
const TOKEN_DIR: &str = "/var/run/secrets/fissile";
const TOKEN_FILE: &str = "token";
const SECRET_VOLUME: &str = "secret";
const SECRET_DIR: &str = "/secret";
/// Time to close the connection to the broker after the drain.
const CLOSE_SECONDS: i64 = 5;

pub fn deployment(
    install: &Install,
    templates: &Templates,
    settings: &ConnectorSettings,
    connector: &Connector,
    revision: &str,
) -> Result<Deployment, Fault> {
    let trigger = &connector.trigger;
    let name = object_name(CONTAINER, &trigger.name, &trigger.uid);
    let mut metadata = install.metadata(CONNECTORS, &trigger.namespace, &name);
    metadata
        .annotations
        .get_or_insert_default()
        .insert(keys::OWNER_UID.to_owned(), trigger.uid.clone());
    // A trigger's name may be too long for a label.
    let short_name =
        trigger.name[..trigger.name.floor_char_boundary(63)].trim_end_matches(['-', '.']);
    let own = [(keys::TRIGGER, short_name), (keys::TRIGGER_UID, &trigger.uid)];
    metadata
        .labels
        .get_or_insert_default()
        .extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let pod_metadata = ObjectMeta {
        labels: metadata.labels.clone(),
        annotations: Some([(keys::REVISION.to_owned(), revision.to_owned())].into()),
        ..ObjectMeta::default()
    };
    let spec = DeploymentSpec {
        replicas: Some(1),
        revision_history_limit: Some(0),
        // Two connectors of one Redis list would take each other's messages back.
        strategy: Some(DeploymentStrategy {
            type_: Some("Recreate".to_owned()),
            rolling_update: None,
        }),
        selector: LabelSelector { match_labels: metadata.labels.clone(), match_expressions: None },
        template: PodTemplateSpec {
            metadata: Some(pod_metadata),
            spec: Some(pod(templates, settings, connector)?),
        },
        ..DeploymentSpec::default()
    };
    Ok(Deployment { metadata, spec: Some(spec), status: None })
}

/// It runs as the namespace's default account, with a token that only the tenant API accepts.
fn pod(
    templates: &Templates,
    settings: &ConnectorSettings,
    connector: &Connector,
) -> Result<PodSpec, Fault> {
    let no_image =
        || Fault::new(reasons::NOT_SUPPORTED, "the executor was given no CONNECTOR_IMAGE");
    let config = Config {
        trigger: connector.trigger.clone(),
        tenant_api: templates.fetcher.tenant_api.clone(),
        token_file: PathBuf::from(TOKEN_DIR).join(TOKEN_FILE),
        secret_dir: connector.secret.as_ref().map(|_| SECRET_DIR.into()),
    };
    // The kubelet would expand $(NAME).
    let config = serde_json::to_string(&config).unwrap_or_default().replace('$', "$$");
    let (mut volumes, mut mounts) = (vec![token_volume()], vec![mount(TOKEN_VOLUME, TOKEN_DIR)]);
    if connector.secret.is_some() {
        let secret =
            SecretVolumeSource { secret_name: connector.secret.clone(), ..Default::default() };
        volumes.push(Volume {
            name: SECRET_VOLUME.to_owned(),
            secret: Some(secret),
            ..Volume::default()
        });
        mounts.push(mount(SECRET_VOLUME, SECRET_DIR));
    }
    let mut resources = settings.connector_resources.clone();
    resources.merge_from(connector.resources.clone());
    let container = Container {
        name: CONTAINER.to_owned(),
        image: Some(settings.connector_image.clone().ok_or_else(no_image)?),
        image_pull_policy: Some(templates.fetcher.pull_policy.clone()),
        env: Some(vec![variable(CONFIG_ENV, &config)]),
        volume_mounts: Some(mounts),
        liveness_probe: Some(Probe {
            http_get: Some(HTTPGetAction {
                path: Some(STATUS_ROUTE.to_owned()),
                port: IntOrString::Int(PORT.into()),
                ..HTTPGetAction::default()
            }),
            period_seconds: Some(30),
            timeout_seconds: Some(10),
            ..Probe::default()
        }),
        security_context: Some(templates.fetcher.restricted()),
        resources,
        ..Container::default()
    };
    let mut pod = PodSpec {
        containers: vec![container],
        volumes: Some(volumes),
        termination_grace_period_seconds: Some(DRAIN_TIMEOUT.as_secs() as i64 + CLOSE_SECONDS),
        ..bare_pod()
    };
    let of_operator = templates.overlay.as_ref().map(fission_api::scheduling_of);
    of_operator.iter().chain([&*connector.scheduling]).for_each(|it| merge_pod(&mut pod, it));
    templates.fetcher.add_pull_secrets(&mut pod);
    Ok(pod)
}

fn token_volume() -> Volume {
    let token = ServiceAccountTokenProjection {
        path: TOKEN_FILE.to_owned(),
        audience: Some(model::events::AUDIENCE.to_owned()),
        expiration_seconds: None,
    };
    let source = VolumeProjection { service_account_token: Some(token), ..Default::default() };
    let projected = ProjectedVolumeSource { sources: Some(vec![source]), ..Default::default() };
    Volume { name: TOKEN_VOLUME.to_owned(), projected: Some(projected), ..Volume::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::broker_triggers;

    #[test]
    fn a_podspec_gives_resources_and_scheduling_and_nothing_else() {
        let container =
            json!({ "name": "any", "image": "other", "resources": { "limits": { "cpu": "1" } } });
        let spec = json!({
            "messageQueueType": "redis", "topic": "$(HOME)", "functionref": { "type": "name", "name": "f" },
            "podspec": { "hostNetwork": true, "serviceAccountName": "admin", "nodeSelector": { "a": "b" }, "containers": [container] },
        });
        let trigger =
            broker_triggers::of(from_value(json!({ "metadata": {}, "spec": spec })).unwrap())
                .unwrap();
        let connector = trigger.spec.unwrap();
        let settings =
            ConnectorSettings { connector_image: Some("ours".into()), connector_resources: None };
        let pod = pod(&Templates::default(), &settings, &connector).unwrap();
        assert_eq!(
            (pod.host_network, &pod.service_account_name, connector.ignored_fields.len()),
            (None, &None, 1)
        );
        let pod = json!(pod);
        let container = &pod["containers"][0];
        assert_eq!(
            [
                &pod["nodeSelector"]["a"],
                &container["image"],
                &container["resources"]["limits"]["cpu"]
            ],
            ["b", "ours", "1"]
        );
        assert!(container["env"][0]["value"].as_str().unwrap().contains("$$(HOME)"));
    }
}
