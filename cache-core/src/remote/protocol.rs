//! What the engine asks of the store that pods share.
//!
//! Every operation is atomic for its key and safe to repeat, since a lost reply does not say
//! whether it ran. The async ones are called on the driver.

use std::str::FromStr;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::control::ControlStore;
use super::notice::{KeyId, Notice};
use super::roster::{RollCall, Roster};
use super::{Change, Citation, Dependency, Version};
use crate::error::Error;
use crate::key::{Digest, Token};
use crate::observe::Totals;
use crate::time::{Lifetime, Millis, Tick, Window};

/// The most loads that a lease names as waiting behind each other.
pub(crate) const MAX_WAIT_CHAIN: usize = 64;

/// How often a pod that waits for a lease looks again when nothing wakes it, since a message can be lost.
pub(crate) const LEASE_POLL_INTERVAL: Millis = 500;

/// The store's clock counts as having gone back only if it has by more than this.
pub(crate) const CLOCK_TOLERANCE: Millis = 500;

#[async_trait]
pub(crate) trait Remote: Send + Sync + 'static {
    /// Starts the connections' tasks on the driver, unless they are running.
    fn start(&self);

    /// Starts them too, and waits, within the deadline, for the first attempt to connect and subscribe.
    async fn ready(&self);

    /// Whether [`ready`](Self::ready) has nothing to wait for.
    fn is_ready(&self) -> bool;

    /// Returns the value if it is good enough, else takes the lease, else says who has it.
    async fn read(&self, read: &Read<'_>) -> Result<Reply, Outage>;

    /// Stores the value if the lease is still this load's, and releases it.
    async fn commit(&self, commit: &Commit<'_>) -> Result<Committed, Outage>;

    /// Returns each dependency's version, after making those that are missing. They last at least `keep`.
    async fn versions(&self, dependencies: &[Dependency], keep: Millis) -> Result<Vec<Version>, Outage>;

    /// Compares the cited versions with the present ones.
    async fn changes(&self, citations: &[Citation]) -> Result<Change, Outage>;

    /// Takes a lease that guards no value. If another has it, or is first in line, says when to ask
    /// again, and wakes this pod on its release. The pod keeps its place in line for `patience`.
    async fn lock(
        &self,
        key: &KeyId,
        token: Token,
        lease: Millis,
        patience: Millis,
    ) -> Result<Result<(), Millis>, Outage>;

    /// Says whether the lease was still this token's. Pods that wait for it are told `wait_chain`.
    async fn renew(&self, key: &KeyId, token: Token, lease: Millis, wait_chain: &[Token]) -> Result<bool, Outage>;

    /// Says whether the lease was still this token's.
    async fn release(&self, key: &KeyId, token: Token, outcome: &Release) -> Result<bool, Outage>;

    async fn invalidate(&self, notice: &Notice) -> Result<(), Outage> {
        self.invalidate_all(std::slice::from_ref(notice)).await.into_iter().collect()
    }

    /// Sends them together, and returns each one's result, in order.
    async fn invalidate_all(&self, notices: &[Notice]) -> Vec<Result<(), Outage>>;

    /// The same for a writer that waits for the other pods. A store may spare it a round trip, by calling the roll with them.
    async fn invalidate_before_roll_call(&self, notices: &[Notice]) -> Invalidated {
        (self.invalidate_all(notices).await, None)
    }

    /// Waits until every notice published so far has been handled. False if that is not certain.
    async fn catch_up(&self) -> bool;

    /// Keeps this pod on the roster for `time` from now. Zero takes it off.
    async fn enlist(&self, name: &str, time: Millis) -> Result<(), Outage>;

    /// Reads the roster. With a `number`, it also asks every pod to [answer](Listener::answered) once it has handled all
    /// notices so far. The call or an answer may be lost.
    async fn call_roll(&self, number: Option<Token>) -> Result<Roster, Outage>;

    /// A healthy pod answers a roll call well within this time.
    fn time_to_answer(&self) -> Millis;

    /// How far a feed has been applied to each part of the store that can go back in time on its own.
    async fn cursors(&self, feed: &Digest) -> Result<Vec<Cursor>, Outage>;

    /// Moves each cursor that is still as it was read, if its connection has stayed up since.
    async fn advance_cursors(&self, feed: &Digest, cursors: &[Cursor], position: &str) -> Result<(), Outage>;

    /// Changes whenever the pod connects anew, after which the store may be an older copy. `None` while it is not connected.
    fn session(&self) -> Option<Token>;

    fn control(&self) -> &dyn ControlStore;

    fn connection(&self) -> Connection;

    /// The error that every call would get now, without being sent.
    fn outage(&self) -> Option<Outage>;

    fn open_breakers(&self) -> usize;

    async fn shutdown(&self);
}

/// Each notice's result, in order, and the roll call that followed them all, if there was one.
pub(crate) type Invalidated = (Vec<Result<(), Outage>>, Option<Arc<RollCall>>);

/// What a cache gives to its client of the store.
#[derive(Clone)]
pub(crate) struct Host {
    pub listener: Weak<dyn Listener>,
    pub totals: Arc<Totals>,
}

/// The pod's side of the subscription.
pub(crate) trait Listener: Send + Sync {
    /// Another pod invalidated something.
    fn notice(&self, notice: &Notice);

    /// Another pod is about to invalidate these, in a step apart from its notice.
    fn announced(&self, id: Token, notices: &[Notice]);

    /// That invalidation is over, or its pod has died on the way. This may be called twice.
    /// Returns false if the announcement is not known.
    fn ended(&self, id: Token) -> bool;

    /// The store's clock has gone back, so whatever it holds would live too long. At least one pod is told.
    fn clock_went_back(&self);

    /// The store may have lost these. The pod must send them again before it reads what they cover.
    fn lost(&self, notices: &[Notice]);

    /// A lease that this pod waits for has ended.
    fn wake(&self, key: &Digest);

    /// Notices may have been lost.
    fn gap(&self);

    /// Every notice since the last gap that was published before this moment has been delivered.
    fn heard(&self, until: Tick);

    /// That pod has handled all that was published before this pod's roll call with that number.
    fn answered(&self, pod: Token, number: Token);
}

/// A cursor that no relay moves for this long is dropped. The log would not reach back to it anyway.
pub(crate) const CURSOR_LIFETIME: Millis = 24 * 60 * 60 * 1_000;

/// A position in a feed, as one part of the store has it.
pub(crate) struct Cursor {
    pub slot: u16,
    pub position: Option<Vec<u8>>,
    /// The connection over which it was read.
    pub connection: Token,
}

impl Cursor {
    pub fn parse<P: FromStr>(&self) -> Option<P> {
        str::from_utf8(self.position.as_ref()?).ok()?.parse().ok()
    }
}

pub(crate) struct Read<'a> {
    pub key: &'a KeyId,
    /// It begins with its format's number. One of format 1 also finds the same field in format 2.
    pub field: &'a str,
    /// It is read if the key has nothing under `field`. A load never writes to it. Its value may cite only the first of
    /// the tags, and its name says which.
    pub fallback_field: Option<&'a str>,
    pub tags: &'a [Digest],
    pub want: Want,
    /// Whether a stale value, or a running load, will do even if it has been marked.
    pub takes_marked: bool,
    /// `None` only looks.
    pub request: Option<LeaseRequest>,
    /// Whether to wake this pod when another's lease ends.
    pub waits: bool,
    /// A stored value to be treated as absent: it did not decode, is too old for warming, or cites
    /// something that was invalidated.
    pub ignored: Option<Token>,
    /// A stored value to be treated as marked, because something that it cites was.
    pub marked: Option<Marked>,
}

impl<'a> Read<'a> {
    /// One that asks for no lease, and does not wait.
    pub fn look(key: &'a KeyId, field: &'a str, tags: &'a [Digest], want: Want) -> Self {
        Self {
            key,
            field,
            fallback_field: None,
            tags,
            want,
            takes_marked: true,
            request: None,
            waits: false,
            ignored: None,
            marked: None,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Marked {
    pub value: Token,
    pub ago: Millis,
}

/// How a value is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Format {
    /// Format 1, which every release reads.
    Plain,
    /// Format 2. The bytes begin with a [`Header`](super::Header), which the reader must check.
    WithHeader,
}

impl Format {
    /// What a field of this format begins with.
    pub fn number(self) -> &'static str {
        match self {
            Self::Plain => "1",
            Self::WithHeader => "2",
        }
    }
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

/// Asks for the lease, in order to load.
#[derive(Clone, Copy)]
pub(crate) struct LeaseRequest {
    pub token: Token,
    pub lease: Millis,
    /// How long the tags' versions must last for the load to be able to commit.
    pub load_limit: Millis,
    /// Whether the value would be served as stale. If so, the load keeps its lease when it is marked.
    pub has_stale_window: bool,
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
    /// Whether one of its tags has been marked since its load began.
    pub is_marked: bool,
    pub format: Format,
    pub bytes: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// The stored value is good enough.
    Serve,
    /// The lease is this request's.
    Load(TagVersions),
    /// Another load has the lease.
    Wait {
        holder: Token,
        remaining: Millis,
        /// The last load of this key that left its waiters no value.
        failed_load: Option<Token>,
        /// The loads that the holder waits for, directly or not, and its own. Empty if it waits for none.
        wait_chain: Vec<Token>,
    },
    /// Nobody has the lease, and there was no request.
    Unleased,
    /// Background loads of this key pause for this long.
    BackOff(Millis),
    /// Nobody has the lease, and the store cannot grant it.
    Refused(String),
}

/// The state of each of an entry's tags when its lease was taken.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TagVersions(pub Vec<String>);

pub(crate) struct Commit<'a> {
    pub key: &'a KeyId,
    /// As in the read. The value goes under this field in `format`, and leaves the other format.
    pub field: &'a str,
    pub format: Format,
    pub tags: &'a [Digest],
    pub snapshot: &'a TagVersions,
    pub token: Token,
    pub lifetime: Lifetime,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Committed {
    Stored,
    /// A mark came during the load.
    StoredAsStale,
    /// The lease was lost, the entry was invalidated, or it was marked and has no stale window.
    Refused,
}

/// Why a lease is released without a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Release {
    /// The work was cancelled or is done. One waiter takes over.
    Done,
    /// The load failed or gave nothing to store. Waiters load side by side, and background loads
    /// of this field back off.
    NoValue { field: String },
}

/// A call to the store that gave no answer.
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

impl Outage {
    /// The task that was to ask the store was dropped with its runtime.
    pub fn runtime_ended() -> Self {
        OutageKind::NoReply.because("the runtime has ended")
    }

    pub fn count(&self, totals: &Totals) {
        let [not_sent, no_reply, refused] = &totals.store_errors;
        let counter = match self.kind {
            OutageKind::NotSent => not_sent,
            OutageKind::NoReply => no_reply,
            OutageKind::Refused => refused,
        };
        counter.increment();
    }
}

impl From<Outage> for Error {
    fn from(outage: Outage) -> Self {
        Self::unavailable(outage.reason)
    }
}
