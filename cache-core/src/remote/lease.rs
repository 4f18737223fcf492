//! A lease in the store, as a guard: renewed while it lives, released when it is dropped.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::notice::KeyId;
use super::protocol::{Outage, OutageKind, Release, Remote};
use crate::key::Token;
use crate::runtime::Tasks;
use crate::time::{AtomicTick, Millis, Tick, duration};

const RELEASE_RETRY: Millis = 100;

/// Made before the request that may take the lease, so that a lost reply still ends in a release.
pub(crate) struct Lease {
    handle: LeaseHandle,
    /// What a drop tells the store. `None` once the lease is known not to be held.
    release: Option<Release>,
}

/// Looks at a lease without keeping it.
#[derive(Clone)]
pub(crate) struct LeaseHandle(Arc<State>);

struct State {
    remote: Arc<dyn Remote>,
    tasks: Tasks,
    key: KeyId,
    token: Token,
    length: Millis,
    held_until: AtomicTick,
    ended: CancellationToken,
    wait_chain: Mutex<Vec<Token>>,
    renew_now: Notify,
}

impl Lease {
    pub fn new(remote: &Arc<dyn Remote>, tasks: &Tasks, key: &KeyId, length: Millis) -> Self {
        let state = State {
            remote: Arc::clone(remote),
            tasks: tasks.clone(),
            key: key.clone(),
            token: Token::new(),
            length,
            held_until: AtomicTick::new(Tick::LONG_AGO),
            ended: CancellationToken::new(),
            wait_chain: Mutex::default(),
            renew_now: Notify::new(),
        };
        state.note_granted(Tick::now());
        Self { handle: LeaseHandle(Arc::new(state)), release: Some(Release::Done) }
    }

    /// Asks for a lease that guards no value, and keeps it. If another has it, returns how soon to ask again.
    pub async fn lock(
        remote: &Arc<dyn Remote>,
        tasks: &Tasks,
        key: &KeyId,
        length: Millis,
        patience: Millis,
    ) -> Result<Result<Self, Millis>, Outage> {
        let asked_at = Tick::now();
        let lease = Self::new(remote, tasks, key, length);
        match remote.lock(key, lease.token(), length, patience).await {
            Ok(Ok(())) => {}
            Ok(Err(remaining)) => {
                lease.disown();
                return Ok(Err(remaining));
            }
            Err(outage) => {
                lease.abandon(&outage);
                return Err(outage);
            }
        }
        // The holder counts from before the request, which may have queued for long. Without a renewal now, it
        // would give up a lock that the store still keeps for it. If this one fails, the lease just runs out.
        if Tick::now() - asked_at > length / 10 {
            _ = lease.handle.0.renew().await;
        }
        lease.keep();
        Ok(Ok(lease))
    }

    pub fn token(&self) -> Token {
        self.handle.0.token
    }

    pub fn handle(&self) -> &LeaseHandle {
        &self.handle
    }

    /// Renews the lease until it is dropped or the cache shuts down.
    pub fn keep(&self) {
        let state = Arc::clone(&self.handle.0);
        self.handle.0.tasks.spawn(async move {
            let _ended = state.ended.clone().drop_guard();
            tokio::select! {
                biased;
                () = state.ended.cancelled() => return,
                () = state.tasks.stop.cancelled() => {}
                () = state.renew_until_refused() => return,
            }
            state.ended.cancel();
            state.release(Release::Done).await;
        });
    }

    /// Ends a lease that was never granted, or that a commit has released.
    pub fn disown(mut self) {
        self.release = None;
    }

    /// Ends a lease whose request got no answer.
    pub fn abandon(self, outage: &Outage) {
        if outage.kind == OutageKind::NotSent {
            self.disown();
        }
    }

    pub fn release_as(mut self, release: Release) {
        self.release = Some(release);
    }

    /// Says whether it was still held.
    pub async fn release(self) -> Result<bool, Outage> {
        let state = &self.handle.0;
        let was_held = state.remote.release(&state.key, state.token, &Release::Done).await?;
        self.disown();
        Ok(was_held)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let state = Arc::clone(&self.handle.0);
        state.ended.cancel();
        if let Some(release) = self.release.take() {
            self.handle.0.tasks.spawn(async move { state.release(release).await });
        }
    }
}

impl LeaseHandle {
    pub fn is_held(&self) -> bool {
        if Tick::now() >= self.0.held_until.get() {
            self.0.ended.cancel();
        }
        !self.has_ended()
    }

    pub fn has_ended(&self) -> bool {
        self.0.ended.is_cancelled()
    }

    pub async fn lost(&self) {
        while self.is_held() {
            let left = self.0.held_until.get() - Tick::now();
            self.0.ended.run_until_cancelled(sleep(duration(left + 1))).await;
        }
    }

    /// Tells the pods that wait for this lease which loads its holder waits for.
    pub fn announce(&self, wait_chain: &[Token]) {
        let mut announced = self.0.wait_chain.lock();
        if *announced != wait_chain {
            *announced = wait_chain.to_vec();
            self.0.renew_now.notify_one();
        }
    }
}

impl State {
    /// Counts from before the request, less a margin for the two clocks.
    fn note_granted(&self, asked_at: Tick) {
        self.held_until.set(asked_at + (self.length - self.length / 10));
    }

    async fn renew_until_refused(&self) {
        let mut pause = self.length / 3;
        loop {
            _ = timeout(duration(pause), self.renew_now.notified()).await;
            pause = match self.renew().await {
                Ok(false) => return,
                Ok(true) => self.length / 3,
                Err(_) => self.length / 10,
            };
        }
    }

    /// Says whether the store still had it.
    async fn renew(&self) -> Result<bool, Outage> {
        let asked_at = Tick::now();
        let wait_chain = self.wait_chain.lock().clone();
        let is_renewed = self.remote.renew(&self.key, self.token, self.length, &wait_chain).await?;
        if is_renewed {
            self.note_granted(asked_at);
        } else {
            self.ended.cancel();
        }
        Ok(is_renewed)
    }

    /// Tries until the lease would have run out anyway.
    async fn release(&self, release: Release) {
        let expires_at = Tick::now() + self.length;
        while self.remote.release(&self.key, self.token, &release).await.is_err() && Tick::now() < expires_at {
            if self.tasks.stop.run_until_cancelled(sleep(duration(RELEASE_RETRY))).await.is_none() {
                return;
            }
        }
    }
}
