//! Lets a writer wait until every pod has applied the notices that were published before it came.
//!
//! A roll call follows those notices, so a pod that answers it has handled them. The writer waits for the pods that are
//! on the roster after its notices were published. A pod that gets on it later catches up before it trusts its memory.
//!
//! Whatever goes wrong, the writer waits for [`LONGEST_PLACE`] at most. By then every pod has heard from the store since
//! the notices, or does not trust its memory.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::attendance::Attendance;
use super::presence::Presence;
use crate::key::Token;
use crate::observe::{Throttle, Totals};
use crate::remote::{LONGEST_PLACE, Listed, Remote, RollCall, Roster};
use crate::runtime::{Singleton, Tasks};
use crate::time::{AtomicTick, Millis, Tick, duration};

/// How long new writers wait for the answers to the last roll call, before they get one of their own.
const PATIENCE: Duration = Duration::from_millis(1);

/// While writers wait, the roll is called at least this often. That repairs a lost message, and finds a place that has ended.
const LONGEST_PAUSE: Millis = 100;

pub(crate) struct RollCalls {
    remote: Arc<dyn Remote>,
    presence: Arc<Presence>,
    totals: Arc<Totals>,
    attendance: Mutex<Attendance>,
    /// A writer has come, or some have returned.
    changed: Notify,
    /// Until then the roster may lack pods that trust their memory.
    doubted_until: AtomicTick,
    tasks: Tasks,
    task: Singleton,
    warnings: Throttle,
}

impl RollCalls {
    pub fn new(remote: Arc<dyn Remote>, presence: Arc<Presence>, totals: Arc<Totals>, tasks: Tasks) -> Self {
        Self {
            remote,
            presence,
            totals,
            attendance: Mutex::default(),
            changed: Notify::new(),
            doubted_until: AtomicTick::new(Tick::LONG_AGO),
            tasks,
            task: Singleton::default(),
            warnings: Throttle::default(),
        }
    }

    /// `made` is a roll call that followed the caller's notices. Without one, concurrent callers share the next.
    pub async fn confirm(self: Arc<Self>, made: Option<Arc<RollCall>>) {
        // A roster without this pod needs the closer look that a call of its own gets.
        let made = made.filter(|made| self.is_on(&made.roster));
        let (released, made) = {
            let mut attendance = self.attendance.lock();
            // A call with a later number may have overtaken the notices, and its answers would count for this one.
            let made = made.filter(|made| attendance.last_call() <= Some(made.number));
            made.iter().for_each(|made| attendance.note_call(made.number));
            (attendance.add_writer(made.as_ref().map_or_else(Token::new, |made| made.number), Tick::now()), made)
        };
        if let Some(made) = made {
            self.note_roster(made.number, &made.roster);
        }
        self.task.ensure(&self.tasks, || Arc::clone(&self).run());
        self.changed.notify_waiters();
        _ = timeout(duration(LONGEST_PLACE), released).await;
    }

    pub fn note_answer(&self, pod: Token, number: Token) {
        if self.attendance.lock().note_answer(pod, number) {
            self.changed.notify_waiters();
        }
    }

    async fn run(self: Arc<Self>) {
        let (mut pause, mut called_at) = (self.remote.time_to_answer(), Instant::now());
        loop {
            self.until(Attendance::has_writers).await;
            let last_call = self.attendance.lock().last_call();
            let is_answered = |attendance: &mut Attendance| !attendance.has_writer_up_to(last_call);
            let has_news = self.until(|attendance| is_answered(attendance) || attendance.has_writer_without_call());
            let is_overdue = timeout(duration(pause), has_news).await.is_err();
            if is_overdue {
                pause = (2 * pause).min(LONGEST_PAUSE);
            } else if timeout_at(called_at + PATIENCE, self.until(is_answered)).await.is_ok() {
                pause = self.remote.time_to_answer();
            }
            if is_overdue || self.attendance.lock().has_writer_without_call() {
                self.call_roll().await;
                called_at = Instant::now();
            }
        }
    }

    async fn until(&self, holds: impl Fn(&mut Attendance) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&mut self.attendance.lock()) {
                return;
            }
            changed.await;
        }
    }

    async fn call_roll(&self) {
        let (number, listed_until) = (Token::new(), self.presence.listed_until());
        self.attendance.lock().note_call(number);
        let Ok(roster) = self.remote.call_roll(Some(number)).await else { return };
        // The store has lost this pod's place, as when its clock jumps, so it may have lost those of others too.
        if Tick::now() < listed_until && roster.age >= LONGEST_PLACE && !self.is_on(&roster) {
            self.doubted_until.set(Tick::now() + LONGEST_PLACE);
        }
        self.note_roster(number, &roster);
    }

    fn is_on(&self, roster: &Roster) -> bool {
        let own = self.remote.control().pod();
        roster.pods.iter().any(|pod| pod.id == own)
    }

    fn note_roster(&self, number: Token, roster: &Roster) {
        let (own, now) = (self.remote.control().pod(), Tick::now());
        if self.may_lack_pods(roster, now) {
            return;
        }
        let mut slow = Vec::new();
        let mut attendance = self.attendance.lock();
        attendance.note_roster(number, roster.pods.iter().filter(|pod| pod.id != own).cloned());
        attendance.count_slow(now + -2 * self.remote.time_to_answer(), |pod| slow.push(pod.clone()));
        drop(attendance);
        slow.iter().for_each(|pod| self.report_slow(pod));
    }

    /// Pods that were on a roster which is lost still trust their memory, until their old places end.
    fn may_lack_pods(&self, roster: &Roster, now: Tick) -> bool {
        let may_replace_another = self.presence.is_later_roster(roster.id) || roster.has_other_listeners;
        now < self.doubted_until.get() || (roster.age < LONGEST_PLACE && may_replace_another)
    }

    fn report_slow(&self, pod: &Listed) {
        self.totals.slow_pods.add(pod.id, &pod.name, 1);
        if self.warnings.is_due() {
            tracing::warn!(pod = &*pod.name, "writes are waiting for a pod that is slow to answer");
        }
    }
}
