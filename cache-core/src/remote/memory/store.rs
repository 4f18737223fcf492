//! The operations of the Lua scripts, on maps in memory. The contract tests keep the two alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::key::{Digest, Token};
use crate::remote::{
    Commit, Effect, KeyId, LeaseRequest, Next, Notice, Read, Release, Reply, Stored, TagVersions, Want,
};
use crate::time::{Deadlines, Millis, Tick, Window, backoff};

/// The data of one namespace.
#[derive(Default)]
pub(super) struct Store {
    values: BTreeMap<KeyId, BTreeMap<String, Value>>,
    leases: BTreeMap<KeyId, Lease>,
    failed_load: BTreeMap<KeyId, Token>,
    names: BTreeMap<Arc<str>, Token>,
    tags: BTreeMap<Digest, TagState>,
    /// Messages that have been published and not yet taken.
    outbox: Vec<Message>,
}

#[derive(Clone)]
pub(super) enum Message {
    Notice { sender: Token, notice: Notice },
    Wake { pod: Token, key: Digest },
}

#[derive(Clone, Copy, PartialEq)]
struct TagState {
    version: Token,
    /// How often the tag has been marked stale.
    marks: u64,
    marked_at: Tick,
}

/// The versions that a lease or value was made under.
#[derive(Clone, Default, PartialEq)]
struct Versions {
    name: Option<Token>,
    tags: Vec<Option<TagState>>,
}

struct Value {
    id: Token,
    deadlines: Deadlines,
    versions: Versions,
    bytes: Vec<u8>,
    failures: u32,
    retry_at: Tick,
}

struct Lease {
    token: Token,
    until: Tick,
    field: String,
    versions: Versions,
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
        let current = self.versions(key, read.tags);
        let value = self.value(key, read.field).filter(|value| Some(value.id) != read.ignored);
        let live = value.and_then(|value| {
            let deadlines = value.deadlines_under(&current)?;
            (now < deadlines.end()).then_some((value, deadlines))
        });
        let mut stored = live.map(|(value, deadlines)| Stored {
            id: value.id,
            remaining: deadlines.map(|tick| tick - now),
            bytes: value.bytes.clone(),
        });
        let oldest = if let Want::Value(oldest) = read.want { oldest } else { Window::Fresh };
        if live.is_some_and(|(_, deadlines)| deadlines.at(now) <= oldest) {
            return Reply { stored, next: Next::Serve };
        }
        if read.want == Want::Refresh {
            stored = None;
            if let Some((value, _)) = live.filter(|(value, _)| now < value.retry_at) {
                return Reply { stored, next: Next::BackOff(value.retry_at - now) };
            }
        }

        // Wait for another load's lease, or take it. A lease that is older than an invalidation does not count.
        let is_valid = |lease: &&mut Lease| {
            now < lease.until
                && lease.versions.name == current.name
                && (lease.field != read.field || lease.versions == current)
        };
        let holder = self.leases.get_mut(key).filter(is_valid);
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

    pub fn commit(&mut self, commit: &Commit<'_>) -> bool {
        let key = commit.key;
        let current = self.versions(key, commit.tags);
        let Some(lease) = self.lease_of(key, commit.token) else {
            // This may be a retry of a commit that succeeded and whose reply was lost.
            return self.value(key, commit.field).is_some_and(|value| value.id == commit.token);
        };
        let is_accepted = lease.versions == current;
        if is_accepted {
            let value = Value {
                id: commit.token,
                deadlines: commit.lifetime.starting(Tick::now()),
                versions: current,
                bytes: commit.bytes.to_vec(),
                failures: 0,
                retry_at: Tick::LONG_AGO,
            };
            self.values.entry(key.clone()).or_default().insert(commit.field.to_owned(), value);
        }
        self.end_lease(key);
        is_accepted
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
            versions: Versions::default(),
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
            if let Some(value) = self.values.get_mut(key).and_then(|fields| fields.get_mut(field)) {
                value.failures += 1;
                value.retry_at = Tick::now() + backoff(value.failures);
            }
        }
        self.end_lease(key);
        true
    }

    pub fn invalidate(&mut self, sender: Token, notice: &Notice) {
        let now = Tick::now();
        match notice {
            Notice::Key(key, Effect::Remove) => _ = self.values.remove(key),
            Notice::Key(key, Effect::MarkStale) => {
                for value in self.values.get_mut(key).into_iter().flat_map(BTreeMap::values_mut) {
                    value.deadlines = value.deadlines.marked_stale(now);
                }
            }
            Notice::Tag(tag, Effect::Remove) => _ = self.tags.remove(tag),
            Notice::Tag(tag, Effect::MarkStale) => {
                if let Some(state) = self.tags.get_mut(tag) {
                    state.marks += 1;
                    state.marked_at = now;
                }
            }
            Notice::Name(name) => _ = self.names.remove(name),
            Notice::Namespace => self.names.clear(),
        }
        if let Notice::Key(key, _) = notice {
            self.end_lease(key);
        }
        self.outbox.push(Message::Notice { sender, notice: notice.clone() });
    }

    pub fn take_messages(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.outbox)
    }

    /// A name or tag that has no version gets the lease's token as its version.
    fn grant_lease(&mut self, read: &Read<'_>, request: LeaseRequest, now: Tick) {
        self.end_lease(read.key);
        self.names.entry(Arc::clone(&read.key.name)).or_insert(request.token);
        for tag in read.tags {
            self.tags.entry(*tag).or_insert(TagState { version: request.token, marks: 0, marked_at: Tick::NEVER });
        }
        let lease = Lease {
            token: request.token,
            until: now + request.lease,
            field: read.field.to_owned(),
            versions: self.versions(read.key, read.tags),
            waiters: BTreeSet::new(),
            wait_chain: Vec::new(),
        };
        self.leases.insert(read.key.clone(), lease);
    }

    fn value(&self, key: &KeyId, field: &str) -> Option<&Value> {
        self.values.get(key)?.get(field)
    }

    fn versions(&self, key: &KeyId, tags: &[Digest]) -> Versions {
        Versions {
            name: self.names.get(&key.name).copied(),
            tags: tags.iter().map(|tag| self.tags.get(tag).copied()).collect(),
        }
    }

    fn lease_of(&mut self, key: &KeyId, token: Token) -> Option<&mut Lease> {
        self.leases.get_mut(key).filter(|lease| lease.token == token && Tick::now() < lease.until)
    }

    fn end_lease(&mut self, key: &KeyId) {
        let waiters = self.leases.remove(key).into_iter().flat_map(|lease| lease.waiters);
        self.outbox.extend(waiters.map(|pod| Message::Wake { pod, key: key.digest }));
    }
}

impl Value {
    /// The deadlines, shortened if a tag has been marked stale. `None` if the value has been invalidated.
    fn deadlines_under(&self, current: &Versions) -> Option<Deadlines> {
        let mut deadlines = self.deadlines;
        for (stored, current) in self.versions.tags.iter().zip(&current.tags) {
            let stored = (*stored)?;
            let current = (*current)?;
            if stored.version != current.version {
                return None;
            }
            if current.marks > stored.marks {
                deadlines = deadlines.marked_stale(current.marked_at);
            }
        }
        (self.versions.name == current.name).then_some(deadlines)
    }
}
