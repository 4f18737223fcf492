//! Holds back the answer to a write until every pod has applied it.

mod body;
mod layer;

pub use self::body::ReadYourWritesBody;
#[cfg(feature = "tonic")]
pub(crate) use self::layer::ReadMark;
pub use self::layer::{ReadYourWritesLayer, ReadYourWritesService};
