//! What a load needs before it may run: its turn at its name's gate, and then a permit under the pod's cap.
//!
//! A load that waits for another cached call lends that call its permit. Otherwise outer loads
//! could take every permit, and wait forever for their inner ones.

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::admission::{Ending, Gate, Turn, Urgency};
use crate::error::Error;

pub(crate) struct Permits {
    cap: Option<Arc<Cap>>,
    is_adaptive: bool,
}

struct Cap {
    max_running: usize,
    max_queued: usize,
    running: Arc<Semaphore>,
    /// It only counts the loads that wait.
    queue: Arc<Semaphore>,
}

impl Permits {
    pub fn new(max_running: Option<usize>, max_queued: usize, is_adaptive: bool) -> Self {
        let semaphore = |permits: usize| Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)));
        let cap = |max_running| Cap {
            max_running,
            max_queued,
            running: semaphore(max_running),
            queue: semaphore(usize::MAX),
        };
        Self { cap: max_running.map(cap).map(Arc::new), is_adaptive }
    }

    pub fn is_capped(&self) -> bool {
        self.cap.is_some()
    }

    /// For one load. `None` if it needs neither a turn nor a permit.
    #[inline]
    pub fn claim(
        &self,
        gate: &Arc<Gate>,
        urgency: impl FnOnce() -> Urgency,
        batch: Option<&Arc<BatchClaim>>,
    ) -> Option<Box<Claim>> {
        let gate = Some(gate).filter(|gate| self.is_adaptive && !gate.is_bypassed());
        (gate.is_some() || self.is_capped()).then(|| self.new_claim(gate, urgency(), batch))
    }

    fn new_claim(&self, gate: Option<&Arc<Gate>>, urgency: Urgency, batch: Option<&Arc<BatchClaim>>) -> Box<Claim> {
        let callers = match urgency {
            // The load around it waits too. Behind new loads it would keep that one open, and no load would end.
            Urgency::Caller { is_nested, .. } => 1 + u32::from(is_nested),
            Urgency::Background | Urgency::Warming => 0,
        };
        Box::new(Claim {
            gate: gate.cloned(),
            urgency,
            cap: self.cap.clone(),
            batch: batch.cloned(),
            state: Mutex::new(ClaimState { callers, ..ClaimState::default() }),
            new_lender: Notify::new(),
        })
    }
}

impl Cap {
    /// Loads that wait for their turn while permits are free do not fill the queue behind the cap.
    fn join_queue(&self) -> Option<OwnedSemaphorePermit> {
        let place = Arc::clone(&self.queue).try_acquire_owned().ok()?;
        let queued = Semaphore::MAX_PERMITS - self.queue.available_permits();
        (queued <= self.max_queued.saturating_add(self.running.available_permits())).then_some(place)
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
    turn: OnePerBatch<Turn>,
    permit: OnePerBatch<LoadPermit>,
    place_in_queue: OnePerBatch<OwnedSemaphorePermit>,
}

/// A flight's turn and permit, or its ways to get them.
pub(crate) struct Claim {
    gate: Option<Arc<Gate>>,
    urgency: Urgency,
    cap: Option<Arc<Cap>>,
    batch: Option<Arc<BatchClaim>>,
    state: Mutex<ClaimState>,
    new_lender: Notify,
}

#[derive(Default)]
struct ClaimState {
    turn: Option<Arc<Turn>>,
    permit: Option<Arc<LoadPermit>>,
    lenders: Vec<Weak<LoadPermit>>,
    /// How many have joined the flight, including any that have left.
    callers: u32,
    /// The flight has ended, so a permit that arrives late is given back.
    is_closed: bool,
}

/// What a running load gives up while it waits for a cached call.
#[derive(Clone, Default)]
pub(crate) struct Loan {
    pub turn: Weak<Turn>,
    pub permit: Option<Weak<LoadPermit>>,
}

impl Loan {
    pub fn of(claim: &Claim) -> Self {
        let state = claim.state.lock();
        Self {
            turn: state.turn.as_ref().map(Arc::downgrade).unwrap_or_default(),
            permit: state.permit.as_ref().map(Arc::downgrade),
        }
    }
}

impl Claim {
    pub fn turn(&self) -> Option<Arc<Turn>> {
        self.state.lock().turn.clone()
    }

    pub fn add_caller(&self) {
        let mut state = self.state.lock();
        state.callers = state.callers.saturating_add(1);
        state.turn.iter().for_each(|turn| turn.add_caller());
    }

    /// Offers the permit of a load that is about to wait for this flight.
    pub fn offer(&self, lender: Weak<LoadPermit>) {
        self.state.lock().lenders.push(lender);
        self.new_lender.notify_one();
    }

    /// The origin has answered, so the next load need not wait for the store too.
    pub fn end_turn(&self, ending: Ending) {
        let turn = self.state.lock().turn.take();
        turn.into_iter().for_each(|turn| turn.end(ending));
    }

    pub fn release(&self) {
        let mut state = self.state.lock();
        (state.turn, state.permit) = (None, None);
    }

    pub fn close(&self) {
        *self.state.lock() = ClaimState { is_closed: true, ..ClaimState::default() };
    }

    pub fn try_acquire(&self) -> bool {
        let has_both = self.own_turn().is_none_or(|turn| turn.try_enter(self.urgency)) && self.try_permit();
        if !has_both {
            self.state.lock().turn = None;
        }
        has_both
    }

    fn try_permit(&self) -> bool {
        let Some(cap) = &self.cap else { return true };
        let borrow = |lender: Arc<LoadPermit>| {
            let spare = Arc::clone(&lender.spare).try_acquire_owned().ok()?;
            Some(LoadPermit::new(spare, Some(lender)))
        };
        let take_own = || Some(LoadPermit::new(Arc::clone(&cap.running).try_acquire_owned().ok()?, None));
        self.fill(|lenders| lenders.iter().filter_map(Weak::upgrade).find_map(borrow).or_else(take_own))
    }

    /// `None` if it needs none. A load with a lender does not, since those that have their turns may be waiting for that permit.
    fn own_turn(&self) -> Option<Arc<Turn>> {
        let gate = self.gate.as_ref()?;
        let mut state = self.state.lock();
        if state.turn.is_none() && state.lenders.is_empty() && !state.is_closed {
            let ceiling = self.cap.as_ref().map_or(usize::MAX, |cap| cap.max_running);
            state.turn = share(self.batch.as_ref().map(|batch| &batch.turn), || Some(gate.new_turn(ceiling)));
        }
        state.turn.clone()
    }

    /// With `patience` it fails if the queue behind the cap is full, or without a cap if its turn does not come in that time.
    pub async fn acquire(&self, patience: Option<Duration>) -> Result<(), Error> {
        if self.try_acquire() {
            return Ok(());
        }
        let join_queue =
            |cap: &Arc<Cap>| share(self.batch.as_ref().map(|batch| &batch.place_in_queue), || cap.join_queue());
        let place_in_queue = self.cap.as_ref().map(join_queue);
        match patience {
            Some(_) if matches!(place_in_queue, Some(None)) => return Err(Error::Overloaded),
            Some(patience) if self.cap.is_none() => {
                timeout(patience, self.wait_for_turn()).await.map_err(|_| Error::Overloaded)?
            }
            _ => self.wait_for_turn().await,
        }
        if let Some(cap) = &self.cap {
            self.wait_for_permit(cap).await;
        }
        Ok(())
    }

    async fn wait_for_turn(&self) {
        let Some(turn) = self.own_turn() else { return };
        let callers = self.state.lock().callers;
        tokio::select! {
            biased;
            () = turn.enter(self.urgency, callers) => {}
            () = self.new_lender.notified() => self.state.lock().turn = None,
        }
    }

    async fn wait_for_permit(&self, cap: &Cap) {
        let mut own = pin!(acquire(&cap.running));
        let mut found = None;
        loop {
            let batch_has_permit = OptionFuture::from(self.batch.as_ref().map(|batch| batch.permit.taken.notified()));
            if self.fill(|_| found) {
                return;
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
