//! Flights whose value comes from their creator alone: `set`, `refresh` and unshared loads.

use std::sync::Arc;

use super::assurance::Assurance;
use super::call::Call;
use super::fetch::{self, Fetch};
use super::field::{Field, Place};
use super::flight::{Flight, Grant, Plan, Purpose};
use super::outcome::Outcome;
use super::pod::Invalidation;
use super::request::Request;
use super::store::Leader;
use super::{context, inherit};
use crate::error::Error;
use crate::remote::Effect;
use crate::value::AnyValue;

/// What the key's value is replaced with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum With {
    Value,
    /// The result of a load, which needs a permit.
    Load,
}

pub(crate) async fn set(request: &Arc<Request>, value: AnyValue) -> Result<(), Error> {
    if let Some((_call, leader)) = begin(request, With::Value).await? {
        leader.put(value).await;
    }
    Ok(())
}

/// Invalidates the key on every pod, and returns the right to store its next value. `None` if that
/// value cannot be stored.
pub(super) async fn begin(request: &Arc<Request>, with: With) -> Result<Option<(Call, Leader)>, Error> {
    if with == With::Load {
        inherit::note_call(context::load().as_ref(), request);
    }
    if request.bypass_reason().is_none() {
        let mut call = Call::new(Arc::clone(request), None, false).without_deadline();
        let flight = create_flight(request, request.policy.sync);
        let waiter = call.waiter_for(Arc::clone(&flight), true);
        // A flight that was only just created waits for no load, so it closes no cycle.
        call.begin_wait(waiter);
        start(&flight, with);
        if let Some(leader) = call.wait_to_lead().await {
            return Ok(Some((call, leader)));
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
    inherit::note_call(context::load().as_ref(), request);
    if request.bypass_reason().is_some() {
        return None;
    }
    if let Some(remote) = engine.remote().filter(|remote| !remote.is_ready()).cloned() {
        engine.tasks.run(async move { remote.ready().await }).await;
    }
    let flight = create_flight(request, false);
    flight.offer_load(None);
    Call::new(Arc::clone(request), None, false).waiter_for(flight, true).wait().await
}

/// Ends an unshared load by removing the key's value from every pod, and putting this one in this pod's memory.
pub(crate) async fn supersede(leader: Leader, value: AnyValue) {
    let flight = leader.flight();
    let engine = &flight.request.engine;
    let notice = flight.request.notice(Effect::Remove);
    engine.note_own(&notice);
    // If the store does not confirm it, it is owed like any other invalidation.
    engine.tasks.run(Invalidation::begin(engine, notice, Some(flight)).send()).await;
    leader.put(value).await;
}

fn create_flight(request: &Arc<Request>, is_shared: bool) -> Arc<Flight> {
    let plan =
        Plan { purpose: Purpose::Replace, is_shared, assurance: Assurance::Ordinary, uses_store: true, batch: None };
    request.engine.flights.create(Flight::new(request, plan))
}

fn start(flight: &Arc<Flight>, with: With) {
    let engine = &flight.request.engine;
    let notice = flight.request.notice(Effect::Remove);
    engine.note_own(&notice);
    flight.begin_attempt();
    let has_permit = with == With::Value || fetch::try_permit(flight);
    if engine.shared.is_none() && has_permit {
        engine.apply(&notice, Some(flight));
        return flight.offer_load(None);
    }
    let invalidation = Invalidation::begin(engine, notice, Some(flight));
    let own = Arc::clone(flight);
    flight.spawn(Box::pin(async move {
        match clear_the_way(&own, invalidation, has_permit).await {
            Ok(Some(grant)) => fetch::conclude(&own, Fetch::LoadUnderLease(grant)).await,
            Ok(None) => own.offer_load(None),
            Err(error) => _ = own.end(Outcome::Failed(error.into()), None),
        }
    }));
}

async fn clear_the_way(
    flight: &Arc<Flight>,
    invalidation: Invalidation,
    has_permit: bool,
) -> Result<Option<Grant>, Error> {
    let request = &flight.request;
    let engine = &request.engine;
    let mut invalidation = invalidation;
    if !has_permit {
        // The invalidation must not depend on a place in the queue, so it is sent before and after.
        invalidation.send().await?;
        fetch::wait_for_permit(flight).await?;
        flight.begin_attempt();
        invalidation = Invalidation::begin(engine, request.notice(Effect::Remove), Some(flight));
    }
    let Some((shared, field)) = engine.shared.as_ref().zip(Field::of(request, Place::First)) else {
        invalidation.send().await?;
        return Ok(None);
    };
    // One step invalidates the key and takes its lease, so that no other load comes between.
    shared.remote.ready().await;
    let grant = fetch::take_over(flight, shared, field).await?;
    invalidation.confirm();
    Ok(grant)
}
