//! Compares two answers, for `verify` and shadow mode.
//!
//! A protobuf map is written in the order of a hash table, which differs from run to run. The layer has no
//! schema, so it ignores the order of any repeated field whose items have the shape of a map's entries.

use std::hash::BuildHasher;

use super::protobuf::{self, MAX_DEPTH, Value};
use super::wire;
use crate::response::stored::Stored;

/// A field's number and wire type, and its value.
type Field = (u64, Content);

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Content {
    Bytes(Vec<u8>),
    Message(Vec<Field>),
}

pub(super) fn is_same(cached: &Stored, current: &Stored) -> bool {
    let content = |stored: &Stored| {
        let message = wire::decompressed_message(&stored.headers, &stored.content.data)?;
        Some(Content::of(&message, MAX_DEPTH))
    };
    cached.content.data == current.content.data
        || content(cached).is_some_and(|cached| content(current) == Some(cached))
}

impl Content {
    fn of(bytes: &[u8], depth: u8) -> Self {
        let Some(mut fields) = depth.checked_sub(1).and_then(|depth| fields_of(bytes, depth)) else {
            return Self::Bytes(bytes.to_vec());
        };
        for repeated in fields.chunk_by_mut(|a, b| a.0 == b.0) {
            if repeated.iter().all(|(_, content)| content.is_like_map_entry()) {
                repeated.sort();
            }
        }
        Self::Message(fields)
    }

    fn is_like_map_entry(&self) -> bool {
        matches!(self, Self::Message(fields) if fields.iter().all(|(tag, _)| matches!(tag >> 3, 1 | 2)))
    }
}

/// `None` if the bytes are no message.
fn fields_of(bytes: &[u8], depth: u8) -> Option<Vec<Field>> {
    let content = |field: &protobuf::Field<'_>| match field.value {
        Value::Varint(number) => Content::Bytes(number.to_le_bytes().to_vec()),
        Value::Fixed(bytes) => Content::Bytes(bytes.to_vec()),
        Value::Delimited(bytes) => Content::of(bytes, depth),
    };
    Some(protobuf::fields(bytes)?.iter().map(|field| (field.tag, content(field))).collect())
}

/// The same for all messages that differ only in the order of what looks like a map's entries.
pub(super) fn hash_ignoring_order(message: &[u8], hasher: &impl BuildHasher) -> u64 {
    hasher.hash_one(Content::of(message, MAX_DEPTH))
}

#[cfg(test)]
mod tests {
    use super::{Content, MAX_DEPTH};

    fn is_same(a: &[&[u8]], b: &[&[u8]]) -> bool {
        Content::of(&a.concat(), MAX_DEPTH) == Content::of(&b.concat(), MAX_DEPTH)
    }

    #[test]
    fn only_the_order_of_map_entries_is_ignored() {
        let (first, second): (&[u8], &[u8]) = (b"\x1a\x05\x0a\x01a\x10\x01", b"\x1a\x05\x0a\x01b\x10\x02");
        assert!(is_same(&[first, second], &[second, first]));
        assert!(is_same(&[b"\x22\x0e", first, second], &[b"\x22\x0e", second, first]), "a map inside a message");
        assert!(!is_same(&[first, second], &[b"\x1a\x05\x0a\x01a\x10\x02", b"\x1a\x05\x0a\x01b\x10\x01"]));
        assert!(!is_same(&[b"\x0a\x03pen", b"\x0a\x03ink"], &[b"\x0a\x03ink", b"\x0a\x03pen"]), "a list of strings");
        assert!(!is_same(&[b"\x08\x01", b"\x08\x02"], &[b"\x08\x02", b"\x08\x01"]), "a list of numbers");
    }
}
