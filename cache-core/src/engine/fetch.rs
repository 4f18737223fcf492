//! How a flight gets its value from the store, or else the right to load. It runs on the driver.
//!
//! A flight never queues for a permit while it holds a lease, and never waits for another pod while
//! it holds a permit. So pods cannot deadlock each other.

use std::sync::Arc;

use tracing::Instrument;

use super::assurance::Assurance;
use super::citations::{self, Checked, Valid};
use super::doubt;
use super::field::Field;
use super::flight::{Attempt, Fetched, Flight, Grant, Purpose};
use super::lease_wait::{Holder, LeaseWait};
use super::outcome::Outcome;
use super::pod::{OnOutage, Shared};
use crate::error::Error;
use crate::key::Token;
use crate::remote::{Lease, LeaseRequest, Marked, Next, Outage, OutageKind, Read, Reply, Stored, TagVersions, Want};
use crate::time::Tick;

/// How many values in a row a flight turns down for what they cite, before it loads for itself.
const MOST_REJECTED_VALUES: usize = 4;

/// Where a fetch leads.
pub(super) enum Fetch {
    Value(Fetched),
    LoadUnderLease(Grant),
    /// The value will stay in this pod.
    LoadAlone,
    End(Outcome),
}

/// Called by a caller. It spares the hop to the driver when there is nothing to wait for.
pub(super) fn start(flight: &Arc<Flight>) {
    let known = match flight.request.engine.remote() {
        Some(remote) if !remote.is_ready() => None,
        Some(remote) if uses_store(flight) => remote.outage().map(|outage| {
            outage.count();
            after_outage(flight, outage)
        }),
        _ => Some(Fetch::LoadAlone),
    };
    match known {
        Some(Fetch::LoadAlone) if try_permit(flight) => flight.offer_load(None),
        Some(Fetch::End(outcome)) => _ = flight.end(outcome, None),
        known => {
            let own = Arc::clone(flight);
            let step = async move {
                let fetch = match known {
                    Some(fetch) => fetch,
                    None => ask_store(&own).await,
                };
                conclude(&own, fetch).await;
            };
            flight.spawn(Box::pin(step.in_current_span()));
        }
    }
}

fn uses_store(flight: &Flight) -> bool {
    flight.plan.uses_store && flight.request.variant.label.is_some()
}

/// Hands the result to the flight's callers.
pub(super) async fn conclude(flight: &Flight, fetch: Fetch) {
    match fetch {
        Fetch::Value(fetched) => flight.offer_value(fetched),
        Fetch::LoadUnderLease(grant) => flight.offer_load(Some(grant)),
        Fetch::End(outcome) => _ = flight.end(outcome, None),
        Fetch::LoadAlone => {
            flight.drop_attempt();
            match wait_for_permit(flight).await {
                Ok(()) => flight.offer_load(None),
                Err(error) => _ = flight.end(rejected(flight, error), None),
            }
        }
    }
}

async fn ask_store(flight: &Flight) -> Fetch {
    let request = &flight.request;
    let Some(shared) = &request.engine.shared else { return Fetch::LoadAlone };
    // Also for a value that stays in the pod, which is trusted only once the subscription is up.
    shared.remote.ready().await;
    request.engine.agent.learn_switches(&request.engine, &*shared.remote).await;
    if request.is_overtaken_by_switch() {
        return Fetch::End(Outcome::Abandoned);
    }
    let Some(field) = Field::of(request, flight.place()).filter(|_| uses_store(flight)) else {
        return Fetch::LoadAlone;
    };
    let mut wait = None;
    let result = read_until_settled(flight, shared, field, &mut wait).await;
    if let Some(wait) = wait {
        wait.end(&result);
    }
    result.unwrap_or_else(|outage| after_outage(flight, outage))
}

/// One read gives the value, the lease, or the load to wait for. After a wait it reads again.
async fn read_until_settled(
    flight: &Flight,
    shared: &Shared,
    field: Field,
    wait: &mut Option<LeaseWait>,
) -> Result<Fetch, Outage> {
    let request = &flight.request;
    let mut offered_old = None;
    // A value that cites something which was marked, and when that was.
    let mut marked = None;
    let mut rejected_values = 0;
    loop {
        let attempt = flight.begin_attempt();
        // The lease is asked for only with a permit in hand, so that it is used at once.
        let lease = try_permit(flight).then(|| request.new_lease(&shared.remote));
        let (Reply { stored, next }, lease) = read(flight, shared, &field, lease, marked).await?;

        // A value with late tags takes a second round trip. Only one that would be served depends on it.
        let is_served = next == Next::Serve;
        let valid = match check_citations(flight, shared, stored).await {
            Err(outage) if is_served => return Err(outage),
            checked => checked.unwrap_or(None),
        };

        // The store has answered, so a copy that memory could not verify is no longer needed.
        if let Some(unverified) = flight.take_unverified() {
            request.engine.memory.discard(&unverified);
        }
        match valid {
            Some(Valid { stored, marked_at: Some(at), .. }) if is_served && !takes_marked_value(flight, &stored) => {
                marked = Some((stored.id, at));
            }
            Some(Valid { stored, late, terms, .. }) if is_served => {
                return Ok(Fetch::Value(Fetched { stored, late, terms, attempt }));
            }
            Some(Valid { stored, late, terms, .. }) => {
                offer_old_once(flight, Fetched { stored, late, terms, attempt }, &mut offered_old);
            }
            None => {}
        }

        match (next, lease) {
            (Next::Load(versions), Some(lease)) => {
                return Ok(Fetch::LoadUnderLease(grant(flight, lease, field, versions)));
            }
            (Next::Refused(reason), _) => return Err(OutageKind::Refused.because(reason)),
            (Next::BackOff(pause), _) => return Ok(Fetch::End(Outcome::BackedOff(pause))),
            (Next::Serve, _) => {
                rejected_values += 1;
                if rejected_values == MOST_REJECTED_VALUES {
                    return Ok(Fetch::LoadAlone);
                }
                // The load that this flight waited for gave it nothing, and the next may not either.
                if wait.is_some() {
                    flight.stop_waiting_for_pod();
                }
            }
            (Next::Unleased | Next::Load(_), _) => {
                flight.drop_attempt();
                if let Err(error) = wait_for_permit(flight).await {
                    return Ok(Fetch::End(rejected(flight, error)));
                }
            }
            (Next::Wait { holder, remaining, failed_load, wait_chain }, _) => {
                let holder = Holder { token: holder, remaining, failed_load, wait_chain };
                if let Some(fetch) = wait_for_holder(flight, holder, attempt, wait).await {
                    return Ok(fetch);
                }
            }
        }
    }
}

/// `None` if there is no value, or it is invalid. Later reads then ignore it.
async fn check_citations(flight: &Flight, shared: &Shared, stored: Option<Stored>) -> Result<Option<Valid>, Outage> {
    let Some(stored) = stored else { return Ok(None) };
    Ok(match citations::check(&flight.request, shared, stored).await? {
        Checked::Valid(valid) => Some(valid),
        Checked::Invalid(value) => {
            flight.ignore(value);
            None
        }
    })
}

fn takes_marked_value(flight: &Flight, stored: &Stored) -> bool {
    matches!(flight.plan.purpose, Purpose::Read(limit) if limit.allows(stored.remaining.at(0), true))
}

/// Returns the lease too, if the store granted it.
async fn read(
    flight: &Flight,
    shared: &Shared,
    field: &Field,
    lease: Option<Lease>,
    marked: Option<(Token, Tick)>,
) -> Result<(Reply, Option<Lease>), Outage> {
    let request = &flight.request;
    let (want, takes_marked) = match flight.plan.purpose {
        Purpose::Read(limit) => (Want::Value(limit.oldest), limit.takes_marked),
        Purpose::Refresh => (Want::Refresh, true),
        Purpose::Replace => (Want::Replace, false),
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
        ignored: flight.ignored(),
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

/// For a flight that replaces the key: invalidates it and takes its lease, in one step.
pub(super) async fn take_over(flight: &Flight, shared: &Shared, field: Field) -> Result<Option<Grant>, Outage> {
    let lease = flight.request.new_lease(&shared.remote);
    Ok(match read(flight, shared, &field, Some(lease), None).await? {
        (Reply { next: Next::Load(versions), .. }, Some(lease)) => Some(grant(flight, lease, field, versions)),
        _ => None,
    })
}

/// Each read during a wait brings the old value again, and it is decoded only once.
fn offer_old_once(flight: &Flight, old: Fetched, offered: &mut Option<Token>) {
    if offered.replace(old.stored.id) != Some(old.stored.id) {
        flight.offer_old(old);
    }
}

fn grant(flight: &Flight, lease: Lease, field: Field, tag_versions: TagVersions) -> Grant {
    flight.request.counters().leases_acquired.increment();
    Grant { lease, field: field.name, tag_versions }
}

/// Another load has the lease. `None` is to read again, now that it may have ended.
async fn wait_for_holder(
    flight: &Flight,
    holder: Holder,
    attempt: Attempt,
    wait: &mut Option<LeaseWait>,
) -> Option<Fetch> {
    if wait.is_none() {
        flight.request.counters().leases_contended.increment();
    }
    if flight.plan.purpose == Purpose::Refresh {
        return Some(Fetch::End(Outcome::LeftToAnotherPod));
    }
    if !flight.request.policy.sync || !flight.may_wait_for_pod() {
        return Some(Fetch::LoadAlone);
    }
    let wait = wait.get_or_insert_with(|| LeaseWait::begin(flight, &holder, attempt));
    if !wait.is_worth_going_on(flight, &holder) {
        return Some(Fetch::LoadAlone);
    }
    wait.sleep(flight, holder).await;
    None
}

fn after_outage(flight: &Flight, outage: Outage) -> Fetch {
    let request = &flight.request;
    let engine = &request.engine;
    let now = Tick::now();
    // A store that says no is there, and so is its subscription. That excuses no unverified copy.
    if outage.kind != OutageKind::Refused {
        flight.note_outage();
        if let Some(entry) = flight.take_unverified()
            && flight.plan.assurance == Assurance::Ordinary
            && engine.trust.excuses(entry.verified(), now)
            && flight.may_admit(&entry)
        {
            match flight.plan.purpose {
                Purpose::Read(limit)
                    if limit.allows_entry(&entry, now) && !doubt::calls_for_load(engine, &entry, now) =>
                {
                    return Fetch::End(Outcome::Unverified(entry));
                }
                _ => flight.set_old(entry),
            }
        }
    }
    request.note_unstored("not-shared");
    if engine.on_outage == OnOutage::Reject && request.options.takes_cache_errors {
        return Fetch::End(rejected(flight, outage.into()));
    }
    Fetch::LoadAlone
}

pub(super) fn try_permit(flight: &Flight) -> bool {
    let batch = flight.plan.batch.as_ref().map(|batch| &batch.claim);
    flight.permit.try_acquire(&flight.request.engine.permits, batch)
}

pub(super) async fn wait_for_permit(flight: &Flight) -> Result<(), Error> {
    let request = &flight.request;
    let batch = flight.plan.batch.as_ref().map(|batch| &batch.claim);
    flight.permit.acquire(&request.engine.permits, batch, request.options.takes_cache_errors).await
}

fn rejected(flight: &Flight, error: Error) -> Outcome {
    if flight.plan.purpose != Purpose::Refresh {
        flight.request.counters().rejected.increment();
    }
    Outcome::Failed(error.into())
}
