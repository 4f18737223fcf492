//! The operations of the Lua scripts, on maps in memory. The contract tests keep the two alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::versions::Versions;
use crate::key::{Digest, Token};
use crate::remote::{
    Change, Citation, Commit, Committed, Dependency, Effect, Format, KeyId, LeaseRequest, Next, Notice, Read, Release,
    Reply, Stored, TagVersions, Want,
};
use crate::time::{Deadlines, Millis, Tick, Window, backoff};

/// The data of one namespace.
#[derive(Default)]
pub(super) struct Store {
    /// By key, and by field without its format's number.
    values: BTreeMap<KeyId, BTreeMap<String, Value>>,
    leases: BTreeMap<KeyId, Lease>,
    failed_load: BTreeMap<KeyId, Token>,
    pub versions: Versions,
    /// Messages that have been published and not yet taken.
    outbox: Vec<Message>,
}

#[derive(Clone)]
pub(super) enum Message {
    Notice { sender: Token, notice: Notice },
    Wake { pod: Token, key: Digest },
}

struct Value {
    id: Token,
    deadlines: Deadlines,
    /// The name and the tags, as they were when its lease was taken.
    citations: Vec<Citation>,
    format: Format,
    bytes: Vec<u8>,
    failures: u32,
    retry_at: Tick,
}

struct Lease {
    token: Token,
    until: Tick,
    field: String,
    /// The name, and then the tags.
    citations: Vec<Citation>,
    has_stale_window: bool,
    is_key_marked: bool,
    waiters: BTreeSet<Token>,
    wait_chain: Vec<Token>,
}

impl Store {
    pub fn read(&mut self, pod: Token, read: &Read<'_>) -> Reply {
        let now = Tick::now();
        let key = read.key;
        if read.want == Want::Replace {
            self.invalidate(pod, &Notice::Key(key.clone(), Effect::Remove));
        }

        // Serve the stored value if it is valid and recent enough.
        let mut stored = self.live_value(read, now);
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
            && let Some(value) = self.value(key, read.field).filter(|value| now < value.retry_at)
        {
            return Reply { stored: None, next: Next::BackOff(value.retry_at - now) };
        }

        // Wait for another load's lease, or take it.
        let holder = self.leases.get_mut(key).filter(|lease| lease.counts_for(read, &self.versions, now));
        let is_own =
            holder.as_ref().is_some_and(|lease| read.request.is_some_and(|request| request.token == lease.token));
        let next = match (holder, read.request) {
            (Some(lease), _) if !is_own => {
                if read.waits {
                    lease.waiters.insert(pod);
                }
                Next::Wait {
                    holder: lease.token,
                    remaining: lease.until - now,
                    failed_load: self.failed_load.get(key).copied(),
                    wait_chain: lease.wait_chain.clone(),
                }
            }
            (_, None) => Next::Unleased,
            (_, Some(request)) => {
                self.grant_lease(read, request, now);
                Next::Load(TagVersions::default())
            }
        };
        Reply { stored, next }
    }

    pub fn commit(&mut self, commit: &Commit<'_>) -> Committed {
        let now = Tick::now();
        let key = commit.key;
        let Some(lease) = self.lease_of(key, commit.token) else {
            // This may be a retry of a commit that succeeded and whose reply was lost.
            let is_repeat = self.value(key, commit.field).is_some_and(|value| value.id == commit.token);
            return if is_repeat { Committed::Stored } else { Committed::Refused };
        };
        let citations = lease.citations.clone();
        let is_key_marked = lease.is_key_marked;
        self.end_lease(key);

        let change = self.versions.changes(&citations);
        let is_marked = is_key_marked || change != Change::None;
        let lifetime = if is_marked { commit.lifetime.marked_stale(0) } else { commit.lifetime };
        if change == Change::Invalidated || lifetime.end() <= 0 {
            return Committed::Refused;
        }
        let value = Value {
            id: commit.token,
            deadlines: lifetime.starting(now),
            citations,
            format: commit.format,
            bytes: commit.bytes.to_vec(),
            failures: 0,
            retry_at: Tick::LONG_AGO,
        };
        self.values.entry(key.clone()).or_default().insert(without_format(commit.field).to_owned(), value);
        if is_marked { Committed::StoredAsStale } else { Committed::Stored }
    }

    pub fn lock(&mut self, pod: Token, key: &KeyId, token: Token, length: Millis) -> Result<(), Millis> {
        let now = Tick::now();
        if let Some(other) = self.leases.get_mut(key).filter(|lease| now < lease.until && lease.token != token) {
            other.waiters.insert(pod);
            return Err(other.until - now);
        }
        let lease = Lease {
            token,
            until: now + length,
            field: String::new(),
            citations: Vec::new(),
            has_stale_window: false,
            is_key_marked: false,
            waiters: BTreeSet::new(),
            wait_chain: Vec::new(),
        };
        self.leases.insert(key.clone(), lease);
        Ok(())
    }

    pub fn renew(&mut self, key: &KeyId, token: Token, length: Millis, wait_chain: &[Token]) -> bool {
        let Some(lease) = self.lease_of(key, token) else { return false };
        lease.until = Tick::now() + length;
        lease.wait_chain = wait_chain.to_vec();
        true
    }

    pub fn release(&mut self, key: &KeyId, token: Token, outcome: &Release) -> bool {
        let Some(lease) = self.lease_of(key, token) else { return false };
        if let Release::NoValue { field } = outcome {
            if !lease.waiters.is_empty() {
                self.failed_load.insert(key.clone(), token);
            }
            if let Some(value) = self.values.get_mut(key).and_then(|fields| fields.get_mut(without_format(field))) {
                value.failures += 1;
                value.retry_at = Tick::now() + backoff(value.failures);
            }
        }
        self.end_lease(key);
        true
    }

    pub fn invalidate(&mut self, sender: Token, notice: &Notice) {
        match notice {
            Notice::Key(key, effect) => self.invalidate_key(key, *effect),
            Notice::Tag(tag, effect) => self.versions.invalidate(&Dependency::Tag(*tag), *effect),
            Notice::Name(name) => self.versions.invalidate(&Dependency::Name(Arc::clone(name)), Effect::Remove),
            Notice::Namespace => self.versions.remove_names(),
        }
        self.outbox.push(Message::Notice { sender, notice: notice.clone() });
    }

    pub fn take_messages(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.outbox)
    }

    fn invalidate_key(&mut self, key: &KeyId, effect: Effect) {
        self.versions.invalidate(&Dependency::Key(Arc::new(key.clone())), effect);
        if effect == Effect::Remove {
            self.values.remove(key);
        }
        for value in self.values.get_mut(key).into_iter().flat_map(BTreeMap::values_mut) {
            value.deadlines = value.deadlines.marked_stale(Tick::now());
        }
        match self.leases.get_mut(key) {
            Some(lease) if effect == Effect::MarkStale && lease.has_stale_window => lease.is_key_marked = true,
            _ => self.end_lease(key),
        }
    }

    fn grant_lease(&mut self, read: &Read<'_>, request: LeaseRequest, now: Tick) {
        self.end_lease(read.key);
        let name = Dependency::Name(Arc::clone(&read.key.name));
        let dependencies = [name].into_iter().chain(read.tags.iter().copied().map(Dependency::Tag));
        let lease = Lease {
            token: request.token,
            until: now + request.lease,
            field: read.field.to_owned(),
            citations: dependencies.map(|dependency| self.versions.cite(dependency)).collect(),
            has_stale_window: request.has_stale_window,
            is_key_marked: false,
            waiters: BTreeSet::new(),
            wait_chain: Vec::new(),
        };
        self.leases.insert(read.key.clone(), lease);
    }

    fn value(&self, key: &KeyId, field: &str) -> Option<&Value> {
        self.values.get(key)?.get(without_format(field))
    }

    /// The value, unless it is ignored, invalidated or past all its windows.
    fn live_value(&self, read: &Read<'_>, now: Tick) -> Option<Stored> {
        let value = self.value(read.key, read.field).filter(|value| Some(value.id) != read.ignored)?;
        let known = read.marked.filter(|marked| marked.value == value.id);
        let known = known.map_or(Change::None, |marked| Change::Marked { ago: marked.ago });
        let change = self.versions.changes(&value.citations).max(known);
        let mut remaining = value.deadlines.map(|deadline| deadline - now);
        match change {
            Change::None => {}
            Change::Marked { ago } => remaining = remaining.marked_stale(ago.min(-remaining.born)),
            Change::Invalidated => return None,
        }
        let is_marked = change != Change::None;
        let stored = || Stored { id: value.id, remaining, is_marked, format: value.format, bytes: value.bytes.clone() };
        (remaining.end() > 0).then(stored)
    }

    fn lease_of(&mut self, key: &KeyId, token: Token) -> Option<&mut Lease> {
        self.leases.get_mut(key).filter(|lease| lease.token == token && Tick::now() < lease.until)
    }

    fn end_lease(&mut self, key: &KeyId) {
        let waiters = self.leases.remove(key).into_iter().flat_map(|lease| lease.waiters);
        self.outbox.extend(waiters.map(|pod| Message::Wake { pod, key: key.digest }));
    }
}

impl Lease {
    /// A lease that is older than an invalidation does not count. One that is older than a mark counts
    /// only if its value will be stored, and would do.
    fn counts_for(&self, read: &Read<'_>, versions: &Versions, now: Tick) -> bool {
        // Another field may have other tags, so only the name is compared.
        let compared = if self.field == read.field { self.citations.len() } else { self.citations.len().min(1) };
        let is_current = match versions.changes(&self.citations[..compared]) {
            Change::None if !self.is_key_marked => true,
            Change::None | Change::Marked { .. } => self.has_stale_window && read.takes_marked,
            Change::Invalidated => false,
        };
        is_current && now < self.until
    }
}

fn without_format(field: &str) -> &str {
    field.trim_start_matches(char::is_numeric)
}
