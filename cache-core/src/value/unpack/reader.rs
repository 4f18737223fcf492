//! Splits MessagePack into items.

use rmp::Marker;
use serde::de::Error as _;

pub(super) type Error = serde::de::value::Error;

/// Deeper nesting could overflow the stack of the pod that reads it.
const MAX_DEPTH: u32 = 127;

/// A whole scalar, or the start of a collection.
#[derive(Clone, Copy)]
pub(super) enum Item<'de> {
    Nil,
    Bool(bool),
    U8(u8),
    U16(u16),
    U32(u32),
    U64(u64),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    F32(f32),
    F64(f64),
    Str(&'de str),
    Bin(&'de [u8]),
    Array(u32),
    Map(u32),
    /// An extension type. The next items are an array of its number and its bytes.
    Ext,
    /// A `Some` around the next item.
    Some,
}

pub(crate) struct Reader<'de> {
    rest: &'de [u8],
    /// Items that come before `rest`, the next one last.
    queued: Vec<Item<'de>>,
    /// Bytes that come before `queued`, each as an item.
    loose_bytes: &'de [u8],
    depth: u32,
}

impl<'de> Reader<'de> {
    pub fn new(bytes: &'de [u8]) -> Self {
        Self { rest: bytes, queued: Vec::new(), loose_bytes: &[], depth: 0 }
    }

    pub(super) fn next(&mut self) -> Result<Item<'de>, Error> {
        if let Some(byte) = self.loose_bytes.split_off_first() {
            return Ok(Item::U8(*byte));
        }
        match self.queued.pop() {
            Some(item) => Ok(item),
            None => self.parse().ok_or_else(|| Error::custom("the MessagePack is cut short or malformed")),
        }
    }

    /// The same for a caller that wants a list, and so takes a string of bytes as one.
    pub(super) fn next_as_list(&mut self) -> Result<Item<'de>, Error> {
        match self.next()? {
            Item::Bin(bytes) => {
                self.loose_bytes = bytes;
                Ok(Item::Array(bytes.len() as u32))
            }
            item => Ok(item),
        }
    }

    /// A unit struct is written as an empty array.
    pub(super) fn next_as_unit(&mut self) -> Result<Item<'de>, Error> {
        self.next().map(|item| if let Item::Array(0) = item { Item::Nil } else { item })
    }

    /// A 128-bit number is written as 16 bytes.
    pub(super) fn next_as_i128(&mut self) -> Result<i128, Error> {
        let number = match self.next()? {
            Item::U8(number) => Some(number.into()),
            Item::U16(number) => Some(number.into()),
            Item::U32(number) => Some(number.into()),
            Item::U64(number) => Some(number.into()),
            Item::I8(number) => Some(number.into()),
            Item::I16(number) => Some(number.into()),
            Item::I32(number) => Some(number.into()),
            Item::I64(number) => Some(number.into()),
            Item::Bin(bytes) => bytes.try_into().ok().map(i128::from_be_bytes),
            _ => None,
        };
        number.ok_or_else(|| Error::custom("expected a 128-bit number"))
    }

    /// Consumes the next item only if it is nil.
    pub(super) fn take_nil(&mut self) -> bool {
        self.take_marker(Marker::Null)
    }

    /// Consumes the next item only if it is a nil or an [`Item::Some`], and says whether an `Option` has a value.
    pub(super) fn enter_option(&mut self) -> bool {
        if self.take_nil() {
            return false;
        }
        if let Some(Marker::Null | Marker::Reserved) = self.rest.get(1).copied().map(Marker::from_u8) {
            self.take_marker(Marker::Reserved);
        }
        true
    }

    /// Consumes the next item only if it starts a map with one key, as an enum's variant with data does.
    pub(super) fn take_map_of_one(&mut self) -> bool {
        self.take_marker(Marker::FixMap(1))
    }

    /// Call it when the type asks for an extension by name.
    pub(super) fn enter_extension(&mut self) -> Result<(), Error> {
        if let Item::Ext = self.next()? { Ok(()) } else { Err(Error::custom("expected an extension type")) }
    }

    pub(super) fn enter_collection(&mut self) -> Result<(), Error> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(Error::custom("the value is nested too deeply")) } else { Ok(()) }
    }

    pub(super) fn leave_collection(&mut self, unread: u32) -> Result<(), Error> {
        self.depth -= 1;
        if unread > 0 { Err(Error::custom("the type takes fewer items than the value has")) } else { Ok(()) }
    }

    fn take_marker(&mut self, marker: Marker) -> bool {
        // What is queued or loose is never nil or a map.
        let is_next =
            self.loose_bytes.is_empty() && self.queued.is_empty() && self.rest.first() == Some(&marker.to_u8());
        if is_next {
            self.rest = &self.rest[1..];
        }
        is_next
    }

    fn parse(&mut self) -> Option<Item<'de>> {
        let [marker] = self.array()?;
        let marker = Marker::from_u8(marker);
        Some(match marker {
            Marker::Null => Item::Nil,
            Marker::True => Item::Bool(true),
            Marker::False => Item::Bool(false),
            Marker::FixPos(number) => Item::U8(number),
            Marker::FixNeg(number) => Item::I8(number),
            Marker::U8 => Item::U8(u8::from_be_bytes(self.array()?)),
            Marker::U16 => Item::U16(u16::from_be_bytes(self.array()?)),
            Marker::U32 => Item::U32(u32::from_be_bytes(self.array()?)),
            Marker::U64 => Item::U64(u64::from_be_bytes(self.array()?)),
            Marker::I8 => Item::I8(i8::from_be_bytes(self.array()?)),
            Marker::I16 => Item::I16(i16::from_be_bytes(self.array()?)),
            Marker::I32 => Item::I32(i32::from_be_bytes(self.array()?)),
            Marker::I64 => Item::I64(i64::from_be_bytes(self.array()?)),
            Marker::F32 => Item::F32(f32::from_be_bytes(self.array()?)),
            Marker::F64 => Item::F64(f64::from_be_bytes(self.array()?)),
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => Item::Array(self.length(marker)?),
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => Item::Map(self.length(marker)?),
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                let length = self.length(marker)?;
                let bytes = self.bytes(length)?;
                str::from_utf8(bytes).map_or(Item::Bin(bytes), Item::Str)
            }
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                let length = self.length(marker)?;
                Item::Bin(self.bytes(length)?)
            }
            Marker::Reserved => self.parse_escape()?,
            _extension => {
                let length = self.length(marker)?;
                let number = i8::from_be_bytes(self.array()?);
                let bytes = self.bytes(length)?;
                self.queued.extend([Item::Bin(bytes), Item::I8(number), Item::Array(2)]);
                Item::Ext
            }
        })
    }

    fn parse_escape(&mut self) -> Option<Item<'de>> {
        let marker = Marker::from_u8(*self.rest.first()?);
        if matches!(marker, Marker::Null | Marker::Reserved) {
            return Some(Item::Some);
        }
        self.take_marker(Marker::Bin32).then_some(())?;
        let length = self.length(Marker::Bin32)?;
        self.loose_bytes = self.bytes(length)?;
        Some(Item::Array(length))
    }

    fn length(&mut self, marker: Marker) -> Option<u32> {
        Some(match marker {
            Marker::FixArray(length) | Marker::FixMap(length) | Marker::FixStr(length) => length.into(),
            Marker::FixExt1 => 1,
            Marker::FixExt2 => 2,
            Marker::FixExt4 => 4,
            Marker::FixExt8 => 8,
            Marker::FixExt16 => 16,
            Marker::Str8 | Marker::Bin8 | Marker::Ext8 => u8::from_be_bytes(self.array()?).into(),
            Marker::Str16 | Marker::Bin16 | Marker::Ext16 | Marker::Array16 | Marker::Map16 => {
                u16::from_be_bytes(self.array()?).into()
            }
            _ => u32::from_be_bytes(self.array()?),
        })
    }

    fn bytes(&mut self, length: u32) -> Option<&'de [u8]> {
        self.rest.split_off(..length as usize)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }
}
