//! One attempt to get a key's value, shared by the callers that wait for it.
//!
//! No caller owns a flight. Talk with the store runs on the driver. Each step that needs the
//! user's code, which is decoding and the load, goes to whichever caller is polled first.
//!
//! ```text
//! Queued → Unstarted → Fetching ⇄ WaitingForPod
//!                         ├→ Fetched → Decoding ──────→ Ended
//!                         └→ Ready → Loading → Storing → Ended
//! ```

use std::mem::{discriminant, replace};
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::age_limit::AgeLimit;
use super::assurance::Assurance;
use super::batch::Batch;
use super::field::Place;
use super::outcome::Outcome;
use super::permits::Claim;
use super::request::Request;
use super::scope::LoadScope;
use super::watchdog::Appointment;
use crate::key::Token;
use crate::local::{Entry, Fence, FenceSet, LateDependencies, NewEntry, Sequence, VerifiedAt};
use crate::remote::{Effect, Lease, LeaseHandle, Stored, TagVersions};
use crate::runtime::{Driver, Liveness, Mutex, UserValue, Worker};
use crate::time::{Deadlines, Millis, Tick};
use crate::value::AnyValue;

/// The watchdog probes this many times in a lease.
const PROBES_PER_LEASE: u32 = 10;

/// What a flight is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A caller waits, and takes a value up to this old.
    Read(AgeLimit),
    /// Loads in the background, to replace a value that is being served.
    Refresh,
    /// Its creator brings the value or the origin, whatever the store has.
    Replace,
}

/// What a flight's creator decides.
pub(super) struct Plan {
    pub purpose: Purpose,
    /// Whether other callers may join it.
    pub is_shared: bool,
    pub assurance: Assurance,
    pub uses_store: bool,
    pub batch: Option<Arc<Batch>>,
}

impl Plan {
    /// Whether only its creator may load. A batch's keys are loaded together.
    fn is_reserved(&self) -> bool {
        self.purpose == Purpose::Replace || self.batch.is_some()
    }
}

/// Noted before the store or the origin is asked, since the answer may be as old as the question.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub since: Sequence,
    pub verified: VerifiedAt,
}

/// A value from the store, still encoded.
pub(super) struct Fetched {
    pub stored: Stored,
    pub late: LateDependencies,
    pub terms: Option<u64>,
    pub attempt: Attempt,
}

/// The right to write a load's value to the store.
pub(super) struct Grant {
    pub lease: Lease,
    pub field: String,
    pub tag_versions: TagVersions,
}

enum Stage {
    /// The key has as many loads running as it may have.
    Queued,
    Unstarted,
    /// A worker asks the store, or waits for a permit.
    Fetching,
    /// The worker waits for another pod's load.
    WaitingForPod,
    Fetched(Box<Fetched>),
    Decoding,
    /// It has a permit and, if the store gave one, the lease.
    Ready,
    Loading {
        scope: Arc<LoadScope>,
        limit: Tick,
    },
    /// A worker commits the value.
    Storing,
    Ended,
}

impl Stage {
    fn is_before_load(&self) -> bool {
        !matches!(self, Self::Loading { .. } | Self::Storing | Self::Ended)
    }
}

/// What a caller that is being polled has to do next.
pub(super) enum Action {
    Start,
    Decode(Box<Fetched>),
    /// Decode a value that is too old to serve, and may stand in if the load fails.
    DecodeOld(Box<Fetched>),
    Load(Arc<LoadScope>),
    /// Wait for a step that leads to this caller's load or answer.
    WaitForOwnTurn,
    /// Wait for someone else's load.
    WaitForLoad,
    TakeOutcome,
}

/// What the watchdog finds.
pub(super) enum Health {
    Fine,
    Unattended,
    PastLimit,
    Ended,
}

struct State {
    stage: Stage,
    callers: usize,
    /// `None` while neither the store nor the origin has been asked.
    attempt: Option<Attempt>,
    /// The value that this flight is to replace.
    old: Option<Arc<Entry>>,
    undecoded_old: Option<Box<Fetched>>,
    /// The copy in memory that may have missed an invalidation.
    unverified: Option<Arc<Entry>>,
    /// The fences of its result, once that is known to have late dependencies.
    late: Option<FenceSet>,
    /// When its load's error was verified. A value has that in its entry.
    failure_verified_at: Option<Tick>,
    /// A value in the store that did not decode, is too old for warming, or cites something invalidated.
    ignored: Option<Token>,
    place: Place,
    /// The store did not answer this flight, though other shards may answer others.
    met_outage: bool,
    may_wait_for_pod: bool,
    /// While it waits for another pod: the loads that that pod waits for in turn.
    wait_chain: Option<Vec<Token>>,
    /// Probes since a caller that may take the next step was polled.
    unanswered_probes: u32,
    held: Held,
}

/// What a flight gives back when it ends, whoever still points to it.
#[derive(Default)]
pub(super) struct Held {
    grant: Option<Grant>,
    worker: Option<Worker>,
    background_slot: Option<Arc<OwnedSemaphorePermit>>,
    appointment: Option<Appointment>,
}

pub(crate) struct Flight {
    /// Its creator's.
    pub(super) request: Arc<Request>,
    pub(super) plan: Plan,
    pub(super) permit: Claim,
    fences: FenceSet,
    /// Raised under the lock of the flights' table.
    key_fence: Fence,
    state: Mutex<State>,
    outcome: OnceLock<Outcome>,
    /// Wakes the callers.
    changed: Notify,
    /// Wakes the worker, when the lease that it waits for may be free.
    lease_ended: Notify,
    /// Whether the caller that runs the load is being polled.
    loader: Liveness,
}

impl Flight {
    /// It starts with its creator as its one caller.
    pub(super) fn new(request: &Arc<Request>, plan: Plan) -> Self {
        let state = State {
            stage: Stage::Unstarted,
            callers: 1,
            attempt: None,
            old: None,
            undecoded_old: None,
            unverified: None,
            late: None,
            failure_verified_at: None,
            ignored: None,
            place: Place::First,
            met_outage: false,
            may_wait_for_pod: true,
            wait_chain: None,
            unanswered_probes: 0,
            held: Held::default(),
        };
        Self {
            request: Arc::clone(request),
            permit: Claim::default(),
            plan,
            fences: FenceSet::new(&request.variant.name, request.tags.digests()),
            key_fence: Fence::default(),
            state: Mutex::new(state),
            outcome: OnceLock::new(),
            changed: Notify::new(),
            lease_ended: Notify::new(),
            loader: Liveness::default(),
        }
    }
}

/// For the table of flights, which calls these under its lock.
impl Flight {
    /// Adds a caller, if the result will be new enough for a call that begins now, and was not asked
    /// for before the invalidation `not_before`.
    pub(super) fn try_join(&self, assurance: Assurance, not_before: Sequence) -> bool {
        let mut state = self.state.lock();
        let is_too_early = state.attempt.is_some_and(|attempt| attempt.since < not_before);
        let may_join = !is_too_early && self.is_current(&state, assurance);
        state.callers += usize::from(may_join);
        may_join
    }

    pub(super) fn is_joinable(&self) -> bool {
        self.is_current(&self.state.lock(), Assurance::Ordinary)
    }

    fn is_current(&self, state: &State, assurance: Assurance) -> bool {
        let Some(attempt) = state.attempt else { return true };
        let engine = &self.request.engine;
        let now = Tick::now();
        // In an outage an unverified load is joined anyway, to keep to one load per pod.
        let is_excused = || assurance == Assurance::Ordinary && engine.is_cut_off();
        !self.is_touched_since(attempt.since)
            && state.late.as_ref().is_none_or(FenceSet::is_untouched)
            && engine.trust.lag().allows_copy(attempt.verified.at, now)
            && (assurance.accepts(engine, attempt.verified, now) || is_excused())
    }

    pub(super) fn is_queued(&self) -> bool {
        matches!(self.state.lock().stage, Stage::Queued)
    }

    pub(super) fn enqueue(&self) {
        self.state.lock().stage = Stage::Queued;
    }

    /// Its callers have waited for one load already, so they must not wait for another pod's too.
    pub(super) fn dequeue(&self) {
        let mut state = self.state.lock();
        state.stage = Stage::Unstarted;
        state.may_wait_for_pod = false;
    }

    pub(super) fn raise_key_fence(&self, number: Sequence, effect: Effect) {
        self.key_fence.raise(number, effect, Tick::now());
    }

    /// Whether no invalidation has overtaken this entry of the flight's. If a mark of the key has, this
    /// passes it on to the entry, which has no fence for its own key.
    pub(super) fn may_admit(&self, entry: &Entry) -> bool {
        let since = entry.fences.since();
        entry.mark_stale(self.key_fence.marked_since(since));
        !self.key_fence.is_invalidated_since(since) && !entry.is_invalidated()
    }

    /// Returns what it held, or `None` if the outcome does not apply, or comes too late.
    pub(super) fn close(&self, outcome: Outcome, when: When) -> Option<Held> {
        let mut state = self.state.lock();
        let applies = match when {
            When::Always => !matches!(state.stage, Stage::Ended),
            When::Queued => matches!(state.stage, Stage::Queued),
            When::BeforeLoad => state.stage.is_before_load(),
            When::Deserted => state.stage.is_before_load() && state.callers == 0,
            When::Loading => matches!(state.stage, Stage::Loading { .. }),
        };
        if !applies {
            return None;
        }
        state.stage = Stage::Ended;
        _ = self.outcome.set(outcome);
        Some(std::mem::take(&mut state.held))
    }
}

/// The stages in which an outcome applies. The flight may have moved on since it was decided.
#[derive(Clone, Copy)]
pub(super) enum When {
    Always,
    Queued,
    BeforeLoad,
    /// Before the load, with no caller left.
    Deserted,
    Loading,
}

/// For everyone.
impl Flight {
    /// Ends the flight, and admits `entry` to memory unless an invalidation came first. Only the
    /// first outcome counts, and it returns true.
    pub(super) fn end(&self, outcome: Outcome, entry: Option<Arc<Entry>>) -> bool {
        self.end_if(When::Always, outcome, entry)
    }

    pub(super) fn end_if(&self, when: When, outcome: Outcome, entry: Option<Arc<Entry>>) -> bool {
        if self.outcome().is_some() {
            return false;
        }
        let Some(held) = self.request.engine.flights.end(self, when, outcome, entry) else { return false };
        self.permit.close();
        drop(held);
        self.wake_callers();
        true
    }

    pub(super) fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get()
    }

    pub(super) fn wake_callers(&self) {
        self.changed.notify_waiters();
    }

    /// Completes at the next change after this call.
    pub(super) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub(super) fn is_touched_since(&self, since: Sequence) -> bool {
        self.key_fence.is_touched_since(since) || self.fences.is_touched_since(since)
    }

    /// The old value, unless it has been invalidated.
    pub(super) fn old(&self) -> Option<Arc<Entry>> {
        let old = self.state.lock().old.clone();
        old.filter(|old| self.may_admit(old))
    }

    /// Whether there was an old value, even if it has been invalidated since.
    pub(super) fn has_had_old(&self) -> bool {
        self.state.lock().old.is_some()
    }

    pub(super) fn forget_old(&self) {
        self.state.lock().old = None;
    }

    pub(super) fn set_old(&self, old: Arc<Entry>) {
        self.state.lock().old = Some(old);
        self.wake_callers();
    }

    pub(super) fn has_met_outage(&self) -> bool {
        self.state.lock().met_outage
    }

    /// The fences for a value with these late dependencies. `None` is for one whose are not all known.
    pub(super) fn fences_with(&self, late: Option<&LateDependencies>, attempt: Attempt) -> FenceSet {
        match late {
            Some(late) => self.fences.with_late(late, attempt.since),
            None => self.fences.incomplete(attempt.since),
        }
    }

    /// The same for the flight's result. From here on a caller joins only while they are untouched.
    pub(super) fn fences_of_result(&self, late: Option<&LateDependencies>, attempt: Attempt) -> FenceSet {
        if late.is_some_and(LateDependencies::is_empty) {
            return self.fences_with(late, attempt);
        }
        // Under the lock, so that whoever joins after an invalidation either sees a raised fence now, or
        // finds the invalidation among the missed ones later.
        let mut state = self.state.lock();
        state.late.insert(self.fences_with(late, attempt)).clone()
    }

    /// The fences of its value or error, if that has late dependencies.
    pub(super) fn late_fences(&self) -> Option<FenceSet> {
        self.state.lock().late.clone()
    }

    pub(super) fn failure_verified_at(&self) -> Option<Tick> {
        self.state.lock().failure_verified_at
    }

    pub(super) fn set_failure_verified_at(&self, at: Tick) {
        self.state.lock().failure_verified_at = Some(at);
    }

    pub(super) fn entry(
        &self,
        value: AnyValue,
        weight: usize,
        fences: FenceSet,
        verified: VerifiedAt,
        deadlines: Deadlines,
    ) -> Arc<Entry> {
        Arc::new(Entry::new(NewEntry {
            key: self.request.key.clone(),
            fingerprint: self.request.id.digest.fingerprint(),
            fences,
            verified,
            deadlines,
            policy: &self.request.policy,
            value: UserValue::new(value),
            value_weight: weight,
        }))
    }

    /// Runs a step on the driver. If the step is dropped half-way, the flight is abandoned.
    pub(super) fn spawn(self: &Arc<Self>, step: BoxFuture<'static, ()>) {
        let unfinished = scopeguard::guard(Arc::clone(self), |flight| _ = flight.end(Outcome::Abandoned, None));
        let worker = Worker::new(Box::pin(async move {
            step.await;
            scopeguard::ScopeGuard::into_inner(unfinished);
        }));
        let start = worker.starter();
        let mut state = self.state.lock();
        if matches!(state.stage, Stage::Ended) {
            drop(state);
            return;
        }
        let earlier = state.held.worker.replace(worker);
        drop(state);
        drop(earlier);
        start(&self.request.engine.tasks.driver);
        self.watch();
    }

    fn advance(&self, stage: Stage, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        if matches!(state.stage, Stage::Ended) {
            drop(state);
            return;
        }
        let is_news = discriminant(&state.stage) != discriminant(&stage);
        state.stage = stage;
        change(&mut state);
        drop(state);
        if is_news {
            self.wake_callers();
        }
    }

    fn new_attempt(&self) -> Attempt {
        let engine = &self.request.engine;
        Attempt { since: engine.fences.current(), verified: engine.trust.verified_now() }
    }
}

/// For its callers.
impl Flight {
    /// What the creator has seen in memory, and what it brings.
    pub(super) fn prepare(
        &mut self,
        old: Option<Arc<Entry>>,
        unverified: Option<Arc<Entry>>,
        background_slot: Option<Arc<OwnedSemaphorePermit>>,
    ) {
        let state = self.state.get_mut();
        state.old = old;
        state.unverified = unverified;
        state.held.background_slot = background_slot;
    }

    /// `scope` makes the scope of the caller's load, should the load fall to it.
    pub(super) fn next_action(&self, is_creator: bool, scope: impl FnOnce() -> Arc<LoadScope>) -> Action {
        if self.outcome().is_some() {
            return Action::TakeOutcome;
        }
        let mut state = self.state.lock();
        let may_load = is_creator || !self.plan.is_reserved();
        if may_load {
            state.unanswered_probes = 0;
        }
        if let Some(old) = state.undecoded_old.take() {
            return Action::DecodeOld(old);
        }
        match &state.stage {
            Stage::Ended => Action::TakeOutcome,
            Stage::Unstarted if may_load => {
                state.stage = Stage::Fetching;
                Action::Start
            }
            Stage::Fetched(_) => match replace(&mut state.stage, Stage::Decoding) {
                Stage::Fetched(fetched) => Action::Decode(fetched),
                _ => unreachable!("the stage was just matched"),
            },
            Stage::Ready if may_load => {
                let scope = scope();
                let limit = Tick::now() + self.request.policy.load_limit;
                state.stage = Stage::Loading { scope: Arc::clone(&scope), limit };
                state.attempt.get_or_insert_with(|| self.new_attempt());
                Action::Load(scope)
            }
            Stage::Fetching | Stage::Decoding if is_creator => Action::WaitForOwnTurn,
            _ => Action::WaitForLoad,
        }
    }

    /// Asks the store again, as if it did not have this value.
    pub(super) fn retry_without(&self, ignored: Token) {
        self.advance(Stage::Unstarted, |state| {
            state.attempt = None;
            state.late = None;
            state.ignored = Some(ignored);
        });
    }

    /// The same for a value that another build has made. It is left where it is, if there is another place.
    pub(super) fn retry_aside(&self, ignored: Token) {
        self.state.lock().place = Place::Aside;
        self.retry_without(ignored);
    }

    pub(super) fn is_before_load(&self) -> bool {
        self.outcome().is_none() && self.state.lock().stage.is_before_load()
    }

    pub(super) fn leave(&self, is_creator: bool) {
        if self.outcome().is_some() {
            return;
        }
        let mut state = self.state.lock();
        state.callers -= 1;
        let is_last = state.callers == 0;
        drop(state);
        if is_creator && self.plan.is_reserved() {
            self.end_if(When::BeforeLoad, Outcome::Abandoned, None);
        } else if is_last {
            self.end_if(When::Deserted, Outcome::Abandoned, None);
        }
    }
}

/// For the fetch.
impl Flight {
    pub(super) fn begin_attempt(&self) -> Attempt {
        // Under the lock, so that whoever joined without an attempt did so before this one began.
        let mut begun = None;
        self.advance(Stage::Fetching, |state| begun = Some(*state.attempt.insert(self.new_attempt())));
        begun.unwrap_or_else(|| self.new_attempt())
    }

    /// The store's answer is not used, so any caller may join again.
    pub(super) fn drop_attempt(&self) {
        self.advance(Stage::Fetching, |state| {
            state.attempt = None;
            state.wait_chain = None;
        });
    }

    pub(super) fn place(&self) -> Place {
        self.state.lock().place
    }

    pub(super) fn ignored(&self) -> Option<Token> {
        self.state.lock().ignored
    }

    pub(super) fn ignore(&self, value: Token) {
        self.state.lock().ignored = Some(value);
    }

    pub(super) fn take_unverified(&self) -> Option<Arc<Entry>> {
        self.state.lock().unverified.take()
    }

    pub(super) fn note_outage(&self) {
        self.state.lock().met_outage = true;
    }

    pub(super) fn offer_old(&self, fetched: Fetched) {
        self.state.lock().undecoded_old = Some(Box::new(fetched));
        self.wake_callers();
    }

    pub(super) fn offer_value(&self, fetched: Fetched) {
        self.permit.release();
        self.advance(Stage::Fetched(Box::new(fetched)), |state| state.wait_chain = None);
    }

    pub(super) fn offer_load(&self, grant: Option<Grant>) {
        self.advance(Stage::Ready, |state| {
            state.wait_chain = None;
            state.held.grant = grant;
        });
    }

    pub(super) fn begin_wait_for_pod(&self, wait_chain: Vec<Token>) {
        self.permit.release();
        self.advance(Stage::WaitingForPod, |state| {
            state.attempt = None;
            state.wait_chain = Some(wait_chain);
        });
    }

    pub(super) fn may_wait_for_pod(&self) -> bool {
        self.state.lock().may_wait_for_pod
    }

    pub(super) fn stop_waiting_for_pod(&self) {
        self.state.lock().may_wait_for_pod = false;
        self.wake_worker();
    }

    pub(super) fn wake_worker(&self) {
        self.lease_ended.notify_one();
    }

    pub(super) fn worker_woken(&self) -> Notified<'_> {
        self.lease_ended.notified()
    }
}

/// For the load.
impl Flight {
    pub(super) fn lease(&self) -> Option<LeaseHandle> {
        self.state.lock().held.grant.as_ref().map(|grant| grant.lease.handle().clone())
    }

    pub(super) fn loader(&self) -> &Liveness {
        &self.loader
    }

    pub(super) fn attempt(&self) -> Attempt {
        self.state.lock().attempt.unwrap_or_else(|| self.new_attempt())
    }

    /// The load is over. `None` if the flight has ended before it, and otherwise the grant, if any.
    pub(super) fn begin_storing(&self) -> Option<Option<Grant>> {
        let mut state = self.state.lock();
        if !matches!(state.stage, Stage::Loading { .. }) {
            return None;
        }
        state.stage = Stage::Storing;
        Some(state.held.grant.take())
    }
}

/// What a flight is waiting for, in the search for cycles.
pub(super) enum Blocker {
    Load(Arc<LoadScope>),
    OtherFlightsOfKey,
    AnotherPod { wait_chain: Vec<Token> },
    Nothing,
}

/// For the watchdog, and the search for cycles.
impl Flight {
    pub(super) fn blocker(&self) -> Blocker {
        let state = self.state.lock();
        match (&state.stage, &state.wait_chain) {
            (Stage::Loading { scope, .. }, _) => Blocker::Load(Arc::clone(scope)),
            (Stage::Queued, _) => Blocker::OtherFlightsOfKey,
            (Stage::Fetching | Stage::WaitingForPod, Some(chain)) => Blocker::AnotherPod { wait_chain: chain.clone() },
            _ => Blocker::Nothing,
        }
    }

    /// Call it before anyone waits for this flight. One that ends within a poll is never watched.
    pub(super) fn watch(self: &Arc<Self>) {
        let watchdog = &self.request.engine.watchdog;
        watchdog.start();
        let mut state = self.state.lock();
        let due = self.next_check(&state.stage, Tick::now());
        if !matches!(state.stage, Stage::Ended) && state.held.appointment.as_ref().is_none_or(|it| due < it.due()) {
            state.held.appointment = Some(watchdog.book(self, due));
        }
    }

    /// Wakes those who must take the next step, and says whether they have answered earlier probes.
    pub(super) fn probe(self: &Arc<Self>, now: Tick) -> Health {
        let engine = &self.request.engine;
        let mut state = self.state.lock();
        // The cache's own thread needs no probe, and without a cap the flight holds nothing that others need.
        // In a large burst, waking every flight would take more time than their work.
        let is_with_store = matches!(state.stage, Stage::Fetching | Stage::Storing);
        if is_with_store && matches!(engine.tasks.driver, Driver::Thread(_)) && !engine.permits.is_capped() {
            state.held.appointment = Some(engine.watchdog.book(self, self.next_check(&state.stage, now)));
            return Health::Fine;
        }
        let waits_for_callers = state.stage.is_before_load() && !matches!(state.stage, Stage::Decoding);
        let of_callers = state.unanswered_probes;
        state.unanswered_probes = if waits_for_callers { of_callers + 1 } else { 0 };
        let of_step = match &state.stage {
            Stage::Ended => return Health::Ended,
            Stage::Loading { limit, .. } if now >= *limit => return Health::PastLimit,
            Stage::Loading { scope, .. } if scope.is_being_polled() => 0,
            Stage::Loading { .. } => self.loader.probe(),
            Stage::Fetching | Stage::WaitingForPod | Stage::Storing => {
                state.held.worker.as_ref().map_or(0, Worker::probe)
            }
            _ => 0,
        };
        if of_callers.max(of_step) >= PROBES_PER_LEASE {
            return Health::Unattended;
        }
        let check_again = self.next_check(&state.stage, now);
        state.held.appointment = Some(engine.watchdog.book(self, check_again));
        drop(state);
        if waits_for_callers {
            self.wake_callers();
        }
        Health::Fine
    }

    fn next_check(&self, stage: &Stage, now: Tick) -> Tick {
        let next_probe = now + self.request.policy.lease / Millis::from(PROBES_PER_LEASE);
        if let Stage::Loading { limit, .. } = stage { next_probe.min(*limit) } else { next_probe }
    }
}
