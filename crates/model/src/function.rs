//! How a Function is identified, and how it runs.

use std::sync::Arc;

use serde::Deserialize;

/// Identifies a Function. The UID tells it from an earlier Function of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionKey {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub uid: Arc<str>,
}

/// Splits `NAME:QUALIFIER` into a Function's name, and the name of one of its aliases or versions.
pub fn split_qualifier(qualified_name: &str) -> (&str, Option<&str>) {
    let parts = qualified_name.split_once(':');
    parts.map_or((qualified_name, None), |(name, qualifier)| (name, Some(qualifier)))
}

/// `poolmgr` (the default) takes warm pods, `newdeploy` has a Deployment, `container` runs an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum ExecutorType {
    #[default]
    Poolmgr,
    Newdeploy,
    Container,
}

impl ExecutorType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Poolmgr => "poolmgr",
            Self::Newdeploy => "newdeploy",
            Self::Container => "container",
        }
    }
}

/// What a function's server speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Http1,
    /// HTTP/2 with no TLS and no upgrade, as gRPC servers speak it.
    H2c,
}
