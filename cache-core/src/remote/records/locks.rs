//! A lease that guards no value. Pods that wait for it get it in the order in which they first asked.

use serde::{Deserialize, Serialize};

use super::entry::{Entry, Lease, Waiters};
use crate::key::Token;
use crate::time::Millis;

/// How long a free lock is kept for the first in the queue, which may have died or given up.
const TURN: Millis = 250;

const LONGEST_PATIENCE: Millis = 5_000;

/// A pod in a lock's queue.
#[derive(Serialize, Deserialize)]
pub(super) struct Place {
    pod: Token,
    /// It loses its place then, unless it asks again.
    pub until: Millis,
}

/// The error says when to ask again.
pub(super) fn take(
    entry: &mut Entry,
    pod: Token,
    token: Token,
    length: Millis,
    patience: Millis,
) -> Result<(), Millis> {
    let now = entry.now;
    entry.record.queue.retain(|place| (now + 1..=now + LONGEST_PATIENCE).contains(&place.until));
    let holder = entry.live_lease().map(|lease| (lease.token, lease.until));
    if let Some((_, until)) = holder.filter(|(holder, _)| *holder != token) {
        entry.add_waiter(pod);
        join_queue(entry, pod, patience);
        return Err(until - now);
    }
    if let Some(first) = entry.record.queue.first_mut().filter(|first| first.pod != pod && holder.is_none()) {
        let until = first.until.min(now + TURN);
        entry.is_changed |= until != first.until;
        first.until = until;
        join_queue(entry, pod, patience);
        return Err(until - now);
    }

    entry.record.queue.retain(|place| place.pod != pod);
    let mut lease = Lease::new(token, length, now);
    lease.waiters = entry.record.queue.iter().fold(Waiters::Nobody, |waiters, place| waiters.and(place.pod));
    entry.set_lease(lease);
    Ok(())
}

fn join_queue(entry: &mut Entry, pod: Token, patience: Millis) {
    if patience == 0 {
        return;
    }
    let until = entry.now + patience;
    match entry.record.queue.iter_mut().find(|place| place.pod == pod) {
        // Every release makes every waiting pod ask again. Were each to write, they would keep undoing each other's swaps.
        Some(place) if (until - patience / 2..=until).contains(&place.until) => return,
        Some(place) => place.until = until,
        None => entry.record.queue.push(Place { pod, until }),
    }
    entry.is_changed = true;
}
