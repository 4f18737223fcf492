//! The invalidations that this pod owes the store, because it has not confirmed them or has lost them.
//!
//! They are retried until it does. Meanwhile the pod does not read what they cover from the store.

use std::collections::{BTreeMap, BTreeSet, hash_map};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::key::{Digest, Token};
use crate::remote::{Change, Citation, Dependency, Effect, KeyId, Notice, Outage, Read, Remote, Reply};
use crate::runtime::{Singleton, Tasks};

/// Past this many, one invalidation of the namespace stands for them all.
const MAX_OWED: usize = 10_000;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Outbox {
    remote: Arc<dyn Remote>,
    tasks: Tasks,
    /// The token tells a notice that is owed anew from the one that is being sent.
    owed: Mutex<BTreeMap<Notice, Token>>,
    /// Spares the lock in the usual case. Written under it.
    owes_any: AtomicBool,
    /// How often the store has been found to have lost some.
    losses: AtomicU64,
    /// Held while some are sent, so that many reads do not all send them.
    sending: tokio::sync::Mutex<()>,
    added: Notify,
    retrier: Singleton,
    on_their_way: Mutex<OnTheirWay>,
}

/// The invalidations that this pod is sending for the first time, or that other pods have announced.
#[derive(Default)]
struct OnTheirWay {
    counts: HashMap<Notice, usize>,
    /// They are numbered in the order in which they began.
    numbers: BTreeSet<u64>,
    last_number: u64,
}

/// Counts an invalidation as on its way, until it is dropped.
pub(crate) struct Unanswered {
    outbox: Arc<Outbox>,
    notice: Notice,
    number: u64,
}

impl Outbox {
    pub fn new(remote: Arc<dyn Remote>, tasks: Tasks) -> Self {
        Self {
            remote,
            tasks,
            owed: Mutex::default(),
            owes_any: AtomicBool::new(false),
            losses: AtomicU64::new(0),
            sending: tokio::sync::Mutex::default(),
            added: Notify::new(),
            retrier: Singleton::default(),
            on_their_way: Mutex::default(),
        }
    }

    pub fn add(self: &Arc<Self>, notice: Notice) {
        let mut owed = self.owed.lock();
        if owed.len() >= MAX_OWED || owed.contains_key(&Notice::Namespace(Effect::Remove)) {
            owed.clear();
            owed.insert(Notice::Namespace(Effect::Remove), Token::new());
        } else {
            owed.insert(notice, Token::new());
        }
        self.owes_any.store(true, SeqCst);
        drop(owed);
        self.added.notify_waiters();
        self.retrier.ensure(&self.tasks, || Arc::clone(self).retry());
    }

    /// For those that the store had confirmed. What it is answering at this moment may be older than they are.
    pub fn add_lost(self: &Arc<Self>, notices: &[Notice]) {
        for notice in notices {
            self.add(notice.clone());
        }
        self.losses.fetch_add(u64::from(!notices.is_empty()), SeqCst);
    }

    pub fn covers(&self, key: &KeyId, tags: &[Digest]) -> bool {
        self.first_covering(key, tags).is_some()
    }

    /// As [`Remote::read`], once the store has every owed invalidation that covers the key.
    pub async fn read(&self, read: &Read<'_>) -> Result<Reply, Outage> {
        loop {
            let losses = self.losses.load(SeqCst);
            while let Some(notice) = self.first_covering(read.key, read.tags) {
                self.send(vec![notice]).await?;
            }
            let reply = self.remote.read(read).await?;
            // A loss is found when a connection opens, and this read may have been waiting for that connection.
            if self.losses.load(SeqCst) == losses {
                return Ok(reply);
            }
        }
    }

    /// As [`Remote::changes`], once the store has every owed invalidation of what is cited.
    pub async fn changes(&self, citations: &[Citation]) -> Result<Change, Outage> {
        let losses = self.losses.load(SeqCst);
        if self.owes_any.load(SeqCst) {
            let notices = citations.iter().flat_map(|citation| notices_for(&citation.dependency));
            self.send(Vec::from_iter(notices.filter(|notice| self.owed.lock().contains_key(notice)))).await?;
        }
        let change = self.remote.changes(citations).await?;
        Ok(if self.losses.load(SeqCst) == losses { change } else { Change::Invalidated })
    }

    pub fn note_sending(self: &Arc<Self>, notice: &Notice) -> Unanswered {
        let mut on_their_way = self.on_their_way.lock();
        on_their_way.last_number += 1;
        let number = on_their_way.last_number;
        on_their_way.numbers.insert(number);
        *on_their_way.counts.entry(notice.clone()).or_default() += 1;
        Unanswered { outbox: Arc::clone(self), notice: notice.clone(), number }
    }

    /// The number of the last invalidation that has begun.
    pub fn last_begun(&self) -> u64 {
        self.on_their_way.lock().last_number
    }

    /// Whether no invalidation up to this number is still on its way.
    pub fn is_answered_up_to(&self, number: u64) -> bool {
        self.on_their_way.lock().numbers.first().is_none_or(|oldest| *oldest > number)
    }

    /// The strongest effect that the invalidations on their way have on any of these.
    pub fn unanswered_effect(&self, dependencies: &[Dependency]) -> Option<Effect> {
        let unanswered = &self.on_their_way.lock().counts;
        if unanswered.is_empty() {
            return None;
        }
        let is_on_its_way = |effect| {
            let mut notices = dependencies.iter().map(|dependency| dependency.notice(effect));
            notices.any(|notice| unanswered.contains_key(&notice))
        };
        [Effect::Remove, Effect::MarkStale].into_iter().find(|effect| is_on_its_way(*effect))
    }

    /// Says whether all were confirmed.
    pub async fn send_all(&self) -> bool {
        let owed = Vec::from_iter(self.owed.lock().keys().cloned());
        self.send(owed).await.is_ok()
    }

    async fn retry(self: Arc<Self>) {
        loop {
            let added = self.added.notified();
            self.remote.ready().await;
            if self.remote.outage().is_none() && self.send_all().await {
                added.await;
            } else {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }

    /// Sends those that are still owed. One that fails does not stop the others, since only one shard may be down.
    async fn send(&self, mut notices: Vec<Notice>) -> Result<(), Outage> {
        if notices.is_empty() {
            return Ok(());
        }
        let _sending = self.sending.lock().await;
        let mut tokens = Vec::new();
        notices.retain(|notice| self.owed.lock().get(notice).map(|token| tokens.push(*token)).is_some());
        let results = self.remote.invalidate_all(&notices).await;

        let mut owed = self.owed.lock();
        for ((notice, token), result) in notices.iter().zip(&tokens).zip(&results) {
            if result.is_ok() && owed.get(notice) == Some(token) {
                owed.remove(notice);
            }
        }
        self.owes_any.store(!owed.is_empty(), SeqCst);
        results.into_iter().collect()
    }

    fn first_covering(&self, key: &KeyId, tags: &[Digest]) -> Option<Notice> {
        if !self.owes_any.load(SeqCst) {
            return None;
        }
        let with_effect = |effect| {
            let of_tags = tags.iter().map(move |tag| Notice::Tag(*tag, effect));
            let broad = [Notice::Namespace(effect), Notice::Name(Arc::clone(&key.name), effect)];
            broad.into_iter().chain(of_tags).chain([Notice::Key(key.clone(), effect)])
        };
        let owed = self.owed.lock();
        with_effect(Effect::Remove).chain(with_effect(Effect::MarkStale)).find(|notice| owed.contains_key(notice))
    }
}

impl Unanswered {
    pub fn notice(&self) -> &Notice {
        &self.notice
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        let mut on_their_way = self.outbox.on_their_way.lock();
        on_their_way.numbers.remove(&self.number);
        if let hash_map::Entry::Occupied(mut count) = on_their_way.counts.entry(self.notice.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        // The table must not keep the size of its largest burst.
        if on_their_way.numbers.is_empty() {
            on_their_way.counts.shrink_to(64);
        }
    }
}

fn notices_for(dependency: &Dependency) -> impl Iterator<Item = Notice> {
    [Effect::Remove, Effect::MarkStale].into_iter().map(|effect| dependency.notice(effect))
}
