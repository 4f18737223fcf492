//! The state of a flight that its callers, the driver and the watchdog share. Only this file changes it.

use std::sync::{Arc, OnceLock, Weak};

use smallvec::SmallVec;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::machine::{Effect, Event, Machine, PROBES_PER_LEASE, Stage, When};
use super::messages::{Action, Health, Joiner, LoadEnd, Progress};
use super::outcome::Outcome;
use super::plan::{Attempt, Basis, Fetched, Grant, Hints, Plan, Purpose};
use crate::admission::Turn;
use crate::engine::limits::permits::Claim;
use crate::engine::serve::demand::Assurance;
use crate::engine::serve::verdict::Judge;
use crate::invalidation::Trust;
use crate::key::Token;
use crate::local::{Checked, Entry, Sequence};
use crate::remote::{self, LeaseHandle};
use crate::runtime::{Liveness, Mutex, Worker};
use crate::time::{AtomicTick, Millis, Tick};

pub(crate) struct Flight {
    pub plan: Plan,
    /// `None` if its load needs neither a turn nor a permit.
    pub permit: Option<Box<Claim>>,
    /// Whether the caller that runs the load is being polled.
    pub loader: Liveness,
    /// Wakes the driver, when the other pod's lease that it waits for may be free.
    pub lease_ended: Notify,
    /// When the watchdog is to probe it next.
    due: AtomicTick,
    state: Mutex<State>,
    outcome: OnceLock<Outcome>,
    changed: Notify,
}

struct State {
    machine: Machine,
    /// `None` while neither the store nor the origin has been asked.
    attempt: Option<Attempt>,
    /// The value that this flight is to replace.
    old: Option<Arc<Entry>>,
    /// When its load passes `load_limit`.
    limit: Tick,
    /// Whether anyone has waited for a change. Most flights have one caller, who never does.
    is_awaited: bool,
    may_wait_for_pod: bool,
    /// The store did not answer this flight, though other shards may answer others.
    has_met_outage: bool,
    basis: Option<Box<Basis>>,
    held: Option<Box<Held>>,
}

/// What a flight lets go of when it ends, whoever still points to it. A flight without a store seldom has any.
#[derive(Default)]
pub(super) struct Held {
    hints: Hints,
    value: Option<Box<Fetched>>,
    undecoded_old: Option<Box<Fetched>>,
    grant: Option<Grant>,
    worker: Option<Worker>,
    _background_slot: Option<Arc<OwnedSemaphorePermit>>,
    /// While it waits for another pod: the loads that that pod waits for in turn.
    wait_chain: Option<Vec<Token>>,
    queued_behind: Vec<Weak<Flight>>,
    load: Option<Weak<dyn RunningLoad>>,
}

/// What a flight's creator has found, and what it brings.
#[derive(Default)]
pub(crate) struct Start {
    pub old: Option<Arc<Entry>>,
    pub unconfirmed: Option<Arc<Entry>>,
    pub background_slot: Option<Arc<OwnedSemaphorePermit>>,
    /// The key's running flights, if they are too many for this one to start.
    pub queued_behind: Vec<Weak<Flight>>,
}

/// A load that has made cached calls, or that the keys of a batch share.
pub(crate) trait RunningLoad: Send + Sync {
    fn waits_for(&self) -> SmallVec<[Arc<Flight>; 2]>;

    fn is_being_polled(&self) -> bool;
}

/// What a flight is waiting for, in the search for cycles.
pub(crate) enum Blocker {
    Load(Arc<dyn RunningLoad>),
    Flights(Vec<Arc<Flight>>),
    AnotherPod { wait_chain: Vec<Token> },
}

impl State {
    fn held(&mut self) -> &mut Held {
        self.held.get_or_insert_default()
    }

    fn sound_old(&self) -> Option<Arc<Entry>> {
        self.old.clone().filter(|old| !old.is_invalidated())
    }
}

impl Flight {
    /// With `loads_at_once` the flight has neither a store to ask nor a permit to wait for, so its creator has the load.
    #[inline]
    pub fn new(plan: Plan, permit: Option<Box<Claim>>, start: Start, loads_at_once: Option<&Trust>) -> Arc<Self> {
        let Start { old, unconfirmed, background_slot, queued_behind } = start;
        let machine = Machine::new(!queued_behind.is_empty());
        let holds_any = unconfirmed.is_some() || background_slot.is_some() || !queued_behind.is_empty();
        let hints = Hints { unconfirmed, ..Hints::default() };
        let held = holds_any
            .then(|| Box::new(Held { hints, _background_slot: background_slot, queued_behind, ..Held::default() }));
        let mut state = State {
            machine,
            attempt: None,
            old,
            limit: Tick::NEVER,
            is_awaited: false,
            may_wait_for_pod: true,
            has_met_outage: false,
            basis: None,
            held,
        };
        let now = match loads_at_once {
            Some(trust) => {
                state.machine.step(Event::MayLoad);
                state.machine.step(Event::Polled { is_candidate: true });
                let now = state.attempt.insert(new_attempt(&plan, trust)).verified.at;
                state.limit = now + plan.load_limit;
                now
            }
            None => Tick::now(),
        };
        Arc::new(Self {
            due: AtomicTick::new(next_probe(&plan, state.limit, now)),
            plan,
            permit,
            loader: Liveness::default(),
            lease_ended: Notify::new(),
            state: Mutex::new(state),
            outcome: OnceLock::new(),
            changed: Notify::new(),
        })
    }

    pub fn stage(&self) -> Stage {
        self.state.lock().machine.stage()
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get()
    }

    /// Completes at the next change after this call.
    pub fn changed(&self) -> Notified<'_> {
        let changed = self.changed.notified();
        self.state.lock().is_awaited = true;
        changed
    }

    /// Adds a caller if the result will be new enough for a call that begins now, and was not asked for before the
    /// invalidation `not_before`.
    pub(super) fn try_join(&self, judge: Judge<'_>, joiner: Joiner) -> bool {
        let mut state = self.state.lock();
        self.check_against_log(&mut state);
        let is_current = state.attempt.is_none_or(|attempt| {
            let now = Tick::now();
            // In an outage an unconfirmed load is joined anyway, to keep to one load per pod.
            let is_excused = || joiner.assurance == Assurance::Ordinary && judge.is_cut_off();
            attempt.since >= joiner.not_before
                && attempt.checked.changes.is_none()
                && state.basis.as_ref().is_none_or(|basis| basis.dependencies.changes_to_late(basis.since).is_none())
                && judge.trust.lag().allows_copy(attempt.verified.at, now)
                && (judge.confirms(attempt.verified, joiner.assurance, now) || is_excused())
        });
        if is_current && joiner.is_candidate {
            state.machine.step(Event::CandidateJoined);
        }
        is_current
    }

    /// For a candidate. Says whether it was the last, so that the flight is to end.
    pub fn leave(&self) -> bool {
        if self.outcome().is_some() {
            return false;
        }
        let effect = self.state.lock().machine.step(Event::CandidateLeft);
        if let Some(turn) = self.turn().filter(|_| effect == Effect::Orphan) {
            turn.note_orphaned();
        }
        effect == Effect::GiveUp
    }

    #[inline]
    pub fn turn(&self) -> Option<Arc<Turn>> {
        self.permit.as_ref()?.turn()
    }

    /// Whether its load waits for its turn.
    pub fn is_held_back(&self) -> bool {
        self.turn().is_some_and(|turn| turn.is_queued())
    }

    /// Its callers have waited for one load already, so they must not wait for another pod's too.
    pub(super) fn dequeue(&self) {
        self.step(Event::Dequeued, |state| state.may_wait_for_pod = false);
    }

    pub fn next_action(&self, is_candidate: bool, trust: &Trust) -> Action {
        let mut state = self.state.lock();
        if let Some(old) = state.held.as_mut().and_then(|held| held.undecoded_old.take()) {
            return Action::DecodeOld(old);
        }
        match state.machine.step(Event::Polled { is_candidate }) {
            Effect::Refuse => Action::TakeOutcome,
            Effect::Fetch => Action::Fetch(std::mem::take(&mut state.held().hints)),
            Effect::Decode => Action::Decode(state.held().value.take().expect("a fetched value is decoded once")),
            Effect::Load => {
                state.attempt.get_or_insert_with(|| new_attempt(&self.plan, trust));
                if self.plan.purpose != Purpose::Unshared {
                    state.limit = Tick::now() + self.plan.load_limit;
                    self.due.lower_to(state.limit);
                }
                Action::Load
            }
            _ if matches!(state.machine.stage(), Stage::Fetching | Stage::Decoding) => Action::WaitForStore,
            _ => Action::WaitForLoad,
        }
    }

    /// Call it just before the store is asked.
    pub fn begin_attempt(&self, trust: &Trust) -> Attempt {
        // It is made under the lock, so that whoever joined without an attempt did so before this one began.
        let begun = self.step(Event::AskingStore, |state| *state.attempt.insert(new_attempt(&self.plan, trust)));
        begun.unwrap_or_else(|| new_attempt(&self.plan, trust))
    }

    pub fn report(&self, progress: Progress) {
        if let (Progress::WaitingForPod(_) | Progress::ValueFetched(_), Some(permit)) = (&progress, &self.permit) {
            permit.release();
        }
        let start_over = |state: &mut State, wait_chain| {
            state.attempt = None;
            state.basis = None;
            state.held().wait_chain = wait_chain;
        };
        _ = match progress {
            Progress::AttemptDropped => self.step(Event::AskingStore, |state| start_over(state, None)),
            Progress::WaitingForPod(chain) => self.step(Event::WaitingForPod, |state| start_over(state, Some(chain))),
            Progress::ValueRejected(hints) => self.step(Event::ValueRejected, |state| {
                start_over(state, None);
                state.held().hints = hints;
            }),
            Progress::ValueFetched(value) => self.step(Event::ValueFetched, |state| state.held().value = Some(value)),
            Progress::MayLoad(grant) => self.step(Event::MayLoad, |state| state.held().grant = grant),
            Progress::OldValueFetched(old) => self.tell_callers(|state| state.held().undecoded_old = Some(old)),
            Progress::OldValueFound(old) => self.tell_callers(|state| state.old = Some(old)),
            Progress::MetOutage => self.tell_callers(|state| state.has_met_outage = true),
        };
    }

    /// Takes the driver's task for the present step. False if the flight has ended.
    pub fn set_worker(&self, worker: Worker) -> bool {
        let mut state = self.state.lock();
        let has_ended = state.machine.stage() == Stage::Ended;
        let unwanted = if has_ended { Some(worker) } else { state.held().worker.replace(worker) };
        // Dropping a worker ends its flight, which takes the lock.
        drop(state);
        drop(unwanted);
        !has_ended
    }

    pub fn may_wait_for_pod(&self) -> bool {
        self.state.lock().may_wait_for_pod
    }

    pub fn stop_waiting_for_pod(&self) {
        self.state.lock().may_wait_for_pod = false;
        self.lease_ended.notify_one();
    }

    /// The old value, unless it has been invalidated.
    pub fn old(&self) -> Option<Arc<Entry>> {
        self.state.lock().sound_old()
    }

    /// Whether there was an old value, even if it has been invalidated since.
    pub fn has_had_old(&self) -> bool {
        self.state.lock().old.is_some()
    }

    pub fn has_met_outage(&self) -> bool {
        self.state.lock().has_met_outage
    }

    pub fn lease(&self) -> Option<LeaseHandle> {
        Some(self.state.lock().held.as_ref()?.grant.as_ref()?.lease.handle().clone())
    }

    pub fn set_load(&self, load: Weak<dyn RunningLoad>) {
        self.state.lock().held().load = Some(load);
    }

    pub fn end_load(&self) -> LoadEnd {
        let mut state = self.state.lock();
        self.check_against_log(&mut state);
        LoadEnd {
            is_in_time: state.machine.step(Event::LoadEnded) != Effect::Refuse,
            attempt: state.attempt.expect("a load begins with an attempt"),
            old: state.sound_old(),
            grant: state.held.as_mut().and_then(|held| held.grant.take()),
        }
    }

    /// `None` until the result is known, and for a value without late dependencies.
    pub fn basis(&self) -> Option<Basis> {
        self.state.lock().basis.as_deref().cloned()
    }

    pub fn set_basis(&self, basis: Basis) {
        self.state.lock().basis = Some(Box::new(basis));
    }

    /// Logs an invalidation of the key that this flight itself makes, and that must not keep its value out.
    pub fn add_own_invalidation(&self, effect: remote::Effect) -> Sequence {
        let Plan { target, dependencies, .. } = &self.plan;
        let (key, log) = (target.digest.fingerprint(), dependencies.log());
        match &mut self.state.lock().attempt {
            Some(attempt) => log.add_sparing(key, effect, dependencies.subjects(key), &mut attempt.checked),
            None => log.add(key, effect),
        }
    }

    /// Keeps a long load from needing an invalidation that the log has forgotten.
    pub fn keep_checked(&self) {
        let mut state = self.state.lock();
        self.check_against_log(&mut state);
        state.sound_old();
    }

    pub fn blocker(&self) -> Option<Blocker> {
        let state = self.state.lock();
        let held = state.held.as_ref()?;
        Some(match state.machine.stage() {
            Stage::Queued => Blocker::Flights(held.queued_behind.iter().filter_map(Weak::upgrade).collect()),
            Stage::Fetching | Stage::WaitingForPod => Blocker::AnotherPod { wait_chain: held.wait_chain.clone()? },
            Stage::Loading => Blocker::Load(held.load.as_ref()?.upgrade()?),
            _ => return None,
        })
    }

    pub fn probe_interval(&self) -> Millis {
        probe_interval(&self.plan)
    }

    pub fn due(&self) -> Tick {
        self.due.get()
    }

    /// Wakes those who must take the next step, and says whether they have answered earlier probes. With
    /// `trusts_driver`, a flight that only waits for the store is left alone.
    pub fn probe(&self, now: Tick, trusts_driver: bool) -> Health {
        // The last reference to a load may be the one that is made here, so it is dropped after the lock is released.
        let load = self.state.lock().held.as_ref().and_then(|held| held.load.as_ref()?.upgrade());
        let mut state = self.state.lock();
        self.due.set(next_probe(&self.plan, if state.limit > now { state.limit } else { Tick::NEVER }, now));
        let unanswered = match state.machine.stage() {
            Stage::Fetching | Stage::Storing if trusts_driver => return Health::Fine,
            Stage::Loading if now >= state.limit => return Health::PastLimit,
            Stage::Loading if load.as_ref().is_some_and(|load| load.is_being_polled()) => 0,
            Stage::Loading => self.loader.probe(),
            Stage::Fetching | Stage::WaitingForPod | Stage::Storing => {
                state.held.as_ref().and_then(|held| held.worker.as_ref()).map_or(0, Worker::probe)
            }
            _ => 0,
        };
        let effect = state.machine.step(Event::Probed { unanswered });
        drop(state);
        if effect == Effect::WakeCallers {
            self.changed.notify_waiters();
        }
        if effect == Effect::GiveUp { Health::Unattended } else { Health::Fine }
    }

    /// For the table, under the shard's lock. `None` if the outcome does not apply, or comes too late.
    pub(super) fn close(&self, when: When, outcome: Outcome) -> Option<Closed<'_>> {
        let mut state = self.state.lock();
        if state.machine.step(Event::End(when)) == Effect::Refuse {
            return None;
        }
        _ = self.outcome.set(outcome);
        Some(Closed { flight: self, held: state.held.take(), old: state.old.clone(), is_awaited: state.is_awaited })
    }

    /// Runs `change` unless the machine refuses the event.
    fn step<R>(&self, event: Event, change: impl FnOnce(&mut State) -> R) -> Option<R> {
        let mut state = self.state.lock();
        let effect = state.machine.step(event);
        if effect == Effect::Refuse {
            drop(state);
            return None;
        }
        let (result, is_awaited) = (change(&mut state), state.is_awaited);
        drop(state);
        if effect == Effect::WakeCallers && is_awaited {
            self.changed.notify_waiters();
        }
        Some(result)
    }

    fn tell_callers(&self, change: impl FnOnce(&mut State)) -> Option<()> {
        let mut state = self.state.lock();
        let told = (state.machine.stage() != Stage::Ended).then(|| change(&mut state));
        drop(state);
        self.changed.notify_waiters();
        told
    }

    fn check_against_log(&self, state: &mut State) {
        let Plan { target, dependencies, .. } = &self.plan;
        let last = dependencies.log().last();
        if let Some(Attempt { checked, .. }) = state.attempt.as_mut().filter(|it| it.checked.up_to < last) {
            let changes = dependencies.changes(target.digest.fingerprint(), checked.up_to);
            *checked = Checked { up_to: last, changes: checked.changes.and(changes) };
        }
    }
}

/// A flight that has just ended.
pub(super) struct Closed<'a> {
    flight: &'a Flight,
    held: Option<Box<Held>>,
    pub old: Option<Arc<Entry>>,
    is_awaited: bool,
}

impl Closed<'_> {
    /// Call it once the shard's lock is released.
    pub fn let_go(self) {
        if let Some(permit) = &self.flight.permit {
            permit.close();
        }
        drop(self.held);
        if self.is_awaited {
            self.flight.changed.notify_waiters();
        }
    }
}

fn new_attempt(plan: &Plan, trust: &Trust) -> Attempt {
    let since = plan.dependencies.log().last();
    Attempt { since, verified: trust.verified_now(), checked: Checked::clean(since) }
}

fn next_probe(plan: &Plan, limit: Tick, now: Tick) -> Tick {
    if plan.purpose == Purpose::Unshared { Tick::NEVER } else { limit.min(now + probe_interval(plan)) }
}

fn probe_interval(plan: &Plan) -> Millis {
    plan.lease / Millis::from(PROBES_PER_LEASE)
}
