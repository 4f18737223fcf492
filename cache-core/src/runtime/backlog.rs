//! The users' values that the driver has let go of, until another thread drops them.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::{Condvar, Mutex};

pub(super) type Garbage = Box<dyn std::any::Any + Send + Sync>;

/// Callers help once more than this many values wait.
const MOST_WAITING: usize = 16;

/// A call adds one entry to memory at most, so dropping a few values in each call shrinks any backlog.
const DROPS_PER_CALL: usize = 4;

thread_local! {
    /// A value's `Drop` may call the cache, and that call must not begin to drop further values.
    static IS_DROPPING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(super) struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    values: VecDeque<Garbage>,
    is_closed: bool,
}

impl Backlog {
    pub fn add(&self, value: Garbage) {
        self.state.lock().values.push_back(value);
        self.changed.notify_one();
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }

    /// Waits for the oldest value. `None` once the backlog is closed and empty.
    pub fn next(&self) -> Option<Garbage> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.values.is_empty() && !state.is_closed);
        state.values.pop_front()
    }

    /// Slows a caller to the pace of a slow `Drop` or `on_removal`, which bounds the memory that waits here.
    ///
    /// It takes the newest values. If it took the oldest, large values could pile up behind many small ones.
    pub fn help(&self) {
        let newest = || {
            let values = &mut self.state.lock().values;
            if values.len() > MOST_WAITING { values.pop_back() } else { None }
        };
        if !IS_DROPPING.get() {
            std::iter::from_fn(newest).take(DROPS_PER_CALL).for_each(drop_quietly);
        }
    }
}

/// The panic hook reports a panic, which is no fault of whoever happens to drop the value.
pub(super) fn drop_quietly(value: Garbage) {
    IS_DROPPING.set(true);
    _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
    IS_DROPPING.set(false);
}
