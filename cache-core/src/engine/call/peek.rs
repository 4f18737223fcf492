//! Reading a key without loading it.

use std::sync::Arc;

use super::nesting;
use crate::engine::flight::plan::Place;
use crate::engine::request::description::Request;
use crate::engine::request::field::Field;
use crate::engine::request::lifetime;
use crate::engine::serve::demand::AgeLimit;
use crate::engine::serve::verdict::Obstacle;
use crate::engine::tags::citations::{self, Valid};
use crate::engine::tags::{context, inherit};
use crate::error::Error;
use crate::local::Entry;
use crate::remote::{Next, Outage, Read, Want};
use crate::time::{Lifetime, Tick, Window};
use crate::value::AnyValue;

pub(crate) enum Peeked {
    InMemory(Arc<Entry>),
    /// With what remains of its lifetime.
    InStore(AnyValue, Lifetime),
    Absent,
}

/// Finds the fresh or stale value.
pub(crate) async fn peek(request: &Arc<Request>) -> Result<Peeked, Error> {
    let engine = &request.engine;
    let outer = context::load();
    let outer = outer.as_ref();
    inherit::note_call(outer, request);
    if !request.is_cacheable() || request.policy.shadow {
        return Ok(Peeked::Absent);
    }
    nesting::catch_up(engine, outer).await;
    let now = Tick::now();
    let demand = nesting::demand(engine, outer, Window::Stale, now);
    let limit = demand.age;
    if let Some(entry) = request.in_memory() {
        entry.note_read(now);
        match engine.judge().verdict(&entry, demand, now).obstacle {
            None => {
                inherit::note_entry(outer, request, &entry);
                return Ok(Peeked::InMemory(entry));
            }
            Some(Obstacle::Doubted) => return Ok(Peeked::Absent),
            Some(_) => {}
        }
    }
    if engine.shared.is_none() {
        return Ok(Peeked::Absent);
    }
    let valid = of_this_build(
        request,
        |valid: &Option<Valid>| valid.as_ref(),
        |place| read_store(Arc::clone(request), place, limit),
    )
    .await?;
    let valid = valid.filter(|_| !request.is_overtaken_by_switch());
    let Some(Valid { stored, late, terms, .. }) = valid else { return Ok(Peeked::Absent) };
    if now >= engine.trust.lag().doubted_from() && (late.has_tags() || !request.tags.digests().is_empty()) {
        return Ok(Peeked::Absent);
    }
    inherit::note_result(outer, request, Some(&late));
    let Some((value, _)) = request.decode(&stored) else { return Ok(Peeked::Absent) };
    let remaining = lifetime::of_stored(request, &*value, stored.remaining, terms);
    Ok(if limit.allows(remaining.at(0), stored.is_marked) { Peeked::InStore(value, remaining) } else { Peeked::Absent })
}

/// Runs `read` on the driver, for each place until it finds no value of another build.
pub(crate) async fn of_this_build<
    T: Default + Send + 'static,
    F: Future<Output = Result<T, Outage>> + Send + 'static,
>(
    request: &Request,
    value_in: impl Fn(&T) -> Option<&Valid>,
    read: impl Fn(Place) -> F,
) -> Result<T, Outage> {
    for place in [Place::First, Place::Aside] {
        let found = request.engine.tasks.run(read(place)).await.unwrap_or_else(|| Err(Outage::runtime_ended()))?;
        if value_in(&found).is_none_or(|valid| request.has_code_of(&valid.late)) {
            return Ok(found);
        }
    }
    Ok(T::default())
}

async fn read_store(request: Arc<Request>, place: Place, limit: AgeLimit) -> Result<Option<Valid>, Outage> {
    let Some((shared, field)) = request.engine.shared.as_ref().zip(Field::of(&request, place)) else { return Ok(None) };
    let look = field.look(&request, Want::Value(limit.oldest));
    let read = Read { takes_marked: limit.takes_marked, ..look };
    shared.remote.ready().await;
    request.engine.agent.learn_switches(&*shared.remote).await;
    let reply = shared.outbox.read(&read).await?;
    let Some(stored) = reply.stored.filter(|_| reply.next == Next::Serve) else { return Ok(None) };
    let valid = citations::check(&request, shared, stored).await?.ok();
    Ok(valid.filter(|valid| limit.allows(valid.stored.remaining.at(0), valid.stored.is_marked)))
}
