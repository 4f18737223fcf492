//! Why memory cannot answer a call, as a word for the log and for `explain`.

use crate::engine::serve::verdict::{Obstacle, Verdict};
use crate::invalidation::Trust;
use crate::local::{Entry, Reason, cause_of_death};
use crate::time::{Tick, Window};

pub(super) fn of(entry: &Entry, Verdict { window, obstacle }: Verdict, trust: &Trust, now: Tick) -> Reason {
    let is_far_behind = || now >= trust.lag().doubted_from() && entry.dependencies().has_tags();
    if let Some(cause) = cause_of_death(entry) {
        cause.reason()
    } else if entry.is_marked() {
        "marked"
    } else if window > Window::Due {
        "expired"
    } else if obstacle == Some(Obstacle::Behind) || is_far_behind() {
        "behind"
    } else if window == Window::Due || obstacle == Some(Obstacle::TooOld) {
        "due"
    } else {
        "unconfirmed"
    }
}
