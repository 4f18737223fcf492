//! What a load depends on.
//!
//! A running load has a [`scope`], which the cached calls inside it find through the [`context`]. There it collects
//! [`inputs`]: late tags, and through [`inherit`] those of the calls inside. [`citations`] keeps them right in the store.

pub(crate) mod citations;
pub(crate) mod context;
pub(crate) mod cycles;
pub(crate) mod inherit;
pub(crate) mod inputs;
pub(crate) mod scope;
