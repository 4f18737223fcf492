//! The settings that the HTTP and gRPC layers both have, and the calls to the engine that use them.

mod common;
mod options;

pub(crate) use self::common::{CommonSettings, Hook, LARGEST_BODY};
pub(crate) use self::options::common_options;
