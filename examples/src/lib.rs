//! Example services. Each binary in this package runs one of them.

pub mod assistant;
pub mod catalog;
pub mod database;
pub mod grpc;
pub mod serving;
