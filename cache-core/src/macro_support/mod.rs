//! What the expansion of `#[cached]` calls.

mod handle;
mod owned;
mod probe;
mod shape;
mod site;

pub use self::handle::{Handle, PlainHandle};
pub use self::owned::{Owned, own};
pub use self::probe::*;
pub use self::shape::*;
pub use self::site::Site;
