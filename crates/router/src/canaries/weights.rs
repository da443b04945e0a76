//! Reads and writes the weights of a canary's HTTPTrigger or FunctionAlias.

use anyhow::Context;
use fission_api::{AliasSpec, CanarySpec, HttpTriggerSpec};
use kube::Client;
use serde_json::{Value, json};

use super::step::Weights;
use crate::routes::{Subject, TenantRoutes};

pub fn read(
    routes: &TenantRoutes,
    subject: &Subject,
    canary: &CanarySpec,
) -> Option<Result<Weights, String>> {
    Some(match subject {
        Subject::Trigger(name) => {
            let functions = &routes.trigger(name)?.0.spec.as_ref().ok()?.functions;
            let (old, new) = (&canary.old_function, &canary.new_function);
            of_trigger(functions, canary).ok_or_else(|| format!("HTTPTrigger {name} must have weights for {old} and {new}, and for no other function"))
        }
        Subject::Alias(name) => {
            let alias = routes.functions.alias(name)?;
            let (old, new) = (&canary.old_function, &canary.new_function);
            of_alias(&alias.spec.as_ref().ok()?.targets(&alias.status), canary).ok_or_else(|| {
                format!(
                    "FunctionAlias {name} must point to {old}, with no secondary version but {new}"
                )
            })
        }
    })
}

fn of_trigger(functions: &[(String, u32)], canary: &CanarySpec) -> Option<Weights> {
    let weight =
        |wanted| functions.iter().find(|(name, _)| name == wanted).map(|(_, it)| u64::from(*it));
    let (old, new) = (weight(&canary.old_function)?, weight(&canary.new_function)?);
    let total: u64 = functions.iter().map(|(_, weight)| u64::from(*weight)).sum();
    let new = (total == old + new).then(|| (new * 100).div_ceil(total.max(1)))?;
    Some(Weights { new: new.try_into().ok()?, is_promoted: true })
}

fn of_alias(versions: &[(&str, u32)], canary: &CanarySpec) -> Option<Weights> {
    let (old, new) = (&canary.old_function, &canary.new_function);
    match *versions {
        [(primary, _)] if primary == new => Some(Weights { new: 100, is_promoted: true }),
        [(primary, _)] if primary == old => Some(Weights { new: 0, is_promoted: false }),
        [(primary, _), (secondary, weight)] if primary == old && secondary == new => {
            Some(Weights { new: weight, is_promoted: false })
        }
        _ => None,
    }
}

/// The change of the spec that gives the new function this weight.
pub fn moved(subject: &Subject, canary: &CanarySpec, weight: u32) -> Value {
    let (old, new) = (&canary.old_function, &canary.new_function);
    match subject {
        Subject::Trigger(_) => {
            json!({ "functionref": { "functionweights": { old: 100 - weight, new: weight } } })
        }
        Subject::Alias(_) if weight == 0 => AliasSpec::patch_to(old),
        Subject::Alias(_) => json!({ "weight": 100 - weight, "secondaryVersion": new }),
    }
}

/// Returns false, and changes nothing, if the cached subject is out of date.
pub async fn write(
    client: &Client,
    routes: &TenantRoutes,
    subject: &Subject,
    spec: Value,
) -> anyhow::Result<bool> {
    match subject {
        Subject::Trigger(name) => {
            routes
                .trigger(name)
                .context("the trigger is gone")?
                .0
                .patch_spec::<HttpTriggerSpec>(client, spec)
                .await
        }
        Subject::Alias(name) => {
            routes
                .functions
                .alias(name)
                .context("the alias is gone")?
                .patch_spec::<AliasSpec>(client, spec)
                .await
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canary() -> CanarySpec {
        CanarySpec {
            old_function: "old".into(),
            new_function: "new".into(),
            ..CanarySpec::default()
        }
    }

    #[test]
    fn a_trigger_must_weigh_the_two_functions_alone() {
        let share = |weights: &[(&str, u32)]| {
            let weights: Vec<_> =
                weights.iter().map(|(name, weight)| ((*name).to_owned(), *weight)).collect();
            of_trigger(&weights, &canary()).map(|it| it.new)
        };
        assert_eq!(share(&[("old", 3), ("new", 1), ("other", 0)]), Some(25));
        assert_eq!(share(&[("old", 1000), ("new", 1)]), Some(1));
        assert_eq!(
            [share(&[("old", 1)]), share(&[("old", 1), ("new", 1), ("other", 1)])],
            [None; 2]
        );
    }

    #[test]
    fn an_alias_is_promoted_once_the_new_version_is_its_only_one() {
        let read = |versions: &[(&str, u32)]| {
            of_alias(versions, &canary()).map(|it| (it.new, it.is_promoted))
        };
        assert_eq!(read(&[("old", 0), ("new", 100)]), Some((100, false)));
        assert_eq!(
            [read(&[("old", 100)]), read(&[("new", 100)])],
            [Some((0, false)), Some((100, true))]
        );
        assert_eq!(read(&[("old", 50), ("other", 50)]), None);
    }
}
