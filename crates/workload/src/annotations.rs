//! The annotations with which a tenant configures a Function.

use fission_api::Invalid;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use model::Protocol;

use crate::keys;

/// When changed code is loaded without waiting for a call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Verify {
    #[default]
    UnlessAsleep,
    Always,
    Never,
}

#[derive(Debug, Default, PartialEq)]
pub struct FunctionAnnotations {
    pub verify: Verify,
    pub protocol: Protocol,
    pub target_concurrency: Option<u32>,
    pub publish_request: Option<Box<str>>,
}

/// An annotation's value, unless it is absent or blank.
pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    Some(metadata.annotations.as_ref()?.get(key)?.trim()).filter(|text| !text.is_empty())
}

/// An annotation that holds a count.
pub fn positive_annotation(metadata: &ObjectMeta, key: &str) -> Result<Option<u32>, Invalid> {
    let parse = |text: &str| text.parse().ok().filter(|number| *number > 0);
    let invalid = || Invalid::new(key, "must be a whole number above 0");
    annotation(metadata, key).map(|text| parse(text).ok_or_else(invalid)).transpose()
}

pub fn protocol(metadata: &ObjectMeta) -> Result<Protocol, Invalid> {
    match annotation(metadata, keys::PROTOCOL).map(str::to_ascii_lowercase).as_deref() {
        None | Some("http1") => Ok(Protocol::Http1),
        Some("h2c") => Ok(Protocol::H2c),
        Some(_) => Err(Invalid::new(keys::PROTOCOL, "must be h2c or http1")),
    }
}

/// The RoutePolicy that an HTTPTrigger names. A blank name stays blank, so that it matches none.
pub fn named_policy(metadata: &ObjectMeta) -> Option<String> {
    Some(metadata.annotations.as_ref()?.get(keys::POLICY)?.trim().to_ascii_lowercase())
}

impl FunctionAnnotations {
    pub fn of(metadata: &ObjectMeta) -> Result<Self, Invalid> {
        let verify =
            match annotation(metadata, keys::VERIFY).map(str::to_ascii_lowercase).as_deref() {
                None => Verify::UnlessAsleep,
                Some("always") => Verify::Always,
                Some("never") => Verify::Never,
                Some(_) => return Err(Invalid::new(keys::VERIFY, "must be always or never")),
            };
        Ok(Self {
            verify,
            protocol: protocol(metadata)?,
            target_concurrency: positive_annotation(metadata, keys::TARGET_CONCURRENCY)?,
            publish_request: annotation(metadata, keys::PUBLISH).map(Box::from),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(key: &str, value: &str) -> Result<FunctionAnnotations, Invalid> {
        let annotations = Some([(key.to_owned(), value.to_owned())].into());
        FunctionAnnotations::of(&ObjectMeta { annotations, ..ObjectMeta::default() })
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(read(keys::VERIFY, " Never\r\n").unwrap().verify, Verify::Never);
        assert_eq!(read(keys::VERIFY, ""), Ok(FunctionAnnotations::default()));
        assert_eq!(read(keys::TARGET_CONCURRENCY, "8\n").unwrap().target_concurrency, Some(8));
        for (key, value) in [
            (keys::VERIFY, "no"),
            (keys::TARGET_CONCURRENCY, "0"),
            (keys::TARGET_CONCURRENCY, "1.5"),
        ] {
            assert!(read(key, value).unwrap_err().to_string().starts_with(key), "{value}");
        }
    }
}
