//! All that the engine knows about one call, apart from its origin.

pub(crate) mod account;
pub(crate) mod description;
pub(crate) mod field;
pub(crate) mod lifetime;
pub(crate) mod miss;
pub(crate) mod options;
pub(crate) mod warming;
