//! The settings that the HTTP and gRPC layers both have, and the calls to the engine that use them.

mod common;
mod options;
mod pauses;
mod sightings;
mod splits;

pub(crate) use self::common::{CommonSettings, Hook, LARGEST_BODY, Place, RequestKey};
pub(crate) use self::options::common_options;
pub(crate) use self::sightings::Sightings;
pub(crate) use self::splits::Seat;
