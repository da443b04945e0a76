//! What an Environment contributes to a build.

use fission_api::{EnvironmentSpec, Invalid};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use service::Fault;
use workload::{Inherited, safety};

pub const NO_BUILDER: &str = "NoBuilder";
const DEFAULT_COMMAND: &str = "/build";

#[derive(Debug, Default, PartialEq)]
pub struct Builder {
    pub spec: fission_api::Builder,
    pub pull_secret: String,
    pub inherited: Inherited,
}

impl Builder {
    /// `None` for an Environment that names no builder image.
    pub fn of(
        environment: EnvironmentSpec,
        namespace: &str,
        metadata: &ObjectMeta,
    ) -> Result<Option<Box<Self>>, Fault> {
        if environment.builder.image.trim().is_empty() {
            return Ok(None);
        }
        environment.validate(namespace)?;
        if !environment.has_builder() {
            return Err(Fault::new(NO_BUILDER, "spec.version: must be 2 or 3 to build"));
        }
        let EnvironmentSpec { builder: spec, image_pull_secret: pull_secret, .. } = environment;
        check_command("spec.builder.command", &spec.command)?;
        if let Some(container) = &spec.container {
            safety::check_container("spec.builder.container", container)?;
        }
        if let Some(pod) = &spec.podspec {
            safety::check_pod("spec.builder.podspec", pod)?;
        }
        Ok(Some(Box::new(Self { spec, pull_secret, inherited: Inherited::from(metadata) })))
    }

    /// The words of a Package's own command, or else of the Environment's.
    pub fn command(&self, own: &str) -> Vec<String> {
        let command = [own, &self.spec.command].into_iter().find(|text| !text.trim().is_empty());
        command.unwrap_or(DEFAULT_COMMAND).split_whitespace().map(str::to_owned).collect()
    }
}

/// No shell runs the command, so its syntax would not do what the writer meant.
pub fn check_command(field: &str, command: &str) -> Result<(), Invalid> {
    match command.trim().chars().find(|sign| ";|&`$()<>\n\r\0".contains(*sign)) {
        Some(sign) => Err(Invalid::new(
            field,
            format_args!("holds {sign:?}, but runs with no shell; put it in a script"),
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use fission_api::Spec;
    use serde_json::{Value, json};

    use super::*;

    fn builder(version: u8, builder: Value) -> Result<Option<Box<Builder>>, Fault> {
        let spec = json!({ "version": version, "runtime": { "image": "r" }, "builder": builder });
        Builder::of(EnvironmentSpec::parse(spec).unwrap(), "a", &ObjectMeta::default())
    }

    #[test]
    fn the_packages_command_beats_the_environments_and_that_the_default() {
        let named = builder(2, json!({ "image": "b", "command": "build -v\n" })).unwrap().unwrap();
        assert_eq!(named.command(" sh  x "), ["sh", "x"]);
        assert_eq!(named.command(" "), ["build", "-v"]);
        assert_eq!(builder(2, json!({ "image": "b" })).unwrap().unwrap().command(""), ["/build"]);
    }

    #[test]
    fn an_unusable_builder_names_its_field() {
        let privileged = json!({ "securityContext": { "privileged": true } });
        for (version, spec, field) in [
            (1, json!({ "image": "b" }), "spec.version"),
            (2, json!({ "image": "b", "command": "a && b" }), "spec.builder.command"),
            (2, json!({ "image": "b", "container": privileged }), "spec.builder.container"),
            (2, json!({ "image": "b", "podspec": { "hostPID": true } }), "spec.builder.podspec"),
        ] {
            assert!(builder(version, spec).unwrap_err().message.starts_with(field), "{field}");
        }
    }
}
