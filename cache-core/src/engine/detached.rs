//! Flights that can outlive their caller, on a task of their own.

use std::any::Any;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::convoy::pooled;
use super::flight::{Flight, Landing};
use super::flights::{Boarding, Ticket};
use super::load::Ending;
use super::turn::{NoLoad, Role, Turn};
use super::{Job, Source, Value};
use crate::clock::{Millis, Tick};
use crate::l1::Entry;
use crate::scope;
use crate::window::Window;

/// After a call has seen to an entry's refresh, others leave it alone for this long.
const REFRESH_PAUSE: Millis = 100;

pub(super) struct Errand<V, E> {
    pub job: Arc<Job<V, E>>,
    pub ticket: Ticket,
    pub purpose: Purpose,
}

pub(super) enum Purpose {
    /// The reply is an [`Ending`], boxed so that the caller's future does not name the error type.
    Caller {
        reply: oneshot::Sender<Box<dyn Any + Send>>,
        suspect: Option<Arc<Entry>>,
    },
    Refresh {
        _slot: Arc<OwnedSemaphorePermit>,
    },
}

impl<V: Value, E: Send + 'static> Errand<V, E> {
    pub fn start(self, origin: impl Future<Output = Result<V, E>> + Send + 'static) -> Escort {
        // Erased, so that what follows is compiled once per value type, not once per function.
        self.start_boxed(scope::carry(origin))
    }

    fn start_boxed(self, origin: Origin<V, E>) -> Escort {
        let Self { job, ticket, purpose } = self;
        match purpose {
            Purpose::Caller { reply, suspect } => {
                // A time limit must hold against a load that blocks, and a layer's caller may stream meanwhile.
                let starts_apart =
                    job.policy.timeout.or(job.policy.soft_timeout).is_some() || job.hooks.lifetime.is_some();
                let lead = Box::pin(job.lead_detached(ticket, suspect, reply, origin).in_current_span());
                if !starts_apart {
                    return Escort(Some(lead));
                }
                tokio::spawn(lead);
            }
            Purpose::Refresh { _slot } => {
                let span = tracing::info_span!(parent: None, "cache.refresh", name = &*job.place.name, digest = %job.place.digest, outcome = Empty);
                span.follows_from(Span::current());
                let engine = Arc::clone(&job.engine);
                engine.tasks.spawn_until_stopped(async move {
                    let _slot = _slot;
                    span.record("outcome", job.refresh_in_background(ticket, origin).instrument(span.clone()).await);
                });
            }
        }
        Escort(None)
    }
}

/// Runs a flight on its caller's task, which spares two wake-ups, and spawns it if the caller leaves.
pub(super) struct Escort(Option<BoxFuture<'static, ()>>);

impl Future for Escort {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        // Taken out, so that one which panics is not spawned.
        let Some(mut lead) = self.0.take() else { return Poll::Ready(()) };
        let poll = lead.as_mut().poll(context);
        self.0 = poll.is_pending().then_some(lead);
        poll
    }
}

impl Drop for Escort {
    fn drop(&mut self) {
        if let Some(lead) = self.0.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(lead);
        }
    }
}

type Origin<V, E> = Pin<Box<dyn Future<Output = Result<V, E>> + Send>>;

impl<V: Value, E: 'static> Job<V, E> {
    /// `None` if a refresh is under way, backing off, or over a cap.
    pub(super) fn plan_refresh(self: &Arc<Self>, entry: &Arc<Entry>) -> Option<Errand<V, E>> {
        let (engine, now) = (&self.engine, Tick::now());
        if now < entry.state.retry_at.get() {
            return None;
        }
        entry.state.retry_at.set(now + REFRESH_PAUSE);
        let pool = self.member.as_ref().map(|member| &member.convoy.background_slot);
        let slot = pooled(pool, || Arc::clone(&engine.background).try_acquire_owned().ok())?;
        let is_unchanged = || engine.l1.get::<V>(&self.key).is_none_or(|held| Arc::ptr_eq(&held, entry));
        let is_loading = |flight: &Flight| flight.shared || !self.policy.sync;
        let Boarding::Lead(ticket) = self.board(None, is_loading, is_unchanged) else { return None };
        _ = ticket.flight.old.set(Arc::clone(entry));
        let purpose = Purpose::Refresh { _slot: slot };
        engine.try_seat(&ticket.flight).then(|| Errand { job: Arc::clone(self), ticket, purpose })
    }
}

impl<V: Value, E: Send + 'static> Job<V, E> {
    async fn lead_detached(
        self: Arc<Self>,
        ticket: Ticket,
        suspect: Option<Arc<Entry>>,
        mut reply: oneshot::Sender<Box<dyn Any + Send>>,
        origin: Origin<V, E>,
    ) {
        let flight = Arc::clone(&ticket.flight);
        let lead = async {
            let result = match self.take_turn(&flight, Role::Caller(self.oldest_to_serve(true)), suspect).await {
                Turn::Load(grant) => return self.load(ticket, grant, pin!(origin)).await,
                Turn::Over(result) => result,
            };
            let due = match &result {
                NoLoad::Found(entry) if matches!(entry.window(Tick::now()), Window::Due | Window::Stale) => {
                    Some(entry.clone())
                }
                _ => None,
            };
            let answer = self.conclude(&ticket, result);
            if let Some(errand) = due.and_then(|entry| self.plan_refresh(&entry)) {
                errand.start_boxed(origin);
            }
            Ok(answer)
        };
        let unwanted = async {
            self.engine.tasks.stop.run_until_cancelled(expiry(&flight)).await;
            reply.closed().await;
        };
        let ending: Ending<V, E> = tokio::select! {
            biased;
            ending = lead => ending,
            () = unwanted => return,
        };
        _ = reply.send(Box::new(ending));
    }

    /// Returns the outcome, for the span.
    async fn refresh_in_background(&self, ticket: Ticket, origin: Origin<V, E>) -> &'static str {
        let flight = Arc::clone(&ticket.flight);
        match self.take_turn(&flight, Role::Background, None).await {
            Turn::Load(grant) => {
                let origin = pin!(origin);
                tokio::select! {
                    biased;
                    ending = self.load(ticket, grant, origin) => match ending {
                        Ok(Ok(served)) if served.source == Source::Stored => "stored",
                        Ok(Ok(_)) => "unstored",
                        _ => "failed",
                    },
                    () = expiry(&flight) => "failed",
                }
            }
            Turn::Over(NoLoad::Found(entry)) => {
                ticket.land(Landing::Value(Arc::clone(&entry)), Some(entry));
                "value"
            }
            Turn::Over(NoLoad::Refused(_)) => {
                flight.old.get().into_iter().for_each(|old| old.back_off());
                "rejected"
            }
            Turn::Over(NoLoad::Later(pause)) => {
                let retry_at = Tick::now() + pause.max(REFRESH_PAUSE);
                flight.old.get().into_iter().for_each(|old| old.state.retry_at.set(retry_at));
                "deferred"
            }
        }
    }
}

async fn expiry(flight: &Flight) {
    if !matches!(flight.landing.wait().await, Landing::Expired) {
        std::future::pending().await
    }
}
