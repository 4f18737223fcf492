//! The cap on a pod's loads.
//!
//! A load that waits for another cached call lends that call its permit. Otherwise a full house
//! of outer loads would wait forever for their inner ones.

use std::future::pending;
use std::sync::{Arc, Weak};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Engine;
use super::flight::Flight;
use crate::Error;

pub(crate) struct Permits {
    /// `None` is no cap.
    running: Option<Arc<Semaphore>>,
    queue: Semaphore,
}

impl Permits {
    pub fn new(max_running: Option<usize>, max_queued: usize) -> Self {
        let semaphore = |permits: usize| Semaphore::new(permits.min(Semaphore::MAX_PERMITS));
        Self { running: max_running.map(semaphore).map(Arc::new), queue: semaphore(max_queued) }
    }
}

/// The right to run one load.
struct Seat {
    _permit: OwnedSemaphorePermit,
    /// Stays taken while this one is, even if its own load ends first.
    _lender: Option<Arc<Seat>>,
    /// One permit, for the calls that the load waits for.
    spare: Arc<Semaphore>,
}

#[derive(Default)]
pub(super) struct Seating {
    seat: Option<Arc<Seat>>,
    lenders: Vec<Weak<Seat>>,
}

impl Seating {
    pub fn stand_up(&mut self) {
        self.seat = None;
    }

    fn sit(&mut self, permit: OwnedSemaphorePermit, lender: Option<Arc<Seat>>) {
        self.seat = Some(Arc::new(Seat { _permit: permit, _lender: lender, spare: Arc::new(Semaphore::new(1)) }));
    }

    fn lenders(&self) -> impl Iterator<Item = Arc<Seat>> {
        self.lenders.iter().filter_map(Weak::upgrade)
    }
}

impl Engine {
    /// Offers `flight` the permit of the load that is about to wait for it.
    pub(super) fn lend(&self, outer: Option<&Arc<Flight>>, flight: &Flight) {
        let lender = outer.and_then(|outer| outer.nearest_in(self));
        if let Some(seat) = lender.and_then(|lender| lender.seating.lock().seat.as_ref().map(Arc::downgrade)) {
            flight.seating.lock().lenders.push(seat);
            flight.nudge.notify_one();
        }
    }

    pub(super) fn try_seat(&self, flight: &Flight) -> bool {
        let Some(running) = &self.permits.running else { return true };
        let mut seating = flight.seating.lock();
        if seating.seat.is_none() {
            let borrow = |seat: Arc<Seat>| Some((Arc::clone(&seat.spare).try_acquire_owned().ok()?, Some(seat)));
            let borrowed = seating.lenders().find_map(borrow);
            if let Some((permit, lender)) = borrowed.or_else(|| Some((running.clone().try_acquire_owned().ok()?, None)))
            {
                seating.sit(permit, lender);
            }
        }
        seating.seat.is_some()
    }

    pub(super) async fn seat(&self, flight: &Flight, may_reject: bool) -> Result<(), Error> {
        let Some(running) = self.permits.running.as_ref().filter(|_| !self.try_seat(flight)) else { return Ok(()) };
        let place_in_queue = self.permits.queue.try_acquire();
        if place_in_queue.is_err() && may_reject {
            return Err(Error::Overloaded);
        }
        let mut own = std::pin::pin!(acquire(running));
        loop {
            let borrow = |seat: Arc<Seat>| async move { (acquire(&seat.spare).await, Some(seat)) };
            let mut loans: FuturesUnordered<_> = flight.seating.lock().lenders().map(borrow).collect();
            let (permit, lender) = tokio::select! {
                biased;
                Some(loan) = loans.next() => loan,
                permit = &mut own => (permit, None),
                () = flight.nudge.notified() => continue,
            };
            flight.seating.lock().sit(permit, lender);
            return Ok(());
        }
    }
}

async fn acquire(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    match Arc::clone(semaphore).acquire_owned().await {
        Ok(permit) => permit,
        Err(_never_closed) => pending().await,
    }
}
