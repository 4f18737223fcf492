//! How a flight gets its value from the store, or else the right to load. It runs on the driver.
//!
//! A flight never queues for a permit while it holds a lease, and never waits for another pod while
//! it holds a permit. So pods cannot deadlock each other.

use std::sync::Arc;

use tracing::Instrument;

use super::lease_wait::{self, Holder, LeaseWait};
use crate::engine::flight::messages::Progress;
use crate::engine::flight::outcome::Outcome;
use crate::engine::flight::plan::{Attempt, Fetched, Grant, Hints, Purpose};
use crate::engine::flight::shared::Flight;
use crate::engine::pod::state::{OnOutage, Shared};
use crate::engine::request::description::Request;
use crate::engine::request::field::Field;
use crate::engine::serve::demand::{AgeLimit, Assurance, Demand};
use crate::engine::tags::citations::{self, Invalid, Valid};
use crate::error::Error;
use crate::key::Token;
use crate::remote::{Lease, LeaseRequest, Marked, Next, Outage, OutageKind, Read, Reply, Stored, TagVersions, Want};
use crate::time::{Tick, Window, duration};

/// How many values in a row a flight turns down for what they cite, before it loads for itself.
const MOST_REJECTED_VALUES: usize = 4;

/// One pass of a flight through the store, on behalf of the caller that started it.
pub(crate) struct Fetch {
    pub request: Arc<Request>,
    pub flight: Arc<Flight>,
    pub hints: Hints,
}

/// Where a fetch leads.
enum Ending {
    Value(Box<Fetched>),
    LoadUnderLease(Grant),
    /// The value will stay in this pod.
    LoadAlone,
    End(Outcome),
}

impl Fetch {
    /// Called by a caller. It spares the hop to the driver when there is nothing to wait for.
    pub fn start(mut self) {
        let (request, flight) = (Arc::clone(&self.request), Arc::clone(&self.flight));
        let engine = &request.engine;
        let known = match &engine.shared {
            Some(shared) if !shared.is_ready(&engine.trust) => None,
            Some(shared) if self.uses_store() => shared.remote.outage().map(|outage| {
                outage.count(&engine.totals);
                self.after_outage(outage)
            }),
            _ => Some(Ending::LoadAlone),
        };
        match known {
            Some(Ending::LoadAlone) if self.try_permit() => flight.report(Progress::MayLoad(None)),
            Some(Ending::End(outcome)) => engine.end(&flight, outcome),
            known => {
                let step = async move {
                    let ending = match known {
                        Some(ending) => ending,
                        None => self.ask_store().await,
                    };
                    self.conclude(ending).await;
                };
                engine.spawn_step(&flight, Box::pin(step.in_current_span()));
            }
        }
    }

    /// For a flight that replaces the key: invalidates it and takes its lease, in one step.
    pub async fn take_over(&self, shared: &Shared, field: Field) -> Result<Option<Grant>, Outage> {
        Ok(match self.read(shared, &field, Some(self.new_lease(shared)), None).await? {
            (Reply { next: Next::Load(versions), .. }, Some(lease)) => Some(self.grant(lease, field, versions)),
            _ => None,
        })
    }

    pub fn try_permit(&self) -> bool {
        self.flight.permit.as_ref().is_none_or(|claim| claim.try_acquire())
    }

    pub async fn wait_for_permit(&self) -> Result<(), Error> {
        let Some(claim) = &self.flight.permit else { return Ok(()) };
        let patience = self.request.options.takes_cache_errors.then(|| duration(self.request.policy.load_limit));
        Box::pin(claim.acquire(patience)).await
    }

    fn uses_store(&self) -> bool {
        self.flight.plan.uses_store && self.request.variant.label.is_some()
    }

    /// Hands the result to the flight's callers.
    async fn conclude(&self, ending: Ending) {
        let (engine, flight) = (&self.request.engine, &self.flight);
        match ending {
            Ending::Value(fetched) => flight.report(Progress::ValueFetched(fetched)),
            Ending::LoadUnderLease(grant) => flight.report(Progress::MayLoad(Some(grant))),
            Ending::End(outcome) => engine.end(flight, outcome),
            Ending::LoadAlone => {
                flight.report(Progress::AttemptDropped);
                match self.wait_for_permit().await {
                    Ok(()) => flight.report(Progress::MayLoad(None)),
                    Err(error) => engine.end(flight, self.rejected(error)),
                }
            }
        }
    }

    async fn ask_store(&mut self) -> Ending {
        let (request, flight) = (Arc::clone(&self.request), Arc::clone(&self.flight));
        let Some(shared) = &request.engine.shared else { return Ending::LoadAlone };
        // A value that stays in the pod waits too, since it is trusted only once the subscription is up.
        shared.ready(&request.engine.trust).await;
        request.engine.agent.learn_switches(&*shared.remote).await;
        if request.is_overtaken_by_switch() {
            return Ending::End(Outcome::Abandoned);
        }
        let Some(field) = Field::of(&request, self.hints.place).filter(|_| self.uses_store()) else {
            return Ending::LoadAlone;
        };
        let _listening = request.policy.sync.then(|| lease_wait::listen(shared, &flight));
        let mut wait = None;
        let result = self.read_until_settled(shared, field, &mut wait).await;
        if let Some(wait) = wait {
            wait.end(match &result {
                Ok(Ending::Value(_)) => "value",
                Ok(Ending::LoadUnderLease(_)) => "lease",
                Ok(Ending::LoadAlone) => "gave_up",
                Ok(Ending::End(_)) => "rejected",
                Err(_) => "outage",
            });
        }
        result.unwrap_or_else(|outage| self.after_outage(outage))
    }

    /// One read gives the value, the lease, or the load to wait for. After a wait it reads again.
    async fn read_until_settled(
        &mut self,
        shared: &Shared,
        field: Field,
        wait: &mut Option<LeaseWait>,
    ) -> Result<Ending, Outage> {
        let mut offered_old = None;
        // A value that cites something which was marked, and when that was.
        let mut marked = None;
        let mut rejected_values = 0;
        loop {
            let attempt = self.flight.begin_attempt(&self.request.engine.trust);
            // The lease is asked for only with a permit in hand, so that it is used at once.
            let lease = self.try_permit().then(|| self.new_lease(shared));
            let (Reply { stored, next }, lease) = self.read(shared, &field, lease, marked).await?;

            // A value with late tags takes a second round trip. Only one that would be served depends on it.
            let is_served = next == Next::Serve;
            let valid = match self.check_citations(shared, stored).await {
                Err(outage) if is_served => return Err(outage),
                checked => checked.unwrap_or(None),
            };

            // The store has answered, so a copy that memory could not confirm is no longer needed.
            if let Some(unconfirmed) = self.hints.unconfirmed.take() {
                self.request.engine.memory.discard(&unconfirmed);
            }
            if let Some(Valid { stored, late, terms, marked_at }) = valid {
                let id = stored.id;
                let unwanted_mark = marked_at.filter(|_| is_served && !self.takes_marked_value(&stored));
                let fetched = Box::new(Fetched { stored, late, terms, place: self.hints.place, attempt });
                if let Some(at) = unwanted_mark {
                    marked = Some((id, at));
                } else if is_served {
                    return Ok(Ending::Value(fetched));
                } else if offered_old.replace(id) != Some(id) {
                    // Each read during a wait brings the old value again, and it is decoded only once.
                    self.flight.report(Progress::OldValueFetched(fetched));
                }
            }

            match (next, lease) {
                (Next::Load(versions), Some(lease)) => {
                    return Ok(Ending::LoadUnderLease(self.grant(lease, field, versions)));
                }
                (Next::Refused(reason), _) => return Err(OutageKind::Refused.because(reason)),
                (Next::BackOff(pause), _) => return Ok(Ending::End(Outcome::BackedOff(pause))),
                (Next::Serve, _) => {
                    rejected_values += 1;
                    if rejected_values == MOST_REJECTED_VALUES {
                        return Ok(Ending::LoadAlone);
                    }
                    // The load that this flight waited for gave it nothing, and the next may not either.
                    if wait.is_some() {
                        self.flight.stop_waiting_for_pod();
                    }
                }
                (Next::Unleased | Next::Load(_), _) => {
                    self.flight.report(Progress::AttemptDropped);
                    if let Err(error) = self.wait_for_permit().await {
                        return Ok(Ending::End(self.rejected(error)));
                    }
                }
                (Next::Wait { holder, remaining, failed_load, wait_chain }, _) => {
                    let holder = Holder { token: holder, remaining, failed_load, wait_chain };
                    if let Some(ending) = Box::pin(self.wait_for_holder(holder, attempt, wait)).await {
                        return Ok(ending);
                    }
                }
            }
        }
    }

    /// `None` if there is no value, or it is invalid. Later reads then ignore it.
    async fn check_citations(&mut self, shared: &Shared, stored: Option<Stored>) -> Result<Option<Valid>, Outage> {
        let Some(stored) = stored else { return Ok(None) };
        let checked = citations::check(&self.request, shared, stored).await?;
        Ok(checked.map_err(|Invalid(value)| self.hints.ignored = Some(value)).ok())
    }

    fn takes_marked_value(&self, stored: &Stored) -> bool {
        matches!(self.flight.plan.purpose, Purpose::Read(limit) if limit.allows(stored.remaining.at(0), true))
    }

    fn new_lease(&self, shared: &Shared) -> Lease {
        Lease::new(&shared.remote, &self.request.engine.tasks, &self.request.id, self.request.policy.lease)
    }

    /// Returns the lease too, if the store granted it.
    async fn read(
        &self,
        shared: &Shared,
        field: &Field,
        lease: Option<Lease>,
        marked: Option<(Token, Tick)>,
    ) -> Result<(Reply, Option<Lease>), Outage> {
        let request = &self.request;
        let (want, takes_marked) = match self.flight.plan.purpose {
            Purpose::Read(limit) => (Want::Value(limit.oldest), limit.takes_marked),
            Purpose::Refresh => (Want::Refresh, true),
            Purpose::Replace | Purpose::Unshared => (Want::Replace, false),
        };
        let ask_for = |lease: &Lease| LeaseRequest {
            token: lease.token(),
            lease: request.policy.lease,
            load_limit: request.policy.load_limit,
            // A layer's windows come from its responses, so only a refresh shows that it has one.
            has_stale_window: request.policy.stale > 0 || (want == Want::Refresh && request.options.lifetime.is_some()),
        };
        let read = Read {
            takes_marked,
            request: lease.as_ref().map(ask_for),
            waits: request.policy.sync && matches!(want, Want::Value(_)),
            ignored: self.hints.ignored,
            marked: marked.map(|(value, at)| Marked { value, ago: Tick::now() - at }),
            ..field.look(request, want)
        };
        match (shared.outbox.read(&read).await, lease) {
            (Ok(reply), Some(lease)) if !matches!(reply.next, Next::Load(_)) => {
                lease.disown();
                Ok((reply, None))
            }
            (Ok(reply), lease) => {
                // Renewals start here, since the check of an old value can take long before the load begins.
                lease.iter().for_each(Lease::keep);
                Ok((reply, lease))
            }
            (Err(outage), Some(lease)) => {
                lease.abandon(&outage);
                Err(outage)
            }
            (Err(outage), None) => Err(outage),
        }
    }

    fn grant(&self, lease: Lease, field: Field, tag_versions: TagVersions) -> Grant {
        self.request.counters().leases_acquired.increment();
        Grant { lease, field: field.name, tag_versions }
    }

    /// Another load has the lease. `None` is to read again, now that it may have ended.
    async fn wait_for_holder(&self, holder: Holder, attempt: Attempt, wait: &mut Option<LeaseWait>) -> Option<Ending> {
        let Self { request, flight, .. } = self;
        if wait.is_none() {
            request.counters().leases_contended.increment();
        }
        if flight.plan.purpose == Purpose::Refresh {
            return Some(Ending::End(Outcome::LeftToAnotherPod));
        }
        if !request.policy.sync || !flight.may_wait_for_pod() {
            return Some(Ending::LoadAlone);
        }
        let wait = wait.get_or_insert_with(|| LeaseWait::begin(flight, &holder, attempt));
        if !wait.is_worth_going_on(flight, &holder) {
            return Some(Ending::LoadAlone);
        }
        wait.sleep(&request.engine, flight, holder).await;
        None
    }

    fn after_outage(&mut self, outage: Outage) -> Ending {
        let Self { request, flight, hints } = self;
        let engine = &request.engine;
        // A store that says no is there, and so is its subscription. That excuses no unconfirmed copy.
        if outage.kind != OutageKind::Refused {
            flight.report(Progress::MetOutage);
            if let Some(entry) = hints.unconfirmed.take().filter(|_| flight.plan.assurance == Assurance::Ordinary) {
                let limit = if let Purpose::Read(limit) = flight.plan.purpose { Some(limit) } else { None };
                let (age, now) = (limit.unwrap_or(AgeLimit::up_to(Window::Fresh)), Tick::now());
                let demand = Demand { age, assurance: Assurance::InOutage, is_inside_load: false, asked_at: now };
                let verdict = engine.judge().verdict(&entry, demand, now);
                if verdict.obstacle.is_none() && limit.is_some() {
                    return Ending::End(Outcome::Unconfirmed(entry));
                } else if verdict.is_sound() {
                    flight.report(Progress::OldValueFound(entry));
                }
            }
        }
        request.note_unstored("not-shared");
        if engine.on_outage == OnOutage::Reject && request.options.takes_cache_errors {
            return Ending::End(self.rejected(outage.into()));
        }
        Ending::LoadAlone
    }

    fn rejected(&self, error: Error) -> Outcome {
        if self.flight.plan.purpose != Purpose::Refresh {
            self.request.counters().rejected.increment();
        }
        Outcome::Failed(error.into())
    }
}
