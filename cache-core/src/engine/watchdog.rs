//! Ends the flights that would otherwise hold others up.
//!
//! A future that is not being polled cannot notice that itself, and cannot keep a deadline. So a
//! task on the driver checks each flight several times in a lease.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::flight::{Flight, Health, When};
use super::outcome::Outcome;
use super::store::note_failure;
use crate::runtime::{Driver, Singleton, Tasks};
use crate::time::{Tick, duration};

pub(super) struct Watchdog {
    schedule: Arc<Schedule>,
    /// Its own group, since flights still run after the cache's `shutdown`.
    tasks: Tasks,
    task: Singleton,
}

struct Schedule {
    state: Mutex<State>,
    /// Wakes the task for a check that is due before `wakes_at`.
    earlier: Notify,
}

struct State {
    /// By time, and then by a number that keeps the keys apart.
    checks: BTreeMap<(Tick, u64), Weak<Flight>>,
    booked: u64,
    wakes_at: Tick,
}

/// A flight's next check. Dropping it cancels the check.
pub(super) struct Appointment {
    schedule: Arc<Schedule>,
    key: (Tick, u64),
}

impl Appointment {
    pub fn due(&self) -> Tick {
        self.key.0
    }
}

impl Drop for Appointment {
    fn drop(&mut self) {
        self.schedule.state.lock().checks.remove(&self.key);
    }
}

impl Watchdog {
    pub fn new(driver: Driver) -> Self {
        let state = State { checks: BTreeMap::new(), booked: 0, wakes_at: Tick::NEVER };
        let schedule = Arc::new(Schedule { state: Mutex::new(state), earlier: Notify::new() });
        Self { schedule, tasks: Tasks::new(driver), task: Singleton::default() }
    }

    pub fn start(&self) {
        self.task.ensure(&self.tasks, || Arc::clone(&self.schedule).run());
    }

    pub fn book(&self, flight: &Arc<Flight>, due: Tick) -> Appointment {
        let mut state = self.schedule.state.lock();
        state.booked += 1;
        let key = (due, state.booked);
        state.checks.insert(key, Arc::downgrade(flight));
        if due < state.wakes_at {
            state.wakes_at = due;
            self.schedule.earlier.notify_waiters();
        }
        Appointment { schedule: Arc::clone(&self.schedule), key }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.tasks.stop.cancel();
    }
}

enum Next {
    Check(Weak<Flight>),
    SleepUntil(Tick),
}

impl Schedule {
    async fn run(self: Arc<Self>) {
        loop {
            let earlier = self.earlier.notified();
            let now = Tick::now();
            match self.next(now) {
                Next::Check(flight) => {
                    if let Some(flight) = flight.upgrade() {
                        check(&flight, now);
                    }
                    tokio::task::consume_budget().await;
                }
                Next::SleepUntil(Tick::NEVER) => earlier.await,
                Next::SleepUntil(due) => _ = timeout(duration(due - now), earlier).await,
            }
        }
    }

    fn next(&self, now: Tick) -> Next {
        let mut state = self.state.lock();
        let planned = state.wakes_at;
        state.wakes_at = match state.checks.first_entry() {
            Some(first) if first.key().0 <= now => return Next::Check(first.remove()),
            Some(first) => first.key().0,
            // Short flights keep booking and cancelling. Sleeping on spares each of them a wake-up.
            None if planned > now => planned,
            None => Tick::NEVER,
        };
        Next::SleepUntil(state.wakes_at)
    }
}

fn check(flight: &Arc<Flight>, now: Tick) {
    match flight.probe(now) {
        Health::Fine | Health::Ended => {}
        Health::Unattended => _ = flight.end(Outcome::Unattended, None),
        Health::PastLimit => {
            if flight.end_if(When::Loading, Outcome::PastLimit, None) {
                note_failure(flight, "a load passed its `load_limit`");
            } else {
                flight.watch();
            }
        }
    }
}
