//! The settings that the HTTP and gRPC layers both have, and the calls to the engine that use them.

mod common;
mod options;
mod pauses;

pub(crate) use self::common::{CommonSettings, Hook, LARGEST_BODY, Place};
pub(crate) use self::options::common_options;
