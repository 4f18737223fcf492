//! The one read path. It has no type parameters, so a program compiles it once.
//!
//! A call first tries [`hit`]. Failing that it becomes a [`request`], and in [`call`] it joins or
//! creates a [`flight`]. The flight's [`fetch`] gets the value from the store, or the right to
//! load. One of the flight's callers then runs the [`load`], whose value goes to the store, to
//! memory and to the other callers.
//!
//! While a load runs it collects [`inputs`]: late tags, and with [`inherit`] those of the calls inside
//! it. [`citations`] keeps them right in the store.

mod account;
mod age_limit;
mod agent;
mod answer;
mod assurance;
mod batch;
mod call;
mod catalogs;
mod citations;
mod context;
mod cycles;
mod deadline;
mod doubt;
mod explain;
mod explanation;
mod fetch;
mod field;
mod flight;
mod flights;
pub(crate) mod hit;
mod inherit;
mod inline;
mod inputs;
mod lease_wait;
mod lifetime;
mod load;
mod locks;
mod miss_reason;
mod outcome;
mod owned;
mod peek;
mod permits;
mod pod;
mod prepare;
#[cfg(test)]
mod races;
mod replace;
mod request;
mod scope;
mod shared_sets;
mod store;
mod verify;
mod waiter;
mod warming;
mod watchdog;
mod writes;

pub(crate) use self::account::{Account, SharedAccount, note_bypass, note_stale_hit};
pub(crate) use self::agent::Introduction;
pub(crate) use self::answer::Answer;
pub use self::answer::Source;
pub(crate) use self::batch::{Batch, Member};
pub(crate) use self::context::{
    CarriedContext, add_late_tags, carry_cache_scope, in_cache_scope, keep_previous_dependencies, previous_value,
    scoped_cache,
};
pub(crate) use self::explain::explain;
pub use self::explanation::{Explanation, Incident, LeaseHolder, ValueState};
pub use self::hit::{Miss, Transaction};
pub use self::inherit::is_inheriting;
pub(crate) use self::inline::{Begun, InlineLoad, begin_read, begin_refresh};
pub(crate) use self::locks::{HeldLock, LockLine};
pub(crate) use self::owned::{MakeOrigin, Origin, Placement, read_owned};
pub(crate) use self::peek::{Peeked, peek};
pub(crate) use self::permits::Permits;
pub use self::pod::OnOutage;
pub(crate) use self::pod::{Engine, Seen, Settings};
pub(crate) use self::replace::{begin_unshared, set, supersede};
pub(crate) use self::request::{Options, Request};
pub(crate) use self::store::Leader;
pub(crate) use self::warming::Warming;
pub(crate) use self::writes::{Written, run_write};
