//! The canonical encoding of keys.
//!
//! Each value is a marker byte for its kind and a body whose length the marker or a prefix gives.
//! So no value's bytes start another's, and components can simply follow each other.

mod buffer;
mod digest;
mod facet;
mod foreign;
#[cfg(feature = "normalize")]
mod normalized;
mod standard;

use std::fmt;

use self::buffer::{Buffer, MAX_KEY_BYTES};
pub(crate) use self::buffer::{Encoded, SHORT};
pub(crate) use self::digest::{CodeFingerprint, Digest, Fingerprint, Token};
pub use self::facet::Facet;
#[cfg(feature = "normalize")]
pub use self::normalized::Normalized;

/// A value that can be part of a cache key.
///
/// Values that could lead to different answers must write different keys, on every platform and in
/// every release. Derive it, and a field added later is in the key unless it is skipped:
///
/// ```
/// use cache_core::{CacheKey, KeyWriter};
///
/// #[derive(CacheKey)]
/// struct Search {
///     text: String,
///     #[cache_key(with = lowercase)]
///     locale: String,
///     #[cache_key(skip)]
///     request_id: u64,
/// }
///
/// fn lowercase(locale: &str, key: &mut KeyWriter) {
///     key.push(&locale.to_lowercase());
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a cache key",
    label = "this does not implement `CacheKey`",
    note = "add `#[derive(CacheKey)]` to the type, or key on its fields with `key = \"{{param.field}}\"`",
    note = "for a sqlx `PgPool`, take a `cache_sqlx::Db` in its place, so that writes invalidate the answer",
    note = "if the answer does not depend on it, leave it out: `skip(param)` in `#[cached]`, `#[cache_key(skip)]` on a field",
    note = "types of uuid, chrono, time, rust_decimal, bytes, url and serde_json need the cache-core feature of that name"
)]
pub trait CacheKey {
    /// Writes this value's components.
    ///
    /// Push the same number of components for every value. If that number varies, push them in
    /// a [`group`](KeyWriter::group).
    fn write_key(&self, key: &mut KeyWriter);

    /// Lets `u8` write a list of itself in one piece.
    #[doc(hidden)]
    fn __write_items<'a>(slices: impl Iterator<Item = &'a [Self]>, key: &mut KeyWriter)
    where
        Self: Sized + 'a,
    {
        slices.flatten().for_each(|item| item.write_key(key));
    }
}

/// The first byte of an encoded value. The numbers are part of the stored format.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "some are written only behind features")]
enum Kind {
    Bool = 1,
    Char = 2,
    U8 = 3,
    U16 = 4,
    U32 = 5,
    U64 = 6,
    U128 = 7,
    I8 = 8,
    I16 = 9,
    I32 = 10,
    I64 = 11,
    I128 = 12,
    F32 = 13,
    F64 = 14,
    Text = 15,
    List = 16,
    Set = 17,
    Map = 18,
    None = 19,
    Some = 20,
    Ok = 21,
    Err = 22,
    Shape = 23,
    Group = 24,
    Path = 25,
    Ipv4 = 26,
    Ipv6 = 27,
    Duration = 28,
    Instant = 29,
    Date = 30,
    Time = 31,
    Offset = 32,
    Uuid = 33,
    Decimal = 34,
    Url = 35,
    Json = 36,
    Facet = 37,
}

/// Collects the components of a key.
pub struct KeyWriter {
    bytes: Buffer,
    too_long: bool,
    is_in_transaction: bool,
}

impl KeyWriter {
    /// Adds one component.
    #[inline(always)]
    pub fn push<T: CacheKey + ?Sized>(&mut self, component: &T) {
        component.write_key(self);
    }

    /// Names the type or variant whose fields follow.
    #[doc(hidden)]
    #[inline]
    pub fn __shape(&mut self, shape: u64) {
        self.fixed(Kind::Shape, shape.to_le_bytes());
    }

    /// Makes whatever `write` pushes one component, however many it pushes.
    #[inline]
    pub fn group(&mut self, write: impl FnOnce(&mut Self)) {
        self.fixed(Kind::Group, [0; 4]);
        let start = self.bytes.len();
        write(self);
        let length = (self.bytes.len() - start) as u32;
        self.bytes.as_mut()[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    /// For the key of a connection that is in a database transaction. The call then runs uncached.
    #[doc(hidden)]
    pub fn note_transaction(&mut self) {
        self.is_in_transaction = true;
    }

    #[inline(always)]
    pub(crate) fn is_in_transaction(&self) -> bool {
        self.is_in_transaction
    }

    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { bytes: Buffer::default(), too_long: false, is_in_transaction: false }
    }

    /// What has been pushed, or `None` past the limit.
    #[inline(always)]
    pub(crate) fn encoded(&self) -> Option<Encoded<'_>> {
        self.fits().then(|| self.bytes.encoded())
    }

    #[inline]
    fn fits(&self) -> bool {
        !self.too_long && self.bytes.len() <= MAX_KEY_BYTES
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self, kind: Kind, body: [u8; N]) {
        self.bytes.extend(&[kind as u8]);
        self.bytes.extend(&body);
    }

    /// Writes a kind and a length, and says whether that much can follow.
    #[inline(always)]
    fn header(&mut self, kind: Kind, length: usize) -> bool {
        self.too_long |= self.bytes.len().saturating_add(length) > 2 * MAX_KEY_BYTES;
        self.fixed(kind, (length as u32).to_le_bytes());
        !self.too_long
    }

    #[inline(always)]
    fn sized(&mut self, kind: Kind, body: &[u8]) {
        if self.header(kind, body.len()) {
            self.bytes.extend(body);
        }
    }

    #[inline]
    fn list<'a, T: CacheKey + 'a>(&mut self, length: usize, slices: impl IntoIterator<Item = &'a [T]>) {
        if self.header(Kind::List, length) {
            T::__write_items(slices.into_iter(), self);
        }
    }

    /// Sorts the items by their encoding, so that their order in memory does not matter.
    fn unordered<T: CacheKey>(&mut self, kind: Kind, items: impl ExactSizeIterator<Item = T>) {
        if !self.header(kind, items.len()) {
            return;
        }
        let start = self.bytes.len();
        let mut spans: smallvec::SmallVec<[_; 16]> = items
            .map(|item| {
                let from = self.bytes.len();
                self.push(&item);
                from..self.bytes.len()
            })
            .collect();
        let bytes = self.bytes.as_mut();
        spans.sort_unstable_by(|a, b| bytes[a.clone()].cmp(&bytes[b.clone()]));
        buffer::with_spare(|sorted| {
            spans.into_iter().for_each(|span| sorted.extend_from_slice(&bytes[span]));
            bytes[start..].copy_from_slice(sorted);
        });
    }
}

/// The bytes that `write` pushes, or `None` past the limit.
pub(crate) fn encode_key(write: impl FnOnce(&mut KeyWriter)) -> Option<Vec<u8>> {
    let mut key = KeyWriter::new();
    write(&mut key);
    key.encoded().map(|key| key.bytes().to_vec())
}

/// The same for a key that is likely to be long. It spares a copy, and leaves spare capacity. It is `None` in a
/// transaction too.
#[inline]
pub(crate) fn encode_long_key(write: impl FnOnce(&mut KeyWriter)) -> Option<Vec<u8>> {
    let mut key = KeyWriter { bytes: Buffer::on_heap(), too_long: false, is_in_transaction: false };
    write(&mut key);
    (key.fits() && !key.is_in_transaction).then(|| key.bytes.into_bytes())
}

/// Shows no component, since keys must stay out of logs.
impl fmt::Debug for KeyWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyWriter").finish_non_exhaustive()
    }
}
