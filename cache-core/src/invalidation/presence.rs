//! Keeps the pod on the roster for as long as it trusts its memory.
//!
//! Only word from the store lengthens the pod's place. So a pod that is frozen, or no longer hears notices, drops off by
//! itself, and writers stop waiting for it at the moment when it stops serving from memory.

use std::sync::{Arc, OnceLock, Weak};

use tokio::sync::{Mutex, Notify};
use tokio::time::sleep;

use super::trust::Trust;
use crate::key::Token;
use crate::remote::{CLOCK_MARGIN, Outage, Remote};
use crate::runtime::{Singleton, Tasks};
use crate::time::{AtomicTick, Millis, Tick, duration};

/// The place is renewed whenever that lengthens it by this share of the window.
const STEPS_IN_WINDOW: Millis = 5;

const PAUSE_AFTER_FAILURE: Millis = 25;

/// Has the pod's [`Trust`]. That is a part of the engine, so that a hit follows no pointer to it.
pub(crate) trait Trusting: Send + Sync {
    fn trust(&self) -> &Trust;
}

pub(crate) struct Presence {
    remote: Arc<dyn Remote>,
    pod: Weak<dyn Trusting>,
    name: String,
    /// No attempt is made before this. It is [`Tick::NEVER`] for an operator, and once the pod has left.
    paused_until: AtomicTick,
    /// Held during an attempt. It says whether there has been any.
    has_enlisted: Mutex<bool>,
    first_roster: OnceLock<Token>,
    due: Notify,
    tasks: Tasks,
    task: Singleton,
}

impl Presence {
    /// Nobody waits for a pod without a `name`, and so it never trusts its memory.
    pub fn new(remote: Arc<dyn Remote>, pod: Weak<dyn Trusting>, name: Option<String>, tasks: Tasks) -> Self {
        Self {
            remote,
            pod,
            paused_until: AtomicTick::new(if name.is_some() { Tick::LONG_AGO } else { Tick::NEVER }),
            name: name.unwrap_or_default(),
            has_enlisted: Mutex::new(false),
            first_roster: OnceLock::new(),
            due: Notify::new(),
            tasks,
            task: Singleton::default(),
        }
    }

    pub fn start(self: &Arc<Self>) {
        self.task.ensure(&self.tasks, || Arc::clone(self).run());
    }

    /// Call it after each word from the store, and after each gap.
    pub fn wake_if_due(&self, trust: &Trust) {
        if self.due_until(trust).is_some() {
            // Every runtime has the task, and any of them may be idle.
            self.due.notify_waiters();
        }
    }

    /// Whether the pod is off the roster and can get on it now. A flight waits for that, so that others can join it.
    pub fn is_enlisting(&self, trust: &Trust) -> bool {
        let now = Tick::now();
        trust.listed_until() <= now && now >= self.paused_until.get() && self.due_until(trust).is_some()
    }

    pub fn listed_until(&self) -> Tick {
        self.with_trust(Trust::listed_until).unwrap_or(Tick::LONG_AGO)
    }

    /// Whether the store has lost the roster at some time since this pod first read it.
    pub fn is_later_roster(&self, id: Token) -> bool {
        *self.first_roster.get_or_init(|| id) != id
    }

    /// Renews the pod's place if that is due. Concurrent callers share the attempt.
    pub async fn renew(&self) {
        let mut has_enlisted = self.has_enlisted.lock().await;
        let until = self.with_trust(|trust| self.due_until(trust)).flatten();
        let Some(until) = until.filter(|_| Tick::now() >= self.paused_until.get()) else { return };
        *has_enlisted = true;
        if matches!(self.enlist(until).await, Ok(true)) {
            self.with_trust(|trust| trust.note_listed(until));
        } else {
            self.paused_until.set(Tick::now() + PAUSE_AFTER_FAILURE);
        }
    }

    /// Takes the pod off the roster for good.
    pub async fn leave(&self) {
        let mut has_enlisted = self.has_enlisted.lock().await;
        self.paused_until.set(Tick::NEVER);
        self.with_trust(|trust| trust.note_listed(Tick::LONG_AGO));
        if std::mem::take(&mut *has_enlisted) && self.remote.outage().is_none() {
            _ = self.remote.enlist(&self.name, 0).await;
        }
    }

    async fn run(self: Arc<Self>) {
        loop {
            let due = self.due.notified();
            self.renew().await;
            due.await;
            if let pause @ 1..=PAUSE_AFTER_FAILURE = self.paused_until.get() - Tick::now() {
                sleep(duration(PAUSE_AFTER_FAILURE + pause)).await;
            }
        }
    }

    /// Says whether the pod may trust its memory until then.
    async fn enlist(&self, until: Tick) -> Result<bool, Outage> {
        self.remote.enlist(&self.name, (until - Tick::now()).max(0) + CLOCK_MARGIN).await?;
        if Tick::now() < self.listed_until() {
            return Ok(true);
        }
        if self.first_roster.get().is_none() {
            self.is_later_roster(self.remote.call_roll(None).await?.id);
        }
        // Writers have not waited for the pod until now, so their notices may still be on their way.
        let has_caught_up = self.remote.catch_up().await;
        if !has_caught_up {
            // It would not answer a roll call either.
            self.remote.enlist(&self.name, 0).await?;
        }
        Ok(has_caught_up)
    }

    /// Until when the pod could be listed, if that is worth a call.
    fn due_until(&self, trust: &Trust) -> Option<Tick> {
        let (until, now) = (trust.heard_lately_until(), Tick::now());
        let is_due = until >= trust.listed_until().max(now) + trust.window() / STEPS_IN_WINDOW;
        // A pod that cannot reach every part of the store answers no roll call, though it may still hear heartbeats.
        let can_answer = || self.remote.outage().is_none() && self.remote.open_breakers() == 0;
        (is_due && self.paused_until.get() != Tick::NEVER && can_answer()).then_some(until)
    }

    fn with_trust<T>(&self, use_it: impl FnOnce(&Trust) -> T) -> Option<T> {
        self.pod.upgrade().map(|pod| use_it(pod.trust()))
    }
}
