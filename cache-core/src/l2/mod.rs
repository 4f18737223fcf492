//! The store that pods share, and the protocol that they speak to it.
//!
//! Every operation is atomic for its key and safe to repeat, since a lost reply does not say
//! whether it ran.

#[cfg(all(test, feature = "redis"))]
mod contract;
#[cfg(feature = "test-util")]
pub(crate) mod memory;
#[cfg(feature = "redis")]
pub(crate) mod redis;

use std::sync::Arc;

use async_trait::async_trait;

use crate::Error;
use crate::clock::{Millis, Tick};
use crate::digest::{Digest, Token};
use crate::health::Connection;
use crate::notice::Notice;
use crate::window::{Lifetime, Window};

/// Where one key's value and lease are.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Place {
    pub name: Arc<str>,
    pub digest: Digest,
}

#[async_trait]
pub(crate) trait L2: Send + Sync + 'static {
    /// Starts the connections' tasks on the current runtime, unless they are running.
    fn start(&self);

    /// Starts them too, and waits, within the deadline, for the first attempt to connect and subscribe.
    async fn ready(&self);

    /// Returns the value if it is good enough, else takes the lease, else says who has it.
    async fn read(&self, read: &Read<'_>) -> Result<Reply, Outage>;

    /// Stores the value if the lease is still this load's, and releases it. False is a refusal.
    async fn commit(&self, commit: &Commit<'_>) -> Result<bool, Outage>;

    /// Takes a lease that guards no value. If another has it, says how long that has left, and
    /// wakes this pod on its release.
    async fn lock(&self, place: &Place, token: Token, lease: Millis) -> Result<Result<(), Millis>, Outage>;

    /// Says whether the lease was still this token's.
    async fn renew(&self, place: &Place, token: Token, lease: Millis) -> Result<bool, Outage>;

    /// Says whether the lease was still this token's.
    async fn release(&self, place: &Place, token: Token, outcome: &Outcome) -> Result<bool, Outage>;

    async fn invalidate(&self, notice: &Notice) -> Result<(), Outage>;

    /// Waits until every notice published so far has been handled. False if that is not certain.
    async fn catch_up(&self) -> bool;

    fn connection(&self) -> Connection;

    /// Whether any call would be sent now.
    fn is_reachable(&self) -> bool;

    #[cfg(feature = "metrics")]
    fn open_breakers(&self) -> usize;

    async fn shutdown(&self);
}

/// The pod's side of the subscription.
pub(crate) trait Inbox: Send + Sync {
    /// Another pod invalidated something.
    fn notice(&self, notice: &Notice);

    /// A lease that this pod waits for has ended.
    fn wake(&self, key: &Digest);

    /// Notices may have been lost.
    fn gap(&self);

    /// Every notice since the last gap that was published before this moment has been delivered.
    fn heard(&self, until: Tick);
}

pub(crate) struct Read<'a> {
    pub place: &'a Place,
    pub field: &'a str,
    pub tags: &'a [Digest],
    pub want: Want,
    /// `None` only looks.
    pub bid: Option<Bid>,
    /// Whether to wake this pod when another's lease ends.
    pub waits: bool,
    /// A stored value to be treated as absent: it did not decode, or is too old for warming.
    pub ignored: Option<Token>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Want {
    /// For a caller: a value no older than this window.
    Value(Window),
    /// For a background load: a value that is not due. Respects the fleet's back-off.
    Refresh,
    /// Invalidates the key and takes its lease in one step, so no other load comes between.
    Replace,
}

/// An offer to load.
#[derive(Clone, Copy)]
pub(crate) struct Bid {
    pub token: Token,
    pub lease: Millis,
    /// How long the tags' versions must last for the load to be able to commit.
    pub load_limit: Millis,
}

#[derive(Debug)]
pub(crate) struct Reply {
    /// The value, unless it is absent, invalidated or past all its windows. A background load
    /// gets it only to serve.
    pub stored: Option<Stored>,
    pub next: Next,
}

#[derive(Debug)]
pub(crate) struct Stored {
    pub id: Token,
    pub remaining: Lifetime,
    pub bytes: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// The stored value is good enough.
    Serve,
    /// The lease is this bid's.
    Load(Snapshot),
    /// Another load has the lease.
    Wait {
        holder: Token,
        remaining: Millis,
        /// The last load of this key that left its waiters no value.
        fruitless: Option<Token>,
    },
    /// Nobody has the lease, and there was no bid.
    Vacant,
    /// Background loads of this key pause for this long.
    BackOff(Millis),
    /// Nobody has the lease, and the store cannot grant it.
    Refused(String),
}

/// The state of each of an entry's tags when its lease was taken.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Snapshot(pub Vec<String>);

pub(crate) struct Commit<'a> {
    pub place: &'a Place,
    pub field: &'a str,
    pub tags: &'a [Digest],
    pub snapshot: &'a Snapshot,
    pub token: Token,
    pub lifetime: Lifetime,
    pub bytes: &'a [u8],
}

/// Why a lease is released without a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The work was cancelled or is done. One waiter takes over.
    Vacated,
    /// The load failed or gave nothing to store. Waiters load side by side, and background loads
    /// of this field back off.
    Fruitless { field: String },
}

/// A call to L2 that gave no answer.
#[derive(Clone, Debug)]
pub(crate) struct Outage {
    pub kind: OutageKind,
    pub reason: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OutageKind {
    /// The breaker is open, so nothing was sent.
    NotSent,
    /// It may or may not have run.
    NoReply,
    /// The server is there, and said no.
    Refused,
}

impl OutageKind {
    pub fn because(self, reason: impl Into<Arc<str>>) -> Outage {
        Outage { kind: self, reason: reason.into() }
    }
}

impl From<Outage> for Error {
    fn from(outage: Outage) -> Self {
        Self::unavailable(outage.reason)
    }
}
