//! Estimates the memory that a value holds, by walking it through serde.
//!
//! The length of its encoding would not do: a million zeros in a `Vec<u64>` encode to an eighth of
//! their memory. Spare capacity, padding and skipped fields are invisible to serde.

use std::any::Any;
use std::sync::Arc;

use serde::ser::{self, Serialize, Serializer};

use super::codec::CodecError;

/// A pointer, a length and a capacity.
const COLLECTION: usize = 3 * size_of::<usize>();

/// An empty `Option` still takes the room of a full one, which is taken to be a word.
const ABSENT: usize = size_of::<usize>();

/// A value that stays in the pod is never encoded, so it may be a cycle, or deeper than the stack.
const MAX_LOCAL_DEPTH: usize = 128;

/// For a value that may go to the store. It fails if encoding would.
pub(super) fn of<T: Serialize>(value: &T) -> Result<usize, CodecError> {
    let mut scale = Scale { bytes: 0, levels_left: usize::MAX };
    match value.serialize(&mut scale) {
        Ok(()) => Ok(scale.bytes.max(size_of::<T>())),
        Err(error) => Err(Box::new(error)),
    }
}

/// For a value that stays in the pod. If the walk ends early, what it has seen so far counts.
pub(super) fn of_local<T: Serialize>(value: &T) -> usize {
    let mut scale = Scale { bytes: 0, levels_left: MAX_LOCAL_DEPTH };
    _ = value.serialize(&mut scale);
    scale.bytes.max(size_of::<T>())
}

/// Without serde, only the usual types for text and bytes can be looked into.
pub(super) fn of_opaque(value: &dyn Any) -> Result<usize, CodecError> {
    fn length<T: Any>(value: &dyn Any, length: fn(&T) -> usize) -> Option<usize> {
        value.downcast_ref().map(length)
    }
    let held = length(value, String::capacity)
        .or_else(|| length(value, Vec::<u8>::capacity))
        .or_else(|| length::<Arc<String>>(value, |text| text.capacity()))
        .or_else(|| length::<Arc<Vec<u8>>>(value, |bytes| bytes.capacity()))
        .or_else(|| length::<Arc<str>>(value, |text| text.len()))
        .or_else(|| length::<Arc<[u8]>>(value, |bytes| bytes.len()));
    Ok(size_of_val(value) + held.unwrap_or(0))
}

struct Scale {
    bytes: usize,
    levels_left: usize,
}

type Weighed<T = ()> = Result<T, serde::de::value::Error>;

impl Scale {
    #[inline]
    fn add(&mut self, bytes: usize) -> Weighed {
        self.bytes = self.bytes.saturating_add(bytes);
        Ok(())
    }

    /// Weighs a part of the present value.
    fn descend<T: Serialize + ?Sized>(&mut self, part: &T) -> Weighed {
        if self.levels_left == 0 {
            return too_deep();
        }
        self.levels_left -= 1;
        let weighed = part.serialize(&mut *self);
        self.levels_left += 1;
        weighed
    }
}

#[cold]
fn too_deep() -> Weighed {
    Err(ser::Error::custom("the value is nested too deeply"))
}

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, _: $type) -> Weighed {
            self.add(size_of::<$type>())
        }
    )*};
}

/// Declares methods that begin a compound value, which itself takes this many bytes.
macro_rules! compounds {
    ($($method:ident($($type:ty),*) = $bytes:expr;)*) => {$(
        #[inline]
        fn $method(self, $(_: $type),*) -> Weighed<Self> {
            self.add($bytes)?;
            Ok(self)
        }
    )*};
}

impl Serializer for &mut Scale {
    type Ok = ();
    type Error = serde::de::value::Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_f32(f32) serialize_f64(f64)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
    }

    compounds! {
        serialize_seq(Option<usize>) = COLLECTION;
        serialize_map(Option<usize>) = COLLECTION;
        serialize_tuple(usize) = 0;
        serialize_tuple_struct(&'static str, usize) = 0;
        serialize_struct(&'static str, usize) = 0;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) = 1;
        serialize_struct_variant(&'static str, u32, &'static str, usize) = 1;
    }

    fn serialize_str(self, text: &str) -> Weighed {
        self.add(COLLECTION + text.len())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Weighed {
        self.add(COLLECTION + bytes.len())
    }

    fn serialize_none(self) -> Weighed {
        self.add(ABSENT)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Weighed {
        self.descend(value)
    }

    fn serialize_unit(self) -> Weighed {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &'static str) -> Weighed {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, _: &'static str) -> Weighed {
        self.add(1)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Weighed {
        self.descend(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, _: &str, value: &T) -> Weighed {
        self.descend(value)
    }
}

/// Implements the traits for the members of a compound value. A member takes at least its
/// `size_of`, which covers a large enum or struct whose present content is small.
macro_rules! members {
    ($($trait:ident { $($method:ident($($name:ty)?))* })*) => {$(
        impl ser::$trait for &mut Scale {
            type Ok = ();
            type Error = serde::de::value::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? member: &T) -> Weighed {
                let least = self.bytes.saturating_add(size_of_val(member));
                let weighed = self.descend(member);
                self.bytes = self.bytes.max(least);
                weighed
            })*

            fn end(self) -> Weighed {
                Ok(())
            }
        }
    )*};
}

members! {
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeStruct { serialize_field(&'static str) }
    SerializeStructVariant { serialize_field(&'static str) }
    SerializeMap { serialize_key() serialize_value() }
}

/// A list hands over references to its items, so their `size_of` says nothing.
impl ser::SerializeSeq for &mut Scale {
    type Ok = ();
    type Error = serde::de::value::Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Weighed {
        self.descend(item)
    }

    fn end(self) -> Weighed {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_weighs_what_its_items_take_in_memory() {
        assert_eq!(of(&vec![0_u64; 1000]).unwrap(), COLLECTION + 8000);
        assert_eq!(of(&vec![0_u8; 1000]).unwrap(), COLLECTION + 1000);
        assert_eq!(of(&vec!["a".to_owned(); 1000]).unwrap(), COLLECTION + 1000 * (COLLECTION + 1));
        assert_eq!(of(&vec![(None::<[u64; 32]>,); 10]).unwrap(), COLLECTION + 10 * size_of::<Option<[u64; 32]>>());
    }
}
