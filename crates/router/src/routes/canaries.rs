//! A tenant's unfinished CanaryConfigs: what each one moves, and this router's count of its calls.

use std::sync::Arc;

use fission_api::{
    CanaryConfig, CanarySpec, Invalid,
    conditions::{PROGRESSING, STEP_RECORDED},
};
use invoker::CallCounts;
use model::split_qualifier;
use runtime::{Fault, Stored};
use workload::{keys, positive_annotation};

use super::resources::{Alias, Trigger};

const CONFLICT: &str = "CanaryConflict";
const DEFAULT_MIN_CALLS: u32 = 20;

#[derive(Debug, PartialEq)]
pub struct CanaryRules {
    pub spec: CanarySpec,
    /// The fewest calls on which a step is judged.
    pub min_calls: u32,
}

pub type Canary = Stored<CanaryRules>;

pub fn canary(canary: CanaryConfig) -> Canary {
    let unknown = canary.unknown_fields.first().cloned();
    Stored::of(canary, |spec, _, metadata| {
        // A default in place of a misspelled threshold would release code by the wrong rule.
        if let Some(field) = unknown {
            return Err(Invalid::new(
                format_args!("spec.{field}"),
                "is not a field of a CanaryConfig",
            )
            .into());
        }
        spec.validate()?;
        let min_calls =
            positive_annotation(metadata, keys::MIN_CALLS)?.unwrap_or(DEFAULT_MIN_CALLS);
        Ok(CanaryRules { spec, min_calls })
    })
}

pub fn step_id(canary: &Canary) -> &str {
    canary.status.condition(STEP_RECORDED).map_or("", |step| &step.message)
}

/// The object whose weights a canary moves.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Trigger(Arc<str>),
    Alias(Arc<str>),
}

pub struct ActiveCanary {
    pub canary: Arc<Canary>,
    pub subject: Result<Subject, Fault>,
    /// The qualified names of its functions.
    pub old: String,
    pub new: String,
    pub counts: Arc<CallCounts>,
}

impl ActiveCanary {
    pub fn of<'a>(all: &'a [Self], subject: &Subject) -> Option<&'a Self> {
        all.iter().find(|it| it.subject.as_ref() == Ok(subject))
    }

    /// Of several canaries with one subject, the oldest that can start runs. The lists are sorted
    /// by name.
    pub fn next(
        before: &[Self],
        mut canaries: Vec<Arc<Canary>>,
        triggers: &[Arc<Trigger>],
        aliases: &[Arc<Alias>],
    ) -> Vec<Self> {
        canaries.retain(|it| !it.status.canary_has_ended());
        let cannot_start = |it: &Canary| {
            it.status
                .condition(PROGRESSING)
                .is_some_and(|it| it.status != "True" && it.reason != CONFLICT)
        };
        canaries.sort_by_key(|it| (step_id(it).is_empty(), cannot_start(it), it.created));
        let mut all: Vec<Self> = Vec::new();
        for canary in canaries {
            let known = before.iter().find(|it| it.canary.uid == canary.uid);
            // The counter itself lasts, so that a slow call's failure counts against the next step.
            let counts = known.map(|it| it.counts.clone()).unwrap_or_default();
            if known.is_some_and(|it| step_id(&it.canary) != step_id(&canary)) {
                counts.reset();
            }
            let resolved = canary
                .spec
                .as_ref()
                .map_err(Fault::clone)
                .and_then(|rules| resolve(&rules.spec, triggers, aliases));
            let (subject, [old, new]) = match resolved {
                Ok((subject, names)) => match Self::of(&all, &subject) {
                    Some(first) => {
                        let message = format_args!(
                            "it waits for CanaryConfig {}, which moves the same weights",
                            first.canary.name
                        );
                        (Err(Fault::new(CONFLICT, message)), names)
                    }
                    None => (Ok(subject), names),
                },
                Err(fault) => (Err(fault), Default::default()),
            };
            all.push(Self { canary, subject, old, new, counts });
        }
        all
    }
}

fn named<'a, T>(sorted: &'a [Arc<Stored<T>>], name: &str) -> Option<&'a Stored<T>> {
    sorted.get(sorted.binary_search_by(|it| (*it.name).cmp(name)).ok()?).map(|it| &**it)
}

fn resolve(
    spec: &CanarySpec,
    triggers: &[Arc<Trigger>],
    aliases: &[Arc<Alias>],
) -> Result<(Subject, [String; 2]), Fault> {
    let (mut name, functions) = (&*spec.trigger, [&spec.old_function, &spec.new_function]);
    let unfit = |message: String| Fault::new("TriggerNotWeighted", message);
    if let Some(trigger) = named(triggers, name) {
        let rule = trigger
            .spec
            .as_ref()
            .map_err(|fault| unfit(format!("HTTPTrigger {name} is invalid: {}", fault.message)))?;
        match rule.functions.first().and_then(|(function, _)| split_qualifier(function).1) {
            Some(alias) => name = alias,
            None if rule.is_async => {
                return Err(unfit(format!(
                    "the calls of the asynchronous HTTPTrigger {name} can be judged only through an alias"
                )));
            }
            None => {
                return Ok((Subject::Trigger(trigger.name.clone()), functions.map(String::clone)));
            }
        }
    }
    let missing = || {
        Fault::new(
            "TriggerNotFound",
            format_args!("there is no HTTPTrigger or FunctionAlias {name} in this namespace"),
        )
    };
    let alias = named(aliases, name).ok_or_else(missing)?;
    let spec = alias
        .spec
        .as_ref()
        .map_err(|fault| unfit(format!("FunctionAlias {name} is invalid: {}", fault.message)))?;
    Ok((
        Subject::Alias(alias.name.clone()),
        functions.map(|version| format!("{}:{version}", spec.function_name)),
    ))
}
