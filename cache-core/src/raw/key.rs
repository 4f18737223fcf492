use std::fmt;

use crate::key::{CacheKey, Encoded, KeyWriter, encode_key, encode_long_key};
use crate::local::{Identity, KeyRef};

/// A key that is encoded once, and can then be used many times.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key(Vec<u8>);

impl Key {
    /// The key of the components that `write` pushes, or `None` if they take more than 4 MiB.
    #[inline]
    pub fn new(write: impl FnOnce(&mut KeyWriter)) -> Option<Self> {
        encode_long_key(write).map(Self)
    }

    /// This key with one more component, or `None` if that alone takes more than 4 MiB.
    pub fn with(&self, component: &(impl CacheKey + ?Sized)) -> Option<Self> {
        let more = encode_key(|writer| writer.push(component))?;
        Some(Self([self.0.as_slice(), &more].concat()))
    }

    #[inline]
    pub(super) fn under(&self, identity: &Identity) -> KeyRef<'_> {
        KeyRef(identity.owner, Encoded::Long(&self.0))
    }
}

/// Shows no component, since keys must stay out of logs.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
