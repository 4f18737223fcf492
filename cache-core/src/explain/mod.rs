//! What a pod knows about one entry, for `explain`.

mod explanation;
mod gather;

pub use self::explanation::{Explanation, Incident, LeaseHolder, ValueState};
pub(crate) use self::gather::explain;
