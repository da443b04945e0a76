//! The host, path and methods that one trigger matches.

use std::cmp::Reverse;
use std::sync::Arc;

use fission_api::{HttpTriggerSpec, TriggerPath};
use http::Method;

use super::host::normalize_host;
use super::template::{Kind, Template};

const MAX_HOST_BYTES: usize = 253;
const MAX_TEMPLATE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RulePath<'a> {
    /// A trigger's `relativeurl`.
    Exact(&'a str),
    /// A trigger's `prefix`. `/a` matches `/a` and `/a/b`, but not `/ab`.
    Prefix(&'a str),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("the host is not a host name or an IP address")]
    BadHost,
    #[error("the path is longer than {MAX_TEMPLATE_BYTES} bytes")]
    TooLong,
    #[error("the path does not start with '/'")]
    NoLeadingSlash,
    #[error("the path has an unbalanced brace at byte {0}")]
    UnbalancedBrace(usize),
    #[error("a path variable has an empty name")]
    EmptyName,
    #[error("path variable {0:?} is repeated (case does not count)")]
    RepeatedName(String),
    #[error("path variable {0:?} cannot be part of a header name")]
    BadName(String),
    #[error("path variable {name:?} has a bad regex: {cause}")]
    BadRegex { name: String, cause: String },
    #[error("the path cannot be compiled: {0}")]
    BadRegexes(String),
}

/// A checked host, path and set of methods.
#[derive(Debug, PartialEq, Eq)]
pub struct Rule {
    entries: Vec<Arc<Entry>>,
    methods: Box<[Method]>,
    prefix_len: Option<usize>,
}

/// One way for a rule to match. A prefix with no trailing slash has two.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    pub host: Box<str>,
    pub template: Template,
}

/// An entry with one method. Only one route can serve a claim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    /// The tenant on whose own hosts the claim applies. `None` for the shared hosts.
    pub scope: Option<Arc<str>>,
    /// The claim applies on the shared hosts, among the protected routes of the tenant `scope`.
    pub is_protected: bool,
    /// `None` for a rule with no methods, whose path still answers "wrong method".
    pub method: Option<Method>,
    pub entry: Arc<Entry>,
}

impl Rule {
    /// An empty `host` matches every host. An empty set of methods matches no call.
    pub fn new(
        host: &str,
        path: RulePath<'_>,
        methods: impl IntoIterator<Item = Method>,
    ) -> Result<Self, RuleError> {
        Self::parse(host, path, methods)?.compile()
    }

    fn parse(
        host: &str,
        path: RulePath<'_>,
        methods: impl IntoIterator<Item = Method>,
    ) -> Result<Self, RuleError> {
        let host = checked_host(host)?;
        let (RulePath::Exact(text) | RulePath::Prefix(text)) = path;
        if text.len() > MAX_TEMPLATE_BYTES {
            return Err(RuleError::TooLong);
        }
        if !text.starts_with('/') {
            return Err(RuleError::NoLeadingSlash);
        }
        let entry = |kind, text: &str| {
            Ok(Arc::new(Entry {
                host: host.clone(),
                template: Template::parse(kind, text, false)?,
            }))
        };
        let entries = match path {
            RulePath::Exact(_) => vec![entry(Kind::Exact, text)?],
            RulePath::Prefix(_) if text.ends_with('/') => vec![entry(Kind::Prefix, text)?],
            RulePath::Prefix(_) => {
                vec![entry(Kind::Exact, text)?, entry(Kind::Prefix, &format!("{text}/"))?]
            }
        };
        let prefix_len = match path {
            RulePath::Exact(_) => None,
            RulePath::Prefix(_) if text.contains('{') => Some(0),
            RulePath::Prefix(_) => Some(text.len()),
        };
        Ok(Self { entries, methods: sorted_set(methods).into(), prefix_len })
    }

    pub fn of(trigger: &HttpTriggerSpec) -> Result<Self, RuleError> {
        Self::uncompiled(trigger)?.compile()
    }

    /// Parses without compiling, so it is cheap for any trigger. A rule that [has a
    /// regex](Self::has_regex) matches nothing until it is compiled.
    pub fn uncompiled(trigger: &HttpTriggerSpec) -> Result<Self, RuleError> {
        let path = match trigger.path() {
            TriggerPath::Exact(path) => RulePath::Exact(path),
            TriggerPath::Prefix(path) => RulePath::Prefix(path),
        };
        let methods =
            trigger.methods().into_iter().filter_map(|method| method.as_str().parse().ok());
        Self::parse(&trigger.host, path, methods)
    }

    pub fn compile(&self) -> Result<Self, RuleError> {
        let compile = |entry: &Arc<Entry>| {
            let template = Template::parse(entry.template.kind(), entry.template.text(), true)?;
            Ok(Arc::new(Entry { host: entry.host.clone(), template }))
        };
        let entries = self.entries.iter().map(compile).collect::<Result<_, _>>()?;
        Ok(Self { entries, methods: self.methods.clone(), prefix_len: self.prefix_len })
    }

    /// A variable that shares its segment with other text also needs a regex.
    pub fn has_regex(&self) -> bool {
        self.entries.iter().any(|entry| !entry.template.is_plain())
    }

    /// The size of its compiled regexes.
    pub fn memory_bytes(&self) -> usize {
        self.entries.iter().map(|entry| entry.template.memory_bytes()).sum()
    }

    /// The path as written in the trigger.
    pub fn path(&self) -> &str {
        self.entries.first().map_or("", |entry| entry.template.text())
    }

    pub fn is_prefix(&self) -> bool {
        self.prefix_len.is_some()
    }

    pub fn methods(&self) -> &[Method] {
        &self.methods
    }

    /// The length of the literal prefix to remove from a decoded path, if this is a prefix rule.
    pub(crate) fn prefix_len(&self) -> Option<usize> {
        self.prefix_len
    }

    /// Empty for any host.
    pub fn host(&self) -> &str {
        self.entries.first().map_or("", |entry| &entry.host)
    }

    pub(crate) fn claims(&self, scope: Option<&Arc<str>>) -> impl Iterator<Item = Claim> {
        self.entries.iter().flat_map(move |entry| {
            let methods = self.methods.iter().cloned().map(Some);
            let no_method = self.methods.is_empty().then_some(None);
            methods.chain(no_method).map(move |method| Claim {
                scope: scope.cloned(),
                is_protected: false,
                method,
                entry: entry.clone(),
            })
        })
    }
}

impl Entry {
    /// Among the entries of one host the lowest wins: exact ones, then the longest prefix.
    pub fn rank(&self) -> Option<Reverse<usize>> {
        (self.template.kind() == Kind::Prefix).then(|| Reverse(self.template.text().len()))
    }
}

pub(crate) fn sorted_set(methods: impl IntoIterator<Item = Method>) -> Vec<Method> {
    let mut methods = Vec::from_iter(methods);
    methods.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
    methods.dedup();
    methods
}

fn checked_host(host: &str) -> Result<Box<str>, RuleError> {
    let name = normalize_host(host);
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
    // A host such as ":80" must not turn into "every host".
    let vanished = name.is_empty() && !host.is_empty();
    if vanished || name.len() > MAX_HOST_BYTES || !host.bytes().all(allowed) {
        return Err(RuleError::BadHost);
    }
    Ok(name.into())
}
