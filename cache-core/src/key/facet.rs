//! A part of a key that the cache can find again.

use std::fmt;

use super::{CacheKey, Digest, KeyWriter, Kind};

/// Something that answers depend on besides the data, such as a database, a role or a tenant.
///
/// A load that [uses](crate::feed::Load::uses) a facet which its key lacks is neither stored nor given to another caller.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Facet([u8; LENGTH]);

/// Too long for anyone to find a name that has another tenant's facet.
const LENGTH: usize = 12;

impl Facet {
    /// The facet that these texts stand for, in every pod.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        Self::from_digest(Digest::of(&Vec::from_iter(parts.into_iter().map(str::as_bytes))))
    }

    /// The facet that stands for this one and one more text.
    #[must_use]
    pub fn with(self, part: &str) -> Self {
        Self::from_digest(Digest::of(&[&self.0, part.as_bytes()]))
    }

    fn from_digest(digest: Digest) -> Self {
        Self(std::array::from_fn(|index| digest.as_bytes()[index]))
    }

    pub(crate) fn is_in(&self, key: &[u8]) -> bool {
        key.windows(1 + LENGTH).any(|bytes| bytes[0] == Kind::Facet as u8 && bytes[1..] == self.0)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl CacheKey for Facet {
    #[inline(always)]
    fn write_key(&self, key: &mut KeyWriter) {
        key.fixed(Kind::Facet, self.0);
    }
}

impl fmt::Debug for Facet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
