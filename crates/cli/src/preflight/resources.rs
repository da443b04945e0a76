//! Checks one resource against the rules that Fissile's servers apply to it. No I/O.

use connector_api::{BrokerType, TriggerKind, normalize_key};
use fission_api::{
    AliasSpec, CanarySpec, EnvironmentSpec, FunctionSpec, HttpTriggerSpec, Invalid,
    MessageQueueTriggerSpec, Object, PackageSpec, RoutePolicySpec, Spec, TimeTriggerSpec,
    VersionSpec, WatchTriggerSpec, describe_ignored,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use route_table::Rule;
use time_trigger::Provisioning;
use workload::{FunctionAnnotations, PackageSummary, keys, positive_annotation, safety};

use super::Verdict;
use crate::archives::stored_in;

pub(super) trait Preflight: Spec {
    /// Fails if the resource would not run. Otherwise returns the differences in behaviour.
    fn check(&self, namespace: &str, name: &str) -> anyhow::Result<Vec<String>>;

    fn check_annotations(_: &ObjectMeta) -> Result<(), Invalid> {
        Ok(())
    }
}

pub(super) fn evaluate<S: Preflight>(object: &Object<S>) -> Option<(Verdict, String)> {
    let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
    let spec = object.spec.as_ref().map_err(|invalid| invalid.clone().into());
    let annotations = S::check_annotations(&object.metadata).map_err(anyhow::Error::from);
    match annotations.and(spec).and_then(|spec| spec.check(&namespace, &name)) {
        Err(error) => Some((Verdict::Stops, error.to_string())),
        Ok(mut differences) => {
            differences.extend(describe_ignored(&[], &object.unknown_fields));
            (!differences.is_empty()).then(|| (Verdict::Differs, differences.join("; ")))
        }
    }
}

fn applicable<const N: usize>(differences: [(bool, &str); N]) -> Vec<String> {
    differences.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned()).collect()
}

impl Preflight for EnvironmentSpec {
    fn check(&self, namespace: &str, name: &str) -> anyhow::Result<Vec<String>> {
        safety::admit_environment(namespace, name, self)?;
        let mut differences =
            applicable([(self.has_builder(), "each build is a Job, with a deadline")]);
        differences.extend(describe_ignored(&self.ignored_fields(), &[]));
        Ok(differences)
    }
}

impl Preflight for PackageSpec {
    fn check(&self, namespace: &str, _: &str) -> anyhow::Result<Vec<String>> {
        PackageSummary::of(self, namespace).map_err(|fault| anyhow::anyhow!(fault.message))?;
        let stored =
            [&self.source, &self.deployment].into_iter().find_map(|one| stored_in(&one.url));
        let difference = stored.map(|(install_namespace, _)| {
            format!("its archive is in storagesvc.{install_namespace}; Fissile in another namespace needs move-archives")
        });
        let pull = self.deployment.oci.as_ref().map(|_| {
            "each pod pulls its image, so pods must reach the registry; no image volume is used"
                .to_owned()
        });
        Ok(Vec::from_iter(difference.into_iter().chain(pull)))
    }
}

impl Preflight for FunctionSpec {
    fn check(&self, namespace: &str, name: &str) -> anyhow::Result<Vec<String>> {
        safety::admit_function(namespace, name, self)?;
        let provisioned = self.provisioned_concurrency.as_deref();
        provisioned.map(|it| Provisioning::of(it, Timestamp::now())).transpose()?;
        let mut differences = applicable([
            (self.once_only, "its pod is deleted after each call"),
            (
                self.tool.is_some(),
                "its tool needs mcp.enabled, and clients are not notified when the list of tools changes",
            ),
        ]);
        let hidden = self.tool.as_ref().and_then(|tool| tool.validate().err());
        differences.extend(hidden.map(|invalid| format!("its tool is not listed: {invalid}")));
        differences.extend(describe_ignored(&self.ignored_fields(), &[]));
        Ok(differences)
    }

    fn check_annotations(metadata: &ObjectMeta) -> Result<(), Invalid> {
        FunctionAnnotations::of(metadata).map(drop)
    }
}

impl Preflight for VersionSpec {
    fn check(&self, namespace: &str, name: &str) -> anyhow::Result<Vec<String>> {
        self.validate(name)?;
        safety::admit_function(namespace, &self.function_name, &self.snapshot)?;
        Ok(Vec::new())
    }
}

impl Preflight for RoutePolicySpec {
    fn check(&self, _: &str, _: &str) -> anyhow::Result<Vec<String>> {
        let discovers_keys = route_policy::Rules::of(self.clone())?.discovers_keys();
        Ok(applicable([(discovers_keys, "router.allowedIssuers must list its issuer")]))
    }
}

impl Preflight for AliasSpec {
    fn check(&self, _: &str, name: &str) -> anyhow::Result<Vec<String>> {
        self.validate(name)?;
        Ok(Vec::new())
    }
}

impl Preflight for CanarySpec {
    fn check(&self, _: &str, _: &str) -> anyhow::Result<Vec<String>> {
        self.validate()?;
        Ok(vec!["unless it has ended, it needs no Prometheus, and judges each step, the last one too, on a least number of calls".to_owned()])
    }

    fn check_annotations(metadata: &ObjectMeta) -> Result<(), Invalid> {
        positive_annotation(metadata, keys::MIN_CALLS).map(drop)
    }
}

impl Preflight for HttpTriggerSpec {
    fn check(&self, namespace: &str, _: &str) -> anyhow::Result<Vec<String>> {
        self.validate(namespace)?;
        Rule::of(self)?;
        let is_exposed = self.create_ingress || self.route_config.is_some();
        let has_no_weight = self.function_ref.targets().iter().any(|(_, weight)| *weight == 0);
        Ok(applicable([
            (
                is_exposed,
                "its Ingress or HTTPRoute gets a new name, and only allowed annotations and TLS Secrets",
            ),
            (has_no_weight, "a weight of 0 gets no calls"),
        ]))
    }
}

impl Preflight for MessageQueueTriggerSpec {
    fn check(&self, _: &str, _: &str) -> anyhow::Result<Vec<String>> {
        self.validate().map_err(|fault| anyhow::anyhow!(fault.message))?;
        let Some(broker) = self.broker() else {
            return Ok(vec![
                "it needs eventing, and events that Fission has queued are not taken over"
                    .to_owned(),
            ]);
        };
        let has_key = |name: &str| self.metadata.keys().any(|key| normalize_key(key) == name);
        let lacks_aws_key =
            broker == BrokerType::Sqs && self.secret.is_empty() && !has_key("awsaccesskeyid");
        anyhow::ensure!(
            !lacks_aws_key,
            "it needs awsAccessKeyID and awsSecretAccessKey, since a pod's own AWS identity is not used"
        );
        let lacks_address = self.secret_name().is_none() && self.address().is_none();
        anyhow::ensure!(
            !lacks_address,
            "its metadata has no broker's address, and it names no Secret"
        );
        let position = match (broker, self.kind()) {
            (_, TriggerKind::Fission) => {
                "kafka.tenants must name its namespace; it keeps its position unless it is re-created, because its UID is the consumer group"
            }
            (BrokerType::Kafka, _) => "it goes on from its consumer group's offsets",
            (BrokerType::JetStream, _) => {
                "it goes on from its durable consumer's position; check that the consumer outlives Fission's connector"
            }
            (BrokerType::Redis, _) => {
                "it needs Redis 6.2 or later, and the right to keys that start with its topic's name"
            }
            (BrokerType::RabbitMq | BrokerType::Sqs, _) => {
                "a message that fails for good leaves the queue"
            }
        };
        let mut differences = applicable([
            (true, position),
            (
                self.kind() == TriggerKind::Keda,
                "if Fission runs it, delete its ScaledObject and its connector's Deployment when you move it",
            ),
            (
                self.error_topic.is_empty(),
                "with no errorTopic, failed messages become dead letters, which need eventing",
            ),
        ]);
        differences.extend(describe_ignored(&self.ignored_fields(), &[]));
        Ok(differences)
    }
}

impl Preflight for WatchTriggerSpec {
    fn check(&self, namespace: &str, _: &str) -> anyhow::Result<Vec<String>> {
        self.validate(namespace)?;
        Ok(applicable([
            (true, "it needs eventing, retries failed calls, and replays nothing after a restart"),
            (!self.label_selector.is_empty(), "its labelselector is applied"),
        ]))
    }
}

impl Preflight for TimeTriggerSpec {
    fn check(&self, _: &str, _: &str) -> anyhow::Result<Vec<String>> {
        self.validate()?;
        Ok(applicable([(self.cron.contains("@every"), "@every counts from its creation")]))
    }

    fn check_annotations(metadata: &ObjectMeta) -> Result<(), Invalid> {
        time_trigger::is_durable(metadata).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_timer_with_an_unknown_delivery_stops() {
        let verdict = |delivery| {
            let metadata = json!({"annotations": {"fissile.io/delivery": delivery}});
            let spec = json!({"cron": "@daily", "functionref": {"type": "name", "name": "f"}});
            let timer = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
            evaluate::<TimeTriggerSpec>(&timer)
        };
        assert!(verdict("Durable").is_none());
        assert!(
            matches!(verdict("durabel"), Some((Verdict::Stops, cause)) if cause.contains("must be durable"))
        );
    }
}
