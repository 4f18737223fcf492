//! One call, from its caller's side.
//!
//! It first tries the [`hit`] path. Failing that, [`read`] looks in memory again, joins or creates a flight, and waits
//! as a [`waiter`] until it has a step to take. [`steps`] turns that step into an answer or into work for the origin,
//! which [`borrowed`] or [`owned`] then polls.

pub(crate) mod background;
pub(crate) mod begin;
pub(crate) mod borrowed;
pub(crate) mod deadline;
pub(crate) mod enter;
pub(crate) mod hit;
pub(crate) mod look;
pub(crate) mod miss_reason;
pub(crate) mod nesting;
pub(crate) mod owned;
pub(crate) mod peek;
pub(crate) mod read;
pub(crate) mod replace;
pub(crate) mod stand_in;
pub(crate) mod steps;
pub(crate) mod waiter;
