//! Asking the store for a value, or for the right to load it.

pub(crate) mod decode;
pub(crate) mod lease_wait;
pub(crate) mod read;
