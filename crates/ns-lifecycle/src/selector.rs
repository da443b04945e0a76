//! Label selectors in kubectl's syntax, which kube can match but not parse.

use std::{collections::BTreeMap, fmt, str::FromStr};

use kube::core::{Expression, Selector, SelectorExt};

/// Text that is not a label selector.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a label requirement: write key=value, key!=value, key, !key, \
     key in (a,b) or key notin (a,b)"
)]
pub struct InvalidSelector(String);

/// A selector such as `tier=paid,region in (eu,us)`. It is never empty, so it cannot select every
/// namespace by accident.
#[derive(Clone, Debug)]
pub struct LabelSelector(Selector);

impl LabelSelector {
    /// Whether these labels meet every requirement.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.matches(labels)
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for LabelSelector {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, InvalidSelector> {
        let mut in_set = false;
        let outside_set = |c: char| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        };
        text.split(outside_set)
            .map(str::trim)
            .map(|part| requirement(part).ok_or_else(|| InvalidSelector(part.to_owned())))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

fn requirement(text: &str) -> Option<Expression> {
    if let Some((head, values)) = text.split_once('(') {
        let values = values.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>()?;
        return match head.trim_end().rsplit_once(char::is_whitespace)? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, text)) = text.split_once("!=") {
        return Some(Expression::NotEqual(key(name)?, value(text)?));
    }
    if let Some((name, text)) = text.split_once("==").or_else(|| text.split_once('=')) {
        return Some(Expression::Equal(key(name)?, value(text)?));
    }
    match text.strip_prefix('!') {
        Some(name) => key(name).map(Expression::DoesNotExist),
        None => key(text).map(Expression::Exists),
    }
}

fn key(text: &str) -> Option<String> {
    let text = text.trim();
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_word(prefix, 253) && is_word(name, 63),
        None => is_word(text, 63),
    };
    valid.then(|| text.to_owned())
}

fn value(text: &str) -> Option<String> {
    let text = text.trim();
    (text.is_empty() || is_word(text, 63)).then(|| text.to_owned())
}

fn is_word(text: &str, longest: usize) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_matches_as_kubectl_does() {
        let labels = BTreeMap::from([("x.io/a".into(), "1".into()), ("b".into(), "2".into())]);
        for (text, matches) in [
            ("x.io/a=1", true),
            (" x.io/a == 1 , b ", true),
            ("x.io/a=2", false),
            ("b!=2", false),
            ("c!=2", true),
            ("!c", true),
            ("!b", false),
            ("b in (1, 2),x.io/a notin (3,4)", true),
            ("b notin (2)", false),
        ] {
            assert_eq!(text.parse::<LabelSelector>().unwrap().matches(&labels), matches, "{text}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in ["", " ", "a=1,", "=1", "a: 1", "a=b=c", "a in (1", "a of (1)", "a/b/c", "é"] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }
}
