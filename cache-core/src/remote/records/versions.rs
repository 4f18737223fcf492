//! The versions of tags, keys and names. Each is a record with a random token, which an invalidation deletes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::slot::{Attempts, Records, Slot, time_of};
use crate::key::{Digest, Token};
use crate::remote::store::{Record, Snapshot, Swap};
use crate::remote::{Change, Dependency, Outage, Version};
use crate::time::{MarkHistory, Millis};

/// A store cannot list the names. So the namespace has a version too, which is a part of every name's.
pub(super) static NAMESPACE: LazyLock<Digest> = LazyLock::new(|| Digest::of(&[b"namespace"]));

/// A name's count of marks has the namespace's in its upper half.
const NAMESPACE_MARKS_SHIFT: u32 = 32;

#[derive(Serialize, Deserialize)]
struct VersionRecord {
    version: Version,
    history: MarkHistory<Millis>,
    expires_at: Millis,
}

/// The token in the namespace's record.
pub(crate) fn namespace_version(record: Option<Record>) -> Option<Token> {
    Some(Slot::<VersionRecord>::new(String::new(), record).content?.version.token)
}

/// Some versions, as they were read.
pub(super) struct Versions {
    slots: BTreeMap<Digest, Slot<VersionRecord>>,
    now: Millis,
    has_shared_clock: bool,
}

impl Versions {
    /// The records that these depend on, none of them read yet.
    pub fn of<'a>(layout: &Layout, dependencies: impl IntoIterator<Item = &'a Dependency>) -> Self {
        let mut digests = Vec::new();
        for dependency in dependencies {
            digests.push(dependency.digest());
            digests.extend(matches!(dependency, Dependency::Name(_)).then_some(*NAMESPACE));
        }
        Self::under(layout, digests)
    }

    pub fn under(layout: &Layout, digests: impl IntoIterator<Item = Digest>) -> Self {
        let unread = |digest| (digest, Slot::new(layout.version(&digest), None));
        Self { slots: digests.into_iter().map(unread).collect(), now: 0, has_shared_clock: true }
    }

    pub fn keys(&self) -> Vec<String> {
        self.slots.values().map(|slot| slot.key.clone()).collect()
    }

    /// Takes what the store has under [`keys`](Self::keys).
    pub fn fill(&mut self, snapshot: &mut Snapshot) {
        for (slot, record) in self.slots.values_mut().zip(snapshot.records.drain(..)) {
            *slot = Slot::new(std::mem::take(&mut slot.key), record);
        }
        (self.now, self.has_shared_clock) = (time_of(snapshot), snapshot.has_shared_clock);
    }

    pub async fn read(&mut self, records: &dyn Records) -> Result<(), Outage> {
        self.fill(&mut records.read(&self.keys()).await?);
        Ok(())
    }

    pub fn get(&self, dependency: &Dependency) -> Option<Version> {
        let own = self.record(&dependency.digest())?.version;
        let Dependency::Name(_) = dependency else { return Some(own) };
        let namespace = self.record(&NAMESPACE)?.version;
        let marks = own.marks.wrapping_add(namespace.marks << NAMESPACE_MARKS_SHIFT);
        Some(Version { token: own.token.combined_with(namespace.token), marks })
    }

    pub fn change(&self, dependency: &Dependency, cited: Version) -> Change {
        match self.get(dependency) {
            Some(version) if version == cited => Change::None,
            Some(version) if version.token == cited.token => {
                let marked_at = self.first_mark_after(dependency, cited.marks);
                marked_at.map_or(Change::Invalidated, |at| Change::Marked { ago: self.now.saturating_sub(at).max(0) })
            }
            _ => Change::Invalidated,
        }
    }

    fn first_mark_after(&self, dependency: &Dependency, marks: u64) -> Option<Millis> {
        let first_after = |digest: &Digest, marks| self.record(digest)?.history.first_after(marks);
        let Dependency::Name(_) = dependency else { return first_after(&dependency.digest(), marks) };
        let of_name = first_after(&dependency.digest(), marks % (1 << NAMESPACE_MARKS_SHIFT));
        let of_namespace = first_after(&NAMESPACE, marks >> NAMESPACE_MARKS_SHIFT);
        of_name.into_iter().chain(of_namespace).min()
    }

    /// The worst change among versions that were cited in the order of `dependencies`.
    pub fn changes(&self, dependencies: &[Dependency], cited: &[Version]) -> Change {
        if dependencies.len() != cited.len() {
            return Change::Invalidated;
        }
        let changes = dependencies.iter().zip(cited).map(|(dependency, cited)| self.change(dependency, *cited));
        changes.max().unwrap_or(Change::None)
    }

    /// Makes those that are missing, sees to it that all last `keep`, and returns those of `dependencies`.
    pub async fn cite(
        &mut self,
        records: &dyn Records,
        dependencies: &[Dependency],
        keep: Millis,
    ) -> Result<Vec<Version>, Outage> {
        let extend = |record: &mut Option<VersionRecord>, now: Millis| {
            let record = record.get_or_insert_with(|| VersionRecord {
                version: Version { token: Token::new(), marks: 0 },
                history: MarkHistory::default(),
                expires_at: Millis::MIN,
            });
            let is_short = record.expires_at < now + keep;
            if is_short {
                // Twice as long, so that a tag which many entries share is seldom written.
                record.expires_at = now + 2 * keep;
            }
            is_short
        };
        self.update(records, extend).await?;
        Ok(dependencies.iter().filter_map(|dependency| self.get(dependency)).collect())
    }

    /// Marks those that exist as stale.
    pub async fn mark(&mut self, records: &dyn Records) -> Result<(), Outage> {
        let add_mark = |record: &mut Option<VersionRecord>, now: Millis| {
            let Some(record) = record else { return false };
            record.version.marks = record.version.marks.wrapping_add(1);
            record.history.add(record.version.marks, now);
            true
        };
        self.update(records, add_mark).await?;
        // The store may have hidden one by this pod's clock, and show it to others.
        let missing = self.slots.values().filter(|slot| slot.content.is_none() && !self.has_shared_clock);
        let deletions = Vec::from_iter(missing.map(|slot| Swap::Delete { key: slot.key.clone() }));
        if !deletions.is_empty() {
            records.swap(&deletions).await?;
        }
        Ok(())
    }

    /// Writes each record for which `change` returns true. One that another pod wrote first is read and changed again.
    async fn update(
        &mut self,
        records: &dyn Records,
        change: impl Fn(&mut Option<VersionRecord>, Millis) -> bool,
    ) -> Result<(), Outage> {
        let mut open = Vec::from_iter(self.slots.values_mut());
        let mut now = self.now;
        let mut attempts = Attempts::default();
        loop {
            attempts.next().await?;
            open.retain_mut(|slot| change(&mut slot.content, now));
            let swap = |slot: &&mut Slot<VersionRecord>| {
                let record = slot.content.as_ref()?;
                Some(slot.swap_for(record, record.expires_at.saturating_sub(now)))
            };
            let swaps = Vec::from_iter(open.iter().filter_map(swap));
            if swaps.is_empty() {
                return Ok(());
            }
            let mut made = records.swap(&swaps).await?.into_iter();
            open.retain(|_| made.next() != Some(true));
            if open.is_empty() {
                return Ok(());
            }
            let snapshot = records.read(&Vec::from_iter(open.iter().map(|slot| slot.key.clone()))).await?;
            now = time_of(&snapshot);
            for (slot, record) in open.iter_mut().zip(snapshot.records) {
                **slot = Slot::new(std::mem::take(&mut slot.key), record);
            }
        }
    }

    fn record(&self, digest: &Digest) -> Option<&VersionRecord> {
        self.slots.get(digest)?.content.as_ref()
    }
}
