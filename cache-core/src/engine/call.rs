//! A call that the hit path did not answer, from the caller's side.

use std::any::Any;
use std::future::pending;
use std::panic::resume_unwind;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::detached::{Errand, Escort, Purpose};
use super::flight::{Flight, Landing};
use super::flights::{Boarding, Ticket};
use super::hit::Scrutiny;
use super::job::Bypass;
use super::load::Ending;
use super::turn::{Role, Turn};
use super::{Answer, Job, Served, Source, Value};
use crate::Error;
use crate::clock::{Tick, duration};
use crate::failure::{Failure, Fault};
use crate::l1::Entry;
use crate::window::Window;

type Spawn<V, E, F> = fn(Errand<V, E>, F) -> Escort;

/// The origin of one call. `make` returns a future that does nothing until it is polled.
pub struct Loader<V, E, M, F> {
    pub(super) make: M,
    pub(super) spawn: Option<Spawn<V, E, F>>,
}

impl<V, E, M: FnOnce() -> F, F: Future<Output = Result<V, E>>> Loader<V, E, M, F> {
    /// Runs on its caller's task, so it may borrow.
    pub fn inline(make: M) -> Self {
        Self { make, spawn: None }
    }

    /// Can move to a task of its own, if the policy lets it outlive its caller.
    pub fn detachable(make: M) -> Self
    where
        V: Value,
        E: Send + 'static,
        F: Send + 'static,
    {
        Self { make, spawn: Some(Errand::start) }
    }

    /// Runs the origin uncached.
    pub fn run(self) -> Pin<Box<F>> {
        Box::pin((self.make)())
    }
}

impl<V: Value, E: 'static> Job<V, E> {
    /// Boxed, so that a hit does not carry the state of a miss.
    pub fn get<M, F>(self: Arc<Self>, loader: Loader<V, E, M, F>) -> Pin<Box<impl Future<Output = Answer<V, E>>>>
    where
        M: FnOnce() -> F,
        F: Future<Output = Result<V, E>>,
    {
        Box::pin(async move {
            let Loader { make, spawn } = loader;
            let spawn = spawn.filter(|_| self.policy.detaches() || self.hooks.lifetime.is_some());
            let (outer, _warming) = (Flight::current(), self.attend_warming());
            if self.is_uncacheable() || outer.as_ref().is_some_and(|outer| outer.is_loading(&self.place.digest)) {
                let value = make().await.map_err(Fault::Origin)?;
                return Ok(Served { value, age: 0, fresh_for: 0, source: Source::Unstored });
            }

            let began = self.policy.timeout.or(self.policy.soft_timeout).map(|_| Instant::now());
            let oldest = self.oldest_to_serve(spawn.is_some());
            let (ticket, suspect) = match self.find(outer.as_ref(), oldest, began).await {
                Found::Answer(answer) => return answer,
                Found::Lead(ticket, suspect) => (ticket, suspect),
                Found::Due(entry) => {
                    if let Some((spawn, errand)) = spawn.and_then(|spawn| Some((spawn, self.plan_refresh(&entry)?))) {
                        spawn(errand, make());
                    }
                    return Ok(Served::from(&entry, Tick::now(), Source::Memory));
                }
            };

            let flight = Arc::clone(&ticket.flight);
            let lead = pin!(async {
                let Some(spawn) = spawn else {
                    return match self.take_turn(&ticket.flight, Role::Caller(oldest), suspect).await {
                        Turn::Load(grant) => self.load(ticket, grant, pin!(make())).await,
                        Turn::Over(result) => Ok(self.conclude(&ticket, result)),
                    };
                };
                let (reply, ending) = oneshot::channel::<Box<dyn Any + Send>>();
                spawn(Errand { job: Arc::clone(&self), ticket, purpose: Purpose::Caller { reply, suspect } }, make())
                    .await;
                match ending.await.map(|ending| ending.downcast::<Ending<V, E>>()) {
                    Ok(Ok(ending)) => *ending,
                    _ if self.hooks.rejects => Ok(Err(Fault::Cache(Error::Panicked))),
                    _ => Err(Box::new("the task of a cached load ended without a result") as _),
                }
            });
            match self.within_patience(&flight, began, || flight.rescue(), lead).await {
                Ok(Ok(Ok(served))) => Ok(served),
                Ok(failure) => match flight.rescue() {
                    Some(old) => Ok(self.serve(old, Source::Rescued)),
                    None => failure.unwrap_or_else(|panic| resume_unwind(panic)),
                },
                Err(answer) => answer,
            }
        })
    }

    pub fn is_uncacheable(&self) -> bool {
        match self.bypass {
            Some(Bypass::SwitchedOff) => _ = self.counters().bypassed.increment(),
            Some(Bypass::PastLimit(cause)) => self.variant.name.note_uncacheable(cause),
            None => {}
        }
        self.bypass.is_some()
    }

    /// Looks in L1 and waits for other flights, until there is an answer or a flight to lead.
    async fn find(&self, outer: Option<&Arc<Flight>>, oldest: Window, began: Option<Instant>) -> Found<V, E> {
        let engine = &self.engine;
        let scrutiny = engine.catch_up_for(outer).await;
        let mut has_waited = false;
        loop {
            let (held, now) = (engine.l1.get::<V>(&self.key), Tick::now());
            let (believed, suspect) = match held.clone().filter(|entry| entry.window(now) < Window::Expired) {
                Some(entry) if engine.believes(entry.vouch, now, scrutiny) => (Some(entry), None),
                suspect => (None, suspect),
            };
            if let Some(entry) =
                believed.as_ref().filter(|entry| entry.window(now) <= oldest && self.is_young_enough(entry, now))
            {
                entry.count_as_served(entry.window(now));
                return match entry.window(now) {
                    Window::Fresh => Found::Answer(Ok(Served::from(entry, now, Source::Memory))),
                    _ => Found::Due(Arc::clone(entry)),
                };
            }

            let tombstone = self.tombstone();
            if let Some(failure) = tombstone.as_ref().and_then(|tombstone| tombstone.value.downcast_ref())
                && let Some(answer) = self.after_failure(believed.as_ref().filter(|old| old.stands_in(now)), failure)
            {
                self.counters().misses.increment();
                return Found::Answer(answer);
            }

            let is_joinable = |flight: &Flight| self.policy.sync && flight.shared && self.may_join(flight, scrutiny);
            let is_unchanged =
                || is_same(&held, &engine.l1.get::<V>(&self.key)) && is_same(&tombstone, &self.tombstone());
            let flight = match self.board(outer, is_joinable, is_unchanged) {
                Boarding::LookAgain => continue,
                Boarding::Join(flight) => flight,
                Boarding::Lead(ticket) => {
                    if !has_waited {
                        self.counters().misses.increment();
                    }
                    if let Some(old) = believed {
                        _ = ticket.flight.old.set(old);
                    }
                    engine.lend(outer, &ticket.flight);
                    engine.start_janitor();
                    return Found::Lead(ticket, suspect);
                }
            };

            if !std::mem::replace(&mut has_waited, true) {
                self.counters().misses.increment();
                self.counters().loads_coalesced.increment();
            }
            engine.lend(outer, &flight);
            let _aside = self.step_aside();
            // The leader could believe the old value when it began, which may be long before this call.
            let rescue = || flight.rescue().filter(|old| self.may_inherit(&flight, old, now, scrutiny));
            let answer = match self.within_patience(&flight, began, rescue, pin!(flight.landing.wait())).await {
                Ok(landing) => self.share(landing, rescue()),
                Err(answer) => Some(answer),
            };
            if let Some(answer) = answer {
                return Found::Answer(answer);
            }
        }
    }

    /// A load is as old as its start. In an outage it is joined anyway, to keep one load per pod.
    fn may_join(&self, flight: &Flight, scrutiny: Scrutiny) -> bool {
        flight.load.get().is_none_or(|(vouch, _)| {
            self.engine.believes(*vouch, Tick::now(), scrutiny)
                || (scrutiny == Scrutiny::Usual && self.engine.is_cut_off())
        })
    }

    fn may_inherit(&self, flight: &Flight, old: &Entry, joined: Tick, scrutiny: Scrutiny) -> bool {
        let is_excused = scrutiny == Scrutiny::Usual && flight.met_outage.load(SeqCst);
        self.engine.believes(old.vouch, joined, scrutiny)
            || (is_excused && self.engine.trust.excuses(old.vouch, joined))
    }

    /// The failure that `error_ttl` remembers.
    fn tombstone(&self) -> Option<Arc<Entry>> {
        let tombstone = (self.policy.error_ttl > 0).then(|| self.engine.l1.get::<Failure>(&self.key))??;
        (tombstone.window(Tick::now()) == Window::Fresh).then_some(tombstone)
    }

    /// What a waiter makes of a landing. `None` is to try again.
    fn share(&self, landing: &Landing, old: Option<&Arc<Entry>>) -> Option<Answer<V, E>> {
        match landing {
            Landing::Value(entry) => Some(Ok(self.serve(entry, Source::Coalesced))),
            Landing::Failed(failure) => self.after_failure(old, failure),
            Landing::Evicted(failure) => self.after_failure(None, failure),
            Landing::Expired => old.map(|old| Ok(self.serve(old, Source::Rescued))),
            Landing::Vacated => None,
        }
    }

    /// `None` if this caller's types cannot express the failure.
    fn after_failure(&self, old: Option<&Arc<Entry>>, failure: &Failure) -> Option<Answer<V, E>> {
        if let Some(old) = old {
            return Some(Ok(self.serve(old, Source::Rescued)));
        }
        let can_tell =
            if matches!(failure.error, Error::Load { .. }) { self.hooks.converts } else { self.hooks.rejects };
        let copy = (self.hooks.sharing.copy)(failure).map(Fault::Origin);
        copy.or_else(|| can_tell.then(|| Fault::Cache(failure.error.clone()))).map(Err)
    }

    pub(super) fn serve(&self, entry: &Entry, source: Source) -> Served<V> {
        let now = Tick::now();
        // A value that is not stored has no lifetime, yet it is not stale.
        if (Window::Stale..=Window::IfError).contains(&entry.window(now)) {
            self.counters().stale_served.increment();
        }
        Served::from(entry, now, source)
    }

    /// Runs `wait` until the caller's `timeout` or `soft_timeout` gives it another answer.
    async fn within_patience<'a, T>(
        &self,
        flight: &Flight,
        began: Option<Instant>,
        rescue: impl Fn() -> Option<&'a Arc<Entry>>,
        wait: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Answer<V, E>> {
        let Some(began) = began else { return Ok(wait.await) };
        let soft = async {
            let limit = self.policy.soft_timeout.into_iter().chain(self.policy.timeout).min();
            sleep_until(began + duration(limit.unwrap_or_default())).await;
            flight.old.wait().await;
            rescue()
        };
        let hard = async {
            match self.policy.timeout.filter(|_| self.hooks.rejects) {
                Some(timeout) => sleep_until(began + duration(timeout)).await,
                None => pending().await,
            }
        };
        let old = tokio::select! {
            biased;
            done = wait => return Ok(done),
            Some(old) = soft => Some(old),
            () = hard => rescue(),
        };
        self.counters().timeouts.increment();
        Err(old.map(|old| self.serve(old, Source::Rescued)).ok_or(Fault::Cache(Error::Timeout)))
    }
}

enum Found<V, E> {
    Answer(Answer<V, E>),
    /// To be served, and refreshed in the background.
    Due(Arc<Entry>),
    /// With the copy in L1 that may have missed an invalidation, if there is one.
    Lead(Ticket, Option<Arc<Entry>>),
}

fn is_same(a: &Option<Arc<Entry>>, b: &Option<Arc<Entry>>) -> bool {
    a.as_ref().map(|entry| Arc::as_ptr(entry).addr()) == b.as_ref().map(|entry| Arc::as_ptr(entry).addr())
}
