//! Running an origin, and what becomes of its result.

pub(crate) mod answer;
pub(crate) mod batch;
pub(crate) mod commit;
pub(crate) mod leader;
pub(crate) mod prepare;
pub(crate) mod run;
pub(crate) mod verify;
