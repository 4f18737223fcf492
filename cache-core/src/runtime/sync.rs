//! The locks for everything that can hold a user's value, and the places where the race tests switch threads.

use std::ops::{Deref, DerefMut};

use super::disposal::LockHeld;

/// A value whose last reference goes under this lock is dropped after the lock is released.
#[derive(Default)]
pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

/// The same for data that many threads read.
#[derive(Default)]
pub(crate) struct RwLock<T>(parking_lot::RwLock<T>);

pub(crate) struct Guard<G> {
    // Fields are dropped in order, so the lock is free before postponed values are dropped.
    guard: G,
    _held: LockHeld,
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<parking_lot::MutexGuard<'_, T>> {
        take_turn(|| self.0.is_locked());
        Guard { guard: self.0.lock(), _held: LockHeld::new() }
    }
}

impl<T> RwLock<T> {
    pub fn new(value: T) -> Self {
        Self(parking_lot::RwLock::new(value))
    }

    #[inline]
    pub fn read(&self) -> Guard<parking_lot::RwLockReadGuard<'_, T>> {
        take_turn(|| self.0.is_locked_exclusive());
        Guard { guard: self.0.read(), _held: LockHeld::new() }
    }

    #[inline]
    pub fn write(&self) -> Guard<parking_lot::RwLockWriteGuard<'_, T>> {
        take_turn(|| self.0.is_locked());
        Guard { guard: self.0.write(), _held: LockHeld::new() }
    }
}

impl<G: Deref> Deref for Guard<G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.guard
    }
}

impl<G: DerefMut> DerefMut for Guard<G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.guard
    }
}

/// The threads of a race test share one real thread, so they must not block on a lock that another of them holds.
#[inline(always)]
fn take_turn(_is_locked: impl Fn() -> bool) {
    preemption_point();
    #[cfg(test)]
    while scheduler::is_active() && _is_locked() {
        preemption_point();
    }
}

/// Marks a step that other threads can see. It does nothing, except that the race tests switch
/// threads here.
#[inline(always)]
pub(crate) fn preemption_point() {
    #[cfg(test)]
    if scheduler::is_active() {
        shuttle::thread::yield_now();
    }
}

/// Runs the real engine under shuttle, which chooses a thread at each preemption point.
#[cfg(test)]
pub(crate) mod scheduler {
    use std::cell::Cell;

    thread_local! {
        /// Shuttle runs all the threads of a test on the one that started it.
        static IS_ACTIVE: Cell<bool> = const { Cell::new(false) };
    }

    pub(super) fn is_active() -> bool {
        IS_ACTIVE.get() && !std::thread::panicking()
    }

    /// Until the result is dropped, no other thread runs. It would share this one's thread-locals.
    pub fn without_preemption() -> impl Drop {
        scopeguard::guard(IS_ACTIVE.replace(false), |was_active| IS_ACTIVE.set(was_active))
    }

    pub fn explore(schedules: usize, test: impl Fn() + Send + Sync + 'static) {
        let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(1, schedules);
        let mut config = shuttle::Config::new();
        config.stack_size = 1 << 20;
        shuttle::Runner::new(scheduler, config).run(move || {
            IS_ACTIVE.set(true);
            test();
            IS_ACTIVE.set(false);
        });
    }
}
