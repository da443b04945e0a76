use std::collections::BTreeMap;

use serde::Deserialize;

use crate::lenient::drop_if_default;
use crate::rules::{Checked, dns_label, dns_subdomain, not_negative, require};
use crate::version::sequence_in;
use crate::{CorsConfig, IngressConfig, Invalid, RouteConfig, Spec};

const RESERVED_PATHS: [&str; 4] = ["/router-healthz", "/readyz", "/_version", "/auth/login"];
const RESERVED_PREFIX: &str = "/fission-function/";

/// Sends matching HTTP requests to a function.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct HttpTriggerSpec {
    /// The whole path to match. It may hold variables, as in `/users/{id}` or `/{id:[0-9]+}`.
    #[serde(rename = "relativeurl")]
    pub relative_url: String,
    /// Matches this path and all below it. It wins over `relativeurl`.
    pub prefix: String,
    /// Leave the prefix in the path that the function sees.
    pub keep_prefix: bool,
    /// One more method to match, beside `methods`.
    pub method: Option<Method>,
    /// The methods to match. With none here or in `method`, nothing matches.
    pub methods: Vec<Method>,
    /// Match only requests for this host.
    pub host: String,
    #[serde(rename = "functionref")]
    pub function_ref: FunctionRef,
    /// Asks for an Ingress as `ingressconfig` describes it.
    #[serde(rename = "createingress")]
    pub create_ingress: bool,
    /// The Ingress that `createingress` asks for.
    #[serde(rename = "ingressconfig")]
    pub ingress_config: Option<Box<IngressConfig>>,
    /// Asks for an Ingress or an HTTPRoute. It wins over `createingress`.
    pub route_config: Option<Box<RouteConfig>>,
    /// Which other origins a browser may call from.
    pub cors_config: Option<Box<CorsConfig>>,
    pub invocation_mode: InvocationMode,
}

/// With `async`, every call is stored and answered with 202. Default `sync`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum InvocationMode {
    #[default]
    Sync,
    Async,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Get,
    Head,
    Post,
    Put,
    Patch,
    Delete,
    Connect,
    Options,
    Trace,
}

impl Method {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Head => "HEAD",
            Self::Post => "POST",
            Self::Put => "PUT",
            Self::Patch => "PATCH",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
            Self::Options => "OPTIONS",
            Self::Trace => "TRACE",
        }
    }
}

/// The function or functions to call, in the trigger's namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct FunctionRef {
    #[serde(rename = "type")]
    pub type_: FunctionRefType,
    /// The function, for type `name`.
    pub name: String,
    /// For type `name`: a FunctionAlias of the function, to call in place of its current spec.
    pub alias: String,
    /// For type `name`: a FunctionVersion of the function, such as `hello-v3`, to call likewise.
    pub version: String,
    /// Each function's share of the calls, for type `function-weights`.
    #[serde(rename = "functionweights")]
    pub function_weights: BTreeMap<String, i32>,
}

/// Whether `name` (the default) or `functionweights` says what to call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum FunctionRefType {
    #[default]
    Name,
    FunctionWeights,
}

/// What a trigger matches. Either kind may hold template variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriggerPath<'a> {
    Exact(&'a str),
    Prefix(&'a str),
}

impl Spec for HttpTriggerSpec {
    const KIND: &'static str = "HTTPTrigger";
    const PLURAL: &'static str = "httptriggers";

    fn drop_empty_parts(&mut self) {
        drop_if_default(&mut self.cors_config);
    }
}

impl HttpTriggerSpec {
    /// The union of `methods` and `method`, sorted.
    pub fn methods(&self) -> Vec<Method> {
        let mut methods: Vec<_> = self.methods.iter().copied().chain(self.method).collect();
        methods.sort_unstable();
        methods.dedup();
        methods
    }

    pub fn path(&self) -> TriggerPath<'_> {
        if self.prefix.is_empty() {
            TriggerPath::Exact(&self.relative_url)
        } else {
            TriggerPath::Prefix(&self.prefix)
        }
    }

    /// Checks all but the syntax of path templates. No function can be in another namespace.
    pub fn validate(&self, _own_namespace: &str) -> Result<(), Invalid> {
        require(
            !(self.relative_url.is_empty() && self.prefix.is_empty()),
            "spec.relativeurl",
            "is required unless prefix is set",
        )?;
        validate_path("spec.relativeurl", &self.relative_url)?;
        validate_path("spec.prefix", &self.prefix)?;
        if !self.host.is_empty() {
            dns_subdomain("spec.host", &self.host)?;
        }
        self.function_ref.validate()?;
        self.ingress_config.as_deref().map_or(Ok(()), IngressConfig::validate)?;
        self.route_config.as_deref().map_or(Ok(()), RouteConfig::validate)?;
        self.cors_config.as_deref().map_or(Ok(()), CorsConfig::validate)
    }
}

fn validate_path(field: &str, path: &str) -> Checked {
    if path.is_empty() {
        return Ok(());
    }
    require(path.starts_with('/'), field, format_args!("{path:?} must start with '/'"))?;
    require(path != "/", field, "must be more than '/'")?;
    require(
        path.split('/').all(|segment| segment != ".."),
        field,
        format_args!("{path:?} must not have a '..' segment"),
    )?;
    require(
        !RESERVED_PATHS.contains(&path) && !path.starts_with(RESERVED_PREFIX),
        field,
        format_args!("{path:?} is reserved for the router"),
    )
}

impl FunctionRef {
    /// Each function with its weight. A function given by name has weight 1.
    pub fn targets(&self) -> Vec<(&str, u32)> {
        match self.type_ {
            FunctionRefType::Name => vec![(&self.name, 1)],
            FunctionRefType::FunctionWeights => self
                .function_weights
                .iter()
                .map(|(name, weight)| (name.as_str(), u32::try_from(*weight).unwrap_or(0)))
                .collect(),
        }
    }

    /// The alias or the version, if it names one.
    pub fn qualifier(&self) -> Option<&str> {
        [&*self.alias, &self.version].into_iter().find(|name| !name.is_empty())
    }

    /// `NAME`, or `NAME:QUALIFIER` with an alias or a version.
    pub fn qualified_name(&self) -> String {
        self.qualifier().map_or(self.name.clone(), |it| format!("{}:{it}", self.name))
    }

    /// Like [`targets`](Self::targets), with qualified names.
    pub fn owned_targets(&self) -> Vec<(String, u32)> {
        if self.type_ == FunctionRefType::Name {
            return vec![(self.qualified_name(), 1)];
        }
        self.targets().into_iter().map(|(name, weight)| (name.to_owned(), weight)).collect()
    }

    pub(crate) fn validate_name(&self, at: &str) -> Checked {
        let Self { name, alias, version, .. } = self;
        dns_label(format_args!("{at}.name"), name)?;
        require(alias.is_empty() || version.is_empty(), at, "cannot have both alias and version")?;
        if !alias.is_empty() {
            dns_subdomain(format_args!("{at}.alias"), alias)?;
        }
        require(
            version.is_empty() || sequence_in(version, name).is_some(),
            format_args!("{at}.version"),
            format_args!("must name a version of {name}, such as {name}-v1"),
        )
    }

    pub(crate) fn validate(&self) -> Checked {
        if self.type_ == FunctionRefType::Name {
            return self.validate_name("spec.functionref");
        }
        let cause = "can have an alias or a version only with the type name";
        require(self.qualifier().is_none(), "spec.functionref", cause)?;
        let field = "spec.functionref.functionweights";
        for (name, weight) in &self.function_weights {
            dns_label(field, name)?;
            not_negative(format_args!("{field}.{name}"), *weight)?;
        }
        let any_share = self.function_weights.values().any(|weight| *weight > 0);
        require(any_share, field, "needs a function with a weight above 0")
    }
}
