//! Keeps the `Drop` of a user's value away from the cache's locks and from its thread.
//!
//! Such a `Drop` can be slow, or call the cache. The last reference to a value can go almost
//! anywhere, so the value itself checks where it is when that happens.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;

use super::backlog::{Backlog, Garbage, drop_quietly};

thread_local! {
    static LOCKS_HELD: Cell<u32> = const { Cell::new(0) };
    /// Says whether `POSTPONED` has anything, and is cheaper to read.
    static HAS_POSTPONED: Cell<bool> = const { Cell::new(false) };
    static POSTPONED: RefCell<Vec<Garbage>> = const { RefCell::new(Vec::new()) };
    /// Set on the driver's thread only.
    static ELSEWHERE: OnceCell<Forwarding> = const { OnceCell::new() };
}

/// Closes the backlog when the driver's thread ends.
struct Forwarding(Arc<Backlog>);

impl Drop for Forwarding {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// From now on, values that this thread would drop go to the backlog.
pub(super) fn forward_to(backlog: Arc<Backlog>) {
    ELSEWHERE.with(|cell| _ = cell.set(Forwarding(backlog)));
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

/// Like [`UserValue`], for a value that is part of a larger allocation. It is boxed only if its `Drop` must wait.
pub(crate) struct InlineValue<V: Any + Send + Sync>(Option<V>);

impl<V: Any + Send + Sync> InlineValue<V> {
    pub fn new(value: V) -> Self {
        Self(Some(value))
    }

    /// It is `None` only during the drop.
    #[inline]
    pub fn get(&self) -> Option<&V> {
        self.0.as_ref()
    }
}

impl<V: Any + Send + Sync> Drop for InlineValue<V> {
    fn drop(&mut self) {
        if must_wait() {
            dispose(Box::new(self.0.take()));
        }
    }
}

fn must_wait() -> bool {
    LOCKS_HELD.get() > 0 || ELSEWHERE.try_with(|elsewhere| elsewhere.get().is_some()) == Ok(true)
}

/// The thread-locals are gone only while the thread ends. The value is then dropped on the spot.
fn dispose(value: Garbage) {
    if LOCKS_HELD.get() > 0 {
        HAS_POSTPONED.set(true);
        _ = POSTPONED.try_with(|postponed| postponed.borrow_mut().push(value));
        return;
    }
    _ = ELSEWHERE.try_with(|elsewhere| match elsewhere.get() {
        Some(Forwarding(backlog)) => backlog.add(value),
        // It may be another key's value, so its panic is not this caller's.
        None => drop_quietly(value),
    });
}

/// Exists while this thread holds one of the cache's locks, or is in another step that others wait for.
pub(crate) struct LockHeld(());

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
