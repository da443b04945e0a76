//! The links for mistakes that leave a resource `Ready`. `admission-mistakes.yaml` warns of the same.

use fission_api::{HttpTrigger, Object, Spec, TriggerPath};

use super::{
    chain::{Verdict, broken},
    facts::{Facts, title},
};

pub fn links(facts: &Facts) -> Vec<(&'static str, Verdict)> {
    fn of_all<S: Spec>(objects: &[Object<S>]) -> Vec<Verdict> {
        objects.iter().filter_map(unknown_fields).collect()
    }
    let unknown = [
        of_all(facts.function.as_slice()),
        of_all(facts.package.as_slice()),
        of_all(facts.environment.as_slice()),
        of_all(&facts.triggers),
        of_all(&facts.timers),
        of_all(&facts.topic_readers),
        of_all(&facts.watches),
        of_all(&facts.aliases),
        of_all(&facts.canaries),
    ];
    let unknown = unknown.into_iter().flatten().map(|verdict| ("fields", verdict));
    unknown
        .chain(facts.triggers.iter().filter_map(route).map(|verdict| ("route", verdict)))
        .collect()
}

pub fn unknown_fields<S: Spec>(object: &Object<S>) -> Option<Verdict> {
    let fields = Vec::from_iter(object.unknown_fields.iter().map(|it| format!("spec.{it}")));
    let fields = Some(fields.join(", ")).filter(|it| !it.is_empty())?;
    Some(broken(
        "UnknownField",
        format_args!("{}: unknown, so without effect: {fields}", title(object)),
    ))
}

fn route(trigger: &HttpTrigger) -> Option<Verdict> {
    let (spec, title) = (trigger.spec.as_ref().ok()?, title(trigger));
    if spec.methods().is_empty() {
        return Some(broken(
            "NoMethods",
            format_args!("{title} lists no method, so every call gets 405"),
        ));
    }
    let (TriggerPath::Exact(path) | TriggerPath::Prefix(path)) = spec.path();
    let segment = path.split('/').find(|it| is_foreign_variable(it))?;
    Some(broken(
        "LiteralSegment",
        format_args!("{title}: {segment} in {path} matches only those characters"),
    ))
}

/// Whether other frameworks would read the segment as a variable or a wildcard.
fn is_foreign_variable(segment: &str) -> bool {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "_:".contains(it))
    };
    let name = segment.strip_prefix(':').or_else(|| segment.strip_prefix('<')?.strip_suffix('>'));
    name.is_some_and(is_name) || ["*", "**"].contains(&segment)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_route_that_cannot_be_meant_is_named() {
        for (spec, expected) in [
            (json!({"relativeurl": "/a/{id:[0-9]*}/b:get", "method": "GET"}), &[][..]),
            (json!({"relativeurl": "/a", "metods": ["GET"]}), &["UnknownField", "NoMethods"]),
            (json!({"relativeurl": "/a/:id", "methods": ["GET"]}), &["LiteralSegment"]),
            (json!({"relativeurl": "/a/<int:id>/b", "methods": ["GET"]}), &["LiteralSegment"]),
            (json!({"prefix": "/a/*", "methods": ["GET"]}), &["LiteralSegment"]),
        ] {
            let triggers = vec![from_value(json!({"spec": spec})).unwrap()];
            let links = links(&Facts { triggers, ..Facts::default() });
            let reasons = links.iter().filter_map(|(_, verdict)| match verdict {
                Verdict::Broken(reason, _) => Some(reason.as_str()),
                _ => None,
            });
            assert_eq!(Vec::from_iter(reasons), expected, "{spec}");
        }
    }
}
