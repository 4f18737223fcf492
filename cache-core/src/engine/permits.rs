//! The cap on a pod's loads.
//!
//! A load that waits for another cached call lends that call its permit. Otherwise a full house
//! of outer loads would wait forever for their inner ones.

use std::future::pending;
use std::sync::{Arc, Weak};

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Engine;
use super::convoy::pooled;
use super::flight::Flight;
use crate::Error;

pub(crate) struct Permits {
    /// `None` is no cap.
    running: Option<Arc<Semaphore>>,
    queue: Arc<Semaphore>,
}

impl Permits {
    pub fn new(max_running: Option<usize>, max_queued: usize) -> Self {
        let semaphore = |permits: usize| Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)));
        Self { running: max_running.map(semaphore), queue: semaphore(max_queued) }
    }
}

/// The right to run one load.
pub(super) struct Seat {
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

    /// Unless its batch has a seat, `find` gives a permit and its lender.
    fn sit(
        &mut self,
        flight: &Flight,
        find: impl FnOnce(&Self) -> Option<(OwnedSemaphorePermit, Option<Arc<Seat>>)>,
    ) -> bool {
        let seat = |(_permit, _lender)| Seat { _permit, _lender, spare: Arc::new(Semaphore::new(1)) };
        if self.seat.is_none() {
            self.seat = pooled(flight.convoy.as_ref().map(|convoy| &convoy.seat), || find(self).map(seat));
        }
        self.seat.is_some()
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
        flight.seating.lock().sit(flight, |seating| {
            let borrow = |seat: Arc<Seat>| Some((Arc::clone(&seat.spare).try_acquire_owned().ok()?, Some(seat)));
            seating.lenders().find_map(borrow).or_else(|| Some((Arc::clone(running).try_acquire_owned().ok()?, None)))
        })
    }

    pub(super) async fn seat(&self, flight: &Flight, may_reject: bool) -> Result<(), Error> {
        match self.permits.running.as_ref().filter(|_| !self.try_seat(flight)) {
            Some(running) => Box::pin(self.queue_for(running, flight, may_reject)).await,
            None => Ok(()),
        }
    }

    async fn queue_for(&self, running: &Arc<Semaphore>, flight: &Flight, may_reject: bool) -> Result<(), Error> {
        let convoy = flight.convoy.as_deref();
        let join_queue = || Arc::clone(&self.permits.queue).try_acquire_owned().ok();
        let place_in_queue = pooled(convoy.map(|convoy| &convoy.place_in_queue), join_queue);
        if place_in_queue.is_none() && may_reject {
            return Err(Error::Overloaded);
        }
        let (mut own, mut found) = (std::pin::pin!(acquire(running)), None);
        loop {
            let batch_is_seated = OptionFuture::from(convoy.map(|convoy| convoy.seat.filled.notified()));
            if flight.seating.lock().sit(flight, |_| found) {
                return Ok(());
            }
            let borrow = |seat: Arc<Seat>| async move { (acquire(&seat.spare).await, Some(seat)) };
            let mut loans: FuturesUnordered<_> = flight.seating.lock().lenders().map(borrow).collect();
            found = tokio::select! {
                biased;
                Some(loan) = loans.next() => Some(loan),
                permit = &mut own => Some((permit, None)),
                () = flight.nudge.notified() => None,
                Some(()) = batch_is_seated => None,
            };
        }
    }
}

async fn acquire(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    match Arc::clone(semaphore).acquire_owned().await {
        Ok(permit) => permit,
        Err(_never_closed) => pending().await,
    }
}
