//! Users' values and errors: how they are encoded, weighed and shared, without their types.

mod codec;
mod difference;
mod erased;
mod failure;
mod held;
mod outline;
mod pack;
mod read_back;
#[cfg(test)]
mod samples;
mod type_info;
mod unpack;
mod weight;
mod well_known;

pub use self::codec::{Codec, CodecError, MessagePack};
pub(crate) use self::codec::{Encoded, MAX_VALUE_BYTES};
pub(crate) use self::erased::{AnyValue, Comparison, Hook, Kind, typed, unbox, wrong_type};
pub use self::erased::{AsDebug, IsEqual, Traits, Value, ValueType};
pub(crate) use self::failure::{ErrorType, Failure};
pub use self::failure::{Fault, Sharing};
pub(crate) use self::held::{Held, Plain};
pub(crate) use self::outline::Outline;
pub use self::outline::Trace;
pub(crate) use self::read_back::check_reads_back;
pub(crate) use self::type_info::without_paths;
