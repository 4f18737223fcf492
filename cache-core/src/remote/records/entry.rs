//! The record of one key. Its values and its lease are in the same record, so that one swap can check the lease
//! and write the value. Nothing here talks to the store, and all times are on the store's clock.

use serde::{Deserialize, Serialize};

use super::locks::Place;
use super::slot::{Slot, time_of};
use super::versions::Versions;
use crate::key::Token;
use crate::remote::store::{Snapshot, Swap};
use crate::remote::{
    CLOCK_TOLERANCE, Change, Commit, Committed, Dependency, Effect, Format, LeaseRequest, Next, Read, Release, Reply,
    Stored, Version, Want,
};
use crate::time::{Lifetime, Millis, Window, Windows, backoff};

/// Each release of an application may have a field of its own. `scripts/commit.lua` has the same limit.
const MAX_FIELDS: usize = 8;

/// How long waiters can learn of a load that left them no value.
const FAILURE_LIFETIME: Millis = 5_000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct EntryRecord {
    values: Vec<Value>,
    pub lease: Option<Lease>,
    failed_load: Option<FailedLoad>,
    /// Only a lock has one.
    pub queue: Vec<Place>,
}

#[derive(Serialize, Deserialize)]
struct Value {
    /// Without its format's number.
    field: String,
    id: Token,
    deadlines: Windows<Millis>,
    /// Of the name and then the tags, as they were when its lease was taken.
    versions: Vec<Version>,
    format: Format,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    failures: u32,
    retry_at: Millis,
    /// Only where pods have clocks of their own, since the deadlines then do not show a mark to all of them. It takes as much
    /// room either way, so a record that fits can be marked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    is_marked: Option<bool>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Lease {
    pub token: Token,
    pub until: Millis,
    length: Millis,
    field: String,
    /// Of the name and then the tags.
    versions: Vec<Version>,
    has_stale_window: bool,
    is_key_marked: bool,
    pub waiters: Waiters,
    wait_chain: Vec<Token>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct FailedLoad {
    token: Token,
    until: Millis,
}

/// The pods that wait for a lease. They are not listed, since each that came would have to rewrite the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Waiters {
    Nobody,
    One(Token),
    Several,
}

/// A key's record, between a read and a swap.
pub(super) struct Entry {
    slot: Slot<EntryRecord>,
    pub record: EntryRecord,
    pub now: Millis,
    has_shared_clock: bool,
    pub is_changed: bool,
    /// They are woken once the change is stored.
    pub to_wake: Waiters,
}

/// The name and tags of the entry that an operation is about, with their present versions.
pub(super) struct Current {
    pub dependencies: Vec<Dependency>,
    pub versions: Versions,
}

impl Entry {
    /// The slot is from this snapshot.
    pub fn new(mut slot: Slot<EntryRecord>, snapshot: &Snapshot) -> Self {
        let (now, has_shared_clock) = (time_of(snapshot), snapshot.has_shared_clock);
        let mut record = slot.content.take().unwrap_or_default();
        // A value from the future shows that the clock has gone back, so it would live too long.
        let is_sound = |value: &Value| value.deadlines.born <= now + CLOCK_TOLERANCE && value.deadlines.end() > now;
        record.values.retain(is_sound);
        record.failed_load.take_if(|failed| failed.until <= now);
        let mut entry = Self { slot, record, now, has_shared_clock, is_changed: false, to_wake: Waiters::Nobody };
        if let Some(lease) = &mut entry.record.lease
            && lease.until > now.saturating_add(lease.length).saturating_add(CLOCK_TOLERANCE)
        {
            lease.until = now + lease.length;
            entry.is_changed = true;
        }
        entry
    }

    /// Tells one state of the record from any other.
    pub fn token(&self) -> Option<u64> {
        self.slot.token
    }

    /// `None` if nothing has changed.
    pub fn to_swap(&self) -> Option<Swap> {
        let record = &self.record;
        let values = record.values.iter().map(|value| value.deadlines.end());
        let ends = values.chain(record.lease.iter().map(|lease| lease.until));
        let ends = ends.chain(record.failed_load.map(|failed| failed.until));
        let last_end = ends.chain(record.queue.iter().map(|place| place.until)).max().unwrap_or(self.now);
        self.is_changed.then(|| self.slot.swap_for(record, last_end.saturating_sub(self.now)))
    }

    /// Whether the value or the lease that a read would find cites other versions than the present ones.
    pub fn seems_outdated(&self, read: &Read<'_>, current: &Current) -> bool {
        let of_value = self.value_for(read).map(|value| value.change_for(read, current));
        let of_lease = self.live_lease().map(|lease| lease.change_for(read, current));
        of_value.max(of_lease) == Some(Change::Invalidated)
    }

    /// Answers [`Next::Unleased`] where the lease can be granted.
    pub fn read(&mut self, pod: Token, read: &Read<'_>, current: &Current) -> Reply {
        let now = self.now;
        let mut stored = self.live_value(read, current);
        if let Some(live) = &stored {
            let oldest = match read.want {
                Want::Value(oldest) if live.is_marked && !read.takes_marked => oldest.min(Window::Due),
                Want::Value(oldest) => oldest,
                Want::Refresh | Want::Replace => Window::Fresh,
            };
            if live.remaining.at(0) <= oldest {
                return Reply { stored, next: Next::Serve };
            }
        }
        if read.want == Want::Refresh
            && stored.take().is_some()
            && let Some(value) = self.value_for(read).filter(|value| now < value.retry_at)
        {
            return Reply { stored: None, next: Next::BackOff(value.retry_at - now) };
        }

        let own_token = read.request.map(|request| request.token);
        let holder =
            self.live_lease().filter(|lease| Some(lease.token) != own_token && lease.counts_for(read, current));
        let Some(lease) = holder else { return Reply { stored, next: Next::Unleased } };
        let next = Next::Wait {
            holder: lease.token,
            remaining: lease.until - now,
            failed_load: self.record.failed_load.map(|failed| failed.token),
            wait_chain: lease.wait_chain.clone(),
        };
        if read.waits {
            self.add_waiter(pod);
        }
        Reply { stored, next }
    }

    pub fn grant(&mut self, field: &str, request: LeaseRequest, versions: Vec<Version>) {
        let LeaseRequest { token, lease, has_stale_window, .. } = request;
        let lease = Lease::new(token, lease, self.now);
        self.set_lease(Lease { field: field.to_owned(), versions, has_stale_window, ..lease });
    }

    /// Returns how long the value lasts, too.
    pub fn commit(&mut self, commit: &Commit<'_>, current: &Current) -> (Committed, Option<Millis>) {
        let Some(lease) = self.lease_of(commit.token) else {
            // This may be a retry of a commit that succeeded and whose reply was lost.
            let is_repeat = self.value(commit.field).is_some_and(|value| value.id == commit.token);
            return (if is_repeat { Committed::Stored } else { Committed::Refused }, None);
        };
        let versions = std::mem::take(&mut lease.versions);
        let change = current.changes(&versions);
        let is_marked = lease.is_key_marked || change != Change::None;
        self.end_lease();

        let lifetime = if is_marked { commit.lifetime.marked_stale(0) } else { commit.lifetime };
        if change == Change::Invalidated || lifetime.end() <= 0 {
            return (Committed::Refused, None);
        }
        self.set_value(Value {
            field: without_format(commit.field).to_owned(),
            id: commit.token,
            deadlines: lifetime.map(|length| self.now + length),
            versions,
            format: commit.format,
            bytes: commit.bytes.to_vec(),
            failures: 0,
            retry_at: 0,
            is_marked: (!self.has_shared_clock).then_some(is_marked),
        });
        (if is_marked { Committed::StoredAsStale } else { Committed::Stored }, Some(lifetime.end()))
    }

    pub fn renew(&mut self, token: Token, length: Millis, wait_chain: &[Token]) -> bool {
        let now = self.now;
        let Some(lease) = self.lease_of(token) else { return false };
        lease.until = now + length;
        lease.length = length;
        lease.wait_chain = wait_chain.to_vec();
        self.is_changed = true;
        true
    }

    pub fn release(&mut self, token: Token, outcome: &Release) -> bool {
        let now = self.now;
        let Some(lease) = self.lease_of(token) else { return false };
        if let Release::NoValue { field } = outcome {
            if lease.waiters != Waiters::Nobody {
                self.record.failed_load = Some(FailedLoad { token, until: now + FAILURE_LIFETIME });
            }
            if let Some(value) = self.record.values.iter_mut().find(|value| value.field == without_format(field)) {
                value.failures = value.failures.saturating_add(1);
                value.retry_at = now + backoff(value.failures);
            }
        }
        self.end_lease();
        true
    }

    pub fn invalidate(&mut self, effect: Effect) {
        let now = self.now;
        // A value that has ended by this pod's clock may be alive by another's.
        self.is_changed |= !self.record.values.is_empty() || !self.has_shared_clock && self.slot.token.is_some();
        if effect == Effect::Remove {
            self.record.values.clear();
        }
        for value in &mut self.record.values {
            value.deadlines = value.remaining(now).marked_stale(0).map(|length| now.saturating_add(length));
            value.is_marked = value.is_marked.map(|_| true);
        }
        match &mut self.record.lease {
            Some(lease) if effect == Effect::MarkStale && lease.has_stale_window => {
                lease.is_key_marked = true;
                self.is_changed = true;
            }
            _ => self.end_lease(),
        }
    }

    pub fn live_lease(&self) -> Option<&Lease> {
        self.record.lease.as_ref().filter(|lease| self.now < lease.until)
    }

    pub fn set_lease(&mut self, lease: Lease) {
        self.end_lease();
        self.record.lease = Some(lease);
        self.is_changed = true;
    }

    pub fn add_waiter(&mut self, pod: Token) {
        let Some(lease) = &mut self.record.lease else { return };
        let waiters = lease.waiters.and(pod);
        self.is_changed |= waiters != lease.waiters;
        lease.waiters = waiters;
    }

    fn lease_of(&mut self, token: Token) -> Option<&mut Lease> {
        self.record.lease.as_mut().filter(|lease| lease.token == token && self.now < lease.until)
    }

    fn end_lease(&mut self) {
        if let Some(lease) = self.record.lease.take() {
            self.to_wake = lease.waiters;
            self.is_changed = true;
        }
    }

    /// Past the limit, the other field that ends first goes.
    fn set_value(&mut self, value: Value) {
        let values = &mut self.record.values;
        values.retain(|other| other.field != value.field);
        values.sort_by_key(|other| std::cmp::Reverse(other.deadlines.end()));
        values.truncate(MAX_FIELDS - 1);
        values.push(value);
    }

    fn value_for(&self, read: &Read<'_>) -> Option<&Value> {
        self.value(read.field).or_else(|| self.value(read.fallback_field?))
    }

    fn value(&self, field: &str) -> Option<&Value> {
        let needs_header = field.starts_with(Format::WithHeader.number());
        let found = self.record.values.iter().find(|value| value.field == without_format(field));
        found.filter(|value| !needs_header || value.format == Format::WithHeader)
    }

    /// The value, unless it is ignored, invalidated or past all its windows.
    fn live_value(&self, read: &Read<'_>, current: &Current) -> Option<Stored> {
        let value = self.value_for(read).filter(|value| Some(value.id) != read.ignored)?;
        let known = read.marked.filter(|marked| marked.value == value.id);
        let known = known.map_or(Change::None, |marked| Change::Marked { ago: marked.ago });
        let change = value.change_for(read, current).max(known);
        let mut remaining = value.remaining(self.now);
        match change {
            Change::None => {}
            Change::Marked { ago } => remaining = remaining.marked_stale(ago.min(remaining.born.saturating_neg())),
            Change::Invalidated => return None,
        }
        let is_marked = change != Change::None;
        let stored = || Stored { id: value.id, remaining, is_marked, format: value.format, bytes: value.bytes.clone() };
        (remaining.end() > 0).then(stored)
    }
}

impl Value {
    fn change_for(&self, read: &Read<'_>, current: &Current) -> Change {
        let is_fallback = self.field != without_format(read.field) && !self.versions.is_empty();
        match current.dependencies.get(..self.versions.len()).filter(|_| is_fallback) {
            Some(first) => current.versions.changes(first, &self.versions),
            None => current.changes(&self.versions),
        }
    }

    fn remaining(&self, now: Millis) -> Lifetime {
        // The bounds keep a damaged record from overflowing a sum.
        let remaining = self.deadlines.map(|deadline| deadline.clamp(0, 2 * now + (1 << 40)) - now);
        if self.is_marked == Some(true) { remaining.marked_stale(0) } else { remaining }
    }
}

impl Lease {
    pub fn new(token: Token, length: Millis, now: Millis) -> Self {
        Self {
            token,
            until: now + length,
            length,
            field: String::new(),
            versions: Vec::new(),
            has_stale_window: false,
            is_key_marked: false,
            waiters: Waiters::Nobody,
            wait_chain: Vec::new(),
        }
    }

    /// A lease that is older than an invalidation does not count. One that is older than a mark counts
    /// only if its value will be stored, and would do.
    fn counts_for(&self, read: &Read<'_>, current: &Current) -> bool {
        match self.change_for(read, current) {
            Change::None if !self.is_key_marked => true,
            Change::None | Change::Marked { .. } => self.has_stale_window && read.takes_marked,
            Change::Invalidated => false,
        }
    }

    fn change_for(&self, read: &Read<'_>, current: &Current) -> Change {
        if self.field == read.field {
            return current.changes(&self.versions);
        }
        // Another field may have other tags, so only the name is compared.
        let name = current.dependencies.first().zip(self.versions.first());
        name.map_or(Change::Invalidated, |(name, cited)| current.versions.change(name, *cited))
    }
}

impl Waiters {
    pub fn and(self, pod: Token) -> Self {
        if self == Self::Nobody || self == Self::One(pod) { Self::One(pod) } else { Self::Several }
    }

    pub fn may_include(self, pod: Token) -> bool {
        self == Self::Several || self == Self::One(pod)
    }
}

impl Current {
    fn changes(&self, cited: &[Version]) -> Change {
        self.versions.changes(&self.dependencies, cited)
    }
}

fn without_format(field: &str) -> &str {
    field.trim_start_matches(char::is_numeric)
}
