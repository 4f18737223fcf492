//! The one read path. It has no type parameters, so a program compiles it once.
//!
//! It has a folder for each job. Each folder uses only those below it in this list, and no two files use each other.

#[cfg(test)]
mod races;

mod start;

mod call;

mod load;

mod fetch;

mod tags;

mod request;

mod invalidate;

mod pod;

mod flight;

mod serve;

mod limits;

pub(crate) use self::call::background::Origin;
pub(crate) use self::call::begin::{count_if_bypassed, count_repeat, new_request};
pub(crate) use self::call::borrowed::{Begun, begin_read, begin_refresh};
pub(crate) use self::call::hit;
pub(crate) use self::call::owned::{MakeOrigin, Placement, read_owned};
pub(crate) use self::call::peek::{Peeked, of_this_build, peek};
pub(crate) use self::call::replace::{begin_unshared, set, supersede};
pub(crate) use self::flight::plan::Place;
pub(crate) use self::invalidate::apply::namespace_subject;
pub(crate) use self::invalidate::confirm::Confirmation;
pub(crate) use self::limits::permits::Permits;
pub(crate) use self::load::answer::Answer;
pub use self::load::answer::Source;
pub(crate) use self::load::batch::{Batch, Member};
pub(crate) use self::load::leader::Leader;
pub(crate) use self::pod::scoped::{carry_cache_scope, in_cache_scope, scoped_cache};
pub use self::pod::state::OnOutage;
pub(crate) use self::pod::state::{Engine, Seen, Shared};
pub(crate) use self::request::account::{Account, SharedAccount, note_bypass, note_stale_hit};
pub(crate) use self::request::description::{Parts, Request};
pub(crate) use self::request::field::Field;
pub use self::request::miss::{Miss, Transaction};
pub(crate) use self::request::options::Options;
pub(crate) use self::request::warming::Warming;
pub(crate) use self::start::Settings;
pub(crate) use self::tags::citations::{Valid, check as check_stored};
pub(crate) use self::tags::context::{
    CarriedContext, add_late_tags, is_plain as is_outside_load, keep_previous_dependencies, load as current_load,
    previous_value, run_warming,
};
pub use self::tags::inherit::is_inheriting;
pub(crate) use self::tags::inputs::UNKNOWN_READS;
pub(crate) use self::tags::scope::LoadScope;
