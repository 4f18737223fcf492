//! Finds loads that wait for each other.
//!
//! In a pod, a call inside a load notes which flight it waits for, and follows those notes. If they
//! lead back to its own load, it runs its origin uncached.
//!
//! Across pods, a load that waits for another pod writes a *wait chain* on its leases: its own id,
//! and the chains on the leases that it waits for. A load that finds its own id there is in a cycle.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::scope::{LoadScope, WaitEdge};
use crate::engine::flight::shared::{Blocker, Flight, RunningLoad};
use crate::key::Token;
use crate::remote::MAX_WAIT_CHAIN;
use crate::runtime::Driver;

const MONITOR_INTERVAL: Duration = Duration::from_millis(100);

/// The load with the highest id breaks a cycle, so that the others need not. If that one is only
/// waited for, and is no part of the cycle, any load does after this many rounds.
const ROUNDS_TO_LEAVE_IT_TO_OTHERS: u32 = 5;

/// Notes that a call inside the load `outer` waits for `flight`. `None` if that would close a cycle.
pub(crate) fn begin_wait(outer: &Arc<LoadScope>, flight: &Arc<Flight>, driver: &Driver) -> Option<WaitEdge> {
    // The note comes first, so that of two calls which close a cycle at once, at least one sees it.
    let edge = outer.wait_for(flight);
    if follow([Arc::clone(flight)]).includes(outer) {
        return None;
    }
    if outer.claim_monitor() {
        // An inner cache with no store has no thread, and its tasks run on the caller's runtime.
        driver.spawn(monitor(Arc::clone(outer)));
    }
    Some(edge)
}

/// Completes once a batch's load waits, directly or not, for another key of the same batch.
pub(crate) async fn until_waiting_for_itself(load: &Arc<LoadScope>) {
    while !follow(load.waits_for()).includes(load) {
        tokio::time::sleep(MONITOR_INTERVAL).await;
    }
}

/// All that some flights wait for, directly or not.
#[derive(Default)]
struct Reached {
    loads: Vec<Arc<dyn RunningLoad>>,
    /// The flights that wait for another pod, each with that pod's wait chain.
    remote_waits: Vec<(Arc<Flight>, Vec<Token>)>,
}

impl Reached {
    fn includes(&self, load: &Arc<LoadScope>) -> bool {
        self.loads.iter().any(|other| std::ptr::addr_eq(Arc::as_ptr(other), Arc::as_ptr(load)))
    }
}

fn follow(flights: impl IntoIterator<Item = Arc<Flight>>) -> Reached {
    let mut reached = Reached::default();
    let mut seen = HashSet::default();
    let mut to_visit = Vec::from_iter(flights);
    while let Some(flight) = to_visit.pop() {
        match flight.blocker() {
            Some(Blocker::Load(load)) if seen.insert(Arc::as_ptr(&load).addr()) => {
                to_visit.extend(load.waits_for());
                reached.loads.push(load);
            }
            Some(Blocker::Flights(others)) => to_visit.extend(others),
            Some(Blocker::AnotherPod { wait_chain }) => reached.remote_waits.push((flight, wait_chain)),
            Some(Blocker::Load(_)) | None => {}
        }
    }
    reached
}

/// Keeps the wait chain on a load's leases up to date, while the load waits for anything.
async fn monitor(load: Arc<LoadScope>) {
    let own_id = Token::new();
    let mut rounds_in_cycle = 0;
    loop {
        tokio::time::sleep(MONITOR_INTERVAL).await;
        let waits = follow(load.waits_for()).remote_waits;
        let others: BTreeSet<_> = waits.iter().flat_map(|(_, chain)| chain).copied().collect();

        rounds_in_cycle = if others.contains(&own_id) { rounds_in_cycle + 1 } else { 0 };
        if others.last() == Some(&own_id) || rounds_in_cycle > ROUNDS_TO_LEAVE_IT_TO_OTHERS {
            for (flight, _) in waits.iter().filter(|(_, chain)| chain.contains(&own_id)) {
                flight.stop_waiting_for_pod();
            }
        }

        let mut chain = Vec::new();
        if !waits.is_empty() {
            // In a very long chain the highest ids are kept, so every load passes on the same ones.
            chain.push(own_id);
            chain.extend(others.into_iter().rev().filter(|id| *id != own_id).take(MAX_WAIT_CHAIN - 1));
        }
        let leases = load.leases();
        for lease in &leases {
            lease.announce(&chain);
        }
        if leases.iter().all(|lease| lease.has_ended()) || (chain.is_empty() && load.release_monitor_if_idle()) {
            return;
        }
    }
}
