//! A call that the hit path did not answer, from the caller's side.
//!
//! It looks in memory once more, joins or creates a flight, and waits until that has a result or
//! needs this caller's origin. If the flight ends with nothing for this caller, it starts over.

use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::deadline::{Deadline, Passed};
use super::enter::{Entered, Entrant};
use super::look::InMemory;
use super::stand_in::{count_if_stale, poll_deadline, serve_stand_in, stand_in};
use super::waiter::{Caller, Role, Waiter};
use super::{miss_reason, nesting};
use crate::engine::flight::machine::Stage;
use crate::engine::flight::outcome::Outcome;
use crate::engine::flight::plan::Purpose;
use crate::engine::flight::table::Flights;
use crate::engine::load::answer::{Answer, Source};
use crate::engine::load::batch::Member;
use crate::engine::load::leader::Leader;
use crate::engine::load::run::Panic;
use crate::engine::pod::upkeep;
use crate::engine::request::account::Account;
use crate::engine::request::description::Request;
use crate::engine::serve::demand::{Assurance, Demand};
use crate::engine::serve::doubt;
use crate::engine::serve::verdict::Verdict;
use crate::engine::tags::scope::WaitEdge;
use crate::engine::tags::{context, cycles, inherit};
use crate::error::Error;
use crate::local::{Editor, Entry, Reason, Sequence, Shard};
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
    pub caller: Caller,
    demand: Demand,
    /// The pod's last invalidation when the call began. No result may be older than that.
    since: Sequence,
    /// It has discarded a result that was older than `since`, so it now joins only flights that began later.
    has_discarded: bool,
    /// It has discarded the result of a load. To wait for two loads at most, it must not wait for another pod's too.
    has_waited_for_load: bool,
    deadline: Option<Box<Deadline>>,
    has_missed: bool,
    /// `None` until it reads, since a write is not counted.
    account: Option<Account>,
    unattended_flights: u8,
    /// Its part in the flight that it waits for, or whose load it runs.
    waiter: Option<Waiter>,
    edge: Option<WaitEdge>,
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
        let mut demand = nesting::demand(&request.engine, outer.as_ref(), oldest, Tick::LONG_AGO);
        demand.age.wants_young = request.warming.is_some();
        Self {
            deadline: Deadline::start(&request).map(Box::new),
            caller: Caller { request, outer, member },
            demand,
            since: 0,
            has_discarded: false,
            has_waited_for_load: false,
            has_missed: false,
            account: None,
            unattended_flights: 0,
            waiter: None,
            edge: None,
        }
    }

    pub fn request(&self) -> &Arc<Request> {
        &self.caller.request
    }

    /// Runs until the call has its answer, or needs its origin.
    pub async fn advance(&mut self) -> Step {
        let Caller { request, outer, .. } = &self.caller;
        self.account = Some(request.open_account());
        inherit::note_call(outer.as_ref(), request);
        if let Some(reason) = request.bypass_reason() {
            return self.bypass(reason);
        }
        if outer.as_ref().is_some_and(|outer| outer.is_loading(&request.id.digest)) {
            return self.bypass("recursive");
        }
        if self.demand.assurance == Assurance::AskStore {
            Box::pin(nesting::catch_up(&request.engine, outer.as_ref())).await;
            self.demand.assurance = nesting::assurance(&request.engine, outer.as_ref());
        }
        self.since = request.engine.log.last();
        loop {
            if let Some(step) = self.look_and_enter() {
                return step;
            }
            if let Some(step) = Box::pin(self.wait()).await {
                return step;
            }
        }
    }

    /// Answers from memory, or else enters a flight. `None` if the call must then wait for that flight.
    fn look_and_enter(&mut self) -> Option<Step> {
        if self.request().is_overtaken_by_switch() {
            return Some(self.bypass("disabled"));
        }
        self.demand.asked_at = Tick::now();
        let request = self.request();
        let (memory, hash) = (&request.engine.memory, request.target.hash);
        // A look that may well find the answer does not keep the shard's other readers out.
        let look = |shard: &Shard<Flights>| InMemory::of(shard, request, self.demand);
        let early = request.may_be_in_memory.then(|| memory.read(hash, look));
        let (found, entered) = match early.filter(|found| found.answers(request)) {
            Some(found) => (found, None),
            None => {
                upkeep::start(&request.engine);
                memory.edit(hash, |shard| {
                    let found = look(shard);
                    let entered = (!found.answers(request)).then(|| self.enter_flight(shard, &found));
                    (found, entered)
                })
            }
        };
        self.count_if_hit(&found);
        let Some((Entered { waiter, leads }, reason)) = entered else { return Some(self.answer_from(&found)) };

        let request = &self.caller.request;
        if !std::mem::replace(&mut self.has_missed, true) {
            self.account.get_or_insert_default().miss(request.name(), reason);
            if waiter.role != Role::Creator {
                request.counters().loads_coalesced.increment();
            }
        }
        if self.has_waited_for_load {
            waiter.flight.stop_waiting_for_pod();
        }
        if request.engine.trust.is_in_doubt(self.demand.asked_at) && request.warming.is_none() && !self.is_in_doubt() {
            self.deadline.get_or_insert_default().set_doubt(doubt::PATIENCE);
        }
        let leader = leads.then(|| waiter.lead(&self.caller));
        if !self.begin_wait(waiter) {
            return Some(self.bypass("recursive"));
        }
        leader.map(Step::Load)
    }

    /// Also gives the reason for the miss.
    fn enter_flight(&self, shard: &mut Editor<'_, Flights>, found: &InMemory) -> (Entered, Reason) {
        let Self { caller, demand, .. } = self;
        let (request, now) = (&caller.request, demand.asked_at);
        let reason = if self.has_missed {
            "repeated"
        } else {
            let of_entry =
                |(entry, verdict): &(Arc<Entry>, _)| miss_reason::of(entry, *verdict, &request.engine.trust, now);
            shard.history_mut().note_miss(request.id.digest.fingerprint(), found.entry.as_ref().map(of_entry), now)
        };
        let entrant = Entrant {
            caller,
            demand: *demand,
            not_before: if self.has_discarded { self.since } else { 0 },
            uses_store: self.unattended_flights < MOST_UNATTENDED_FLIGHTS,
        };
        (entrant.enter(shard.flights_mut(), found), reason)
    }

    fn count_if_hit(&mut self, found: &InMemory) {
        let request = &self.caller.request;
        // An integration counts a hit itself, once it knows that the value suits its request.
        if let Some((_, Verdict { window, obstacle: None })) = found.entry
            && (request.options.account.is_none() || request.policy.shadow)
        {
            self.account.get_or_insert_default().hit(request.name(), window >= Window::Stale);
        }
    }

    fn answer_from(&mut self, found: &InMemory) -> Step {
        if let Some((entry, window)) = found.servable(self.request()) {
            return self.serve(Arc::clone(entry), window, Source::Memory);
        }
        let Caller { request, outer, .. } = &self.caller;
        let remembered = found.failure.as_ref().expect("memory answers with a value or with a failure");
        inherit::note_entry(outer.as_ref(), request, remembered);
        self.account.get_or_insert_default().miss(request.name(), "error-ttl");
        Step::Answer(match found.stand_in() {
            Some(old) => serve_stand_in(request, Arc::clone(old)),
            None => Answer::Failure(crate::value::typed::<Failure>(remembered.value()).clone()),
        })
    }

    fn serve(&self, entry: Arc<Entry>, window: Window, source: Source) -> Step {
        let request = self.request();
        // For a value in memory, the hit path has already drawn whether it is to be verified.
        let is_drawn = || entry.take_check_request() || (source == Source::Store && request.verify_share().draw());
        match window {
            _ if request.policy.shadow => Step::Shadow(entry),
            Window::Due | Window::Stale => Step::ServeAndRefresh(entry, source),
            Window::Fresh if is_drawn() => Step::ServeAndVerify(entry, source),
            _ => Step::Answer(Answer::Entry(entry, source)),
        }
    }

    fn bypass(&mut self, reason: Reason) -> Step {
        self.account.get_or_insert_default().bypass(self.caller.request.name(), reason);
        Step::RunUncached
    }

    /// `outcome` is a word for what the caller gets.
    pub fn note_outcome(&mut self, outcome: &'static str) {
        if let Some(account) = &mut self.account {
            account.outcome = Some(outcome);
        }
    }

    /// Call it with what the caller gets.
    pub fn conclude(&mut self, answer: Answer) -> Answer {
        self.note_outcome(answer.outcome());
        answer
    }

    /// Whether it may take an unconfirmed value, and leave its load behind.
    pub fn is_in_doubt(&self) -> bool {
        self.deadline.as_ref().is_some_and(|deadline| deadline.has_doubt())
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

    /// False if the flight waits for the load that makes this call. The call has then left it again.
    pub fn begin_wait(&mut self, waiter: Waiter) -> bool {
        let engine = &self.caller.request.engine;
        engine.watchdog.watch(&waiter.flight);
        if let Some(outer) = &self.caller.outer {
            self.edge = cycles::begin_wait(outer, &waiter.flight, &engine.tasks.driver);
            if self.edge.is_none() {
                waiter.leave(&self.caller);
                return false;
            }
            if let Some((claim, permit)) = waiter.flight.permit.as_ref().zip(outer.permit_in(engine.id)) {
                claim.offer(permit);
            }
        }
        self.waiter = Some(waiter);
        true
    }

    /// `None` is to start over.
    async fn wait(&mut self) -> Option<Step> {
        let Self { caller, waiter, deadline, demand, .. } = self;
        let waiter = waiter.as_ref()?;
        let waited = {
            let mut waiting = pin!(waiter.wait(caller));
            poll_fn(|context| match waiting.as_mut().poll(context) {
                Poll::Ready(leader) => Poll::Ready(leader.map(Step::Load)),
                Poll::Pending => poll_deadline(deadline, &caller.request, Some(waiter), *demand, context)
                    .map(|it| Some(Step::Answer(it))),
            })
            .await
        };
        if waited.is_some() {
            return waited;
        }
        let is_private = waiter.flight.basis().is_some_and(|basis| basis.is_private);
        // The next load would be private too, so the callers do not take turns at it.
        let step = if is_private { Some(self.bypass("not-in-key")) } else { self.take_outcome() };
        if step.is_some() && !is_private {
            self.inform_outer_load();
        }
        self.waiter = None;
        self.edge = None;
        step
    }

    fn take_outcome(&mut self) -> Option<Step> {
        let Waiter { flight, role } = self.waiter.as_ref()?;
        let is_creator = *role == Role::Creator;
        // The call may have joined after a late tag was invalidated, which nobody could know at the time.
        if let Some(basis) = flight.basis().filter(|basis| basis.since < self.since)
            && basis.dependencies.changes_to_late(basis.since).first <= self.since
        {
            self.has_discarded = true;
            self.has_waited_for_load |= !matches!(flight.outcome(), Some(Outcome::Found(_)));
            return None;
        }
        let answer = match flight.outcome()? {
            Outcome::Unconfirmed(_) if self.demand.assurance != Assurance::Ordinary => return None,
            Outcome::Found(entry) | Outcome::Unconfirmed(entry) if !is_creator && self.is_too_old(entry) => {
                return None;
            }
            Outcome::Found(entry) | Outcome::Unconfirmed(entry) => {
                let source = if is_creator { Source::Store } else { Source::Coalesced };
                return Some(self.serve(Arc::clone(entry), count_if_stale(entry), source));
            }
            Outcome::Stored(entry) | Outcome::Unstored(entry, _) => {
                count_if_stale(entry);
                Answer::Entry(Arc::clone(entry), Source::Coalesced)
            }
            // A write that the store did not confirm is its creator's error, and says nothing about a read.
            Outcome::Failed(Failure { error: Error::Unavailable { .. }, .. })
                if flight.plan.purpose == Purpose::Replace =>
            {
                return None;
            }
            Outcome::Failed(failure) => self.rescue().or_else(|| self.answer_with(failure))?,
            Outcome::Gone(failure) => self.answer_with(failure)?,
            Outcome::PastLimit => self.rescue()?,
            Outcome::Unattended => {
                self.unattended_flights = self.unattended_flights.saturating_add(is_creator.into());
                return None;
            }
            Outcome::LeftToAnotherPod | Outcome::BackedOff(_) | Outcome::Abandoned => return None,
        };
        Some(Step::Answer(answer))
    }

    /// For a value that another caller's flight has found, under that caller's limit.
    fn is_too_old(&self, entry: &Entry) -> bool {
        let limit = nesting::age_limit(self.caller.outer.as_ref(), Window::Stale);
        // A value from the store can lie in its flight for up to a lease, while no caller is polled.
        entry.deadlines().at(self.demand.asked_at) > Window::Stale
            || (!limit.takes_marked && !limit.allows(entry.window(Tick::now()), entry.is_marked()))
    }

    /// Tells the load around this call what the flight's result depends on, and how old it is. An error has
    /// no entry that would carry that.
    fn inform_outer_load(&self) {
        let Caller { request, outer, .. } = &self.caller;
        let Some(basis) = outer.as_ref().and_then(|_| self.waiter.as_ref()?.flight.basis()) else { return };
        inherit::note_result(outer.as_ref(), request, basis.dependencies.late());
        if let Some(at) = basis.failure_verified_at {
            inherit::note_verified(outer.as_ref(), request, at);
        }
    }

    fn answer_with(&self, failure: &Failure) -> Option<Answer> {
        self.request().options.takes(failure).then(|| Answer::Failure(failure.clone()))
    }

    fn stand_in(&self) -> Option<Arc<Entry>> {
        stand_in(self.request(), self.waiter.as_ref()?, self.demand)
    }

    /// After a load has failed: the old value, if that may be served instead.
    pub fn rescue(&self) -> Option<Answer> {
        self.stand_in().map(|old| serve_stand_in(self.request(), old))
    }

    /// As [`rescue`](Self::rescue). Without an old value the panic goes on in this caller.
    pub fn rescue_or_resume(&self, panic: Panic) -> Answer {
        self.rescue().unwrap_or_else(|| resume_unwind(panic))
    }

    /// Gives another answer once the caller's time limit has passed.
    pub fn poll_deadline(&mut self, context: &mut Context<'_>) -> Poll<Answer> {
        let Self { caller: Caller { request, .. }, waiter, deadline, demand, .. } = self;
        poll_deadline(deadline, request, waiter.as_ref(), *demand, context)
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
        self.waiter.as_ref()?.wait(&self.caller).await
    }

    /// If this call created a flight whose load has not begun, gives up its part in that. An origin that is overloaded has
    /// no room for a load that nobody waits for.
    pub fn take_unfinished_flight(&mut self) -> Option<Waiter> {
        self.waiter.take_if(|Waiter { flight, role }| {
            *role == Role::Creator && flight.stage() < Stage::Loading && !flight.is_held_back()
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.inform_outer_load();
        let request = self.request();
        if let Some(warming) = &request.warming {
            warming.note_result(&request.engine, request.in_memory().filter(|_| request.is_cacheable()));
        }
        if let Some(mut account) = self.account {
            if account.outcome.is_none() && account.reason.is_none() {
                // It was dropped while it waited for notices, before it looked in memory.
                account.miss(request.name(), "unconfirmed");
            }
            if let Some(Outcome::Unstored(_, reason)) = self.waiter.as_ref().and_then(|it| it.flight.outcome()) {
                account.unstored = Some(reason);
            }
            request.close_account(&account);
        }
        if let Some(waiter) = &self.waiter {
            waiter.leave(&self.caller);
        }
    }
}
