//! Holds back the answer to a write until every pod has applied it.

mod body;
mod catch_up;
mod layer;

pub use self::body::ReadYourWritesBody;
pub(crate) use self::catch_up::CatchUp;
#[cfg(feature = "tonic")]
pub(crate) use self::layer::ReadMark;
pub use self::layer::{ReadYourWritesLayer, ReadYourWritesService};
