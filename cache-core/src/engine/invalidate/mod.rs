//! How invalidations reach this pod's memory, and how they leave for the store.

pub(crate) mod apply;
pub(crate) mod confirm;
pub(crate) mod listener;
pub(crate) mod send;
