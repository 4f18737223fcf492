//! Loads that no caller waits for.

use std::any::Any;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Context;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::waiter::{Caller, Role, Waiter};
use crate::engine::flight::messages::Joiner;
use crate::engine::flight::outcome::Outcome;
use crate::engine::flight::plan::Purpose;
use crate::engine::flight::shared::{Flight, Start};
use crate::engine::limits::permits::share;
use crate::engine::load::answer::Answer;
use crate::engine::load::run::{Load, Panic};
use crate::engine::load::verify::Check;
use crate::engine::pod::state::Engine;
use crate::engine::pod::upkeep;
use crate::engine::serve::demand::Assurance;
use crate::error::Error;
use crate::local::Entry;
use crate::time::{Millis, Tick, duration};
use crate::value::{AnyValue, Failure};

/// After a call has seen to an entry's refresh, others leave it alone for this long.
const REFRESH_PAUSE: Millis = 100;

/// An origin that owns what it uses.
pub(crate) type Origin = BoxFuture<'static, Result<AnyValue, Box<dyn Any + Send>>>;

/// Does nothing if a refresh is under way, is backing off, or would be over a cap.
pub(super) fn refresh(caller: &Caller, entry: &Arc<Entry>, origin: impl FnOnce() -> Origin) {
    let caller = Caller { outer: None, ..caller.clone() };
    let Some(flight) = create_refresh(&caller, entry) else { return };
    let part = Part { waiter: Waiter { flight: Arc::clone(&flight), role: Role::Creator }, caller };
    // A background load never queues: the next call tries again.
    if !flight.permit.as_ref().is_none_or(|claim| claim.try_acquire()) {
        return;
    }
    let id = &part.caller.request.id;
    let span =
        tracing::info_span!(parent: None, "cache.refresh", name = &*id.name, digest = %id.digest, outcome = Empty);
    span.follows_from(Span::current());
    let origin = origin();
    let refresh = async move {
        part.load(origin).await;
        Span::current().record("outcome", conclude_refresh(&flight));
    };
    spawn(refresh.instrument(span));
}

pub(super) fn verify(caller: &Caller, entry: &Arc<Entry>, origin: impl FnOnce() -> Origin) {
    let request = &caller.request;
    let Some(check) = Check::sampled(request, entry, caller.member.as_ref().map(|member| &*member.batch)) else {
        return;
    };
    let span = tracing::info_span!(parent: None, "cache.verify", name = &*request.id.name, digest = %request.id.digest);
    span.follows_from(Span::current());
    let (limit, stop) = (duration(request.policy.load_limit), request.engine.tasks.stop.clone());
    let mut origin = origin();
    let checked = async move {
        match poll_fn(|context| check.enter(|| origin.as_mut().poll(context))).await {
            Ok(value) => check.compare(Ok(&*value)),
            Err(error) => check.compare(Err(&*error)),
        }
    };
    spawn(async move { _ = stop.run_until_cancelled(timeout(limit, checked)).await }.instrument(span));
}

/// A caller's part in a flight, which a task takes for the sake of the cache alone.
pub(super) struct Part {
    pub caller: Caller,
    pub waiter: Waiter,
}

impl Part {
    pub async fn load(self, origin: Origin) {
        let take_part = async {
            match self.waiter.wait(&self.caller).await {
                Some(leader) => _ = finish(Load::begin(leader), origin).await,
                None => drop(origin),
            }
        };
        tokio::select! {
            biased;
            () = take_part => {}
            () = until_result_is_unwanted(&self.caller.request.engine, &self.waiter.flight) => {}
        }
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.waiter.leave(&self.caller);
    }
}

/// Runs a load to its end.
pub(super) async fn finish(mut load: Load, mut origin: Origin) -> Result<Answer, Panic> {
    let mut result = None;
    let mut poll_origin = |context: &mut Context<'_>| origin.as_mut().poll(context).map(|ended| result = Some(ended));
    poll_fn(|context| load.poll(context, &mut poll_origin)).await?;
    match result.expect("the origin has ended") {
        Ok(value) => load.succeed(value).await,
        Err(error) => {
            load.fail(&*error);
            Ok(Answer::OwnError(error))
        }
    }
}

/// Completes once the cache would no longer take the result of the flight's load.
pub(super) async fn until_result_is_unwanted(engine: &Engine, flight: &Flight) {
    let given_up = async {
        loop {
            let changed = flight.changed();
            match flight.outcome() {
                None => changed.await,
                Some(Outcome::PastLimit | Outcome::Unattended) => return,
                Some(_) => pending().await,
            }
        }
    };
    engine.tasks.stop.run_until_cancelled(given_up).await;
}

/// Runs a task on the caller's runtime. Outside a runtime, as in a late `Drop`, the task is dropped.
pub(super) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(task);
    }
}

fn create_refresh(Caller { request, member, .. }: &Caller, entry: &Arc<Entry>) -> Option<Arc<Flight>> {
    let (engine, target) = (&request.engine, &request.target);
    let now = Tick::now();
    if !entry.may_refresh(now) || engine.tasks.stop.is_cancelled() {
        return None;
    }
    entry.retries().pause_refreshes_until(now + REFRESH_PAUSE);
    let batch = member.as_ref().map(|member| &member.batch);
    let take_slot = || Arc::clone(&engine.background_slots).try_acquire_owned().ok();
    let slot = share(batch.map(|batch| &batch.background_slot), take_slot)?;
    upkeep::start(engine);
    let flight = engine.memory.edit(target.hash, |shard| {
        let held = shard.get(target.hash, request.key.as_ref(), request.options.value.id).cloned();
        let joiner = Joiner { assurance: Assurance::Ordinary, not_before: 0, is_candidate: false };
        if held.as_ref().is_some_and(|held| !Arc::ptr_eq(held, entry))
            || shard.flights.is_loading(target, engine.judge(), joiner, request.policy.sync)
            || !shard.flights.blocking(target).is_empty()
        {
            return None;
        }
        let mut plan = request.plan(Purpose::Refresh);
        plan.is_reserved = batch.is_some();
        let start = Start { old: held, background_slot: Some(slot), ..Start::default() };
        let flight = Flight::new(plan, request.background_claim(batch.map(|batch| &batch.claim)), start, None);
        shard.flights_mut().add(&flight);
        Some(flight)
    })?;
    engine.watchdog.watch(&flight);
    Some(flight)
}

/// Decides when the old value may be refreshed again, and returns the outcome for the span.
fn conclude_refresh(flight: &Flight) -> &'static str {
    let old = flight.old();
    let pause_for = |pause: Millis| {
        if let Some(old) = &old {
            old.retries().pause_refreshes_until(Tick::now() + pause.max(REFRESH_PAUSE));
        }
    };
    match flight.outcome() {
        Some(Outcome::Found(_) | Outcome::Unconfirmed(_)) => "value",
        Some(Outcome::Stored(_)) => "stored",
        Some(Outcome::Unstored(..)) => "unstored",
        Some(Outcome::Failed(Failure { error: Error::Unavailable { .. } | Error::Overloaded, .. })) => {
            if let Some(old) = &old {
                old.retries().back_off();
            }
            "rejected"
        }
        Some(Outcome::LeftToAnotherPod) => {
            pause_for(REFRESH_PAUSE);
            "deferred"
        }
        Some(Outcome::BackedOff(pause)) => {
            pause_for(*pause);
            "deferred"
        }
        _ => "failed",
    }
}
