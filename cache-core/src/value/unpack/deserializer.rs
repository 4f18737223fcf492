//! Hands a [`Reader`]'s items to serde. Every line here is compiled once for each type that is decoded.

use serde::de::{self, DeserializeSeed, Deserializer, Error as _, Unexpected, Visitor};

use super::reader::{Error, Item, Reader};

/// serde_json's `RawValue` is written as a struct, and asks for a newtype of this name to read it back.
const RAW_JSON: &str = "$serde_json::private::RawValue";

fn visit<'de, V: Visitor<'de>>(
    reader: &mut Reader<'de>,
    next: fn(&mut Reader<'de>) -> Result<Item<'de>, Error>,
    visitor: V,
) -> Result<V::Value, Error> {
    match next(reader)? {
        Item::Nil => visitor.visit_unit(),
        Item::Bool(value) => visitor.visit_bool(value),
        Item::U8(value) => visitor.visit_u8(value),
        Item::U16(value) => visitor.visit_u16(value),
        Item::U32(value) => visitor.visit_u32(value),
        Item::U64(value) => visitor.visit_u64(value),
        Item::I8(value) => visitor.visit_i8(value),
        Item::I16(value) => visitor.visit_i16(value),
        Item::I32(value) => visitor.visit_i32(value),
        Item::I64(value) => visitor.visit_i64(value),
        Item::F32(value) => visitor.visit_f32(value),
        Item::F64(value) => visitor.visit_f64(value),
        Item::Str(text) => visitor.visit_borrowed_str(text),
        Item::Bin(bytes) => visitor.visit_borrowed_bytes(bytes),
        Item::Ext => visitor.visit_newtype_struct(reader),
        Item::Some => {
            reader.enter_collection()?;
            let value = visitor.visit_some(&mut *reader);
            reader.leave_collection(0)?;
            value
        }
        item @ (Item::Array(unread) | Item::Map(unread)) => {
            reader.enter_collection()?;
            let mut members = Members { reader, unread };
            let is_map = matches!(item, Item::Map(_));
            let value = if is_map { visitor.visit_map(&mut members) } else { visitor.visit_seq(&mut members) };
            members.reader.leave_collection(if value.is_ok() { members.unread } else { 0 })?;
            value
        }
    }
}

/// Declares methods that visit what this method of the reader gives.
macro_rules! visit_with {
    ($next:ident: $($method:ident($($ignored:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $ignored,)* visitor: V) -> Result<V::Value, Error> {
            visit(self, Reader::$next, visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    visit_with! { next:
        deserialize_any() deserialize_ignored_any() deserialize_unit() deserialize_bool()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_f32()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_f64()
        deserialize_char() deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_map() deserialize_identifier()
    }

    visit_with! { next_as_list:
        deserialize_seq()
        deserialize_tuple(usize)
        deserialize_tuple_struct(&'static str, usize)
        deserialize_struct(&'static str, &'static [&'static str])
    }

    visit_with! { next_as_unit: deserialize_unit_struct(&'static str) }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i128(self.next_as_i128()?)
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u128(self.next_as_i128()?.cast_unsigned())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.enter_option() { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Error> {
        if name == RAW_JSON {
            return self.deserialize_any(visitor);
        }
        if name == rmp_serde::MSGPACK_EXT_STRUCT_NAME {
            self.enter_extension()?;
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        let has_data = self.take_map_of_one();
        visitor.visit_enum(Variant { reader: self, has_data })
    }
}

/// The items of an array, or the pairs of a map.
struct Members<'a, 'de> {
    reader: &'a mut Reader<'de>,
    unread: u32,
}

impl<'de> de::SeqAccess<'de> for Members<'_, 'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        if self.unread == 0 {
            return Ok(None);
        }
        self.unread -= 1;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.unread as usize)
    }
}

impl<'de> de::MapAccess<'de> for Members<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(&mut *self.reader)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.unread as usize)
    }
}

/// A variant is its name, or a map from its name to its data.
struct Variant<'a, 'de> {
    reader: &'a mut Reader<'de>,
    has_data: bool,
}

impl<'a, 'de> Variant<'a, 'de> {
    fn data(self) -> Result<&'a mut Reader<'de>, Error> {
        if self.has_data { Ok(self.reader) } else { Err(Error::invalid_type(Unexpected::UnitVariant, &"data")) }
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Error> {
        Ok((seed.deserialize(&mut *self.reader)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        if !self.has_data || self.reader.take_nil() { Ok(()) } else { Err(Error::custom("expected no data")) }
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self.data()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.data()?.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.data()?.deserialize_seq(visitor)
    }
}
