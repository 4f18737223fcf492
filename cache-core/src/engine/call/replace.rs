//! Flights whose value comes from their creator alone: `set`, `refresh` and unshared loads.

use std::sync::Arc;

use futures_util::future::{BoxFuture, OptionFuture, Shared};
use tokio::time::timeout;

use super::read::Call;
use super::waiter::{Role, Waiter};
use crate::engine::fetch::read::Fetch;
use crate::engine::flight::messages::Progress;
use crate::engine::flight::outcome::Outcome;
use crate::engine::flight::plan::{Grant, Hints, Place, Purpose};
use crate::engine::flight::shared::{Flight, Start};
use crate::engine::invalidate::apply::apply;
use crate::engine::invalidate::confirm::Confirmation;
use crate::engine::invalidate::send::Invalidation;
use crate::engine::load::leader::Leader;
use crate::engine::pod::upkeep;
use crate::engine::request::description::Request;
use crate::engine::request::field::Field;
use crate::engine::tags::inherit;
use crate::error::Error;
use crate::remote::Effect;
use crate::time::duration;
use crate::value::AnyValue;

/// What the key's value is replaced with.
pub(super) enum With {
    Value,
    /// The result of a load, which needs a permit.
    Load(Confirmed),
}

/// The wait for the other pods to apply the invalidation before a load. It begins when it is first polled.
///
/// An origin's error cannot be held across a wait, since it need not be `Send`. So the load begins only when the pods
/// have answered, or one of them is late. A load that succeeds then waits for the rest.
pub(super) type Confirmed = Shared<BoxFuture<'static, ()>>;

pub(crate) async fn set(request: &Arc<Request>, value: AnyValue) -> Result<(), Error> {
    let mut call = Call::new(Arc::clone(request), None, false).without_deadline();
    if let Some(leader) = begin(&mut call, With::Value).await? {
        leader.put(value).await;
        request.engine.confirmation().wait().await;
    }
    Ok(())
}

/// Invalidates the key on every pod, and returns the right to store its next value. `None` if that
/// value cannot be stored.
pub(super) async fn begin(call: &mut Call, with: With) -> Result<Option<Leader>, Error> {
    let request = Arc::clone(call.request());
    if let With::Load(_) = with {
        inherit::note_call(call.caller.outer.as_ref(), &request);
    }
    if request.bypass_reason().is_none() {
        let flight = create_flight(&request, Purpose::Replace);
        // A flight that was only just created waits for no load, so it closes no cycle.
        call.begin_wait(Waiter { flight: Arc::clone(&flight), role: Role::Creator });
        start(Fetch { request: Arc::clone(&request), flight: Arc::clone(&flight), hints: Hints::default() }, with);
        if let Some(leader) = call.wait_to_lead().await {
            return Ok(Some(leader));
        }
        if let Some(Outcome::Failed(failure)) = flight.outcome() {
            return Err(failure.error.clone());
        }
        // The caller was not polled for so long that the flight ended, perhaps before it invalidated.
    }
    request.invalidate(Effect::Remove).await?;
    Ok(None)
}

/// Returns the right to put a value in this pod's memory, unless an invalidation comes first. Nobody
/// waits for it, and it takes neither a lease nor a permit.
pub(crate) async fn begin_unshared(request: &Arc<Request>) -> Option<Leader> {
    let engine = &request.engine;
    let call = Call::new(Arc::clone(request), None, false).without_deadline();
    inherit::note_call(call.caller.outer.as_ref(), request);
    if request.bypass_reason().is_some() {
        return None;
    }
    if engine.shared.as_ref().is_some_and(|shared| !shared.is_ready(&engine.trust)) {
        let own = Arc::clone(engine);
        engine
            .tasks
            .run(async move { OptionFuture::from(own.shared.as_ref().map(|it| it.ready(&own.trust))).await })
            .await;
    }
    let flight = create_flight(request, Purpose::Unshared);
    flight.report(Progress::MayLoad(None));
    Waiter { flight, role: Role::Creator }.wait(&call.caller).await
}

/// Ends an unshared load by removing the key's value from every pod, and putting this one in this pod's memory.
pub(crate) async fn supersede(leader: Leader, value: AnyValue) {
    let engine = &leader.request.engine;
    let notice = leader.request.notice(Effect::Remove);
    engine.note_own(&notice);
    // If the store does not confirm it, it is owed like any other invalidation.
    let sent = engine.tasks.run(Invalidation::begin(engine, notice, Some(&leader.flight)).send()).await;
    let confirmation = if matches!(sent, Some(Ok(()))) { engine.confirmation() } else { Confirmation::NONE };
    leader.put(value).await;
    confirmation.wait().await;
}

fn create_flight(request: &Request, purpose: Purpose) -> Arc<Flight> {
    let engine = &request.engine;
    upkeep::start(engine);
    let flight =
        Flight::new(request.plan(purpose), request.claim(None, false, request.policy.timeout), Start::default(), None);
    engine.memory.edit(request.target.hash, |shard| shard.flights_mut().add(&flight));
    flight
}

fn start(fetch: Fetch, with: With) {
    let (request, flight) = (Arc::clone(&fetch.request), Arc::clone(&fetch.flight));
    let engine = &request.engine;
    let notice = request.notice(Effect::Remove);
    engine.note_own(&notice);
    flight.begin_attempt(&engine.trust);
    let has_permit = matches!(with, With::Value) || fetch.try_permit();
    if engine.shared.is_none() && has_permit {
        apply(engine, &notice, Some(&flight));
        return flight.report(Progress::MayLoad(None));
    }
    let invalidation = Invalidation::begin(engine, notice, Some(&flight));
    let step = async move {
        match clear_the_way(&fetch, invalidation, has_permit).await {
            Ok(grant) => {
                if let (With::Load(confirmed), Some(remote)) = (with, fetch.request.engine.remote()) {
                    _ = timeout(duration(2 * remote.time_to_answer()), confirmed).await;
                }
                fetch.flight.report(Progress::MayLoad(grant));
            }
            Err(error) => fetch.request.engine.end(&fetch.flight, Outcome::Failed(error.into())),
        }
    };
    engine.spawn_step(&flight, Box::pin(step));
}

async fn clear_the_way(
    fetch: &Fetch,
    mut invalidation: Invalidation,
    has_permit: bool,
) -> Result<Option<Grant>, Error> {
    let Fetch { request, flight, .. } = fetch;
    let engine = &request.engine;
    if !has_permit {
        // The invalidation must not depend on a place in the queue, so it is sent before and after.
        invalidation.send().await?;
        fetch.wait_for_permit().await?;
        flight.begin_attempt(&engine.trust);
        invalidation = Invalidation::begin(engine, request.notice(Effect::Remove), Some(flight));
    }
    let Some((shared, field)) = engine.shared.as_ref().zip(Field::of(request, Place::First)) else {
        invalidation.send().await?;
        return Ok(None);
    };
    // One step invalidates the key and takes its lease, so that no other load comes between.
    shared.ready(&engine.trust).await;
    let grant = fetch.take_over(shared, field).await?;
    invalidation.confirm();
    Ok(grant)
}
