//! Joins items into MessagePack.

use rmp::Marker;
use rmp::encode::{self, ByteBuf};
use serde::ser::Error as _;

use crate::value::codec::Encoded;

pub(super) type Error = serde::de::value::Error;

const ESCAPE: u8 = Marker::Reserved.to_u8();

/// A shorter list of bytes stays as it is, so that its value needs no header.
const LEAST_PACKED_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Writer {
    out: ByteBuf,
    has_escape: bool,
    /// How many `Some`s wrap the next item.
    open_options: usize,
    /// Whether nothing but `u8` has been written since a list began.
    has_only_bytes: bool,
    /// Whether the members of maps and sets are sorted, so that equal content gives equal bytes.
    sorts: bool,
    /// Where the members of the open collections begin, for those that are to be sorted.
    member_starts: Vec<usize>,
    /// Set if the structs' fields are to be listed.
    fields: Option<Box<Fields>>,
}

#[derive(Default)]
struct Fields {
    open: Vec<&'static str>,
    ended: Vec<(String, u32)>,
}

/// An array or a map that has begun.
pub(super) struct Collection {
    is_map: bool,
    /// Where its length is, or belongs.
    start: usize,
    first_member: usize,
    members: usize,
    is_sorted: bool,
}

/// Declares methods that write one item. Writing to memory cannot fail.
macro_rules! items {
    ($($method:ident($type:ty) = $write:ident;)*) => {$(
        pub(super) fn $method(&mut self, item: $type) {
            _ = encode::$write(self.next_item(), item);
        }
    )*};
}

impl Writer {
    pub fn sorting() -> Self {
        Self { sorts: true, ..Self::default() }
    }

    /// Its [`Encoded::fields`] then has the path and a checksum of each field of each struct.
    pub fn listing_fields() -> Self {
        Self { fields: Some(Box::default()), ..Self::sorting() }
    }

    pub fn finish(self) -> Encoded {
        Encoded {
            bytes: self.out.into_vec(),
            is_extended: self.has_escape,
            fields: self.fields.map(|it| it.ended).unwrap_or_default(),
        }
    }

    items! {
        bool(bool) = write_bool;
        signed(i64) = write_sint;
        unsigned(u64) = write_uint;
        f32(f32) = write_f32;
        f64(f64) = write_f64;
        text(&str) = write_str;
        bytes(&[u8]) = write_bin;
    }

    pub(super) fn byte(&mut self, byte: u8) {
        self.open_options = 0;
        _ = encode::write_uint(&mut self.out, byte.into());
    }

    pub(super) fn some(&mut self) {
        self.open_options += 1;
    }

    pub(super) fn nil(&mut self) {
        let escapes = self.open_options;
        self.has_escape |= escapes > 0;
        let out = self.next_item();
        out.as_mut_vec().extend(std::iter::repeat_n(ESCAPE, escapes));
        _ = encode::write_nil(out);
    }

    pub(super) fn unit_struct(&mut self) {
        _ = encode::write_array_len(self.next_item(), 0);
    }

    /// A variant with data is a map from its name to that data.
    pub(super) fn variant(&mut self, name: &str) {
        _ = encode::write_map_len(self.next_item(), 1);
        self.text(name);
    }

    pub(super) fn begin(&mut self, is_map: bool, length: Option<usize>) -> Collection {
        let start = self.next_item().as_slice().len();
        if let Some(length) = length {
            write_length(&mut self.out, is_map, length);
        }
        self.has_only_bytes = !is_map;
        Collection { is_map, start, first_member: self.position(), members: 0, is_sorted: self.sorts && is_map }
    }

    /// serde has no notion of a set, so only the name of the type tells that its order means nothing.
    pub(super) fn begin_items_of(&mut self, type_name: &str, length: Option<usize>) -> Collection {
        let is_unordered = || {
            let path = type_name.split('<').next().unwrap_or_default();
            ["HashSet", "DashSet", "BinaryHeap"].iter().any(|name| path.ends_with(name))
        };
        Collection { is_sorted: self.sorts && is_unordered(), ..self.begin(false, length) }
    }

    /// A map's member is a key with its value.
    pub(super) fn begin_member(&mut self, collection: &mut Collection) {
        collection.members += 1;
        if collection.is_sorted {
            self.member_starts.push(self.position());
        }
    }

    /// Returns where the field's value begins.
    pub(super) fn begin_field(&mut self, name: &'static str) -> usize {
        self.text(name);
        self.fields.iter_mut().for_each(|fields| fields.open.push(name));
        self.position()
    }

    pub(super) fn end_field(&mut self, start: usize) {
        if let Some(fields) = &mut self.fields {
            fields.ended.push((fields.open.join("."), crc32fast::hash(&self.out.as_slice()[start..])));
            fields.open.pop();
        }
    }

    pub(super) fn end(&mut self, collection: &Collection) {
        let &Collection { is_map, start, first_member, members, is_sorted } = collection;
        if is_sorted {
            self.sort_members(collection);
        }
        let has_only_bytes = std::mem::take(&mut self.has_only_bytes);
        let would_shrink = self.position() - first_member > members;
        if has_only_bytes && members >= LEAST_PACKED_BYTES && would_shrink {
            self.pack_bytes(collection);
        } else if start == first_member {
            let mut length = ByteBuf::new();
            write_length(&mut length, is_map, members);
            self.out.as_mut_vec().splice(start..start, length.into_vec());
        }
    }

    pub(super) fn position(&self) -> usize {
        self.out.as_slice().len()
    }

    /// Rewrites the pair of a number and bytes that begins at `start` as an extension type.
    pub(super) fn make_extension(&mut self, start: usize) -> Result<(), Error> {
        let pair = self.out.as_mut_vec().split_off(start);
        let (number, bytes): (i8, &serde_bytes::Bytes) = rmp_serde::from_slice(&pair).map_err(Error::custom)?;
        _ = encode::write_ext_meta(&mut self.out, bytes.len() as u32, number);
        self.out.as_mut_vec().extend_from_slice(bytes);
        Ok(())
    }

    fn sort_members(&mut self, collection: &Collection) {
        let mut bounds = self.member_starts.split_off(self.member_starts.len() - collection.members);
        bounds.push(self.position());
        let out = self.out.as_mut_vec();
        let mut members = Vec::from_iter(bounds.windows(2).map(|bounds| &out[bounds[0]..bounds[1]]));
        members.sort_unstable();
        let sorted = members.concat();
        out.truncate(bounds[0]);
        out.extend(sorted);
    }

    fn pack_bytes(&mut self, list: &Collection) {
        let out = self.out.as_mut_vec();
        let items = out.split_off(list.first_member);
        out.truncate(list.start);
        out.push(ESCAPE);
        self.has_escape = true;
        _ = encode::write_bin_len(&mut self.out, list.members as u32);
        let mut items = items.into_iter();
        while let Some(first) = items.next() {
            let byte = if first == Marker::U8.to_u8() { items.next() } else { Some(first) };
            self.out.as_mut_vec().extend(byte);
        }
    }

    fn next_item(&mut self) -> &mut ByteBuf {
        self.open_options = 0;
        self.has_only_bytes = false;
        &mut self.out
    }
}

/// A length past 32 bits is cut short. Such a value is far past the limit on size, and is never stored.
fn write_length(out: &mut ByteBuf, is_map: bool, length: usize) {
    _ = if is_map { encode::write_map_len(out, length as u32) } else { encode::write_array_len(out, length as u32) };
}
