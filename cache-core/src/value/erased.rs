//! A value's type, as a table of functions. It is all that the engine knows of the type, so the
//! engine is compiled once however many types a program caches.

use std::any::{Any, TypeId, type_name};
use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::{Codec, CodecError, Encoded, MessagePack, encode_exactly};
use super::outline::Trace;
use super::pack::Writer;
use super::{type_info, weight};
use crate::runtime::UserValue;

/// What a cache can hold.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "a cached value must be `Clone + Send + Sync + 'static`",
    note = "add `#[derive(Clone)]` to the type, or return it in an `Arc`",
    note = "to cache an HTTP or gRPC `Response`, use `CacheLayer` or `GrpcCacheLayer` of cache-tower"
)]
pub trait Value: Any + Clone + Send + Sync {}

#[diagnostic::do_not_recommend]
impl<V: Any + Clone + Send + Sync> Value for V {}

pub(crate) type AnyValue = Box<dyn Any + Send + Sync>;

/// A user's closure over a value or an error.
pub(crate) struct Hook<R> {
    /// What it captured is the user's to drop, like a value.
    closure: Arc<UserValue>,
    call: fn(&dyn Any, &dyn Any) -> R,
}

impl<R> Hook<R> {
    pub fn new<T: Any, F: Fn(&T) -> R + Send + Sync + 'static>(closure: F) -> Self {
        let closure = Arc::new(UserValue::new(Box::new(closure)));
        Self { closure, call: |closure, argument| typed::<F>(closure)(typed(argument)) }
    }

    pub fn call(&self, argument: &dyn Any) -> R {
        (self.call)(self.closure.get(), argument)
    }
}

impl<R> Clone for Hook<R> {
    fn clone(&self) -> Self {
        Self { closure: Arc::clone(&self.closure), call: self.call }
    }
}

/// A user's test of whether two values are the same.
#[derive(Clone)]
pub(crate) struct Comparison {
    closure: Arc<UserValue>,
    call: fn(&dyn Any, &dyn Any, &dyn Any) -> bool,
}

impl Comparison {
    pub fn new<T: Any, F: Fn(&T, &T) -> bool + Send + Sync + 'static>(closure: F) -> Self {
        let closure = Arc::new(UserValue::new(Box::new(closure)));
        Self { closure, call: |closure, first, second| typed::<F>(closure)(typed(first), typed(second)) }
    }

    pub fn is_same(&self, first: &dyn Any, second: &dyn Any) -> bool {
        (self.call)(self.closure.get(), first, second)
    }
}

pub(crate) fn typed<T: Any>(value: &dyn Any) -> &T {
    match value.downcast_ref() {
        Some(value) => value,
        None => wrong_type(),
    }
}

pub(crate) fn unbox<T: Any>(boxed: Box<dyn Any>) -> T {
    match boxed.downcast() {
        Ok(value) => *value,
        Err(_) => wrong_type(),
    }
}

#[cold]
pub(crate) fn wrong_type() -> ! {
    unreachable!("entries and flights are found by their value's type")
}

type Encode = fn(&dyn Any, Writer) -> Result<Encoded, CodecError>;

type Weigh = fn(&dyn Any) -> Result<usize, CodecError>;

/// What the engine can do with the values of one type.
#[derive(Clone, Copy)]
pub struct ValueType {
    pub(crate) id: TypeId,
    pub(crate) name: &'static str,
    /// `None` keeps values in the pod.
    codec: Option<ErasedCodec>,
    /// The default encoding, for a type with serde. Values are compared by it.
    content: Option<Encode>,
    weigh: Weigh,
    /// Whether `weigh` measures the encoding, so that bytes which are at hand can stand in for it.
    weighs_encoding: bool,
    variant: fn(&dyn Any) -> u64,
    pub(crate) traits: Traits,
}

/// What a type can do besides, whatever its codec. Only the attribute can find out about `Debug` and `PartialEq`.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// From `Deserialize`.
    pub trace: Option<Trace>,
    /// From `Debug`.
    pub as_debug: Option<AsDebug>,
    /// From `PartialEq`.
    pub is_equal: Option<IsEqual>,
}

pub type AsDebug = fn(&dyn Any) -> &dyn Debug;

pub type IsEqual = fn(&dyn Any, &dyn Any) -> bool;

impl Traits {
    fn of_serde<T: DeserializeOwned>() -> Self {
        Self { trace: Some(Trace::of::<T>()), ..Self::default() }
    }
}

#[derive(Clone, Copy)]
struct ErasedCodec {
    /// Part of the stored format.
    name: &'static str,
    /// Whether it is the cache's own encoding, and not the user's.
    is_default: bool,
    encode: Encode,
    decode: fn(&[u8]) -> Result<AnyValue, CodecError>,
}

/// The values that the cache treats differently.
#[derive(PartialEq, Eq)]
pub(crate) enum Kind {
    /// The `Err` of a `Result` that the attribute could not see, behind a type parameter.
    Err,
    None,
    Other,
}

impl ValueType {
    /// For a type without serde.
    pub(crate) fn opaque<V: Any>() -> Self {
        Self::new::<V>(None, weight::of_opaque)
    }

    /// For a type with serde, whose values stay in the pod.
    pub(crate) fn local<V: Any + Serialize>() -> Self {
        let value_type = Self::new::<V>(None, |value| Ok(weight::of_local(typed::<V>(value))));
        Self { content: Some(|value, writer| encode_exactly(typed::<V>(value), writer)), ..value_type }
    }

    pub(crate) fn serde<V: Any + Send + Sync + Serialize + DeserializeOwned>() -> Self {
        let codec = ErasedCodec {
            name: type_name::<MessagePack>(),
            is_default: true,
            encode: |value, writer| encode_exactly(typed::<V>(value), writer),
            decode: |bytes| boxed::<V>(MessagePack::decode(bytes)),
        };
        Self { traits: Traits::of_serde::<V>(), ..Self::new::<V>(Some(codec), |value| weight::of(typed::<V>(value))) }
    }

    /// For a wrapper such as axum's `Json<T>`, which has no serde of its own.
    pub(crate) fn wrapper<V, T>() -> Self
    where
        V: Any + Send + Sync + Deref<Target = T> + From<T>,
        T: Serialize + DeserializeOwned,
    {
        let codec = ErasedCodec {
            name: "Wrapped",
            is_default: true,
            encode: |value, writer| encode_exactly(&**typed::<V>(value), writer),
            decode: |bytes| boxed(<MessagePack as Codec<T>>::decode(bytes).map(V::from)),
        };
        Self {
            traits: Traits::of_serde::<T>(),
            ..Self::new::<V>(Some(codec), |value| weight::of::<T>(typed::<V>(value)))
        }
    }

    /// For a pointer such as `Arc<T>` to something with serde, whose values stay in the pod.
    pub(crate) fn local_pointer<V: Any + Deref<Target: Serialize>>() -> Self {
        let value_type = Self::new::<V>(None, |value| Ok(weight::of_local(&&**typed::<V>(value))));
        Self { content: Some(|value, writer| encode_exactly(&&**typed::<V>(value), writer)), ..value_type }
    }

    pub(crate) fn with_codec<V: Any + Send + Sync, C: Codec<V>>() -> Self {
        let value_type = Self::new::<V>(Some(ErasedCodec::of::<V, C>()), |value| C::size(typed(value)));
        Self { weighs_encoding: true, ..value_type }
    }

    fn new<V: Any>(codec: Option<ErasedCodec>, weigh: Weigh) -> Self {
        let variant = |value: &dyn Any| type_info::variant_of(typed::<V>(value));
        Self {
            id: TypeId::of::<V>(),
            name: type_name::<V>(),
            codec,
            content: codec.filter(|codec| codec.is_default).map(|codec| codec.encode),
            weigh,
            weighs_encoding: false,
            variant,
            traits: Traits::default(),
        }
    }

    pub(crate) fn codec_name(&self) -> Option<&'static str> {
        self.codec.map(|codec| codec.name)
    }

    pub(crate) fn kind_of(&self, value: &dyn Any) -> Kind {
        let variant = || (self.variant)(value);
        if type_info::is_variant(self.name, variant, &Err::<(), ()>(())) {
            Kind::Err
        } else if type_info::is_variant(self.name, variant, &None::<()>) {
            Kind::None
        } else {
            Kind::Other
        }
    }

    /// About how many bytes of memory the value holds.
    pub(crate) fn weigh(&self, value: &dyn Any, encoded_length: Option<usize>) -> Result<usize, CodecError> {
        match encoded_length {
            Some(length) if self.weighs_encoding => Ok(length),
            _ => (self.weigh)(value),
        }
    }

    pub(crate) fn encode(&self, value: &dyn Any) -> Result<Encoded, CodecError> {
        let codec = self.codec.ok_or("the type has no codec")?;
        (codec.encode)(value, Writer::default())
    }

    pub(crate) fn can_compare(&self) -> bool {
        self.content.is_some() || self.codec.is_some()
    }

    /// Whether two values have the same content. `None` if that cannot be told.
    pub(crate) fn is_same(&self, first: &dyn Any, second: &dyn Any) -> Option<bool> {
        let encode = self.content.or(self.codec.map(|codec| codec.encode))?;
        let mut first = encode(first, Writer::sorting()).ok()?.bytes;
        let mut second = encode(second, Writer::sorting()).ok()?.bytes;
        if first == second || self.content.is_some() {
            return Some(first == second);
        }
        // A codec of the user's may write a map in any order. The same bytes in another order prove nothing.
        first.sort_unstable();
        second.sort_unstable();
        (first != second).then_some(false)
    }

    /// The path of the innermost field that differs, if serde shows one. It has the names of fields alone, and so no user's data.
    pub(crate) fn differing_field(&self, first: &dyn Any, second: &dyn Any) -> Option<String> {
        let fields_of = |value| Some(self.content?(value, Writer::listing_fields()).ok()?.fields);
        let (first, second) = (fields_of(first)?, fields_of(second)?);
        // Inner fields end first. With an item that only one list has, that list is what differs.
        let count = |fields: &[(String, u32)], path: &str| fields.iter().filter(|field| field.0 == path).count();
        let known = foldhash::HashSet::from_iter(&second);
        let mut seen = foldhash::HashSet::default();
        let mut changed = first.iter().filter(|field| !known.contains(field) && seen.insert(&field.0));
        changed.find(|(path, _)| count(&first, path) == count(&second, path)).map(|(path, _)| path.clone())
    }

    pub(crate) fn decode(&self, bytes: &[u8]) -> Result<AnyValue, CodecError> {
        let codec = self.codec.ok_or("the type has no codec")?;
        (codec.decode)(bytes)
    }

    /// Whether the default encoding of `value` has this many bytes. If it was decoded from that many, then no field was
    /// dropped or filled in on the way.
    pub(crate) fn encodes_to(&self, value: &dyn Any, length: usize) -> bool {
        !self.has_default_codec() || self.encode(value).is_ok_and(|encoded| encoded.bytes.len() == length)
    }

    pub(super) fn has_default_codec(&self) -> bool {
        self.codec.is_some_and(|codec| codec.is_default)
    }
}

impl ErasedCodec {
    fn of<V: Any + Send + Sync, C: Codec<V>>() -> Self {
        Self {
            name: type_name::<C>(),
            is_default: false,
            encode: |value, _| Ok(Encoded { bytes: C::encode(typed(value))?, is_extended: false, fields: Vec::new() }),
            decode: |bytes| boxed(C::decode(bytes)),
        }
    }
}

fn boxed<V: Any + Send + Sync>(decoded: Result<V, CodecError>) -> Result<AnyValue, CodecError> {
    Ok(Box::new(decoded?))
}
