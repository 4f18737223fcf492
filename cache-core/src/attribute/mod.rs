//! What the expansion of `#[cached]` calls.

mod call;
mod handle;
mod owned;
mod probe;
mod site;

pub use self::call::*;
pub use self::handle::{Handle, PlainHandle};
pub use self::owned::{Owned, own};
pub use self::probe::*;
pub use self::site::{Declared, Site};
