//! The order in which waiting loads begin.

use std::collections::{BTreeMap, BTreeSet};

use super::round::Seconds;

/// One turn in this many is the oldest load's, so that none waits for ever.
const OLDEST_EVERY: u64 = 4;

/// A load without a caller gets that turn only after this long.
const LONGEST_GIVING_WAY: Seconds = 30.0;

/// Counts up as loads come.
pub(super) type Place = u64;

pub(super) struct Queue<T> {
    loads: BTreeMap<Place, Waiting<T>>,
    by_callers: BTreeSet<(u32, Place)>,
    places: Place,
    turns: u64,
    /// How long the callers of a load waited before they left, and when that was.
    given_up: Option<(Seconds, Seconds)>,
}

struct Waiting<T> {
    load: T,
    callers: u32,
    since: Seconds,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self { loads: BTreeMap::new(), by_callers: BTreeSet::new(), places: 0, turns: 0, given_up: None }
    }

    pub fn len(&self) -> usize {
        self.loads.len()
    }

    pub fn oldest(&self) -> Option<&T> {
        self.loads.first_key_value().map(|(_, waiting)| &waiting.load)
    }

    pub fn push(&mut self, load: T, callers: u32, now: Seconds) -> Place {
        self.places += 1;
        self.loads.insert(self.places, Waiting { load, callers, since: now });
        self.by_callers.insert((callers, self.places));
        self.places
    }

    pub fn add_caller(&mut self, place: Place) {
        if let Some(waiting) = self.loads.get_mut(&place) {
            self.by_callers.remove(&(waiting.callers, place));
            waiting.callers = waiting.callers.saturating_add(1);
            self.by_callers.insert((waiting.callers, place));
        }
    }

    /// Notes that the callers of a load have left, be it queued or running.
    pub fn note_given_up(&mut self, came: Seconds, now: Seconds) {
        self.given_up = Some((now - came, now));
    }

    /// The load with the most callers goes first.
    ///
    /// Among equals that is the oldest, unless callers are giving up. The oldest would then be cancelled as soon as it had
    /// begun, and so would each after it.
    pub fn pop(&mut self, now: Seconds) -> Option<T> {
        let &(most, newest) = self.by_callers.last()?;
        let may_go =
            |(_, load): &(_, &Waiting<T>)| load.callers >= most.min(1) || now > load.since + LONGEST_GIVING_WAY;
        let (&oldest, first) = self.loads.iter().find(may_go)?;
        let patience = self.given_up.filter(|(patience, at)| now < at + 2.0 * patience).map(|(patience, _)| patience);
        self.turns += 1;
        let place = match patience {
            _ if self.turns.is_multiple_of(OLDEST_EVERY) && patience.is_none_or(|it| now > first.since + 2.0 * it) => {
                oldest
            }
            Some(_) => newest,
            None => self.by_callers.range((most, 0)..).next()?.1,
        };
        self.remove(place)
    }

    pub fn remove(&mut self, place: Place) -> Option<T> {
        let waiting = self.loads.remove(&place)?;
        self.by_callers.remove(&(waiting.callers, place));
        Some(waiting.load)
    }
}
