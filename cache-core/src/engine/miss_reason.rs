//! Why memory cannot answer a call.

use super::request::Request;
use crate::local::{Reason, cause_of_death};
use crate::time::{Tick, Window};

/// Works it out from the key's entry, or from why that has left, and notes it for `explain`.
pub(super) fn note(request: &Request, now: Tick) -> Reason {
    let memory = &request.engine.memory;
    let reason = memory.get(&request.key, request.options.value.id).map(|entry| {
        if let Some(cause) = cause_of_death(&entry) {
            cause.reason()
        } else if entry.is_marked() {
            "marked"
        } else if entry.window(now) > Window::Due {
            "expired"
        } else if !request.lag_allows(&entry, now)
            || (now >= request.engine.trust.lag().doubted_from() && entry.fences.has_tags())
        {
            "behind"
        } else if entry.window(now) == Window::Due || !request.is_young_enough(&entry, now) {
            "due"
        } else {
            "unconfirmed"
        }
    });
    memory.history.note_miss(request.id.digest.fingerprint(), reason, now)
}
