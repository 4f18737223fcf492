//! Hands serde's items to a [`Writer`].

use std::any::type_name;

use serde::ser::{self, Serialize, Serializer};

use super::writer::{Collection, Error, Writer};

type Written<T = ()> = Result<T, Error>;

/// Declares methods that write an item with this method of the writer.
macro_rules! scalars {
    ($($write:ident: $($method:ident($type:ty))*;)*) => {$($(
        fn $method(self, item: $type) -> Written {
            self.$write(item.into());
            Ok(())
        }
    )*)*};
}

impl<'a> Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Members<'a>;
    type SerializeTuple = Members<'a>;
    type SerializeTupleStruct = Members<'a>;
    type SerializeTupleVariant = Members<'a>;
    type SerializeMap = Members<'a>;
    type SerializeStruct = Members<'a>;
    type SerializeStructVariant = Members<'a>;

    scalars! {
        bool: serialize_bool(bool);
        byte: serialize_u8(u8);
        unsigned: serialize_u16(u16) serialize_u32(u32) serialize_u64(u64);
        signed: serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64);
        f32: serialize_f32(f32);
        f64: serialize_f64(f64);
        text: serialize_str(&str);
        bytes: serialize_bytes(&[u8]);
    }

    fn serialize_i128(self, number: i128) -> Written {
        self.serialize_bytes(&number.to_be_bytes())
    }

    fn serialize_u128(self, number: u128) -> Written {
        self.serialize_bytes(&number.to_be_bytes())
    }

    fn serialize_char(self, letter: char) -> Written {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_none(self) -> Written {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.some();
        value.serialize(self)
    }

    fn serialize_unit(self) -> Written {
        self.nil();
        Ok(())
    }

    fn serialize_unit_struct(self, _: &'static str) -> Written {
        self.unit_struct();
        Ok(())
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Written {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Written {
        let start = self.position();
        value.serialize(&mut *self)?;
        if name == rmp_serde::MSGPACK_EXT_STRUCT_NAME { self.make_extension(start) } else { Ok(()) }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Written {
        self.variant(variant);
        value.serialize(self)
    }

    fn serialize_seq(self, length: Option<usize>) -> Written<Members<'a>> {
        Ok(Members { collection: self.begin(false, length), writer: self })
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Written {
        let items = items.into_iter();
        let (least, most) = items.size_hint();
        let mut collection = self.begin_items_of(type_name::<I>(), most.filter(|most| *most == least));
        for item in items {
            self.begin_member(&mut collection);
            item.serialize(&mut *self)?;
        }
        self.end(&collection);
        Ok(())
    }

    fn serialize_tuple(self, length: usize) -> Written<Members<'a>> {
        self.serialize_seq(Some(length))
    }

    fn serialize_tuple_struct(self, _: &'static str, length: usize) -> Written<Members<'a>> {
        self.serialize_seq(Some(length))
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, length: usize) -> Written<Members<'a>> {
        self.variant(variant);
        self.serialize_seq(Some(length))
    }

    fn serialize_map(self, length: Option<usize>) -> Written<Members<'a>> {
        Ok(Members { collection: self.begin(true, length), writer: self })
    }

    fn serialize_struct(self, _: &'static str, length: usize) -> Written<Members<'a>> {
        self.serialize_map(Some(length))
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, length: usize) -> Written<Members<'a>> {
        self.variant(variant);
        self.serialize_map(Some(length))
    }
}

/// The items of an array, or the pairs of a map.
pub(crate) struct Members<'a> {
    writer: &'a mut Writer,
    collection: Collection,
}

/// Implements the traits for the members of a compound value. A field's name comes before its value.
macro_rules! members {
    ($($trait:ident::$method:ident($($name:ident)?) { $($others:item)* })*) => {$(
        impl ser::$trait for Members<'_> {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? member: &T) -> Written {
                self.writer.begin_member(&mut self.collection);
                let start: Option<usize> = None $(.or(Some(self.writer.begin_field($name))))?;
                member.serialize(&mut *self.writer)?;
                start.into_iter().for_each(|start| self.writer.end_field(start));
                Ok(())
            }

            fn end(self) -> Written {
                self.writer.end(&self.collection);
                Ok(())
            }

            $($others)*
        }
    )*};
}

members! {
    SerializeSeq::serialize_element() {}
    SerializeTuple::serialize_element() {}
    SerializeTupleStruct::serialize_field() {}
    SerializeTupleVariant::serialize_field() {}
    SerializeStruct::serialize_field(name) {}
    SerializeStructVariant::serialize_field(name) {}
    SerializeMap::serialize_key() {
        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
            value.serialize(&mut *self.writer)
        }
    }
}
