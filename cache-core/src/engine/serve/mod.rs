//! May this entry answer this call? A call states its [`demand`], and [`verdict`] decides.

pub(crate) mod demand;
pub(crate) mod doubt;
pub(crate) mod verdict;
