//! Puts the entries of a request's maps in order, so that equal requests have one key.
//!
//! A client writes a map in the order of its hash table. On the wire a map is a list of pairs, and in a real list the
//! order matters. Only the message's descriptor tells the two apart. Nothing is decoded and written again: the result
//! has the same bytes in another order, and means to every decoder what the original does.

use std::collections::HashMap;
use std::{error, fmt};

use prost::Message;
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};

use super::protobuf::{self, Field, MAX_DEPTH, Value};

/// The error of [`GrpcCacheLayer::descriptors`](super::GrpcCacheLayer::descriptors).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidDescriptors(prost::DecodeError);

impl fmt::Display for InvalidDescriptors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the descriptors are not an encoded `FileDescriptorSet`: {}", self.0)
    }
}

impl error::Error for InvalidDescriptors {}

/// Types go by their full names, such as `.shop.Search`.
#[derive(Clone, Default)]
pub(super) struct Schema {
    /// The type of each method's request, by the method's path.
    requests: HashMap<String, String>,
    types: HashMap<String, MessageType>,
}

#[derive(Clone)]
struct MessageType {
    /// The type of each field that is a message or a map, by the field's number.
    nested: HashMap<u64, String>,
    /// If this is the type of a map's entries: the type of their keys.
    key: Option<Type>,
    /// Whether there can be a map anywhere in it.
    has_map: bool,
}

/// A map's key, as a decoder reads it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum MapKey<'a> {
    Number(u64),
    Text(&'a [u8]),
}

impl Schema {
    pub fn add(&mut self, descriptors: &[u8]) -> Result<(), InvalidDescriptors> {
        for file in FileDescriptorSet::decode(descriptors).map_err(InvalidDescriptors)?.file {
            let package = if file.package().is_empty() { String::new() } else { format!("{}.", file.package()) };
            self.add_types(&format!(".{package}"), &file.message_type);
            for service in &file.service {
                for method in &service.method {
                    let path = format!("/{package}{}/{}", service.name(), method.name());
                    self.requests.insert(path, method.input_type().to_owned());
                }
            }
        }
        while self.spread_has_map() {}
        Ok(())
    }

    fn add_types(&mut self, prefix: &str, descriptors: &[DescriptorProto]) {
        for descriptor in descriptors {
            let name = format!("{prefix}{}", descriptor.name());
            self.add_types(&format!("{name}."), &descriptor.nested_type);
            let is_entry = descriptor.options.as_ref().is_some_and(|options| options.map_entry());
            let key = descriptor.field.iter().find(|field| is_entry && field.number() == 1).map(|field| field.r#type());
            let messages = descriptor.field.iter().filter(|field| field.r#type() == Type::Message);
            let nested = messages.map(|field| (field.number() as u64, field.type_name().to_owned())).collect();
            self.types.insert(name, MessageType { nested, key, has_map: key.is_some() });
        }
    }

    /// Marks the types that have a field of a marked type. Returns whether there were any.
    fn spread_has_map(&mut self) -> bool {
        let is_new =
            |found: &MessageType| !found.has_map && found.nested.values().any(|name| self.with_map(name).is_some());
        let names = Vec::from_iter(self.types.iter().filter(|(_, found)| is_new(found)).map(|(name, _)| name.clone()));
        for name in &names {
            self.types.entry(name.clone()).and_modify(|found| found.has_map = true);
        }
        !names.is_empty()
    }

    fn with_map(&self, name: &str) -> Option<&MessageType> {
        self.types.get(name).filter(|found| found.has_map)
    }

    pub fn describes(&self, method: &str) -> bool {
        self.requests.get(method).is_some_and(|name| self.types.contains_key(name))
    }

    /// `None` unless the method's request can have a map. Only then is `message` called.
    pub fn sorted<M: AsRef<[u8]>>(&self, method: &str, message: impl FnOnce() -> Option<M>) -> Option<Vec<u8>> {
        let request = self.with_map(self.requests.get(method)?)?;
        let mut sorted = Vec::new();
        self.write(request, message()?.as_ref(), MAX_DEPTH, &mut sorted);
        Some(sorted)
    }

    /// It writes as many bytes as the message has, so the lengths of the fields around it stay right.
    fn write(&self, of_type: &MessageType, message: &[u8], depth: u8, sorted: &mut Vec<u8>) {
        let Some((depth, mut fields)) = depth.checked_sub(1).zip(protobuf::fields(message)) else {
            return sorted.extend_from_slice(message);
        };
        // Different fields keep their order, which decides between the members of a `oneof`.
        for run in fields.chunk_by_mut(|a, b| a.tag == b.tag) {
            let nested = of_type.nested.get(&run[0].number()).and_then(|name| self.with_map(name));
            if let Some(key_type) = nested.and_then(|nested| nested.key)
                && run.iter().all(|entry| key_of(entry, key_type).is_some())
            {
                // The sort is stable, because of two entries with one key the last counts.
                run.sort_by_cached_key(|entry| key_of(entry, key_type));
            }
            for field in run {
                match (nested, field.value) {
                    (Some(nested), Value::Delimited(inner)) => {
                        sorted.extend_from_slice(&field.bytes[..field.bytes.len() - inner.len()]);
                        self.write(nested, inner, depth, sorted);
                    }
                    _ => sorted.extend_from_slice(field.bytes),
                }
            }
        }
    }
}

/// One key can be written in many ways, and they must all sort as equal. `None` if the entry is malformed.
fn key_of<'a>(entry: &Field<'a>, key_type: Type) -> Option<MapKey<'a>> {
    let Value::Delimited(entry) = entry.value else { return None };
    let mut key = if key_type == Type::String { MapKey::Text(b"") } else { MapKey::Number(0) };
    for field in protobuf::fields(entry)?.iter().filter(|field| field.number() == 1) {
        key = match (key_type, field.value) {
            // Some decoders replace what is not UTF-8, which can make two keys one.
            (Type::String, Value::Delimited(text)) => MapKey::Text(str::from_utf8(text).ok()?.as_bytes()),
            (Type::Bool, Value::Varint(number @ (0 | 1))) => MapKey::Number(number),
            (Type::Int32 | Type::Uint32 | Type::Sint32, Value::Varint(number)) => MapKey::Number(number & 0xffff_ffff),
            (Type::Int64 | Type::Uint64 | Type::Sint64, Value::Varint(number)) => MapKey::Number(number),
            (Type::Fixed32 | Type::Sfixed32, Value::Fixed(bytes)) => {
                MapKey::Number(u32::from_le_bytes(bytes.try_into().ok()?).into())
            }
            (Type::Fixed64 | Type::Sfixed64, Value::Fixed(bytes)) => {
                MapKey::Number(u64::from_le_bytes(bytes.try_into().ok()?))
            }
            _ => return None,
        };
    }
    Some(key)
}
