//! Users' values and errors: how they are encoded, weighed and shared, without their types.

mod codec;
mod erased;
mod failure;
mod type_info;
mod unpack;
mod weight;

pub(crate) use self::codec::MAX_VALUE_BYTES;
pub use self::codec::{Codec, CodecError, MessagePack};
pub(crate) use self::erased::{AnyValue, Hook, Kind, typed, wrong_type};
pub use self::erased::{Value, ValueType};
pub(crate) use self::failure::{ErrorType, Failure};
pub use self::failure::{Fault, Sharing};
pub(crate) use self::type_info::without_paths;
