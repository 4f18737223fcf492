//! A call that the hit path did not answer, from the caller's side.
//!
//! It looks in memory once more, joins or creates a flight, and waits until that has a result or
//! needs this caller's origin. If the flight ends with nothing for this caller, it starts over.

use std::any::{Any, TypeId};
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use super::account::Account;
use super::age_limit::AgeLimit;
use super::answer::{Answer, Source};
use super::assurance::Assurance;
use super::batch::Member;
use super::deadline::{Deadline, Passed};
use super::flight::{Flight, Plan, Purpose};
use super::flights::Entered;
use super::outcome::Outcome;
use super::request::Request;
use super::scope::{LoadScope, WaitEdge};
use super::store::Leader;
use super::waiter::Waiter;
use super::{context, cycles, doubt, inherit, miss_reason};
use crate::error::Error;
use crate::local::{Entry, Reason, Sequence};
use crate::time::{Tick, Window};
use crate::value::Failure;

/// A caller that is polled less often than its lease would never see a reply of the store in time.
/// After this many tries it loads without the store.
const MOST_UNATTENDED_FLIGHTS: u8 = 2;

/// What a call has to do next.
pub(super) enum Step {
    Answer(Answer),
    /// Serve this, and refresh it in the background.
    ServeAndRefresh(Arc<Entry>, Source),
    /// Serve this, and compare it with the origin's answer.
    ServeAndVerify(Arc<Entry>, Source),
    /// Answer from the origin, and compare that with this would-be hit.
    Shadow(Arc<Entry>),
    Load(Leader),
    RunUncached,
}

pub(super) struct Call {
    pub request: Arc<Request>,
    pub member: Option<Arc<Member>>,
    /// The load that makes this call.
    outer: Option<Arc<LoadScope>>,
    age_limit: AgeLimit,
    assurance: Assurance,
    /// The pod's last invalidation when the call began. No result may be older than that.
    since: Sequence,
    /// It has waited for a result that was. So it now joins only flights that began later.
    has_discarded: bool,
    /// That result was a load's, so it must not wait for another pod's load and then for a third.
    has_waited_for_load: bool,
    deadline: Option<Deadline>,
    has_missed: bool,
    /// `None` until it reads, since a write is not counted.
    account: Option<Account>,
    unattended_flights: u8,
    /// Its part in the flight that it waits for, or whose load it runs.
    waiter: Option<Waiter>,
    joined_at: Tick,
    edge: Option<WaitEdge>,
}

/// What memory has for a call that it cannot answer.
struct InMemory {
    entry: Option<Arc<Entry>>,
    /// The same, if it is alive and known to have missed no invalidation.
    verified: Option<Arc<Entry>>,
    /// The same, if it is alive and may have missed one.
    unverified: Option<Arc<Entry>>,
    remembered_failure: Option<Arc<Entry>>,
}

impl Call {
    /// With `can_refresh` its origin can run in the background, so it may be served a stale value.
    pub fn new(request: Arc<Request>, member: Option<Arc<Member>>, can_refresh: bool) -> Self {
        let oldest = match &request.warming {
            Some(warming) => {
                warming.note_call(&request.policy);
                Window::Fresh
            }
            None if can_refresh => Window::Stale,
            None => Window::Due,
        };
        let outer = context::load();
        Self {
            deadline: Deadline::start(&request),
            request,
            member,
            age_limit: AgeLimit::new(oldest, outer.as_ref()),
            outer,
            assurance: Assurance::Ordinary,
            since: 0,
            has_discarded: false,
            has_waited_for_load: false,
            has_missed: false,
            account: None,
            unattended_flights: 0,
            waiter: None,
            joined_at: Tick::LONG_AGO,
            edge: None,
        }
    }

    /// Runs until the call has its answer, or needs its origin.
    pub async fn advance(&mut self) -> Step {
        self.account = Some(self.request.open_account());
        let step = self.find_step().await;
        match &step {
            Step::Answer(answer) => self.note_outcome(answer.outcome()),
            Step::ServeAndRefresh(_, source) | Step::ServeAndVerify(_, source) => self.note_outcome(source.outcome()),
            Step::Shadow(_) => self.note_outcome("shadowed"),
            Step::Load(_) | Step::RunUncached => {}
        }
        step
    }

    async fn find_step(&mut self) -> Step {
        inherit::note_call(self.outer.as_ref(), &self.request);
        if let Some(reason) = self.request.bypass_reason() {
            return self.bypass(reason);
        }
        if self.is_inside_own_load() {
            return self.bypass("recursive");
        }
        self.assurance = Assurance::after_catching_up(&self.request.engine, self.outer.as_ref()).await;
        self.since = self.request.engine.fences.current();
        loop {
            if self.request.is_overtaken_by_switch() {
                return self.bypass("disabled");
            }
            let memory = self.look_in_memory();
            if let Some(step) = self.answer_from(&memory) {
                return step;
            }
            let Some(waiter) = self.enter_flight(memory) else { continue };
            if !self.begin_wait(waiter) {
                return self.bypass("recursive");
            }
            if let Some(step) = self.wait().await {
                return step;
            }
        }
    }

    fn bypass(&mut self, reason: Reason) -> Step {
        self.account.get_or_insert_default().bypass(self.request.name(), reason);
        Step::RunUncached
    }

    fn note_outcome(&mut self, outcome: &'static str) {
        if let Some(account) = &mut self.account {
            account.outcome = Some(outcome);
        }
    }

    /// Call it with what the caller gets after its own load.
    pub fn conclude(&mut self, answer: Answer) -> Answer {
        self.note_outcome(answer.outcome());
        answer
    }

    /// The same for a caller that keeps its load's error.
    pub fn conclude_with_own_error(&mut self) {
        self.note_outcome("failed");
    }

    fn is_inside_own_load(&self) -> bool {
        self.outer.as_ref().is_some_and(|outer| outer.is_loading(&self.request.id.digest))
    }

    fn look_in_memory(&mut self) -> InMemory {
        let entry = self.request.in_memory();
        let now = Tick::now();
        self.joined_at = now;
        let (verified, unverified) = match entry.clone().filter(|entry| entry.window(now) < Window::Expired) {
            Some(alive) if self.assurance.accepts(&self.request.engine, alive.verified(), now) => (Some(alive), None),
            alive => (None, alive),
        };
        InMemory { entry, verified, unverified, remembered_failure: self.remembered_failure() }
    }

    /// The failure that `error_ttl` remembers.
    fn remembered_failure(&self) -> Option<Arc<Entry>> {
        let request = &self.request;
        if request.policy.error_ttl == 0 {
            return None;
        }
        let entry = request.engine.memory.get(&request.key, TypeId::of::<Failure>())?;
        let now = Tick::now();
        // An invalidation outdates an error as it does a value, so a pod that may have missed one asks again.
        let is_current = self.assurance.accepts(&request.engine, entry.verified(), now)
            && request.lag_allows(&entry, now)
            && !doubt::calls_for_load(&request.engine, &entry, now);
        (is_current && entry.window(now) == Window::Fresh).then_some(entry)
    }

    fn answer_from(&mut self, memory: &InMemory) -> Option<Step> {
        let now = self.joined_at;
        if let Some(entry) = &memory.verified
            && let window = entry.window(now)
            && self.age_limit.allows(window, entry.is_marked())
            && self.request.is_young_enough(entry, now)
            && !doubt::calls_for_load(&self.request.engine, entry, now)
        {
            // An integration counts a hit itself, once it knows that the value suits its request.
            if self.request.options.account.is_none() || self.request.policy.shadow {
                self.account.get_or_insert_default().hit(self.request.name(), window >= Window::Stale);
            }
            // In shadow mode the caller's own load takes the place of a refresh.
            if !self.request.policy.shadow || window == Window::Fresh {
                return Some(self.serve(Arc::clone(entry), window, Source::Memory));
            }
        }
        let remembered = memory.remembered_failure.as_ref()?;
        let failure = remembered.value().downcast_ref()?;
        let old = memory.verified.clone().filter(|old| old.may_stand_in(now));
        let answer = self.after_failure(old, failure)?;
        inherit::note_entry(self.outer.as_ref(), &self.request, remembered);
        self.account.get_or_insert_default().miss(self.request.name(), "error-ttl");
        Some(Step::Answer(answer))
    }

    fn serve(&self, entry: Arc<Entry>, window: Window, source: Source) -> Step {
        // The hit path has drawn for a value in memory.
        let is_drawn = || entry.check.take_request() || (source == Source::Store && self.request.verify_share().draw());
        match window {
            _ if self.request.policy.shadow => Step::Shadow(entry),
            Window::Due | Window::Stale => Step::ServeAndRefresh(entry, source),
            Window::Fresh if is_drawn() => Step::ServeAndVerify(entry, source),
            _ => Step::Answer(Answer::Entry(entry, source)),
        }
    }

    /// `None` if memory has changed since the call looked.
    fn enter_flight(&mut self, memory: InMemory) -> Option<Waiter> {
        let request = &self.request;
        let mut age_limit = self.age_limit;
        if request.policy.shadow {
            age_limit = AgeLimit::new(Window::Fresh, self.outer.as_ref());
        }
        let create = || {
            let is_unchanged = is_same(&memory.entry, &request.in_memory())
                && is_same(&memory.remembered_failure, &self.remembered_failure());
            let plan = Plan {
                purpose: Purpose::Read(age_limit),
                is_shared: request.policy.sync,
                assurance: self.assurance,
                uses_store: self.unattended_flights < MOST_UNATTENDED_FLIGHTS,
                batch: self.member.as_ref().map(|member| Arc::clone(&member.batch)),
            };
            let mut flight = is_unchanged.then(|| Flight::new(request, plan))?;
            flight.prepare(memory.verified, memory.unverified, None);
            Some(flight)
        };
        let not_before = if self.has_discarded { self.since } else { 0 };
        let entered = request.engine.flights.join_or_create(request, self.assurance, not_before, create);
        let (flight, is_creator) = match entered {
            Entered::Joined(flight) => (flight, false),
            Entered::Created(flight) => (flight, true),
            Entered::LookAgain => return None,
        };
        if self.has_waited_for_load {
            flight.stop_waiting_for_pod();
        }
        if !is_creator && !self.has_missed {
            request.counters().loads_coalesced.increment();
        }
        if request.engine.trust.is_in_doubt(self.joined_at) && request.warming.is_none() && !self.is_in_doubt() {
            self.deadline.get_or_insert_default().set_doubt(doubt::PATIENCE);
        }
        self.count_miss();
        Some(self.waiter_for(flight, is_creator))
    }

    /// Whether it may take an unconfirmed value, and leave its load behind.
    pub fn is_in_doubt(&self) -> bool {
        self.deadline.as_ref().is_some_and(Deadline::has_doubt)
    }

    /// For a call that is about to run a load which cannot outlive it.
    pub fn begin_borrowed_load(&mut self) {
        let patience =
            self.is_in_doubt().then(|| self.stand_in()).flatten().map(|old| doubt::patience_for_own_load(&old));
        if let Some((deadline, patience)) =
            self.deadline.as_mut().zip(patience.filter(|patience| *patience > doubt::PATIENCE))
        {
            deadline.set_doubt(patience);
        }
    }

    pub fn waiter_for(&self, flight: Arc<Flight>, is_creator: bool) -> Waiter {
        self.request.engine.prepare_to_store();
        let request = Arc::clone(&self.request);
        Waiter { request, flight, is_creator, outer: self.outer.clone(), member: self.member.clone() }
    }

    /// False if the flight waits for the load that makes this call.
    pub fn begin_wait(&mut self, waiter: Waiter) -> bool {
        if let Some(outer) = &self.outer {
            self.edge = cycles::begin_wait(outer, &waiter.flight);
            if self.edge.is_none() {
                return false;
            }
            if let Some(permit) = outer.permit_in(self.request.engine.id) {
                waiter.flight.permit.offer(permit);
            }
        }
        self.waiter = Some(waiter);
        true
    }

    /// `None` is to start over.
    async fn wait(&mut self) -> Option<Step> {
        let Self { waiter, deadline, assurance, joined_at, .. } = self;
        let waiter = waiter.as_ref()?;
        let stand_in = || stand_in(waiter, *assurance, *joined_at);
        match within_deadline(deadline, &waiter.request, stand_in, pin!(waiter.wait())).await {
            Err(answer) => return Some(Step::Answer(answer)),
            Ok(Some(leader)) => return Some(Step::Load(leader)),
            Ok(None) => {}
        }
        let step = self.take_outcome();
        if step.is_some() {
            self.inform_outer_load();
        }
        self.waiter = None;
        self.edge = None;
        step
    }

    fn take_outcome(&mut self) -> Option<Step> {
        let waiter = self.waiter.as_ref()?;
        let source = if waiter.is_creator { Source::Store } else { Source::Coalesced };
        // It joined after a late tag was invalidated, which nobody could know at the time.
        let first_missed = waiter.flight.late_fences().and_then(|fences| fences.first_missed());
        if first_missed.is_some_and(|invalidation| invalidation <= self.since) {
            self.has_discarded = true;
            self.has_waited_for_load |= !matches!(waiter.flight.outcome(), Some(Outcome::Found(_)));
            return None;
        }
        let answer = match waiter.flight.outcome()? {
            Outcome::Unverified(_) if self.assurance != Assurance::Ordinary => return None,
            Outcome::Found(entry) | Outcome::Unverified(entry)
                if !waiter.is_creator && (self.had_ended_before_joining(entry) || self.is_too_old_for_load(entry)) =>
            {
                return None;
            }
            Outcome::Found(entry) | Outcome::Unverified(entry) => {
                let window = count_if_stale(entry);
                return Some(self.serve(Arc::clone(entry), window, source));
            }
            Outcome::Stored(entry) | Outcome::Unstored(entry, _) => {
                count_if_stale(entry);
                Answer::Entry(Arc::clone(entry), Source::Coalesced)
            }
            // A write that Redis did not confirm is its creator's error, and says nothing about a read.
            Outcome::Failed(failure) if waiter.flight.plan.purpose == Purpose::Replace && is_outage(failure) => {
                return None;
            }
            Outcome::Failed(failure) => self.after_failure(self.stand_in(), failure)?,
            Outcome::Gone(failure) => self.after_failure(None, failure)?,
            Outcome::PastLimit => serve_stand_in(&self.request, self.stand_in()?),
            Outcome::Unattended => {
                self.unattended_flights = self.unattended_flights.saturating_add(waiter.is_creator.into());
                return None;
            }
            Outcome::LeftToAnotherPod | Outcome::BackedOff(_) | Outcome::Abandoned => return None,
        };
        Some(Step::Answer(answer))
    }

    /// A value from the store can lie in its flight for up to a lease, while no caller is polled.
    fn had_ended_before_joining(&self, entry: &Entry) -> bool {
        entry.deadlines().at(self.joined_at) > Window::Stale
    }

    /// For a value that another caller's flight has found, under that caller's limit.
    fn is_too_old_for_load(&self, entry: &Entry) -> bool {
        let limit = AgeLimit::new(Window::Stale, self.outer.as_ref());
        !limit.takes_marked && !limit.allows_entry(entry, Tick::now())
    }

    /// Tells the load around this call what the flight's result depends on, and how old it is. An error has
    /// no entry that would carry that.
    fn inform_outer_load(&self) {
        let (outer @ Some(_), Some(waiter)) = (self.outer.as_ref(), &self.waiter) else { return };
        if let Some(fences) = waiter.flight.late_fences() {
            inherit::note_result(outer, &self.request, fences.late());
        }
        if let Some(at) = waiter.flight.failure_verified_at() {
            inherit::note_verified(outer, &self.request, at);
        }
    }

    /// `None` if this caller's types cannot express the failure.
    fn after_failure(&self, old: Option<Arc<Entry>>, failure: &Failure) -> Option<Answer> {
        if let Some(old) = old {
            return Some(serve_stand_in(&self.request, old));
        }
        let options = &self.request.options;
        let takes_error = if failure.is_from_origin() { options.takes_load_errors } else { options.takes_cache_errors };
        (takes_error || (options.error.can_copy)(failure)).then(|| Answer::Failure(failure.clone()))
    }

    fn count_miss(&mut self) {
        if !std::mem::replace(&mut self.has_missed, true) {
            let reason = miss_reason::note(&self.request, self.joined_at);
            self.account.get_or_insert_default().miss(self.request.name(), reason);
        }
    }

    fn stand_in(&self) -> Option<Arc<Entry>> {
        stand_in(self.waiter.as_ref()?, self.assurance, self.joined_at)
    }

    /// After this call's own load has failed: the old value, if that may be served instead.
    pub fn rescue(&self) -> Option<Answer> {
        self.stand_in().map(|old| serve_stand_in(&self.request, old))
    }

    /// As [`rescue`](Self::rescue). Without an old value the panic goes on in this caller.
    pub fn rescue_or_resume(&self, panic: Box<dyn Any + Send>) -> Answer {
        self.rescue().unwrap_or_else(|| resume_unwind(panic))
    }

    /// Gives another answer once the caller's time limit has passed.
    pub fn poll_deadline(&mut self, context: &mut Context<'_>) -> Poll<Answer> {
        let Self { waiter, deadline, assurance, joined_at, request, .. } = self;
        poll_deadline(deadline, request, || stand_in(waiter.as_ref()?, *assurance, *joined_at), context)
    }

    /// Ready once the shorter of the caller's time limits has passed.
    pub fn poll_patience(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match self.deadline.as_mut().map(|deadline| deadline.poll(context)) {
            None | Some(Passed::Nothing | Passed::Doubt) => Poll::Pending,
            Some(Passed::Soft | Passed::Hard) => Poll::Ready(()),
        }
    }

    pub fn without_deadline(mut self) -> Self {
        self.deadline = None;
        self
    }

    /// For a flight that only this call may load. `None` if the flight ends first.
    pub async fn wait_to_lead(&self) -> Option<Leader> {
        self.waiter.as_ref()?.wait().await
    }

    /// If this call created a flight whose load has not begun, gives up its part in that.
    pub fn take_unfinished_flight(&mut self) -> Option<Waiter> {
        self.waiter.take_if(|waiter| waiter.is_creator && waiter.flight.is_before_load())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.inform_outer_load();
        if let Some(warming) = &self.request.warming {
            warming.note_result(&self.request);
        }
        let Some(mut account) = self.account else { return };
        if account.outcome.is_none() && account.reason.is_none() {
            // It was dropped while it waited for notices, before it looked in memory.
            account.miss(self.request.name(), "unconfirmed");
        }
        if let Some(Outcome::Unstored(_, reason)) = self.waiter.as_ref().and_then(|waiter| waiter.flight.outcome()) {
            account.unstored = Some(reason);
        }
        self.request.close_account(&account);
    }
}

async fn within_deadline<T>(
    deadline: &mut Option<Deadline>,
    request: &Request,
    stand_in: impl Fn() -> Option<Arc<Entry>>,
    mut future: Pin<&mut impl Future<Output = T>>,
) -> Result<T, Answer> {
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Ok(output)),
        Poll::Pending => poll_deadline(deadline, request, &stand_in, context).map(Err),
    })
    .await
}

fn poll_deadline(
    deadline: &mut Option<Deadline>,
    request: &Request,
    stand_in: impl Fn() -> Option<Arc<Entry>>,
    context: &mut Context<'_>,
) -> Poll<Answer> {
    let serve = |old| serve_stand_in(request, old);
    let answer = match deadline.as_mut().map(|deadline| deadline.poll(context)) {
        None | Some(Passed::Nothing) => None,
        Some(Passed::Doubt) => {
            let is_servable = |old: &Arc<Entry>| {
                let now = Tick::now();
                old.window(now) <= Window::Stale
                    && (now < old.excused_until() || doubt::calls_for_load(&request.engine, old, now))
            };
            return stand_in().filter(is_servable).map(serve).map_or(Poll::Pending, Poll::Ready);
        }
        Some(Passed::Soft) => stand_in().map(serve),
        Some(Passed::Hard) => Some(stand_in().map_or_else(|| Answer::Failure(Error::Timeout.into()), serve)),
    };
    let Some(answer) = answer else { return Poll::Pending };
    request.counters().timeouts.increment();
    Poll::Ready(answer)
}

/// The flight's old value, if it may be served to this caller in place of an error.
fn stand_in(waiter: &Waiter, assurance: Assurance, joined_at: Tick) -> Option<Arc<Entry>> {
    if waiter.request.policy.shadow {
        return None;
    }
    let flight = &waiter.flight;
    let engine = &waiter.request.engine;
    let now = Tick::now();
    let old = flight.old().filter(|old| old.may_stand_in(now) && waiter.request.lag_allows(old, now))?;
    // The value was verified when the flight began, which may be long before this caller joined.
    let is_excused = || {
        assurance == Assurance::Ordinary && flight.has_met_outage() && engine.trust.excuses(old.verified(), joined_at)
    };
    (waiter.is_creator || assurance.accepts(engine, old.verified(), joined_at) || is_excused()).then_some(old)
}

fn serve_stand_in(request: &Request, old: Arc<Entry>) -> Answer {
    doubt::excuse(&request.engine, &old, old.excuses());
    count_if_stale(&old);
    Answer::Entry(old, Source::StandIn)
}

/// A value that was not stored has no lifetime, yet it is not stale.
fn count_if_stale(entry: &Entry) -> Window {
    let window = entry.window(Tick::now());
    if (Window::Stale..=Window::IfError).contains(&window) {
        entry.name().counters.stale_served.increment();
    }
    window
}

fn is_outage(failure: &Failure) -> bool {
    matches!(failure.error, Error::Unavailable { .. })
}

fn is_same(a: &Option<Arc<Entry>>, b: &Option<Arc<Entry>>) -> bool {
    a.as_ref().map(Arc::as_ptr) == b.as_ref().map(Arc::as_ptr)
}
