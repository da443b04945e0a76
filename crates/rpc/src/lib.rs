//! Code generated from the gRPC definitions.
