//! What the Lua scripts do, on a map.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::clock::{Millis, Tick};
use crate::digest::{Digest, Token};
use crate::l2::{Commit, Next, Outcome, Place, Read, Reply, Snapshot, Stored, Want};
use crate::notice::{Effect, Notice};
use crate::window::{Deadlines, Window, backoff};

/// One namespace. Messages pile up in `outbox` until the caller delivers them.
#[derive(Default)]
pub(super) struct Store {
    values: BTreeMap<Place, BTreeMap<String, Value>>,
    leases: BTreeMap<Place, Lease>,
    fruitless: BTreeMap<Place, Token>,
    names: BTreeMap<Arc<str>, Token>,
    tags: BTreeMap<Digest, TagState>,
    pub outbox: Vec<Message>,
}

#[derive(Clone)]
pub(super) enum Message {
    Notice { sender: Token, notice: Notice },
    Wake { pod: Token, key: Digest },
}

#[derive(Clone, Copy, PartialEq)]
struct TagState {
    version: Token,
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
    cited: Versions,
    bytes: Vec<u8>,
    failures: u32,
    retry_at: Tick,
}

struct Lease {
    token: Token,
    until: Tick,
    field: String,
    cited: Versions,
    waiters: BTreeSet<Token>,
}

impl Store {
    pub fn read(&mut self, pod: Token, read: &Read<'_>) -> Reply {
        let (now, place) = (Tick::now(), read.place);
        if read.want == Want::Replace {
            self.invalidate(pod, &Notice::Key(place.clone(), Effect::Remove));
        }
        let current = self.versions(place, read.tags);
        let value = self.values.get(place).and_then(|fields| fields.get(read.field));
        let live = value.filter(|value| Some(value.id) != read.ignored).and_then(|value| {
            Some((value, value.deadlines_under(&current).filter(|deadlines| now < deadlines.end())?))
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

        let is_valid = |lease: &&mut Lease| {
            now < lease.until
                && lease.cited.name == current.name
                && (lease.field != read.field || lease.cited == current)
        };
        let holder = self.leases.get_mut(place).filter(is_valid);
        let is_own = holder.as_ref().is_some_and(|lease| read.bid.is_some_and(|bid| bid.token == lease.token));
        let next = match (holder, read.bid) {
            (Some(lease), _) if !is_own => {
                lease.waiters.extend(read.waits.then_some(pod));
                Next::Wait {
                    holder: lease.token,
                    remaining: lease.until - now,
                    fruitless: self.fruitless.get(place).copied(),
                }
            }
            (_, None) => Next::Vacant,
            (_, Some(bid)) => {
                self.end_lease(place);
                self.names.entry(Arc::clone(&place.name)).or_insert(bid.token);
                for tag in read.tags {
                    self.tags.entry(*tag).or_insert(TagState { version: bid.token, marks: 0, marked_at: Tick::NEVER });
                }
                let (field, cited) = (read.field.to_owned(), self.versions(place, read.tags));
                let lease = Lease { token: bid.token, until: now + bid.lease, field, cited, waiters: BTreeSet::new() };
                self.leases.insert(place.clone(), lease);
                Next::Load(Snapshot::default())
            }
        };
        Reply { stored, next }
    }

    pub fn commit(&mut self, commit: &Commit<'_>) -> bool {
        let (place, current) = (commit.place, self.versions(commit.place, commit.tags));
        let Some(lease) = self.lease_of(place, commit.token) else {
            return self
                .values
                .get(place)
                .and_then(|fields| fields.get(commit.field))
                .is_some_and(|value| value.id == commit.token);
        };
        let is_accepted = lease.cited == current;
        if is_accepted {
            let value = Value {
                id: commit.token,
                deadlines: commit.lifetime.starting(Tick::now()),
                cited: current,
                bytes: commit.bytes.to_vec(),
                failures: 0,
                retry_at: Tick::LONG_AGO,
            };
            self.values.entry(place.clone()).or_default().insert(commit.field.to_owned(), value);
        }
        self.end_lease(place);
        is_accepted
    }

    pub fn lock(&mut self, pod: Token, place: &Place, token: Token, length: Millis) -> Result<(), Millis> {
        let now = Tick::now();
        if let Some(other) = self.leases.get_mut(place).filter(|lease| now < lease.until && lease.token != token) {
            other.waiters.insert(pod);
            return Err(other.until - now);
        }
        let lease = Lease {
            token,
            until: now + length,
            field: String::new(),
            cited: Versions::default(),
            waiters: BTreeSet::new(),
        };
        self.leases.insert(place.clone(), lease);
        Ok(())
    }

    pub fn renew(&mut self, place: &Place, token: Token, length: Millis) -> bool {
        self.lease_of(place, token).map(|lease| lease.until = Tick::now() + length).is_some()
    }

    pub fn release(&mut self, place: &Place, token: Token, outcome: &Outcome) -> bool {
        let Some(lease) = self.lease_of(place, token) else { return false };
        if let Outcome::Fruitless { field } = outcome {
            if !lease.waiters.is_empty() {
                self.fruitless.insert(place.clone(), token);
            }
            if let Some(value) = self.values.get_mut(place).and_then(|fields| fields.get_mut(field)) {
                value.failures += 1;
                value.retry_at = Tick::now() + backoff(value.failures);
            }
        }
        self.end_lease(place);
        true
    }

    pub fn invalidate(&mut self, sender: Token, notice: &Notice) {
        let now = Tick::now();
        match notice {
            Notice::Key(place, Effect::Remove) => _ = self.values.remove(place),
            Notice::Key(place, Effect::MarkStale) => {
                for value in self.values.get_mut(place).into_iter().flat_map(BTreeMap::values_mut) {
                    value.deadlines = value.deadlines.marked_stale(now);
                }
            }
            Notice::Tag(tag, Effect::Remove) => _ = self.tags.remove(tag),
            Notice::Tag(tag, Effect::MarkStale) => {
                self.tags.entry(*tag).and_modify(|state| (state.marks, state.marked_at) = (state.marks + 1, now));
            }
            Notice::Name(name) => _ = self.names.remove(name),
            Notice::Namespace => self.names.clear(),
        }
        if let Notice::Key(place, _) = notice {
            self.end_lease(place);
        }
        self.outbox.push(Message::Notice { sender, notice: notice.clone() });
    }

    fn versions(&self, place: &Place, tags: &[Digest]) -> Versions {
        Versions {
            name: self.names.get(&place.name).copied(),
            tags: tags.iter().map(|tag| self.tags.get(tag).copied()).collect(),
        }
    }

    fn lease_of(&mut self, place: &Place, token: Token) -> Option<&mut Lease> {
        self.leases.get_mut(place).filter(|lease| lease.token == token && Tick::now() < lease.until)
    }

    fn end_lease(&mut self, place: &Place) {
        let waiters = self.leases.remove(place).into_iter().flat_map(|lease| lease.waiters);
        self.outbox.extend(waiters.map(|pod| Message::Wake { pod, key: place.digest }));
    }
}

impl Value {
    /// With marks applied, or `None` if it has been invalidated.
    fn deadlines_under(&self, current: &Versions) -> Option<Deadlines> {
        let mut deadlines = self.deadlines;
        for (cited, current) in self.cited.tags.iter().zip(&current.tags) {
            let (cited, current) = cited.zip(*current).filter(|(cited, current)| cited.version == current.version)?;
            if current.marks > cited.marks {
                deadlines = deadlines.marked_stale(current.marked_at);
            }
        }
        (self.cited.name == current.name).then_some(deadlines)
    }
}
