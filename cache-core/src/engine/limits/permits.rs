//! The cap on a pod's loads.
//!
//! A load that waits for another cached call lends that call its permit. Otherwise outer loads
//! could take every permit, and wait forever for their inner ones.

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::error::Error;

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

    pub fn is_capped(&self) -> bool {
        self.running.is_some()
    }

    /// For one load. `None` if loads have no cap, and so need no permit.
    pub fn claim(&self, batch: Option<&Arc<BatchClaim>>) -> Option<Box<Claim>> {
        Some(Box::new(Claim {
            running: Arc::clone(self.running.as_ref()?),
            queue: Arc::clone(&self.queue),
            batch: batch.cloned(),
            state: Mutex::default(),
            new_lender: Notify::new(),
        }))
    }
}

/// The right to run one load.
pub(crate) struct LoadPermit {
    _permit: OwnedSemaphorePermit,
    /// Stays taken while this one is, even if its own load ends first.
    _lender: Option<Arc<LoadPermit>>,
    /// One permit, for the calls that the load waits for.
    spare: Arc<Semaphore>,
}

impl LoadPermit {
    fn new(permit: OwnedSemaphorePermit, lender: Option<Arc<Self>>) -> Self {
        Self { _permit: permit, _lender: lender, spare: Arc::new(Semaphore::new(1)) }
    }
}

/// What the flights of a batch have in common, so that the batch counts as one load.
#[derive(Default)]
pub(crate) struct BatchClaim {
    permit: OnePerBatch<LoadPermit>,
    place_in_queue: OnePerBatch<OwnedSemaphorePermit>,
}

/// A flight's permit, or its ways to get one.
pub(crate) struct Claim {
    running: Arc<Semaphore>,
    queue: Arc<Semaphore>,
    batch: Option<Arc<BatchClaim>>,
    state: Mutex<ClaimState>,
    new_lender: Notify,
}

#[derive(Default)]
struct ClaimState {
    permit: Option<Arc<LoadPermit>>,
    lenders: Vec<Weak<LoadPermit>>,
    /// The flight has ended, so a permit that arrives late is given back.
    is_closed: bool,
}

impl Claim {
    pub fn permit(&self) -> Option<Weak<LoadPermit>> {
        self.state.lock().permit.as_ref().map(Arc::downgrade)
    }

    /// Offers the permit of a load that is about to wait for this flight.
    pub fn offer(&self, lender: Weak<LoadPermit>) {
        self.state.lock().lenders.push(lender);
        self.new_lender.notify_one();
    }

    pub fn release(&self) {
        self.state.lock().permit = None;
    }

    pub fn close(&self) {
        *self.state.lock() = ClaimState { is_closed: true, ..ClaimState::default() };
    }

    pub fn try_acquire(&self) -> bool {
        let borrow = |lender: Arc<LoadPermit>| {
            let spare = Arc::clone(&lender.spare).try_acquire_owned().ok()?;
            Some(LoadPermit::new(spare, Some(lender)))
        };
        let take_own = || Some(LoadPermit::new(Arc::clone(&self.running).try_acquire_owned().ok()?, None));
        self.fill(|lenders| lenders.iter().filter_map(Weak::upgrade).find_map(borrow).or_else(take_own))
    }

    /// With `may_reject` it fails if the queue is full.
    pub async fn acquire(&self, may_reject: bool) -> Result<(), Error> {
        if self.try_acquire() {
            return Ok(());
        }
        let batch = self.batch.as_deref();
        let join_queue = || Arc::clone(&self.queue).try_acquire_owned().ok();
        let place_in_queue = share(batch.map(|batch| &batch.place_in_queue), join_queue);
        if place_in_queue.is_none() && may_reject {
            return Err(Error::Overloaded);
        }
        let mut own = pin!(acquire(&self.running));
        let mut found = None;
        loop {
            let batch_has_permit = OptionFuture::from(batch.map(|batch| batch.permit.taken.notified()));
            if self.fill(|_| found) {
                return Ok(());
            }
            let borrow =
                |lender: Arc<LoadPermit>| async move { LoadPermit::new(acquire(&lender.spare).await, Some(lender)) };
            let mut loans: FuturesUnordered<_> =
                self.state.lock().lenders.iter().filter_map(Weak::upgrade).map(borrow).collect();
            found = tokio::select! {
                biased;
                Some(loan) = loans.next() => Some(loan),
                permit = &mut own => Some(LoadPermit::new(permit, None)),
                () = self.new_lender.notified() => None,
                Some(()) = batch_has_permit => None,
            };
        }
    }

    /// Takes the batch's permit, or else the one that `find` gives. False if there is neither.
    fn fill(&self, find: impl FnOnce(&[Weak<LoadPermit>]) -> Option<LoadPermit>) -> bool {
        let mut state = self.state.lock();
        if state.permit.is_none() && !state.is_closed {
            state.permit = share(self.batch.as_ref().map(|batch| &batch.permit), || find(&state.lenders));
        }
        state.permit.is_some() || state.is_closed
    }
}

async fn acquire(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    match Arc::clone(semaphore).acquire_owned().await {
        Ok(permit) => permit,
        Err(_never_closed) => pending().await,
    }
}

/// Something of which a batch takes one, and keeps it while any of its keys does.
pub(crate) struct OnePerBatch<T> {
    held: Mutex<Weak<T>>,
    taken: Notify,
}

impl<T> Default for OnePerBatch<T> {
    fn default() -> Self {
        Self { held: Mutex::default(), taken: Notify::new() }
    }
}

/// Gives what the batch holds. Without a batch, or if it holds none, `take` gets one.
pub(crate) fn share<T>(of_batch: Option<&OnePerBatch<T>>, take: impl FnOnce() -> Option<T>) -> Option<Arc<T>> {
    let Some(of_batch) = of_batch else { return take().map(Arc::new) };
    let mut held = of_batch.held.lock();
    held.upgrade().or_else(|| {
        let taken = Arc::new(take()?);
        *held = Arc::downgrade(&taken);
        of_batch.taken.notify_waiters();
        Some(taken)
    })
}
