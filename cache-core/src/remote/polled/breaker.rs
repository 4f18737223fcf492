//! The way to the store: its deadline, a limit on the calls at once, and whether it is up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, SemaphorePermit, watch};

use crate::key::Token;
use crate::observe::{Throttle, Totals};
use crate::remote::records::Records;
use crate::remote::store::{Snapshot, Store, StoreError, StoreErrorKind, Swap};
use crate::remote::{Connection, Outage, OutageKind};
use crate::runtime::lenient_timeout;

/// For each priority. Further operations wait here, where neither the deadline nor a lease that they ask for runs.
/// So a pod's own traffic is not taken for an outage.
const OPERATIONS_AT_ONCE: u32 = 16;

/// A write counts as one more operation for each this many bytes, so that renewals do not wait long behind it.
const BYTES_PER_OPERATION: usize = 256 << 10;

/// A call gets its deadline up to this many times, as long as other calls are being answered.
const MAX_DEADLINES: usize = 5;

/// Each byte that is written lengthens the deadline by this much: 1 MB a second.
const TIME_PER_BYTE: Duration = Duration::from_micros(1);

/// A [`Store`] without its type.
pub(crate) trait AnyStore: Send + Sync {
    fn read<'a>(&'a self, keys: &'a [String]) -> BoxFuture<'a, Result<Snapshot, StoreError>>;
    fn swap<'a>(&'a self, swaps: &'a [Swap]) -> BoxFuture<'a, Result<Vec<bool>, StoreError>>;
    fn persist(&self) -> BoxFuture<'_, Result<(), StoreError>>;
    fn changed<'a>(&'a self, key: &'a str) -> BoxFuture<'a, ()>;
    fn poll_interval(&self) -> Duration;
    fn sweep(&self) -> BoxFuture<'_, Result<(), StoreError>>;
}

impl<S: Store> AnyStore for S {
    fn read<'a>(&'a self, keys: &'a [String]) -> BoxFuture<'a, Result<Snapshot, StoreError>> {
        Box::pin(Store::read(self, keys))
    }

    fn swap<'a>(&'a self, swaps: &'a [Swap]) -> BoxFuture<'a, Result<Vec<bool>, StoreError>> {
        Box::pin(Store::swap(self, swaps))
    }

    fn persist(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(Store::persist(self))
    }

    fn changed<'a>(&'a self, key: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(Store::changed(self, key))
    }

    fn poll_interval(&self) -> Duration {
        Store::poll_interval(self)
    }

    fn sweep(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(Store::sweep(self))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Priority {
    /// What may begin a load.
    Read,
    /// What ends a load, or invalidates. Behind a burst of reads, leases would pile up until none could be renewed.
    Write,
    /// Renewals and the log. They must not wait behind values.
    Upkeep,
    /// The attempt to subscribe. It alone is made while the breaker is open.
    Probe,
}

#[derive(Clone)]
enum State {
    Connecting,
    /// Each time that the store comes up, it gets a new session.
    Up(Token),
    Down(StoreError),
}

pub(super) struct Breaker {
    pub store: Arc<dyn AnyStore>,
    pub totals: Arc<Totals>,
    deadline: Duration,
    state: watch::Sender<State>,
    read_permits: Semaphore,
    write_permits: Semaphore,
    upkeep_permits: Semaphore,
    waiting_writes: AtomicU32,
    answers: AtomicU64,
    refusal_log: Throttle,
    outage_log: Throttle,
}

impl Breaker {
    pub fn new(store: Arc<dyn AnyStore>, deadline: Duration, totals: Arc<Totals>) -> Self {
        Self {
            store,
            totals,
            deadline,
            state: watch::Sender::new(State::Connecting),
            read_permits: Semaphore::new(OPERATIONS_AT_ONCE as usize),
            write_permits: Semaphore::new(OPERATIONS_AT_ONCE as usize),
            upkeep_permits: Semaphore::new(OPERATIONS_AT_ONCE as usize),
            waiting_writes: AtomicU32::new(0),
            answers: AtomicU64::new(0),
            refusal_log: Throttle::default(),
            outage_log: Throttle::default(),
        }
    }

    /// For an operation that has no turn to wait for.
    pub fn lane(&self, priority: Priority) -> Lane<'_> {
        Lane { breaker: self, priority, _turn: None }
    }

    /// Waits for one operation's turn. It lasts for all its calls, so that what it has read is still recent when it writes.
    pub async fn turn(&self, priority: Priority, bytes: usize) -> Lane<'_> {
        let permits = match priority {
            Priority::Read => &self.read_permits,
            Priority::Write => &self.write_permits,
            Priority::Upkeep | Priority::Probe => &self.upkeep_permits,
        };
        let weight = (1 + bytes / BYTES_PER_OPERATION).min(OPERATIONS_AT_ONCE as usize) as u32;
        let _counted = (priority == Priority::Write).then(|| self.count_waiting_write());
        let turn = permits.acquire_many(weight).await.ok();
        // A read may take a lease, and a commit is slower than a read. So reads let a backlog of writes go first.
        if priority == Priority::Read && self.waiting_writes.load(Relaxed) > OPERATIONS_AT_ONCE {
            drop(self.write_permits.acquire().await);
        }
        Lane { breaker: self, priority, _turn: turn }
    }

    pub async fn persist(&self) -> Result<(), Outage> {
        self.call(Priority::Write, 0, self.store.persist()).await
    }

    fn count_waiting_write(&self) -> impl Drop + '_ {
        self.waiting_writes.fetch_add(1, Relaxed);
        scopeguard::guard((), |()| _ = self.waiting_writes.fetch_sub(1, Relaxed))
    }

    async fn call<T>(
        &self,
        priority: Priority,
        bytes: usize,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, Outage> {
        if let Some(outage) = self.outage().filter(|_| priority != Priority::Probe) {
            outage.count(&self.totals);
            return Err(outage);
        }
        let session = self.session();
        let outage = match self.within_deadline(bytes, call).await {
            Ok(answer) => return Ok(answer),
            Err(error) if error.kind == StoreErrorKind::Refused && priority != Priority::Probe => {
                if self.refusal_log.is_due() {
                    tracing::warn!(reason = &*error.reason, "the store refused a call");
                }
                OutageKind::Refused.because(error.reason)
            }
            Err(error) => {
                // A call from before a recovery says nothing about the store since.
                if self.session() == session {
                    self.open(error.clone());
                }
                OutageKind::NoReply.because(error.reason)
            }
        };
        outage.count(&self.totals);
        Err(outage)
    }

    async fn within_deadline<T>(
        &self,
        bytes: usize,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let mut call = std::pin::pin!(call);
        let deadline = self.deadline + TIME_PER_BYTE * u32::try_from(bytes).unwrap_or(u32::MAX);
        for _ in 0..MAX_DEADLINES {
            let answers = self.answers.load(Relaxed);
            if let Some(answer) = lenient_timeout(deadline, &mut call).await {
                self.answers.fetch_add(1, Relaxed);
                return answer;
            }
            if self.answers.load(Relaxed) == answers {
                break;
            }
        }
        Err(StoreError::outage(format_args!("no answer within {:?}", self.deadline)))
    }

    fn open(&self, error: StoreError) {
        let before = self.state.send_replace(State::Down(error.clone()));
        let is_news = !matches!(before, State::Down(earlier) if earlier.kind == error.kind);
        let is_due = self.outage_log.is_due();
        if !is_news && !is_due {
            return;
        }
        match error.kind {
            StoreErrorKind::Denied => {
                tracing::error!(reason = &*error.reason, "the store cannot be used as it is set up")
            }
            _ => tracing::warn!(reason = &*error.reason, "the store is unavailable, so calls to it fail at once"),
        }
    }

    /// Begins a new session.
    pub fn close(&self) {
        if let State::Down(_) = self.state.send_replace(State::Up(Token::new())) {
            tracing::info!("the store is available again");
        }
    }

    pub fn shut_down(&self) {
        self.state.send_replace(State::Down(StoreError::outage("the cache is shut down")));
    }

    pub fn session(&self) -> Option<Token> {
        if let State::Up(session) = *self.state.borrow() { Some(session) } else { None }
    }

    pub fn is_connecting(&self) -> bool {
        matches!(*self.state.borrow(), State::Connecting)
    }

    /// Waits, within the deadline, for the first attempt to subscribe.
    pub async fn first_attempt(&self) {
        let mut states = self.state.subscribe();
        lenient_timeout(self.deadline, states.wait_for(|state| !matches!(state, State::Connecting))).await;
    }

    pub fn outage(&self) -> Option<Outage> {
        match &*self.state.borrow() {
            State::Up(_) => None,
            State::Connecting => Some(OutageKind::NotSent.because("the store has not answered yet")),
            State::Down(error) => Some(OutageKind::NotSent.because(Arc::clone(&error.reason))),
        }
    }

    pub fn connection(&self) -> Connection {
        match self.state.borrow().clone() {
            State::Connecting => Connection::Connecting,
            State::Up(_) => Connection::Connected,
            State::Down(StoreError { kind: StoreErrorKind::Denied, reason }) => Connection::Denied { reason },
            State::Down(StoreError { reason, .. }) => Connection::Unreachable { reason },
        }
    }
}

/// The store, for calls of one priority.
pub(super) struct Lane<'a> {
    breaker: &'a Breaker,
    priority: Priority,
    _turn: Option<SemaphorePermit<'a>>,
}

#[async_trait]
impl Records for Lane<'_> {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, Outage> {
        let read = async {
            let snapshot = self.breaker.store.read(keys).await?;
            check_length(snapshot.records.len(), keys.len())?;
            Ok(snapshot)
        };
        self.breaker.call(self.priority, 0, read).await
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, Outage> {
        let length = |swap: &Swap| match swap {
            Swap::Insert { bytes, .. } | Swap::Replace { bytes, .. } => bytes.len(),
            Swap::Delete { key } => key.len(),
        };
        let swap = async {
            let made = self.breaker.store.swap(swaps).await?;
            check_length(made.len(), swaps.len())?;
            Ok(made)
        };
        self.breaker.call(self.priority, swaps.iter().map(length).sum(), swap).await
    }
}

fn check_length(answers: usize, asked: usize) -> Result<(), StoreError> {
    if answers == asked { Ok(()) } else { Err(StoreError::denied(format_args!("{answers} answers to {asked} keys"))) }
}
