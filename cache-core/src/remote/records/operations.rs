//! The steps of each operation. Telling other pods of an invalidation is left to the caller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::entry::{Current, Entry, Waiters};
use super::layout::Layout;
use super::locks;
use super::slot::{Attempts, Records, Slot};
use super::versions::{NAMESPACE, Versions};
use crate::key::{Digest, Token};
use crate::remote::store::Swap;
use crate::remote::{
    CURSOR_LIFETIME, Change, Citation, Commit, Committed, Dependency, Effect, KeyId, Next, Notice, Outage, Read,
    Release, Reply, TagVersions, Version, Want,
};
use crate::time::Millis;

/// Bounds the bytes of one call, since an entry's record holds its values.
const ENTRIES_AT_ONCE: usize = 64;

/// A lease that pods wait for has ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Wake {
    pub waiters: Waiters,
    pub key: Digest,
}

#[derive(Clone, Copy)]
pub(crate) struct Operations<'a> {
    pub records: &'a dyn Records,
    pub layout: &'a Layout,
    pub pod: Token,
    /// Passes a wake-up on to the pods that wait. It may be lost, since they also poll.
    pub send_wake: &'a (dyn Fn(Wake) + Sync),
}

impl Operations<'_> {
    pub async fn read(self, read: &Read<'_>) -> Result<Reply, Outage> {
        if read.want == Want::Replace {
            self.delete_versions([read.key.digest]).await?;
        }
        let mut attempts = Attempts::default();
        let mut rechecked = None;
        loop {
            attempts.next().await?;
            let (mut entry, mut current) = self.read_entry(read.key, read.tags).await?;
            if read.want == Want::Replace {
                entry.invalidate(Effect::Remove);
            }
            // The records need not be from one moment, so the entry may just be newer than the versions.
            // If a second read finds the same entry, it is not.
            if entry.seems_outdated(read, &current) && rechecked != entry.token() {
                rechecked = entry.token();
                continue;
            }
            let mut reply = entry.read(self.pod, read, &current);
            if let Some(request) = read.request.filter(|_| reply.next == Next::Unleased) {
                let versions = current.versions.cite(self.records, &current.dependencies, request.load_limit).await?;
                entry.grant(read.field, request, versions);
                reply.next = Next::Load(TagVersions::default());
            }
            if self.save(read.key, &entry).await? {
                return Ok(reply);
            }
        }
    }

    /// An invalidation of a tag between the check and the swap does no harm: the value cites the old version.
    pub async fn commit(self, commit: &Commit<'_>) -> Result<Committed, Outage> {
        let mut attempts = Attempts::default();
        loop {
            attempts.next().await?;
            let (mut entry, mut current) = self.read_entry(commit.key, commit.tags).await?;
            let (committed, lifetime) = entry.commit(commit, &current);
            if let Some(lifetime) = lifetime {
                current.versions.cite(self.records, &[], lifetime).await?;
            }
            if self.save(commit.key, &entry).await? {
                return Ok(committed);
            }
        }
    }

    pub async fn versions(self, dependencies: &[Dependency], keep: Millis) -> Result<Vec<Version>, Outage> {
        let mut versions = Versions::of(self.layout, dependencies);
        versions.read(self.records).await?;
        versions.cite(self.records, dependencies, keep).await
    }

    pub async fn changes(self, citations: &[Citation]) -> Result<Change, Outage> {
        let mut versions = Versions::of(self.layout, citations.iter().map(|citation| &citation.dependency));
        versions.read(self.records).await?;
        let changes = citations.iter().map(|citation| versions.change(&citation.dependency, citation.version));
        Ok(changes.max().unwrap_or(Change::None))
    }

    pub async fn lock(
        self,
        key: &KeyId,
        token: Token,
        lease: Millis,
        patience: Millis,
    ) -> Result<Result<(), Millis>, Outage> {
        self.update(key, |entry| locks::take(entry, self.pod, token, lease, patience)).await
    }

    pub async fn renew(self, key: &KeyId, token: Token, lease: Millis, wait_chain: &[Token]) -> Result<bool, Outage> {
        self.update(key, |entry| entry.renew(token, lease, wait_chain)).await
    }

    pub async fn release(self, key: &KeyId, token: Token, outcome: &Release) -> Result<bool, Outage> {
        self.update(key, |entry| entry.release(token, outcome)).await
    }

    pub async fn invalidate(self, notices: &[Notice]) -> Result<(), Outage> {
        // Each is sent once, with the stronger of its effects.
        let mut effects = BTreeMap::new();
        let mut keys = BTreeSet::new();
        for notice in notices {
            let (digest, effect) = match notice {
                Notice::Key(key, effect) => {
                    keys.insert(key.digest);
                    (key.digest, *effect)
                }
                Notice::Tag(tag, effect) => (*tag, *effect),
                Notice::Name(name, effect) => (Dependency::Name(Arc::clone(name)).digest(), *effect),
                Notice::Namespace(effect) => (*NAMESPACE, *effect),
            };
            effects.entry(digest).and_modify(|other| *other = effect.min(*other)).or_insert(effect);
        }
        let keys = Vec::from_iter(keys.into_iter().map(|key| (key, effects[&key])));
        for keys in keys.chunks(ENTRIES_AT_ONCE) {
            self.invalidate_entries(keys.to_vec()).await?;
        }

        let (removed, marked): (Vec<Digest>, _) = effects.keys().partition(|digest| effects[digest] == Effect::Remove);
        self.delete_versions(removed).await?;
        if !marked.is_empty() {
            let mut versions = Versions::under(self.layout, marked);
            versions.read(self.records).await?;
            versions.mark(self.records).await?;
        }
        Ok(())
    }

    pub async fn cursor(self, feed: &Digest) -> Result<Option<Vec<u8>>, Outage> {
        let (slot, _) = Slot::<String>::read(self.records, self.layout.cursor(feed)).await?;
        Ok(slot.content.map(String::into_bytes))
    }

    /// Does nothing if the cursor is no longer at `expected`.
    pub async fn advance_cursor(self, feed: &Digest, expected: Option<&[u8]>, position: &str) -> Result<(), Outage> {
        let (slot, _) = Slot::<String>::read(self.records, self.layout.cursor(feed)).await?;
        if slot.content.as_ref().map(String::as_bytes) == expected {
            slot.write(self.records, &position.to_owned(), CURSOR_LIFETIME).await?;
        }
        Ok(())
    }

    /// Reads a key's record and the versions of its name and tags, in one call.
    async fn read_entry(self, key: &KeyId, tags: &[Digest]) -> Result<(Entry, Current), Outage> {
        let mut dependencies = vec![Dependency::Name(Arc::clone(&key.name))];
        dependencies.extend(tags.iter().copied().map(Dependency::Tag));
        let mut versions = Versions::of(self.layout, &dependencies);
        let mut keys = versions.keys();
        keys.push(self.layout.entry(&key.digest));

        let mut snapshot = self.records.read(&keys).await?;
        let slot = Slot::new(keys.pop().unwrap_or_default(), snapshot.records.pop().flatten());
        versions.fill(&mut snapshot);
        Ok((Entry::new(slot, &snapshot), Current { dependencies, versions }))
    }

    async fn update<T>(self, key: &KeyId, change: impl Fn(&mut Entry) -> T) -> Result<T, Outage> {
        let mut attempts = Attempts::default();
        loop {
            attempts.next().await?;
            let (slot, snapshot) = Slot::read_with_snapshot(self.records, self.layout.entry(&key.digest)).await?;
            let mut entry = Entry::new(slot, &snapshot);
            let answer = change(&mut entry);
            if self.save(key, &entry).await? {
                return Ok(answer);
            }
        }
    }

    /// False if another pod has changed the record since it was read.
    async fn save(self, key: &KeyId, entry: &Entry) -> Result<bool, Outage> {
        let Some(swap) = entry.to_swap() else { return Ok(true) };
        let is_saved = self.records.swap(&[swap]).await? == [true];
        if is_saved {
            self.wake(key.digest, entry.to_wake);
        }
        Ok(is_saved)
    }

    async fn invalidate_entries(self, mut open: Vec<(Digest, Effect)>) -> Result<(), Outage> {
        let mut attempts = Attempts::default();
        while !open.is_empty() {
            attempts.next().await?;
            let keys = Vec::from_iter(open.iter().map(|(key, _)| self.layout.entry(key)));
            let mut snapshot = self.records.read(&keys).await?;
            let records = std::mem::take(&mut snapshot.records);
            let mut swaps = Vec::new();
            let mut changed = Vec::new();
            for ((digest, effect), (key, record)) in open.drain(..).zip(keys.into_iter().zip(records)) {
                // The store may have hidden it by this pod's clock, and show it to others.
                let deletion =
                    (record.is_none() && !snapshot.has_shared_clock).then(|| Swap::Delete { key: key.clone() });
                let mut entry = Entry::new(Slot::new(key, record), &snapshot);
                entry.invalidate(effect);
                if let Some(swap) = entry.to_swap().or(deletion) {
                    swaps.push(swap);
                    changed.push((digest, effect, entry.to_wake));
                }
            }
            if swaps.is_empty() {
                break;
            }
            for ((digest, effect, waiters), is_made) in changed.into_iter().zip(self.records.swap(&swaps).await?) {
                if is_made { self.wake(digest, waiters) } else { open.push((digest, effect)) }
            }
        }
        Ok(())
    }

    async fn delete_versions(self, digests: impl IntoIterator<Item = Digest>) -> Result<(), Outage> {
        let swaps =
            Vec::from_iter(digests.into_iter().map(|digest| Swap::Delete { key: self.layout.version(&digest) }));
        if !swaps.is_empty() {
            self.records.swap(&swaps).await?;
        }
        Ok(())
    }

    fn wake(self, key: Digest, waiters: Waiters) {
        if waiters != Waiters::Nobody {
            (self.send_wake)(Wake { waiters, key });
        }
    }
}
