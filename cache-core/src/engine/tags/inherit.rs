//! How a cached call tells the load around it what it was given.
//!
//! Unless that load has opted out, the call's key, name, tags and code become its late dependencies. So an
//! invalidation that comes before the load ends is caught like that of any late tag.

use std::any::Any;
use std::sync::Arc;

use super::context;
use super::inputs::{Inputs, OTHER_CACHE};
use super::scope::LoadScope;
use crate::engine::request::description::Request;
use crate::local::{Entry, LateDependencies};
use crate::time::{Tick, Window};

/// The load that a call is made in, if any.
type Outer<'a> = Option<&'a Arc<LoadScope>>;

/// What is known of a call before it has a result.
pub(crate) fn note_call(outer: Outer<'_>, request: &Request) {
    if_inheriting(outer, request, |inputs| {
        inputs.add_call(&request.id, request.variant.code);
        inputs.add_completed((!request.is_unwatched()).then_some(&request.tags));
    });
}

/// The late dependencies of the value or the error that a call got. `None` if they are not all known.
pub(crate) fn note_result(outer: Outer<'_>, request: &Request, late: Option<&LateDependencies>) {
    if_inheriting(outer, request, |inputs| inputs.add_late(late));
}

/// The same for a value or a remembered error, which also passes on when it was verified.
pub(crate) fn note_entry(outer: Outer<'_>, request: &Request, entry: &Entry) {
    note_result(outer, request, entry.dependencies().late());
    note_verified(outer, request, entry.verified().at);
}

/// When the value or the error that a call got was last known to be current.
pub(crate) fn note_verified(outer: Outer<'_>, request: &Request, at: Tick) {
    if_inheriting(outer, request, |inputs| inputs.note_verified(at));
}

/// A call in a load does not ask for a marked value, but it may get one in place of an error, or from a
/// load that was itself built from one.
pub(crate) fn note_old_value(outer: Outer<'_>, request: &Request, entry: &Entry) {
    let Some(load) = outer.and_then(|outer| outer.nearest_cached()) else { return };
    if load.inherits() && entry.window(Tick::now()) >= Window::Stale {
        load.change_inputs(Inputs::note_stale);
    } else if entry.is_marked() {
        let late = entry.dependencies().late().unwrap_or(LateDependencies::NONE);
        load.change_inputs(|inputs| inputs.note_marked(request.tags.digests(), late));
    }
}

/// The origin of an uncached call runs as part of the outer load. Only `tags_with` is left to pass on.
pub(crate) fn note_uncached_value(outer: Outer<'_>, request: &Request, value: &dyn Any) {
    if let Some(tags_with) = &request.options.tags_with
        && inheriting(outer).is_some()
    {
        // It is the user's code, so it runs before the inputs are locked.
        let tags = request.complete(tags_with.call(value));
        if_inheriting(outer, request, |inputs| inputs.add_completed(tags.as_ref()));
    }
}

/// Whether the present code runs in a load that inherits from its cached calls.
pub fn is_inheriting() -> bool {
    inheriting(context::load().as_ref()).is_some()
}

pub(crate) fn inheriting(outer: Outer<'_>) -> Option<&LoadScope> {
    outer?.nearest_cached().filter(|load| load.inherits())
}

fn if_inheriting(outer: Outer<'_>, request: &Request, add: impl Fn(&mut Inputs)) {
    match inheriting(outer) {
        Some(load) if load.engine == request.engine.id => load.change_inputs(add),
        Some(load) => load.change_inputs(|inputs| inputs.give_up(OTHER_CACHE)),
        None => {}
    }
}
