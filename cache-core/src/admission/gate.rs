//! A name's limit and queue, and each load's way through them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::limit::Limit;
use super::queue::{Place, Queue};
use super::round::{Ending, Seconds, Ticket};
use crate::runtime::IN_BLOCKING_CALL;

/// No query over a network is this quick, and a turn would be a large part of such a load's time. After that many in a row, a
/// name's loads pass by its gate, until one is slower.
const QUICK: Duration = Duration::from_micros(100);
const QUICK_IN_A_ROW: u32 = 64;

/// Before there is a limit, a call is held back for no more of its time than this.
const SHARE_OF_TIMEOUT: f64 = 0.1;

/// No load begins while this many keep a thread each though nobody waits for them, unless those are the smaller part.
const MOST_ORPHANS: usize = 64;

pub(crate) struct Gate {
    is_bypassed: AtomicBool,
    /// It is made at the first load.
    state: Mutex<Option<Box<State>>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Urgency {
    /// It never waits, and gives way to all others.
    Background,
    /// It waits behind the loads that have callers.
    Warming,
    /// With a time limit, it is not held back for long on a mere suspicion.
    Caller { timeout: Option<Duration>, is_nested: bool },
}

/// One load's or batch's dealings with its gate. Dropping it gives up its place.
pub(crate) struct Turn {
    gate: Arc<Gate>,
    key: usize,
    changed: Arc<Notify>,
}

struct State {
    /// A moment on the monotonic clock, and its time of day. That only lets pods descend together.
    epoch: (Instant, Seconds),
    limit: Limit,
    /// `max_concurrent_loads`. Its semaphore would keep to it too, but knows no order.
    ceiling: usize,
    queue: Queue<usize>,
    loads: Slab<Load>,
    orphans: usize,
    quick_in_a_row: u32,
}

struct Load {
    stage: Stage,
    came: Seconds,
    changed: Arc<Notify>,
    /// How many of its cached calls are waiting. Meanwhile it has no place, and its clock is stopped.
    waiting_calls: usize,
    is_orphan: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    New,
    Queued(Place),
    Admitted,
    Running { since: Seconds, ticket: Option<Ticket> },
    Ended,
}

impl Gate {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { is_bypassed: AtomicBool::new(false), state: Mutex::new(None) })
    }

    #[inline]
    pub fn is_bypassed(&self) -> bool {
        self.is_bypassed.load(Relaxed)
    }

    /// For a load that had no turn.
    #[inline]
    pub fn note_time(&self, time: Duration) {
        if time > QUICK && self.is_bypassed() {
            self.is_bypassed.store(false, Relaxed);
        }
    }

    pub fn new_turn(self: &Arc<Self>, ceiling: usize) -> Turn {
        let changed = Arc::new(Notify::new());
        let mut state = self.state.lock();
        let state = state.get_or_insert_with(|| Box::new(State::new(ceiling)));
        let came = state.now();
        let load = Load { stage: Stage::New, came, changed: Arc::clone(&changed), waiting_calls: 0, is_orphan: false };
        Turn { gate: Arc::clone(self), key: state.loads.insert(load), changed }
    }

    /// The limit, which is 0 for none, and how many loads wait. It changes nothing, since the metrics' thread has the real
    /// clock even where a test has paused its own.
    pub fn gauges(&self) -> (u64, u64) {
        let state = self.state.lock();
        let Some(state) = state.as_ref() else { return (0, 0) };
        let limit = state.limit.value().filter(|_| state.queue.len() > 0 || !state.limit.is_calm(state.now()));
        (limit.map_or(0, |limit| limit.round().max(1.0) as u64), state.queue.len() as u64)
    }
}

impl Turn {
    /// Takes a place if one is free, and no other load waits for it.
    pub fn try_enter(&self, urgency: Urgency) -> bool {
        self.with(|state, key, now| {
            if matches!(state.loads[key].stage, Stage::New) && state.queue.len() == 0 && !state.is_blocked() {
                state.limit.update(now, !matches!(urgency, Urgency::Background));
                let has_place = match urgency {
                    Urgency::Background => state.limit.try_take_spare(now),
                    _ => state.limit.has_room().then(|| state.limit.take(now)).is_some(),
                };
                if has_place {
                    state.limit.count(now);
                    state.loads[key].stage = Stage::Admitted;
                }
            }
            state.loads[key].has_entered()
        })
    }

    /// Waits for a place. It stays in the queue until the turn is dropped.
    pub async fn enter(&self, urgency: Urgency, callers: u32) {
        let suspicion_ends = match urgency {
            Urgency::Caller { timeout: Some(timeout), .. } => timeout.as_secs_f64() * SHARE_OF_TIMEOUT,
            _ => f64::INFINITY,
        };
        loop {
            let changed = self.changed.notified();
            let pause = self.with(|state, key, now| {
                if let Stage::New = state.loads[key].stage {
                    state.limit.count(now);
                    state.loads[key].stage = Stage::Queued(state.queue.push(key, callers, now));
                }
                state.admit(now);
                let hurries_at = state.loads[key].came + suspicion_ends;
                if now >= hurries_at && state.limit.value().is_none() && !state.is_blocked() {
                    state.let_in(key, now);
                }
                // The oldest load keeps the time for all.
                let next_update =
                    if state.queue.oldest() == Some(&key) { state.limit.next_update(now) } else { f64::INFINITY };
                let wakes_at = if hurries_at > now { next_update.min(hurries_at) } else { next_update };
                (!state.loads[key].has_entered()).then_some(wakes_at - now)
            });
            match pause.map(Duration::try_from_secs_f64) {
                None => return,
                Some(Ok(pause)) => _ = timeout(pause.max(Duration::from_millis(1)), changed).await,
                Some(Err(_without_end)) => changed.await,
            }
        }
    }

    pub fn is_queued(&self) -> bool {
        self.with(|state, key, _| matches!(state.loads[key].stage, Stage::Queued(_)))
    }

    /// One more caller waits for it.
    pub fn add_caller(&self) {
        self.with(|state, key, _| {
            if let Stage::Queued(place) = state.loads[key].stage {
                state.queue.add_caller(place);
            }
        });
    }

    /// The origin is called.
    pub fn begin(&self) {
        self.with(|state, key, now| {
            if let Stage::Admitted = state.loads[key].stage {
                let do_others_wait = state.queue.len() > 0 && !state.is_blocked();
                state.loads[key].stage = Stage::Running { since: now, ticket: state.limit.begin(now, do_others_wait) };
            }
        });
    }

    /// A cached call inside the load begins or ends a wait. That call may need the place, and its time is not the origin's.
    pub fn set_waiting(&self, is_waiting: bool) {
        self.with(|state, key, now| {
            let load = &mut state.loads[key];
            let had_place = load.has_place();
            load.waiting_calls = if is_waiting { load.waiting_calls + 1 } else { load.waiting_calls.saturating_sub(1) };
            if load.has_place() == had_place {
                return;
            }
            if let Stage::Running { ticket: Some(ticket), .. } = load.stage {
                state.limit.set_running(ticket, now, !is_waiting);
            }
            if is_waiting {
                state.limit.release()
            } else {
                state.limit.take(now)
            }
            state.admit(now);
        });
    }

    /// Its last caller has left, and it goes on. Call it on that caller's thread.
    pub fn note_orphaned(&self) {
        let has_thread = IN_BLOCKING_CALL.is_set();
        self.with(|state, key, now| {
            let load = &mut state.loads[key];
            if matches!(load.stage, Stage::Running { .. }) {
                state.orphans += usize::from(has_thread && !std::mem::replace(&mut load.is_orphan, true));
                state.queue.note_given_up(load.came, now);
            }
        });
    }

    pub fn end(&self, ending: Ending) {
        let is_quick = self.with(|state, key, now| {
            state.end(key, now, ending);
            let is_quick = state.quick_in_a_row >= QUICK_IN_A_ROW && state.limit.value().is_none();
            state.quick_in_a_row %= QUICK_IN_A_ROW;
            is_quick
        });
        if is_quick {
            self.gate.is_bypassed.store(true, Relaxed);
        }
    }

    fn with<R>(&self, change: impl FnOnce(&mut State, usize, Seconds) -> R) -> R {
        let mut state = self.gate.state.lock();
        let state = state.as_mut().expect("a turn has made the state");
        let now = state.now();
        change(state, self.key, now)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.with(|state, key, now| {
            state.end(key, now, Ending::Cancelled);
            state.loads.remove(key);
            // A burst must not keep its memory.
            if state.loads.is_empty() && state.loads.capacity() > 64 {
                state.loads = Slab::new();
            }
        });
    }
}

impl Load {
    fn has_entered(&self) -> bool {
        !matches!(self.stage, Stage::New | Stage::Queued(_))
    }

    fn has_place(&self) -> bool {
        matches!(self.stage, Stage::Admitted | Stage::Running { .. }) && self.waiting_calls == 0
    }
}

impl State {
    fn new(ceiling: usize) -> Self {
        let time_of_day = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() % 65_536.0;
        Self {
            epoch: (Instant::now(), time_of_day),
            limit: Limit::new(),
            ceiling,
            queue: Queue::new(),
            loads: Slab::new(),
            orphans: 0,
            quick_in_a_row: 0,
        }
    }

    fn now(&self) -> Seconds {
        self.epoch.0.elapsed().as_secs_f64() + self.epoch.1
    }

    /// Whether no load may begin, whatever the limit says.
    fn is_blocked(&self) -> bool {
        let running = self.limit.running();
        running >= self.ceiling || self.orphans >= MOST_ORPHANS.max(running / 2)
    }

    /// Lets in as many as there is room for.
    fn admit(&mut self, now: Seconds) {
        let keeper = self.queue.oldest().copied();
        loop {
            self.limit.update(now, self.queue.len() > 0 && !self.is_blocked());
            let Some(key) = (self.limit.has_room() && !self.is_blocked()).then(|| self.queue.pop(now)).flatten() else {
                break;
            };
            self.let_in(key, now);
        }
        if self.queue.oldest().copied() != keeper {
            self.wake_timekeeper();
        }
    }

    fn let_in(&mut self, key: usize, now: Seconds) {
        if let Stage::Queued(place) = self.loads[key].stage {
            self.leave_queue(key, place);
            self.limit.take(now);
            self.loads[key].stage = Stage::Admitted;
            self.loads[key].changed.notify_waiters();
        }
    }

    fn leave_queue(&mut self, key: usize, place: Place) {
        let was_timekeeper = self.queue.oldest() == Some(&key);
        self.queue.remove(place);
        if was_timekeeper {
            self.wake_timekeeper();
        }
    }

    fn wake_timekeeper(&self) {
        self.queue.oldest().into_iter().for_each(|key| self.loads[*key].changed.notify_waiters());
    }

    fn end(&mut self, key: usize, now: Seconds, ending: Ending) {
        let load = &mut self.loads[key];
        if load.has_place() {
            self.limit.release();
        }
        self.orphans -= usize::from(std::mem::take(&mut load.is_orphan));
        let came = load.came;
        match std::mem::replace(&mut load.stage, Stage::Ended) {
            Stage::New | Stage::Ended => return,
            Stage::Admitted => {}
            Stage::Queued(place) => {
                self.leave_queue(key, place);
                self.queue.note_given_up(came, now);
            }
            Stage::Running { since, ticket } => {
                self.limit.end(ticket, now, now - since, ending);
                self.quick_in_a_row = if now - since > QUICK.as_secs_f64() { 0 } else { self.quick_in_a_row + 1 };
                if ending == Ending::Cancelled {
                    self.queue.note_given_up(came, now);
                }
                // Its place may now rest for less time than the timekeeper sleeps.
                if self.limit.value().is_some() {
                    self.wake_timekeeper();
                }
            }
        }
        self.admit(now);
    }
}
