//! Locks by name. A pod's callers take turns, and the one whose turn it is asks the store.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use crate::error::Error;
use crate::key::Digest;
use crate::remote::{KeyId, LEASE_POLL_INTERVAL, Lease, LeaseHandle, Outage, Remote};
use crate::runtime::Tasks;
use crate::time::{Millis, duration, millis};

/// How long a free lock is kept for the first in line. That caller may no longer be polled.
const TURN_KEPT_FOR: Duration = Duration::from_millis(50);

pub(crate) struct Locks {
    remote: Option<Arc<dyn Remote>>,
    tasks: Tasks,
    /// The locks that someone in this pod holds or waits for.
    lines: Mutex<HashMap<Digest, Weak<LockLine>>>,
}

impl Locks {
    pub fn new(remote: Option<Arc<dyn Remote>>, tasks: &Tasks) -> Arc<Self> {
        Arc::new(Self { remote, tasks: tasks.clone(), lines: Mutex::default() })
    }

    /// Another pod has released this lock.
    pub fn wake(&self, key: &Digest) {
        let line = self.lines.lock().get(key).and_then(Weak::upgrade);
        if let Some(line) = line {
            line.released_in_store.notify_one();
        }
    }
}

/// This pod's callers of one lock.
pub(crate) struct LockLine {
    locks: Arc<Locks>,
    key: KeyId,
    state: Mutex<State>,
    released_in_store: Notify,
}

struct State {
    /// `None` while it is someone's turn.
    free_since: Option<Instant>,
    /// By order of arrival, each with what wakes it.
    waiting: BTreeMap<u64, Arc<Notify>>,
    arrivals: u64,
}

/// Dropping it releases the lock, in the store a moment later.
pub(crate) struct HeldLock {
    lease: Option<Lease>,
    turn: Turn,
}

struct Turn(Arc<LockLine>);

impl LockLine {
    pub fn of(locks: &Arc<Locks>, name: &str) -> Arc<Self> {
        let key = KeyId { name: "lock".into(), digest: Digest::of(&[b"lock", name.as_bytes()]) };
        let mut lines = locks.lines.lock();
        let row = lines.entry(key.digest).or_default();
        row.upgrade().unwrap_or_else(|| {
            let state = Mutex::new(State { free_since: Some(Instant::now()), waiting: BTreeMap::new(), arrivals: 0 });
            let line = Arc::new(Self { locks: Arc::clone(locks), key, state, released_in_store: Notify::new() });
            *row = Arc::downgrade(&line);
            line
        })
    }

    pub fn digest(&self) -> Digest {
        self.key.digest
    }

    pub async fn acquire(self: &Arc<Self>, lease: Millis, give_up_at: Instant) -> Result<HeldLock, Error> {
        loop {
            let turn = timeout_at(give_up_at, self.take_turn()).await.map_err(|_| Error::LockTimeout)?;
            let Some(remote) = self.locks.remote.clone() else { return Ok(HeldLock { lease: None, turn }) };
            let (reply, replied) = oneshot::channel();
            self.locks.tasks.driver.spawn(acquire_for_caller(turn, remote, lease, give_up_at, reply));
            let handover = replied.await.map_err(|_| Outage::runtime_ended())??;
            if let Some(held) = handover.take() {
                return Ok(held);
            }
            if Instant::now() >= give_up_at {
                return Err(Error::LockTimeout);
            }
        }
    }

    async fn take_turn(self: &Arc<Self>) -> Turn {
        let wake = Arc::new(Notify::new());
        let number = {
            let mut state = self.state.lock();
            state.arrivals += 1;
            state.arrivals
        };
        let _leave_line = scopeguard::guard((), |()| {
            let mut state = self.state.lock();
            state.waiting.remove(&number);
            state.wake_first();
        });
        while !self.state.lock().try_take_turn(number, &wake) {
            _ = timeout(TURN_KEPT_FOR, wake.notified()).await;
        }
        Turn(Arc::clone(self))
    }
}

impl State {
    fn try_take_turn(&mut self, number: u64, wake: &Arc<Notify>) -> bool {
        self.waiting.entry(number).or_insert_with(|| Arc::clone(wake));
        let Some(free_since) = self.free_since else { return false };
        let is_first = self.waiting.keys().next() == Some(&number);
        if !is_first && free_since.elapsed() < TURN_KEPT_FOR {
            return false;
        }
        // Those who are passed over return to their places when they are next polled.
        self.waiting = self.waiting.split_off(&number);
        self.free_since = None;
        true
    }

    fn wake_first(&self) {
        if let Some(first) = self.waiting.values().next().filter(|_| self.free_since.is_some()) {
            first.notify_one();
        }
    }
}

impl Drop for LockLine {
    fn drop(&mut self) {
        let mut lines = self.locks.lines.lock();
        // A new line may have taken the row since the last reference to this one went.
        if lines.get(&self.key.digest).is_some_and(|line| line.strong_count() == 0) {
            lines.remove(&self.key.digest);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.free_since = Some(Instant::now());
        state.wake_first();
    }
}

impl HeldLock {
    /// `None` without a store, where a lock cannot be lost.
    pub fn lease(&self) -> Option<&LeaseHandle> {
        self.lease.as_ref().map(Lease::handle)
    }

    pub async fn release(self) -> Result<(), Error> {
        let Self { lease: Some(lease), turn } = self else { return Ok(()) };
        let tasks = turn.0.locks.tasks.clone();
        let released = tasks.run(async move {
            let _turn = turn;
            lease.release().await
        });
        let was_held = released.await.unwrap_or_else(|| Err(Outage::runtime_ended()))?;
        if was_held { Ok(()) } else { Err(Error::LockLost) }
    }
}

/// A lock on its way from the driver to its caller. The first of them to take it out has it.
struct Handover {
    held: Arc<Mutex<Option<HeldLock>>>,
    _gone: oneshot::Sender<()>,
}

impl Handover {
    fn take(self) -> Option<HeldLock> {
        self.held.lock().take()
    }
}

/// Runs on the driver. If the caller does not collect the lock within a lease, it is released again.
async fn acquire_for_caller(
    turn: Turn,
    remote: Arc<dyn Remote>,
    lease: Millis,
    give_up_at: Instant,
    mut reply: oneshot::Sender<Result<Handover, Error>>,
) {
    let acquired = {
        let acquire = pin!(acquire_in_store(&turn.0, &remote, lease, give_up_at));
        tokio::select! {
            biased;
            () = reply.closed() => return,
            acquired = acquire => acquired,
        }
    };
    match acquired {
        Ok(granted) => {
            let held = Arc::new(Mutex::new(Some(HeldLock { lease: Some(granted), turn })));
            let (_gone, is_gone) = oneshot::channel();
            _ = reply.send(Ok(Handover { held: Arc::clone(&held), _gone }));
            _ = timeout(duration(lease), is_gone).await;
            let _uncollected = held.lock().take();
        }
        Err(error) => {
            drop(turn);
            _ = reply.send(Err(error));
        }
    }
}

async fn acquire_in_store(
    line: &LockLine,
    remote: &Arc<dyn Remote>,
    length: Millis,
    give_up_at: Instant,
) -> Result<Lease, Error> {
    remote.ready().await;
    loop {
        // Long enough to ask again after the next pause, and no longer than this caller waits.
        let patience = millis(give_up_at.saturating_duration_since(Instant::now())).min(3 * LEASE_POLL_INTERVAL);
        let remaining = match Lease::lock(remote, &line.locks.tasks, &line.key, length, patience).await? {
            Ok(lease) => return Ok(lease),
            Err(remaining) => remaining,
        };
        let left = give_up_at.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(Error::LockTimeout);
        }
        let pause = duration(remaining.min(LEASE_POLL_INTERVAL) + 1);
        _ = timeout(left.min(pause), line.released_in_store.notified()).await;
    }
}
