//! The one decision whether an entry may be served to a call.

use super::demand::{Assurance, Demand};
use super::doubt;
use crate::invalidation::Trust;
use crate::local::{Entry, Names, VerifiedAt};
use crate::remote::Remote;
use crate::time::{Tick, Window};

/// What the pod knows of its own state.
#[derive(Clone, Copy)]
pub(crate) struct Judge<'a> {
    pub trust: &'a Trust,
    pub names: &'a Names,
    pub remote: Option<&'a dyn Remote>,
}

#[derive(Clone, Copy)]
pub(crate) struct Verdict {
    pub window: Window,
    /// `None` if the entry may be served.
    pub obstacle: Option<Obstacle>,
}

/// Why an entry may not be served. If several apply, the first one counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// It was invalidated, or is past all its windows.
    Dead,
    /// The pod is past its `max_lag`, so the entry is of no use at all.
    Behind,
    /// The pod may have missed an invalidation of it, so the store must be asked.
    Unconfirmed,
    /// It is sound, and can be the old value of the load that replaces it.
    TooOld,
    /// It would be served, but the pod has gone unconfirmed for so long that the call must try to load first.
    Doubted,
}

impl Verdict {
    /// Whether only [`doubt`] could keep the entry from being served.
    pub fn is_within_demand(self) -> bool {
        matches!(self.obstacle, None | Some(Obstacle::Doubted))
    }

    /// Whether the entry can be the old value of a load.
    pub fn is_sound(self) -> bool {
        self.is_within_demand() || self.obstacle == Some(Obstacle::TooOld)
    }
}

impl Judge<'_> {
    pub fn verdict(self, entry: &Entry, demand: Demand, now: Tick) -> Verdict {
        let window = entry.window(now);
        let is_young_enough = || !demand.age.wants_young || now < young_until(entry);
        let obstacle = if window == Window::Expired {
            Some(Obstacle::Dead)
        } else if !self.trust.lag_allows(entry, now, demand.is_inside_load) {
            Some(Obstacle::Behind)
        } else if !self.confirms(entry.verified(), demand.assurance, demand.asked_at) {
            Some(Obstacle::Unconfirmed)
        } else if !demand.age.allows(window, entry.is_marked()) || !is_young_enough() {
            Some(Obstacle::TooOld)
        } else {
            self.doubts(entry, now).then_some(Obstacle::Doubted)
        };
        Verdict { window, obstacle }
    }

    /// Whether the pod has heard of every invalidation since `verified`, as surely as `assurance` asks.
    pub fn confirms(self, verified: VerifiedAt, assurance: Assurance, now: Tick) -> bool {
        let trust = self.trust;
        match assurance {
            Assurance::Given => true,
            Assurance::InOutage => trust.excuses(verified, now),
            Assurance::Ordinary => {
                trust.covers(verified, now)
                    || (trust.is_recent(verified, now) && self.remote.is_some_and(|it| it.open_breakers() > 0))
                    || (self.is_cut_off() && trust.excuses(verified, now))
            }
            Assurance::Strict => trust.covers(verified, now),
            Assurance::AskStore => false,
        }
    }

    /// Whether no part of the store can be reached.
    pub fn is_cut_off(self) -> bool {
        self.remote.is_some_and(|remote| remote.outage().is_some())
    }

    /// Whether a call must try to load before it is given this entry.
    pub fn doubts(self, entry: &Entry, now: Tick) -> bool {
        doubt::applies(self.trust, self.names, entry, now)
    }
}

/// A call that warms the cache leaves the last fifth of the lifetime for the load.
pub(crate) fn young_until(entry: &Entry) -> Tick {
    let windows = entry.deadlines();
    windows.refresh.min(windows.born + (windows.fresh - windows.born) * 4 / 5)
}
