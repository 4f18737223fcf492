//! How long a pod waits between two polls of the log.

use std::time::Duration;

use crate::time::{Millis, Tick};

const WHILE_WAITING: Duration = Duration::from_millis(10);
const WHILE_BUSY: Duration = Duration::from_millis(50);
const WHILE_IDLE: Duration = Duration::from_millis(200);

/// The store wakes the pod, so a poll only repairs a lost wake-up, and renews the pod's trust.
const WHILE_WOKEN: Duration = Duration::from_millis(500);

/// The log counts as idle when it has had nothing new for this long.
const IDLE_AFTER: Millis = 5_000;

/// An idle pod that is well answers a roll call within this.
pub(super) const TIME_TO_ANSWER: Millis = 250;

/// Why a poll is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Timer,
    Asked,
    Woken,
}

pub(super) struct Pace {
    /// The pod must hear from the store this often to trust its memory.
    heartbeat: Duration,
    news_at: Tick,
    is_woken: bool,
}

impl Pace {
    pub fn new(heartbeat: Duration) -> Self {
        Self { heartbeat, news_at: Tick::now(), is_woken: false }
    }

    /// Wake-ups are relied on only until a timed poll finds something that none told of.
    pub fn note(&mut self, occasion: Occasion, has_news: bool) {
        if has_news {
            self.news_at = Tick::now();
        }
        self.is_woken = occasion == Occasion::Woken || self.is_woken && !(occasion == Occasion::Timer && has_news);
    }

    /// `is_waiting` says whether the pod waits for another's lease.
    pub fn pause(&self, is_waiting: bool) -> Duration {
        match (self.is_woken, is_waiting) {
            (true, true) => WHILE_BUSY,
            (false, true) => WHILE_WAITING,
            (true, false) => self.heartbeat.clamp(WHILE_BUSY, WHILE_WOKEN),
            (false, false) if Tick::now() - self.news_at > IDLE_AFTER => self.heartbeat.clamp(WHILE_BUSY, WHILE_IDLE),
            (false, false) => WHILE_BUSY,
        }
    }
}
