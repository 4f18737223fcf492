//! What the servers in this package share.

pub mod grpc;
pub mod serving;
