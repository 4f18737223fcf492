//! A deserializer that leads a type to one of its parts, and notes what it asks for there.
//!
//! The methods with type parameters are compiled once for each part of each cached type, so they do little.

use std::alloc::Layout;
use std::any::type_name;

use serde::de::value::{BorrowedStrDeserializer, Error};
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, Expected, Visitor};

use crate::value::type_info::variant_of;

type Names = &'static [&'static str];

/// What a type asked for at the end of the path.
#[derive(Default)]
pub(super) struct Part {
    /// Its kind and its names. Unlike the name of a Rust type, that is the same with every compiler.
    pub label: String,
    pub members: usize,
    /// The name of the type that reads it. A variant has none, since all of an enum's are called alike.
    pub visitor: Option<&'static str>,
    pub is_opaque: bool,
    pub derived_struct: Option<(&'static str, Layout)>,
    /// Which of its parent's fields it is.
    pub field: Option<u64>,
    /// Of the field, item or value that it is in.
    pub size: usize,
}

pub(super) struct Tracer<'a> {
    path: &'a [usize],
    part: Option<Part>,
    field: Option<u64>,
    size: usize,
    /// A tuple's later members can be reached only by giving it the earlier ones. This is the type of the
    /// placeholder that is being made for that.
    placeholder: Option<&'static str>,
}

/// What one of serde's calls says.
struct Asked {
    kind: &'static str,
    name: &'static str,
    names: Names,
    members: usize,
    visitor: &'static str,
    value: &'static str,
    layout: Layout,
}

impl Asked {
    fn by<'de, V: Visitor<'de>>(kind: &'static str, name: &'static str, names: Names, members: usize) -> Self {
        let (visitor, value, layout) = (type_name::<V>(), type_name::<V::Value>(), Layout::new::<V::Value>());
        Self { kind, name, names, members, visitor, value, layout }
    }

    fn is_derived(&self) -> bool {
        self.visitor.contains("::__Visitor")
    }
}

fn stop<T>() -> Result<T, Error> {
    Err(Error::custom("traced"))
}

impl<'a> Tracer<'a> {
    pub fn new(path: &'a [usize]) -> Self {
        Self { path, part: None, field: None, size: 0, placeholder: None }
    }

    /// A part that could not be reached is opaque.
    pub fn into_part(self) -> Part {
        self.part.unwrap_or(Part { is_opaque: true, size: self.size, ..Part::default() })
    }

    pub fn enter<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.size = size_of::<S::Value>();
        seed.deserialize(self)
    }

    fn make<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let outer = self.placeholder.replace(type_name::<S::Value>());
        let made = seed.deserialize(&mut *self);
        self.placeholder = outer;
        made
    }

    /// Gives the member to go into, or `None` if a placeholder is wanted. At the end of the path it fails.
    fn arrive(&mut self, asked: &Asked, expected: &dyn Expected) -> Result<Option<usize>, Error> {
        if let Some(wanted) = self.placeholder {
            // Code of the user's may check or parse what it is given, so it must never get a made-up value.
            let is_plain = asked.value == wanted && (asked.is_derived() || asked.visitor.contains("de::impls::"));
            return if is_plain { Ok(None) } else { stop() };
        }
        if let Some((member, rest)) = self.path.split_first() {
            self.path = rest;
            return Ok(Some(*member));
        }
        let Asked { kind, name, names, members, visitor, .. } = *asked;
        // That text tells a UUID from a date, which both ask for a string.
        let detail = if members == 0 { expected.to_string() } else { names.join(" ") };
        self.part.get_or_insert(Part {
            label: format!("{kind} {name} {detail}"),
            members,
            visitor: (kind != "variant").then_some(visitor),
            // serde collects the input in a `Content` when it must see it before it knows the type.
            is_opaque: kind == "identifier" || (kind == "any" && visitor.contains("Content")),
            derived_struct: (kind == "struct" && asked.is_derived()).then_some((name, asked.layout)),
            field: self.field,
            size: self.size,
        });
        stop()
    }

    fn members(&mut self, target: Option<usize>, count: usize, names: Names) -> Members<'_, 'a> {
        // The fields of a struct may come in any order, so none before the target is needed.
        let next = if names.is_empty() { 0 } else { target.unwrap_or(0) };
        Members { tracer: self, target, next, count, names }
    }

    fn tuple<'de, V: Visitor<'de>>(&mut self, asked: &Asked, visitor: V) -> Result<V::Value, Error> {
        let target = self.arrive(asked, &visitor)?;
        visitor.visit_seq(self.members(target, asked.members, &[]))
    }

    fn fields<'de, V: Visitor<'de>>(&mut self, asked: &Asked, visitor: V) -> Result<V::Value, Error> {
        let target = self.arrive(asked, &visitor)?;
        visitor.visit_map(self.members(target, asked.members, asked.names))
    }
}

/// Declares methods for the parts that have no members, each with its placeholder.
macro_rules! leaves {
    ($($method:ident $kind:literal $visit:ident($($placeholder:expr)?))*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.arrive(&Asked::by::<V>($kind, "", &[], 0), &visitor)?;
            visitor.$visit($($placeholder)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Tracer<'_> {
    type Error = Error;

    leaves! {
        deserialize_bool "bool" visit_bool(false) deserialize_char "char" visit_char('a')
        deserialize_u8 "u8" visit_u8(1) deserialize_u16 "u16" visit_u16(1) deserialize_u32 "u32" visit_u32(1)
        deserialize_u64 "u64" visit_u64(1) deserialize_u128 "u128" visit_u128(1)
        deserialize_i8 "i8" visit_i8(1) deserialize_i16 "i16" visit_i16(1) deserialize_i32 "i32" visit_i32(1)
        deserialize_i64 "i64" visit_i64(1) deserialize_i128 "i128" visit_i128(1)
        deserialize_f32 "f32" visit_f32(1.0) deserialize_f64 "f64" visit_f64(1.0)
        deserialize_str "text" visit_str("") deserialize_string "text" visit_str("")
        deserialize_bytes "bytes" visit_bytes(&[]) deserialize_byte_buf "bytes" visit_bytes(&[])
        deserialize_identifier "identifier" visit_str("") deserialize_unit "unit" visit_unit()
        deserialize_any "any" visit_unit() deserialize_ignored_any "ignored" visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Error> {
        self.arrive(&Asked::by::<V>("struct", name, &[], 0), &visitor)?;
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.arrive(&Asked::by::<V>("option", "", &[], 1), &visitor)? {
            Some(_) => visitor.visit_some(self),
            None => visitor.visit_none(),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Error> {
        self.arrive(&Asked::by::<V>("newtype", name, &[], 1), &visitor)?;
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let target = self.arrive(&Asked::by::<V>("list", "", &[], 1), &visitor)?;
        visitor.visit_seq(self.members(target, target.map_or(0, |_| 1), &[]))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let target = self.arrive(&Asked::by::<V>("map", "", &[], 2), &visitor)?;
        visitor.visit_map(self.members(target, target.map_or(0, |_| 2), &[]))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.tuple(&Asked::by::<V>("tuple", "", &[], length), visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.tuple(&Asked::by::<V>("struct", name, &[], length), visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.fields(&Asked::by::<V>("struct", name, fields, fields.len()), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let target = self.arrive(&Asked::by::<V>("enum", name, variants, variants.len()), &visitor)?;
        visitor.visit_enum(self.members(target, variants.len(), variants))
    }
}

/// The items of a list or a tuple, the key and value of a map, the fields of a struct, or the variants of an enum.
struct Members<'t, 'a> {
    tracer: &'t mut Tracer<'a>,
    /// The one that is on the path. Any other is a placeholder.
    target: Option<usize>,
    next: usize,
    count: usize,
    names: Names,
}

impl Members<'_, '_> {
    fn member<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let is_target = self.target == Some(self.next);
        self.next += 1;
        if is_target { self.tracer.enter(seed) } else { self.tracer.make(seed) }
    }

    fn name<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let Some(name) = self.names.get(self.next) else { return stop() };
        let identifier = seed.deserialize(BorrowedStrDeserializer::new(name))?;
        self.tracer.field = Some(variant_of(&identifier));
        Ok(identifier)
    }
}

impl<'de> de::SeqAccess<'de> for Members<'_, '_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.tracer.field = Some(self.next as u64);
        (self.next < self.count).then(|| self.member(seed)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Members<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        (self.next < self.count)
            .then(|| if self.names.is_empty() { self.member(seed) } else { self.name(seed) })
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.member(seed)
    }

    /// The usual maps ask for both at once, so their value is reached without a key.
    fn next_entry_seed<K: DeserializeSeed<'de>, V: DeserializeSeed<'de>>(
        &mut self,
        key: K,
        value: V,
    ) -> Result<Option<(K::Value, V::Value)>, Error> {
        match self.target {
            None => Ok(None),
            Some(0) => self.tracer.enter(key).and(stop()),
            Some(_) => self.tracer.enter(value).and(stop()),
        }
    }
}

impl<'de> de::EnumAccess<'de> for Members<'_, '_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((self.name(seed)?, self))
    }
}

/// Only a variant without data can be a placeholder, since one with data may contain its own type.
impl<'de> de::VariantAccess<'de> for Members<'_, '_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        let Some(_) = self.target else { return Ok(()) };
        self.tracer.part.get_or_insert(Part { label: "variant".to_owned(), ..Part::default() });
        stop()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        self.target.map_or_else(stop, |_| self.tracer.enter(seed))
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.target.map_or_else(stop, |_| self.tracer.tuple(&Asked::by::<V>("variant", "", &[], length), visitor))
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Error> {
        self.target
            .map_or_else(stop, |_| self.tracer.fields(&Asked::by::<V>("variant", "", fields, fields.len()), visitor))
    }
}
