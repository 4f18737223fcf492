//! A lease in L2, as a guard: renewed while it lives, released when it is dropped.

use std::sync::Arc;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::clock::{AtomicTick, Millis, Tick, duration};
use crate::digest::Token;
use crate::l2::{L2, Outage, OutageKind, Outcome, Place};
use crate::tasks::Tasks;

const RELEASE_RETRY: Millis = 100;

/// Made before the request that may take the lease, so that a lost reply still ends in a release.
pub(crate) struct Lease {
    claim: Arc<Claim>,
    /// What a drop reports. `None` once the lease is known not to be held.
    outcome: Option<Outcome>,
}

struct Claim {
    l2: Arc<dyn L2>,
    tasks: Arc<Tasks>,
    place: Place,
    token: Token,
    length: Millis,
    held_until: AtomicTick,
    ended: CancellationToken,
}

impl Lease {
    pub fn new(l2: &Arc<dyn L2>, tasks: &Arc<Tasks>, place: &Place, length: Millis) -> Self {
        let claim = Claim {
            l2: Arc::clone(l2),
            tasks: Arc::clone(tasks),
            place: place.clone(),
            token: Token::new(),
            length,
            held_until: AtomicTick::new(Tick::LONG_AGO),
            ended: CancellationToken::new(),
        };
        claim.note_granted(Tick::now());
        Self { claim: Arc::new(claim), outcome: Some(Outcome::Vacated) }
    }

    pub fn token(&self) -> Token {
        self.claim.token
    }

    /// Renews the lease until it is dropped, for at most `limit`.
    pub fn keep(&self, limit: Millis) {
        let claim = Arc::clone(&self.claim);
        self.claim.tasks.spawn(async move {
            let _ended = claim.ended.clone().drop_guard();
            tokio::select! {
                biased;
                () = claim.ended.cancelled() => return,
                () = claim.tasks.stop.cancelled() => {}
                () = sleep(duration(limit)) => {}
                () = claim.renew_until_refused() => return,
            }
            claim.ended.cancel();
            claim.release(Outcome::Vacated).await;
        });
    }

    pub fn is_held(&self) -> bool {
        if Tick::now() >= self.claim.held_until.get() {
            self.claim.ended.cancel();
        }
        !self.claim.ended.is_cancelled()
    }

    pub async fn lost(&self) {
        while self.is_held() {
            let left = self.claim.held_until.get() - Tick::now();
            self.claim.ended.run_until_cancelled(sleep(duration(left + 1))).await;
        }
    }

    /// Ends a lease that was never granted, or that a commit has released.
    pub fn disown(mut self) {
        self.outcome = None;
    }

    /// Ends a lease whose request got no answer.
    pub fn abandon(self, outage: &Outage) {
        if outage.kind == OutageKind::NotSent {
            self.disown();
        }
    }

    pub fn release_as(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }

    /// Says whether it was still held.
    pub async fn release(self) -> Result<bool, Outage> {
        let was_held = self.claim.l2.release(&self.claim.place, self.claim.token, &Outcome::Vacated).await?;
        self.disown();
        Ok(was_held)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.claim.ended.cancel();
        if let Some(outcome) = self.outcome.take() {
            let claim = Arc::clone(&self.claim);
            self.claim.tasks.spawn(async move { claim.release(outcome).await });
        }
    }
}

impl Claim {
    /// Counts from before the request, less a margin for the two clocks.
    fn note_granted(&self, asked_at: Tick) {
        self.held_until.set(asked_at + (self.length - self.length / 10));
    }

    async fn renew_until_refused(&self) {
        let mut pause = self.length / 3;
        loop {
            sleep(duration(pause)).await;
            let asked_at = Tick::now();
            pause = match self.l2.renew(&self.place, self.token, self.length).await {
                Ok(false) => return,
                Ok(true) => {
                    self.note_granted(asked_at);
                    self.length / 3
                }
                Err(_) => self.length / 10,
            };
        }
    }

    /// Tries until the lease would have run out anyway.
    async fn release(&self, outcome: Outcome) {
        let pointless_at = Tick::now() + self.length;
        while self.l2.release(&self.place, self.token, &outcome).await.is_err() && Tick::now() < pointless_at {
            if self.tasks.stop.run_until_cancelled(sleep(duration(RELEASE_RETRY))).await.is_none() {
                return;
            }
        }
    }
}
