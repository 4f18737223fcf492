//! What a pod tells the run, one line each.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

pub const KEYS: u8 = 64;
const GROUP_SIZE: u8 = 4;

/// On the machine's monotonic clock, which all processes share.
pub type Moment = Duration;

pub fn now() -> Moment {
    clock_gettime(ClockId::CLOCK_MONOTONIC).expect("there is a monotonic clock").into()
}

pub fn group_of(key: u8) -> u8 {
    key / GROUP_SIZE
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Name {
    /// Expires all the time, and refreshes in the background.
    Brief,
    /// Would serve an old value for long, were an invalidation to miss it.
    Lasting,
}

impl Name {
    pub const ALL: [Self; 2] = [Self::Brief, Self::Lasting];
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub began: Moment,
    pub ended: Moment,
}

impl Span {
    pub fn since(began: Moment) -> Self {
        Self { began, ended: now() }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.began <= other.ended && other.began <= self.ended
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Event {
    /// `None` is an error.
    Read {
        name: Name,
        key: u8,
        span: Span,
        version: Option<u64>,
    },
    /// A call that had no answer when the pod gave up on it.
    Stuck {
        name: Name,
        key: u8,
    },
    Load {
        name: Name,
        key: u8,
        span: Span,
    },
    /// The origin had `version` before it began. No `name` is every name.
    Invalidation {
        name: Option<Name>,
        key: u8,
        span: Span,
        version: u64,
        is_confirmed: bool,
    },
    Health {
        at: Moment,
        is_connected: bool,
    },
    Memory {
        at: Moment,
        bytes: usize,
    },
}
