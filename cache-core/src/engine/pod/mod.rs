//! The state of one pod, and the tasks that look after it.

pub(crate) mod scoped;
pub(crate) mod state;
pub(crate) mod upkeep;
pub(crate) mod watchdog;
