//! Errors that are not `Clone`, but whose kind callers commonly match on.

use std::any::Any;
use std::io;

use crate::error::Error;

/// Makes an error of the same type and kind, given the first one's text.
pub(super) type Rebuild = Box<dyn Fn(&Error) -> Box<dyn Any> + Send + Sync>;

pub(super) fn rebuilder(error: &dyn Any) -> Option<Rebuild> {
    #[allow(unused_macros, reason = "used only behind features")]
    macro_rules! keep_variants_of {
        ($sqlx:ident) => {
            match error.downcast_ref() {
                Some($sqlx::Error::RowNotFound) => return Some(Box::new(|_| Box::new($sqlx::Error::RowNotFound))),
                Some($sqlx::Error::PoolTimedOut) => return Some(Box::new(|_| Box::new($sqlx::Error::PoolTimedOut))),
                _ => {}
            }
        };
    }
    #[cfg(feature = "sqlx")]
    keep_variants_of!(sqlx);
    #[cfg(feature = "sqlx-08")]
    keep_variants_of!(sqlx_08);

    let kind = error.downcast_ref::<io::Error>()?.kind();
    Some(Box::new(move |text| Box::new(io::Error::new(kind, text.clone()))))
}
