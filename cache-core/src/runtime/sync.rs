//! The mutex for everything that can hold a user's value.

use std::ops::{Deref, DerefMut};

use super::disposal::LockHeld;

/// A value whose last reference goes under this lock is dropped after the lock is released.
#[derive(Default)]
pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

pub(crate) struct MutexGuard<'a, T> {
    // Fields are dropped in order, so the lock is free before postponed values are dropped.
    guard: parking_lot::MutexGuard<'a, T>,
    _held: LockHeld,
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        preemption_point();
        #[cfg(test)]
        while self.0.is_locked() && scheduler::is_active() {
            preemption_point();
        }
        MutexGuard { guard: self.0.lock(), _held: LockHeld::new() }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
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

    /// Until the result is dropped, no other thread runs. It would share this one's task-locals.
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
