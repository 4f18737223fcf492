//! What the HTTP and gRPC layers have in common.
//!
//! A layer keys a request by its [`audience`] and [`target`]. On a miss it lends the request to a
//! load in an [`exchange`], which [`record`]s the response and makes it a [`stored`] one. A response
//! that may not be shared leaves a marker, which sends later callers straight to the inner service.

pub mod audience;
pub mod body;
pub mod control;
pub mod exchange;
pub mod fields;
pub mod record;
pub mod settings;
pub mod stored;
pub mod target;
pub mod time;
