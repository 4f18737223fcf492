//! Reading a key without loading it.

use std::sync::Arc;

use super::assurance::Assurance;
use super::context;
use super::request::Request;
use crate::error::Error;
use crate::local::Entry;
use crate::remote::{Next, Outage, Read, Stored, Want};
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
    if !request.is_cacheable() {
        return Ok(Peeked::Absent);
    }
    let engine = &request.engine;
    let assurance = Assurance::after_catching_up(engine, context::load().as_ref()).await;
    let now = Tick::now();
    if let Some(entry) = request.in_memory()
        && entry.window(now) <= Window::Stale
        && assurance.accepts(engine, entry.verified(), now)
    {
        return Ok(Peeked::InMemory(entry));
    }
    if engine.shared.is_none() {
        return Ok(Peeked::Absent);
    }
    let read = engine.tasks.run(read_store(Arc::clone(request)));
    let Some(stored) = read.await.unwrap_or_else(|| Err(Outage::runtime_ended()))? else { return Ok(Peeked::Absent) };
    Ok(request.decode(&stored).map_or(Peeked::Absent, |value| Peeked::InStore(value, stored.remaining)))
}

async fn read_store(request: Arc<Request>) -> Result<Option<Stored>, Outage> {
    let Some((shared, field)) = request.engine.shared.as_ref().zip(request.field()) else { return Ok(None) };
    let key = &request.id;
    let tags = request.tags.digests();
    shared.remote.ready().await;
    shared.outbox.send_covering(key, tags).await?;
    let want = Want::Value(Window::Stale);
    let read = Read { key, field: &field, tags, want, request: None, waits: false, ignored: None };
    let reply = shared.remote.read(&read).await?;
    Ok(reply.stored.filter(|_| reply.next == Next::Serve))
}
