//! What can be done to one key besides reading it through the origin.

use std::panic::resume_unwind;
use std::pin::pin;

use super::flight::Flight;
use super::flights::Ticket;
use super::turn::Grant;
use super::{Answer, Job, Served, Source, Value};
use crate::Error;
use crate::clock::Tick;
use crate::failure::Fault;
use crate::l2::{Next, Read, Want};
use crate::notice::{Effect, Notice};
use crate::telemetry;
use crate::window::Window;

impl<V: Value, E: 'static> Job<V, E> {
    pub async fn invalidate(&self) -> Result<(), Error> {
        self.engine.invalidate(self.notice(Effect::Remove)).await
    }

    pub async fn mark_stale(&self) -> Result<(), Error> {
        self.engine.invalidate(self.notice(Effect::MarkStale)).await
    }

    pub async fn peek(&self) -> Result<Option<V>, Error> {
        Ok(self.peek_served().await?.map(|served| served.value))
    }

    pub async fn peek_served(&self) -> Result<Option<Served<V>>, Error> {
        let (engine, tags) = (&self.engine, self.tags.digests());
        if self.bypass.is_some() {
            return Ok(None);
        }
        let scrutiny = engine.catch_up_for(Flight::current().as_ref()).await;
        let now = Tick::now();
        let held = engine.l1.get::<V>(&self.key);
        if let Some(entry) =
            held.filter(|entry| entry.window(now) <= Window::Stale && engine.believes(entry.vouch, now, scrutiny))
        {
            return Ok(Some(Served::from(&entry, now, Source::Memory)));
        }
        let Some((l2, field)) = engine.l2.as_ref().zip(self.field()) else { return Ok(None) };
        l2.ready().await;
        engine.send_pending_for(&**l2, &self.place, tags).await?;
        let want = Want::Value(Window::Stale);
        let reply = l2
            .read(&Read { place: &self.place, field: &field, tags, want, bid: None, waits: false, ignored: None })
            .await?;
        Ok(reply.stored.filter(|_| reply.next == Next::Serve).and_then(|stored| {
            let (age, fresh_for) = (-stored.remaining.born, stored.remaining.fresh);
            Some(Served { value: self.decode(&stored)?, age, fresh_for, source: Source::Redis })
        }))
    }

    pub async fn set(&self, value: V) -> Result<(), Error> {
        if self.is_uncacheable() {
            return self.invalidate().await;
        }
        let ticket = self.lead(None, self.policy.sync);
        let grant = self.clear_the_way(&ticket).await?;
        let packed = self.pack(&value, grant.is_some());
        self.store(ticket, grant, value, packed, self.engine.trust.vouch()).await;
        Ok(())
    }

    pub async fn refresh(&self, origin: impl Future<Output = Result<V, E>>) -> Answer<V, E> {
        if self.is_uncacheable() {
            self.invalidate().await.map_err(Fault::Cache)?;
            let value = origin.await.map_err(Fault::Origin)?;
            return Ok(Served { value, age: 0, fresh_for: 0, source: Source::Unstored });
        }
        let (engine, outer) = (&self.engine, Flight::current());
        let ticket = self.lead(outer.as_ref(), self.policy.sync);
        engine.lend(outer.as_ref(), &ticket.flight);
        if !engine.try_seat(&ticket.flight) {
            // The invalidation must not depend on a place in the queue.
            engine
                .invalidate_sparing(&self.notice(Effect::Remove), Some(&ticket.flight))
                .await
                .map_err(Fault::Cache)?;
            engine.seat(&ticket.flight, true).await.map_err(Fault::Cache)?;
        }
        let grant = self.clear_the_way(&ticket).await.map_err(Fault::Cache)?;
        self.load(ticket, grant, pin!(origin)).await.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Invalidates the key and takes its lease in one step, so that no other load comes between.
    async fn clear_the_way(&self, ticket: &Ticket) -> Result<Option<Grant>, Error> {
        let (engine, notice, tags) = (&self.engine, self.notice(Effect::Remove), self.tags.digests());
        engine.start_janitor();
        telemetry::count_invalidation(&notice);
        let Some((l2, field)) = engine.l2.as_ref().zip(self.field()) else {
            return engine.invalidate_sparing(&notice, Some(&ticket.flight)).await.map(|()| None);
        };
        let underway = engine.begin_invalidation(&notice, Some(&ticket.flight));
        l2.ready().await;
        engine.send_pending_for(&**l2, &self.place, tags).await?;
        let lease = self.new_lease(l2);
        let bid = Some(self.bid(&lease));
        let read =
            Read { place: &self.place, field: &field, tags, want: Want::Replace, bid, waits: false, ignored: None };
        let next = match l2.read(&read).await {
            Ok(reply) => reply.next,
            Err(outage) => {
                lease.abandon(&outage);
                return Err(outage.into());
            }
        };
        underway.confirm();
        Ok(if let Next::Load(snapshot) = next { Some(self.grant(lease, field, snapshot)) } else { None })
    }

    fn notice(&self, effect: Effect) -> Notice {
        Notice::Key(self.place.clone(), effect)
    }
}
