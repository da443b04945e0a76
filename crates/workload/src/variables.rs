//! Gives the first container of a function's pod its variables, and the Secrets and ConfigMaps that
//! no fetcher delivers. The kubelet reads the values, so they never pass through the executor.

use fission_api::FunctionSpec;
use k8s_openapi::api::core::v1::{
    ConfigMapEnvSource, ConfigMapVolumeSource, EnvFromSource, PodSpec, SecretEnvSource,
    SecretVolumeSource, Volume, VolumeMount,
};

use crate::template::mount;

/// Adds `env` and `envFrom`. They win over an overlay's entries in the same list.
pub fn add(pod: &mut PodSpec, function: &FunctionSpec) {
    let Some(main) = pod.containers.first_mut().filter(|_| function.has_variables()) else {
        return;
    };
    let variables = main.env.get_or_insert_default();
    variables.retain(|old| function.env.iter().all(|new| new.name != old.name));
    variables.extend(function.env.iter().cloned());
    main.env_from.get_or_insert_default().extend(function.env_from.iter().cloned());
}

/// A `container` function gets a Secret or ConfigMap as variables, or as files if it has a `mountPath`.
pub(crate) fn add_container_configs(pod: &mut PodSpec, function: &FunctionSpec) {
    let Some(main) = pod.containers.first_mut() else { return };
    let config_maps = function.configmaps.iter().map(|reference| (reference, false));
    let secrets = function.secrets.iter().map(|reference| (reference, true));
    let sources = main.env_from.get_or_insert_default();
    for (index, (reference, is_secret)) in config_maps.chain(secrets).enumerate() {
        let name = reference.name.clone();
        if reference.mount_path.is_empty() {
            let mut source = EnvFromSource::default();
            match is_secret {
                true => source.secret_ref = Some(SecretEnvSource { name, optional: None }),
                false => source.config_map_ref = Some(ConfigMapEnvSource { name, optional: None }),
            }
            sources.push(source);
            continue;
        }
        let mut volume = Volume { name: format!("fissile-files-{index}"), ..Volume::default() };
        let root = if is_secret {
            volume.secret =
                Some(SecretVolumeSource { secret_name: Some(name), ..Default::default() });
            fetcher_api::SECRETS_DIR
        } else {
            volume.config_map = Some(ConfigMapVolumeSource { name, ..Default::default() });
            fetcher_api::CONFIGS_DIR
        };
        let mount = mount(&volume.name, &format!("{root}/{}", reference.mount_path));
        main.volume_mounts
            .get_or_insert_default()
            .push(VolumeMount { read_only: Some(true), ..mount });
        pod.volumes.get_or_insert_default().push(volume);
    }
}

#[cfg(test)]
mod tests {
    use fission_api::{EnvironmentSpec, Spec};
    use serde_json::json;

    use super::*;
    use crate::template::Templates;

    #[test]
    fn only_the_functions_container_gets_the_variables_and_they_beat_the_overlays() {
        let container =
            json!({"env": [{"name": "A", "value": "overlay"}, {"name": "B", "value": "overlay"}]});
        let environment =
            EnvironmentSpec::parse(json!({"runtime": {"container": container}})).unwrap();
        let from = json!({"secretKeyRef": {"name": "mine", "key": "k"}});
        let function =
            FunctionSpec::parse(json!({"env": [{"name": "A", "valueFrom": from}]})).unwrap();
        let pod = json!(Templates::default().runtime_pod("py", &environment, Some(&function)));
        let variables = &pod["containers"][0]["env"].as_array().unwrap()[1..];
        assert_eq!(
            variables,
            [container["env"][1].clone(), json!({"name": "A", "valueFrom": from})]
        );
        assert!(!pod["containers"][1].to_string().contains("mine"));
    }

    #[test]
    fn a_container_gets_files_in_place_of_variables_if_there_is_a_mount_path() {
        let function = FunctionSpec::parse(json!({
            "podspec": {"containers": [{"name": "f", "ports": [{"containerPort": 80}]}]},
            "secrets": [{"name": "files", "mountPath": "db"}, {"name": "variables"}],
        }));
        let pod = json!(Templates::default().container_pod("f", &function.unwrap()).unwrap());
        assert_eq!(pod["containers"][0]["envFrom"], json!([{"secretRef": {"name": "variables"}}]));
        assert_eq!(pod["containers"][0]["volumeMounts"][0]["mountPath"], "/secrets/db");
        assert_eq!(pod["volumes"][0]["secret"]["secretName"], "files");
    }
}
