//! How many loads may run at once.

pub(crate) mod permits;
