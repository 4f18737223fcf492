//! Keeps the `Drop` of a user's value away from the cache's locks and from its thread.
//!
//! Such a `Drop` can be slow, or call the cache. The last reference to a value can go almost
//! anywhere, so the value itself checks where it is when that happens.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::sync::mpsc::Sender;

pub(super) type Garbage = Box<dyn Any + Send + Sync>;

thread_local! {
    static LOCKS_HELD: Cell<u32> = const { Cell::new(0) };
    /// Says whether `POSTPONED` has anything, and is cheaper to read.
    static HAS_POSTPONED: Cell<bool> = const { Cell::new(false) };
    static POSTPONED: RefCell<Vec<Garbage>> = const { RefCell::new(Vec::new()) };
    /// Set on the driver's thread only.
    static ELSEWHERE: OnceCell<Sender<Garbage>> = const { OnceCell::new() };
}

/// From now on, values that this thread would drop are sent to `elsewhere`.
pub(super) fn forward_to(elsewhere: Sender<Garbage>) {
    ELSEWHERE.with(|cell| _ = cell.set(elsewhere));
}

/// A value or an error of the user's, without its type.
pub(crate) struct UserValue(Garbage);

impl UserValue {
    pub fn new(value: Box<dyn Any + Send + Sync>) -> Self {
        Self(value)
    }

    #[inline]
    pub fn get(&self) -> &dyn Any {
        &*self.0
    }
}

impl Drop for UserValue {
    fn drop(&mut self) {
        // A box of nothing takes no allocation.
        dispose(std::mem::replace(&mut self.0, Box::new(())));
    }
}

/// The thread-locals are gone only while the thread ends. The value is then dropped on the spot.
fn dispose(value: Garbage) {
    if LOCKS_HELD.get() > 0 {
        HAS_POSTPONED.set(true);
        _ = POSTPONED.try_with(|postponed| postponed.borrow_mut().push(value));
        return;
    }
    _ = ELSEWHERE.try_with(|elsewhere| match elsewhere.get() {
        Some(elsewhere) => _ = elsewhere.send(value),
        None => drop(value),
    });
}

/// Exists while this thread holds one of the cache's locks.
pub(super) struct LockHeld(());

impl LockHeld {
    #[inline]
    pub fn new() -> Self {
        LOCKS_HELD.set(LOCKS_HELD.get() + 1);
        Self(())
    }
}

impl Drop for LockHeld {
    #[inline]
    fn drop(&mut self) {
        let still_held = LOCKS_HELD.get() - 1;
        LOCKS_HELD.set(still_held);
        if still_held == 0 && HAS_POSTPONED.replace(false) {
            dispose_of_postponed();
        }
    }
}

#[cold]
fn dispose_of_postponed() {
    for value in POSTPONED.try_with(RefCell::take).unwrap_or_default() {
        dispose(value);
    }
}
