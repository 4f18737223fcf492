//! How values become bytes.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pack::Writer;
use super::unpack::Reader;

/// The most bytes that one value may encode to.
pub(crate) const MAX_VALUE_BYTES: usize = 16 << 20;

/// Why a [`Codec`] could not encode or decode.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// An encoding for values of type `V` in Redis, in place of the default, MessagePack through serde.
///
/// ```
/// use cache_core::{Codec, CodecError, cached};
///
/// struct Utf8;
///
/// impl Codec<String> for Utf8 {
///     fn encode(value: &String) -> Result<Vec<u8>, CodecError> {
///         Ok(value.clone().into_bytes())
///     }
///
///     fn decode(bytes: &[u8]) -> Result<String, CodecError> {
///         Ok(str::from_utf8(bytes)?.to_owned())
///     }
/// }
///
/// #[cached(ttl = "1m", codec = Utf8)]
/// async fn greeting(name: &str) -> String {
///     format!("Hello, {name}")
/// }
/// # #[tokio::main] async fn main() { assert_eq!(greeting("Ada").await, "Hello, Ada"); }
/// ```
pub trait Codec<V> {
    /// Turns a value into bytes. On an error the value is returned to its callers uncached.
    fn encode(value: &V) -> Result<Vec<u8>, CodecError>;

    /// Turns bytes back into a value. On an error the call is a miss, and overwrites the entry.
    fn decode(bytes: &[u8]) -> Result<V, CodecError>;

    /// The size that counts against the cache's `max_bytes`, when the bytes themselves are not
    /// needed. Override it if the size is cheaper to get than the encoding.
    fn size(value: &V) -> Result<usize, CodecError> {
        Ok(Self::encode(value)?.len())
    }
}

/// The default [`Codec`], for one of your own to build on.
///
/// It writes field names and the human-readable forms, which keeps serde's `flatten`, `untagged`
/// and `skip_serializing_if` working. MessagePack has one nil, so here `Some(None)` and `Some(())` read
/// back as `None`. Without a `codec` the cache extends the encoding to tell them apart.
#[derive(Debug)]
#[non_exhaustive]
pub struct MessagePack;

impl MessagePack {
    fn write(value: &impl Serialize, out: impl io::Write) -> Result<(), CodecError> {
        let mut serializer = rmp_serde::Serializer::new(out).with_struct_map().with_human_readable();
        Ok(value.serialize(&mut serializer)?)
    }
}

impl<V: Serialize + DeserializeOwned> Codec<V> for MessagePack {
    fn encode(value: &V) -> Result<Vec<u8>, CodecError> {
        let mut bytes = Vec::with_capacity(128);
        Self::write(value, &mut bytes)?;
        Ok(bytes)
    }

    fn decode(bytes: &[u8]) -> Result<V, CodecError> {
        Ok(V::deserialize(&mut Reader::new(bytes))?)
    }

    fn size(value: &V) -> Result<usize, CodecError> {
        let mut counter = ByteCounter(0);
        Self::write(value, &mut counter)?;
        Ok(counter.0)
    }
}

struct ByteCounter(usize);

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A value's bytes for the store.
pub(crate) struct Encoded {
    pub bytes: Vec<u8>,
    /// Whether they are more than plain MessagePack, which is all that format 1 may hold.
    pub is_extended: bool,
    /// Empty unless the writer was [listing them](Writer::listing_fields).
    pub fields: Vec<(String, u32)>,
}

/// The default encoding. It differs from [`MessagePack`]'s only where that would lose something.
pub(super) fn encode_exactly(value: &impl Serialize, mut writer: Writer) -> Result<Encoded, CodecError> {
    value.serialize(&mut writer)?;
    Ok(writer.finish())
}
