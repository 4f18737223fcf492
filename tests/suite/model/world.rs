//! The model's origin and its clock, which also keep the history.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::{Instant, Sleep, sleep};

use super::history::{History, Moment};
use super::names::{KEYS, LEASE, LOAD_LIMIT, Name};
use super::waits::{Setback, Span};
use crate::support::ms;

pub const PANIC: &str = "the origin panicked";

/// The longest that a load works before its inner call, and again after it.
const LONGEST_WORK: u64 = 25;

#[derive(Clone)]
pub struct World {
    state: Arc<Mutex<State>>,
    /// A row's lock, held from a write to the end of its invalidation.
    rows: [Arc<tokio::sync::Mutex<()>>; KEYS as usize],
    resume: Arc<Notify>,
    /// The runtime whose clock is the world's.
    pub busy: Handle,
}

pub struct State {
    pub random: Rng,
    pub versions: Vec<u64>,
    pub history: History,
    /// How many storms are raging on each key.
    pub storms: [usize; KEYS as usize],
    start: Instant,
    events: u64,
    has_slow_queries: bool,
    is_calm: bool,
    running: Vec<Running>,
    /// The setback that stands for the idle runtime since it was last driven.
    idle_setback: Option<usize>,
}

/// A query that must have a permit.
struct Running {
    pod: usize,
    /// A load may lose its permit at its `load_limit`, and when it has not been polled for a lease.
    until: u64,
    polled_at: Weak<AtomicU64>,
}

impl World {
    pub fn new(seed: u64, busy: Handle, has_slow_queries: bool) -> Self {
        let _inside = busy.enter();
        let state = State {
            random: Rng::with_seed(!seed),
            versions: vec![0; KEYS.into()],
            history: History::default(),
            storms: Default::default(),
            start: Instant::now(),
            events: 0,
            has_slow_queries,
            is_calm: false,
            running: Vec::new(),
            idle_setback: None,
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            rows: Default::default(),
            resume: Arc::default(),
            busy: busy.clone(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn now(&self) -> Moment {
        let _inside = self.busy.enter();
        let mut state = self.state();
        state.events += 1;
        Moment { order: state.events, at: state.start.elapsed().as_millis() as u64 }
    }

    pub fn calm_down(&self) {
        self.state().is_calm = true;
    }

    pub fn loads_of(&self, name: Name, key: u8) -> usize {
        self.state().history.loads.iter().filter(|load| (load.name, load.key) == (name, key)).count()
    }

    pub fn version(&self, key: u8) -> u64 {
        self.state().versions[usize::from(key)]
    }

    pub fn history(&self) -> History {
        self.state().history.clone()
    }

    pub async fn lock_row(&self, key: u8) -> OwnedMutexGuard<()> {
        Arc::clone(&self.rows[usize::from(key)]).lock_owned().await
    }

    /// Takes a query's time, and says whether it succeeded. `pod` is given if the query counts against that
    /// pod's cap on loads. A batch's `load_limit` may be running from its beginning, while its keys gather.
    pub async fn query(
        &self,
        keys: &[u8],
        pod: Option<usize>,
        batch_began: Option<u64>,
        midway: impl FnOnce(),
    ) -> bool {
        let now = self.now().at;
        let polled_at = Arc::new(AtomicU64::new(now));
        let (luck, delay) = {
            let state = &mut *self.state();
            let luck = if state.is_calm { 99 } else { state.random.u8(..100) };
            let delay = state.draw_delay(keys, luck);
            state.note_query(now, delay);
            let until = (now + delay).min(batch_began.unwrap_or(now) + LOAD_LIMIT - 1);
            if let Some(pod) = pod {
                state.note_running(now, Running { pod, until, polled_at: Arc::downgrade(&polled_at) });
            }
            (luck, delay)
        };
        let middle = self.answer_after(delay / 2);
        let end = self.answer_after(delay);
        let mut answer = pin!(async {
            middle.await;
            midway();
            end.await;
        });
        poll_fn(|context| {
            // A permit that is lost stays lost.
            let now = self.now().at;
            _ = polled_at.fetch_update(Relaxed, Relaxed, |last| (now < last + LEASE).then_some(now));
            answer.as_mut().poll(context)
        })
        .await;
        match luck {
            5..20 => false,
            20 => std::panic::resume_unwind(Box::new(PANIC)),
            _ => true,
        }
    }

    /// Takes the time that a load spends apart from its inner call.
    pub async fn work(&self) {
        let now = self.now().at;
        let delay = self.state().random.u64(..LONGEST_WORK);
        self.state().note_query(now, delay);
        self.answer_after(delay).await;
    }

    /// The origin is outside the pods, so it answers on time even a caller whose runtime is idle.
    fn answer_after(&self, delay: u64) -> Sleep {
        let _inside = self.busy.enter();
        sleep(ms(delay))
    }

    pub async fn parked_callers_are_resumed(&self) {
        self.resume.notified().await;
    }

    pub fn resume_parked_callers(&self) {
        let now = self.now().at;
        self.state().history.waits.all_resumed_at = now;
        self.resume.notify_waiters();
    }

    /// Returns the number by which to end it.
    pub fn begin_setback(&self, holders: usize) -> usize {
        let span = Span::since(self.now().at);
        let setbacks = &mut self.state().history.waits.setbacks;
        setbacks.push(Setback { span, holders: holders as u64 });
        setbacks.len() - 1
    }

    pub fn end_setback(&self, number: usize) {
        let now = self.now().at;
        self.state().history.waits.setbacks[number].span.to = now;
    }

    pub fn note_instant_setback(&self) {
        self.end_setback(self.begin_setback(1));
    }

    /// The idle runtime has just been driven, and these tasks now stand still on it.
    pub fn note_idle_tasks(&self, tasks: usize) {
        let next = (tasks > 0).then(|| self.begin_setback(tasks));
        let previous = std::mem::replace(&mut self.state().idle_setback, next);
        if let Some(previous) = previous {
            self.end_setback(previous);
        }
    }
}

impl State {
    fn draw_delay(&mut self, keys: &[u8], luck: u8) -> u64 {
        if luck < 10 && self.has_slow_queries {
            self.random.u64(..2 * LOAD_LIMIT)
        } else if keys.iter().any(|key| self.storms[usize::from(*key)] > 0) {
            // Longer than the gaps of a storm, so that no load slips through one.
            self.random.u64(60..100)
        } else {
            self.random.u64(1..100)
        }
    }

    fn note_query(&mut self, now: u64, delay: u64) {
        let waits = &mut self.history.waits;
        waits.queries.push(Span { from: now, to: now + delay });
        if delay >= LOAD_LIMIT {
            let span = Span { from: now + LOAD_LIMIT, to: now + LOAD_LIMIT };
            waits.setbacks.push(Setback { span, holders: 1 });
        }
    }

    fn note_running(&mut self, now: u64, query: Running) {
        let pod = query.pod;
        let is_polled = |polled_at: Arc<AtomicU64>| now < polled_at.load(Relaxed) + LEASE;
        self.running.push(query);
        self.running.retain(|query| query.until > now && query.polled_at.upgrade().is_some_and(is_polled));
        let in_pod = self.running.iter().filter(|other| other.pod == pod).count();
        let peak = &mut self.history.pods[pod].peak_loads;
        *peak = in_pod.max(*peak);
    }
}
