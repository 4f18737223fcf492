//! A key in memory.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use crate::key::{Encoded, SHORT};

/// A name and a version, by their number in this process.
pub(crate) type Owner = u32;

#[derive(Clone)]
pub(crate) enum Key {
    Short(Owner, [u8; SHORT], u8),
    Long(Owner, Box<[u8]>),
}

#[derive(Clone, Copy)]
pub(crate) struct KeyRef<'a>(pub Owner, pub Encoded<'a>);

impl Key {
    #[inline]
    pub fn as_ref(&self) -> KeyRef<'_> {
        match self {
            Self::Short(owner, padded, length) => KeyRef(*owner, Encoded::Short(padded, *length)),
            Self::Long(owner, bytes) => KeyRef(*owner, Encoded::Long(bytes)),
        }
    }

    pub fn components(&self) -> &[u8] {
        self.as_ref().1.bytes()
    }
}

impl Default for Key {
    fn default() -> Self {
        Self::Short(0, [0; SHORT], 0)
    }
}

impl KeyRef<'_> {
    #[inline]
    pub fn to_owned(self) -> Key {
        match self.1 {
            Encoded::Short(padded, length) => Key::Short(self.0, *padded, length),
            Encoded::Long(bytes) => Key::Long(self.0, bytes.into()),
        }
    }

    #[inline(always)]
    pub(super) fn is(self, key: &Key) -> bool {
        match (self.1, key) {
            (Encoded::Short(ours, length), Key::Short(owner, theirs, their_length)) => {
                (self.0, length) == (*owner, *their_length) && is_same(ours, theirs)
            }
            (Encoded::Long(ours), Key::Long(owner, theirs)) => self.0 == *owner && *ours == **theirs,
            _ => false,
        }
    }
}

/// Where memory has a key's entries, of whatever type, and its flights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyHash(pub u64);

impl KeyHash {
    /// The half that places the key within its shard. The other half picks the shard.
    #[inline]
    pub(super) fn low(self) -> u32 {
        self.0 as u32
    }

    #[inline]
    pub(super) fn high(self) -> usize {
        (self.0 >> 32) as usize
    }

    /// For a hash table within a shard.
    #[inline]
    pub fn in_shard(self) -> u64 {
        spread(self.low())
    }
}

/// A hash table uses the bits at both ends of a hash.
#[inline]
pub(super) fn spread(low: u32) -> u64 {
    u64::from(low) << 32 | u64::from(low)
}

/// It has a random seed, so that a client cannot choose keys that collide.
#[derive(Clone, Default)]
pub(super) struct KeyHasher([RandomState; 3]);

impl KeyHasher {
    #[inline(always)]
    pub fn hash(&self, KeyRef(owner, key): KeyRef<'_>) -> KeyHash {
        let [first, second, third] = &self.0;
        let of_key = match key {
            Encoded::Short(padded, ..=16) => second.hash_one(words(padded).0),
            Encoded::Short(padded, _) => second.hash_one(words(padded).0) ^ third.hash_one(words(padded).1),
            Encoded::Long(bytes) => second.hash_one(bytes),
        };
        // The last round mixes every bit into both halves, whatever the seeds are.
        KeyHash(first.hash_one((of_key, owner)))
    }
}

#[inline(always)]
fn words(padded: &[u8; SHORT]) -> (u128, u128) {
    let (halves, _) = padded.as_chunks();
    (u128::from_le_bytes(halves[0]), u128::from_le_bytes(halves[1]))
}

#[inline(always)]
fn is_same(ours: &[u8; SHORT], theirs: &[u8; SHORT]) -> bool {
    let pairs = ours.as_chunks().0.iter().zip(theirs.as_chunks().0);
    pairs.fold(0, |differences, (a, b)| differences | (u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b))) == 0
}
