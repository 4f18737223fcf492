//! What a pod tells the run, one line each.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::entries::{Name, Scope, Value};

/// On the machine's monotonic clock, which all processes share.
pub type Moment = Duration;

pub fn now() -> Moment {
    clock_gettime(ClockId::CLOCK_MONOTONIC).expect("there is a monotonic clock").into()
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// `None` is an error.
    Read {
        name: Name,
        span: Span,
        value: Option<Value>,
    },
    /// A call that had no answer when the pod gave up on it.
    Stuck {
        name: Name,
        key: u8,
    },
    /// `named_at` is when it gave the cache its late tag.
    Load {
        value: Value,
        span: Span,
        named_at: Option<Moment>,
    },
    /// The origin had `version` of the key before it began.
    Invalidation {
        scope: Scope,
        key: u8,
        span: Span,
        version: u64,
        is_confirmed: bool,
    },
    /// A `catch_up` that succeeded.
    CaughtUp(Span),
    Health {
        at: Moment,
        is_connected: bool,
    },
    Memory {
        at: Moment,
        bytes: usize,
    },
}

pub fn tell(event: &Event) {
    println!("{}", serde_json::to_string(event).expect("events are plain data"));
}
