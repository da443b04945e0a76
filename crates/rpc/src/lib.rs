//! The gRPC code generated from `proto/`, and its conversions to and from the `slots` crate's
//! types.
//!
//! ```text
//! proto/fissile/v1/*.proto --build.rs--> v1 <--pack / unpack--> slots::{Report, Assignment}
//! ```

mod http_request;
mod slot_messages;
mod usage;

pub use http_request::MAX_EVENT_MESSAGE_BYTES;
pub use usage::{HOUR_SECONDS, UsageRow};

pub mod v1 {
    tonic::include_proto!("fissile.v1");
}

/// The definitions, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
