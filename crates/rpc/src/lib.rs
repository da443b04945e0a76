//! Code generated from `proto/`, and its conversions to the slot protocol's own types.

mod slot_messages;

pub mod v1 {
    tonic::include_proto!("fissile.v1");
}

/// The definitions, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
