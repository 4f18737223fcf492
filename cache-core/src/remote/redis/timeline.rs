//! Notices a primary that has gone back in time, and has the pod repeat the invalidations that it lost.
//!
//! With each heartbeat, and soon after each invalidation, the pod notes the position of its [`Journal`] on every
//! primary. Replication and snapshots keep order, so a copy of the data that has a position also has every
//! invalidation up to it. A new connection may lead to such a copy. So before it is used, the pod reads its
//! position back, and repeats what came later. After an ordinary reconnect that is the last moment's at most.
//!
//! The positions of all pods share one hash, which can also be evicted, flushed or lost in a restart. None of those
//! brings anything back. The hash's [`Origin`] tells them from a copy that is older than the hash.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Weak;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{RedisResult, Value};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::lanes::Lane;
use super::layout::{Layout, Sharding, slot_of_notice};
use super::node::Node;
use super::script::TIMELINE;
use crate::remote::journal::{Journal, Position, warn_of_rewind};
use crate::remote::{Effect, Listener, MAX_STEP_ATTEMPTS, Notice, Outage, OutageKind};
use crate::time::{Millis, Tick};

/// However fast invalidations come, the pod notes its position no more often than this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);

/// Allows for the steps of the pod's clock, where a time in Redis is turned into one here.
const CLOCK_MARGIN: Millis = 20;

pub(super) struct Timeline {
    layout: Layout,
    listener: Weak<dyn Listener>,
    journal: Journal,
    journal_grew: Notify,
    /// What each primary has confirmed, by the slot of its hash. A slot outlasts a failover, and a node does not.
    noted: Mutex<BTreeMap<u16, Noted>>,
    /// How often a primary may have been replaced by a copy.
    doubts: AtomicU64,
}

#[derive(Clone, Copy)]
struct Noted {
    origin: Origin,
    position: Position,
}

/// How a shard's hash of positions began.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Origin {
    /// On Redis's clock.
    made_at: Millis,
    /// The shard had values then, and the pod that made the hash had just connected. So they may be of any age.
    may_be_old: bool,
}

/// What a primary has for this pod.
struct Found {
    origin: Origin,
    position: Option<Position>,
    /// When the hash was made on this pod's clock, or a little earlier.
    made_at: Tick,
}

/// What a call of the script does besides reading.
#[derive(Clone, Copy)]
enum Write {
    Nothing,
    Always(Position),
    /// Only if the primary still has what was noted before.
    After(Noted, Position),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    NewConnection,
    Heartbeat,
}

/// The connection to one primary, and the slot of its hash.
#[derive(Clone, Copy)]
struct Shard<'a> {
    node: &'a Node,
    lane: &'a Lane,
    slot: u16,
    occasion: Occasion,
}

impl Timeline {
    pub fn new(layout: Layout, listener: Weak<dyn Listener>) -> Self {
        Self {
            layout,
            listener,
            journal: Journal::default(),
            journal_grew: Notify::new(),
            noted: Mutex::default(),
            doubts: AtomicU64::new(0),
        }
    }

    /// For invalidations that have taken effect in Redis.
    pub fn record<'a>(&self, notices: impl IntoIterator<Item = &'a Notice>) {
        self.journal.record(notices);
        self.journal_grew.notify_waiters();
    }

    pub fn record_gap(&self) {
        self.journal.record_gap();
        self.journal_grew.notify_waiters();
    }

    /// Runs `change`, which must [`record`](Self::record) the invalidations that it makes.
    ///
    /// If a primary may have been replaced meanwhile, the old one may have confirmed them, too late for them to be
    /// repeated with the rest. Then it starts over.
    pub async fn invalidating<T, F: Future<Output = T>>(&self, change: impl Fn() -> F) -> Result<T, Outage> {
        for _ in 0..MAX_STEP_ATTEMPTS {
            let doubts = self.doubts.load(SeqCst);
            let output = change().await;
            if self.doubts.load(SeqCst) == doubts {
                return Ok(output);
            }
        }
        Err(OutageKind::NoReply.because("the connections to Redis keep being replaced"))
    }

    /// Must succeed before a new connection is used.
    pub async fn check(&self, node: &Node, lane: &Lane) -> RedisResult<()> {
        let Some(slot) = self.slot_of(node) else { return Ok(()) };
        let noted = self.noted.lock().get(&slot).copied();
        let shard = Shard { node, lane, slot, occasion: Occasion::NewConnection };
        match self.compare(shard, noted, self.journal.position()).await {
            Ok(noted) => _ = self.noted.lock().insert(slot, noted),
            // The slot is moving to another node, which may take long. Meanwhile this one's age cannot be told.
            Err(error) if error.code() == Some("ASK") => {
                if self.noted.lock().remove(&slot).is_some() {
                    self.repeat(node, vec![Notice::Namespace(Effect::Remove)]);
                }
            }
            Err(error) if error.code() == Some("MOVED") => {
                return Err((redis::ErrorKind::Client, "the node no longer serves its slots").into());
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Keeps noting the position. Other calls find out if the connection is broken, so its errors are passed over.
    pub async fn keep_noting(&self, node: &Node, heartbeat: Duration) {
        loop {
            let journal_grew = self.journal_grew.notified();
            let link = node.connection_token();
            tokio::select! {
                _ = self.note(node), if link.is_some() => {}
                () = node.link_changed(link) => {}
            }
            sleep(SHORTEST_INTERVAL.min(heartbeat)).await;
            _ = timeout(heartbeat.saturating_sub(SHORTEST_INTERVAL), journal_grew).await;
        }
    }

    async fn note(&self, node: &Node) -> Option<()> {
        let (link, lanes) = node.connection().await.ok()?;
        let slot = self.slot_of(node)?;
        let noted = self.noted.lock().get(&slot).copied();
        let mut position = self.journal.position();
        // The notices count as being on this server only if the subscription that brought them is, too.
        if let Some(noted) = noted
            && noted.position != position
            && !node.subscription.catch_up().await
        {
            position = noted.position;
        }
        let shard = Shard { node, lane: &lanes.urgent, slot, occasion: Occasion::Heartbeat };
        let noted = self.compare(shard, noted, position).await.ok()?;
        (node.connection_token() == Some(link)).then(|| _ = self.noted.lock().insert(slot, noted))
    }

    /// The pod keeps to a slot for as long as the node serves it, however other slots move.
    fn slot_of(&self, node: &Node) -> Option<u16> {
        let mut noted = self.noted.lock();
        let slot = noted.keys().copied().find(|slot| node.serves(*slot)).or(node.probe_slot())?;
        noted.retain(|other, _| *other == slot || !node.serves(*other));
        Some(slot)
    }

    /// Repeats what the primary may lack, and notes `position` or a later one.
    async fn compare(&self, shard: Shard<'_>, noted: Option<Noted>, position: Position) -> RedisResult<Noted> {
        let Some(noted) = noted else { return self.start_at(shard, position).await };
        let is_new = shard.occasion == Occasion::NewConnection;
        let found = self.call(shard, if is_new { Write::Nothing } else { Write::After(noted, position) }).await?;
        if !is_new && found.origin == noted.origin && found.position >= Some(noted.position) {
            return Ok(Noted { position, ..noted });
        }

        let is_older_than_hash = found.origin.made_at < noted.origin.made_at || (is_new && found.origin.may_be_old);
        let has = if found.origin == noted.origin {
            found.position
        } else if is_older_than_hash {
            None
        } else if is_new {
            // A server that began empty. It lacks only what the pod has sent to another one since then.
            Some(self.journal.position_before(found.made_at).min(noted.position))
        } else {
            // The same server, which has evicted the hash or was flushed.
            return self.start_at(shard, position).await;
        };
        self.doubts.fetch_add(1, SeqCst);
        let position = self.journal.position();
        let lost = match has {
            Some(has) => self.journal.to_repeat(has, noted.position),
            None => vec![Notice::Namespace(Effect::Remove)],
        };
        if has < Some(noted.position) {
            warn_of_rewind(&lost);
        }
        self.repeat(shard.node, lost);
        // Only now, since a reply can be lost. Each repeat gets a later position when it has been sent.
        self.start_at(shard, position).await
    }

    async fn start_at(&self, shard: Shard<'_>, position: Position) -> RedisResult<Noted> {
        Ok(Noted { origin: self.call(shard, Write::Always(position)).await?.origin, position })
    }

    fn repeat(&self, node: &Node, mut notices: Vec<Notice>) {
        notices.retain(|notice| slot_of_notice(notice).is_none_or(|slot| node.serves(slot)));
        if let Some(listener) = self.listener.upgrade() {
            listener.lost(&notices);
        }
    }

    /// Makes the hash if it is missing.
    async fn call(&self, shard: Shard<'_>, write: Write) -> RedisResult<Found> {
        let is_new = shard.occasion == Occasion::NewConnection;
        let (position, expected) = match write {
            Write::Nothing => (None, None),
            Write::Always(position) => (Some(position), None),
            Write::After(noted, position) => (Some(position), Some(noted)),
        };
        // A connection that stays open leads to the same server, whose values are then no older than they seem.
        let mut may_be_old = (!is_new).then_some(false);
        loop {
            let arguments = [
                Some(self.layout.pod.to_string()),
                may_be_old.map(|may_be_old| u8::from(may_be_old).to_string()),
                position.map(|position| position.to_string()),
                expected.map(|noted| format!("{} {}", noted.origin.made_at, u8::from(noted.origin.may_be_old))),
                expected.map(|noted| noted.position.to_string()),
            ];
            let arguments = arguments.map(Option::unwrap_or_default);
            let (asked_at, key) = (Tick::now(), self.layout.timeline(shard.slot));
            let (origin, position, now): (Option<String>, _, Millis) =
                TIMELINE.run_on(shard.lane, &self.layout, is_new, key, &arguments).await?;
            match origin.and_then(|origin| origin.parse::<Origin>().ok()) {
                Some(origin) => {
                    let age = now.saturating_sub(origin.made_at).saturating_add(CLOCK_MARGIN);
                    return Ok(Found { origin, position, made_at: asked_at + age.saturating_neg() });
                }
                None if may_be_old.is_none() => may_be_old = Some(self.has_values(shard).await?),
                None => return Err((redis::ErrorKind::UnexpectedReturnType, "the timeline has no origin").into()),
            }
        }
    }

    /// No value is valid without the hash of versions in its slot.
    async fn has_values(&self, shard: Shard<'_>) -> RedisResult<bool> {
        let slots = if self.layout.sharding == Sharding::Cluster { shard.node.slots() } else { vec![0..=0] };
        let mut pipeline = redis::pipe();
        for slot in slots.into_iter().flatten() {
            pipeline.cmd("TYPE").arg(self.layout.versions(slot));
        }
        let is_hash = |kind: &Value| matches!(kind, Value::SimpleString(kind) if kind == "hash");
        Ok(shard.lane.call_all(&pipeline).await?.iter().any(is_hash))
    }
}

impl FromStr for Origin {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (made_at, may_be_old) = text.split_once(' ').unwrap_or_default();
        Ok(Self { made_at: made_at.parse()?, may_be_old: may_be_old == "1" })
    }
}
