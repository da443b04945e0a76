//! A Function as the cache holds it.

use std::sync::Arc;

use fission_api::{FISSION_FINALIZER, PackageRef};
use kube::ResourceExt;

/// `fission spec apply` puts this annotation on every object that the command manages.
pub const SPEC_ANNOTATION: &str = "fission-uid";

/// The last two fields are boxed because most Functions have neither.
#[derive(Debug, PartialEq)]
pub struct Function {
    pub name: Arc<str>,
    pub package: Box<str>,
    pub managed_reference: Option<Box<ManagedReference>>,
    pub pending_finalizer: Option<Box<PendingFinalizer>>,
}

impl Function {
    pub fn of(function: &fission_api::Function) -> Self {
        Self {
            name: function.name_any().into(),
            package: function.spec.as_ref().map_or("", |spec| spec.package_name()).into(),
            managed_reference: ManagedReference::of(function),
            pending_finalizer: PendingFinalizer::of(function),
        }
    }
}

/// The Package reference of a Function that `fission spec apply` manages.
#[derive(Debug, PartialEq)]
pub struct ManagedReference {
    pub function: String,
    pub function_version: String,
    pub package: PackageRef,
}

impl ManagedReference {
    fn of(function: &fission_api::Function) -> Option<Box<Self>> {
        let reference = &function.spec.as_ref().ok()?.package.package_ref;
        let managed = function.annotations().contains_key(SPEC_ANNOTATION);
        (managed && !reference.resource_version.is_empty()).then(|| {
            Box::new(Self {
                function: function.name_any(),
                function_version: function.resource_version().unwrap_or_default(),
                package: reference.clone(),
            })
        })
    }
}

/// A Function that still has Fission's finalizer.
#[derive(Debug, PartialEq)]
pub struct PendingFinalizer {
    pub name: String,
    pub version: String,
    pub other_finalizers: Vec<String>,
}

impl PendingFinalizer {
    fn of(function: &fission_api::Function) -> Option<Box<Self>> {
        let (fissions, other_finalizers): (Vec<_>, _) =
            function.finalizers().iter().cloned().partition(|name| name == FISSION_FINALIZER);
        let (name, version) = (function.name_any(), function.resource_version()?);
        (!fissions.is_empty()).then(|| Box::new(Self { name, version, other_finalizers }))
    }
}
