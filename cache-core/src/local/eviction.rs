//! Chooses which entries leave a full memory.
//!
//! Entries that can never be served again go first. Among the rest the policy is S3-FIFO (Yang et
//! al., 2023): a new entry joins a small queue, and moves to the main queue only if it is read
//! there, or if its key was evicted a short while ago. So a scan does not push out what is popular.
//!
//! Two rules keep a loop over more keys than fit from evicting each just before its next use. The main queue is
//! filled first, while there is room. And an evicted key returns to it only if that key was in use more recently
//! than the entry whose place it would take.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::entry::Entry;
use super::ghosts::{Ghosts, Turn};
use crate::key::Fingerprint;
use crate::time::{Tick, Window};

/// The small queue keeps one part in this many.
const SMALL_SHARE: u64 = 50;

/// Bounds the time of one eviction when nearly all entries have been read.
const MOST_SECOND_CHANCES: usize = 1024;

/// How many entries are sampled for a dead one, as long as such a search keeps succeeding.
const SAMPLES: usize = 96;

/// Otherwise one entry is sampled once in this many evictions.
const SAMPLE_INTERVAL: u32 = 8;

type NodeId = u32;
const NONE: NodeId = NodeId::MAX;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub entries: u64,
    pub bytes: u64,
}

struct Node {
    entry: Arc<Entry>,
    /// When it last joined a queue, which it does when it is new or found to have been read.
    joined: Turn,
    older: NodeId,
    newer: NodeId,
    /// Half of the key's fingerprint. It is here so that `by_key` can grow without reading the entries.
    key: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Which {
    Small,
    Main,
}

impl Which {
    /// The entry has this, since it has a byte to spare and a node has none.
    fn of(entry: &Entry) -> Self {
        if entry.is_in_main_queue() { Self::Main } else { Self::Small }
    }
}

struct Queue {
    oldest: NodeId,
    newest: NodeId,
    entries: u64,
    bytes: u64,
}

impl Queue {
    const EMPTY: Self = Self { oldest: NONE, newest: NONE, entries: 0, bytes: 0 };
}

pub(super) struct Eviction {
    limits: Limits,
    nodes: Slab<Node>,
    /// A key has a row for each of its versions and value types.
    by_key: HashTable<NodeId>,
    hasher: RandomState,
    queues: [Queue; 2],
    recently_evicted: Ghosts,
    turn: Turn,
    /// Seeded, so that a test can be replayed.
    random: fastrand::Rng,
    /// No node has an id this high.
    id_bound: usize,
    /// Evictions since a search last found a dead entry.
    since_dead: u32,
}

impl Eviction {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits: Limits { entries: limits.entries.min(u64::from(NONE)), ..limits },
            nodes: Slab::new(),
            by_key: HashTable::new(),
            hasher: RandomState::default(),
            queues: [Queue::EMPTY; 2],
            recently_evicted: Ghosts::default(),
            turn: Turn::default(),
            random: fastrand::Rng::with_seed(0),
            id_bound: 0,
            since_dead: 0,
        }
    }

    /// The entries of one key.
    pub fn variants(&self, key: Fingerprint) -> impl Iterator<Item = &Arc<Entry>> {
        self.ids_of(key).map(|id| &self.node(id).entry).filter(move |entry| entry.fingerprint == key)
    }

    /// Adds an entry in place of `replaced`, and hands `evict` those that must make room for it.
    pub fn insert(&mut self, entry: Arc<Entry>, replaced: Option<&Arc<Entry>>, mut evict: impl FnMut(Arc<Entry>)) {
        self.turn.advance();
        let queue = match replaced.and_then(|replaced| self.id_of(replaced)) {
            Some(id) => {
                let replaced = self.take(id);
                entry.set_uses(replaced.entry.uses());
                Which::of(&replaced.entry)
            }
            None if self.main_has_room_for(&entry) || self.deserves_return(&entry) => Which::Main,
            None => Which::Small,
        };
        while !self.nodes.is_empty() && !self.has_room_for(&entry) {
            let id = self.choose_victim();
            evict(self.take(id).entry);
        }
        let key = entry.fingerprint.half();
        let id = self.nodes.insert(Node { entry, joined: self.turn, older: NONE, newer: NONE, key });
        self.id_bound = self.id_bound.max(id + 1);
        let hash_of = |id: &NodeId| self.hasher.hash_one(self.nodes[*id as usize].key);
        self.by_key.insert_unique(self.hasher.hash_one(key), id as NodeId, hash_of);
        self.push(id as NodeId, queue);
    }

    pub fn remove(&mut self, entry: &Arc<Entry>) {
        if let Some(id) = self.id_of(entry) {
            self.take(id);
        }
    }

    fn has_room_for(&self, entry: &Entry) -> bool {
        let [small, main] = &self.queues;
        small.entries + main.entries < self.limits.entries
            && small.bytes + main.bytes + entry.weight() <= self.limits.bytes
    }

    fn main_has_room_for(&self, entry: &Entry) -> bool {
        let main = &self.queues[Which::Main as usize];
        let share_of = |limit: u64| limit - limit.div_ceil(SMALL_SHARE);
        self.has_room_for(entry)
            && main.entries < share_of(self.limits.entries)
            && main.bytes + entry.weight() <= share_of(self.limits.bytes)
    }

    /// Whether the key was evicted lately, and was in use after the main queue's next victim was.
    fn deserves_return(&mut self, entry: &Entry) -> bool {
        let Some(last_use) = self.recently_evicted.get(entry.fingerprint) else { return false };
        let is_main_empty = self.queues[Which::Main as usize].entries == 0;
        // The small queue can hold more than its share, and then it gives way.
        if is_main_empty || self.has_room_for(entry) || self.is_small_past_share() {
            return true;
        }
        let victim = self.next_victim(|_| Which::Main, Tick::now());
        !self.node(victim).joined.is_after(last_use)
    }

    fn choose_victim(&mut self) -> NodeId {
        let now = Tick::now();
        if let Some(dead) = self.sample_for_dead(now) {
            return dead;
        }
        let id = self.next_victim(Self::queue_to_shorten, now);
        let Node { entry, joined, .. } = &self.nodes[id as usize];
        if Which::of(entry) == Which::Small {
            self.recently_evicted.add(entry.fingerprint, *joined, self.nodes.len());
        }
        id
    }

    /// Gives the entries that have been read another round in the main queue, until it meets one that has not.
    fn next_victim(&mut self, choose_queue: impl Fn(&Self) -> Which, now: Tick) -> NodeId {
        for _ in 0..MOST_SECOND_CHANCES {
            let queue = choose_queue(self);
            let id = self.queues[queue as usize].oldest;
            let entry = &self.nodes[id as usize].entry;
            let uses = entry.uses();
            if uses == 0 || entry.window(now) == Window::Expired {
                return id;
            }
            entry.set_uses(if queue == Which::Small { 0 } else { uses - 1 });
            self.unlink(id);
            self.push(id, Which::Main);
        }
        self.queues[Which::Main as usize].oldest
    }

    fn queue_to_shorten(&self) -> Which {
        let (small, main) = self.sizes();
        if small * (SMALL_SHARE - 1) >= main { Which::Small } else { Which::Main }
    }

    fn is_small_past_share(&self) -> bool {
        let (small, main) = self.sizes();
        let entries = self.queues[Which::Small as usize].entries;
        // Without its oldest entry, taken to be of the mean size.
        entries > 0 && (small - small / entries) * (SMALL_SHARE - 1) > main
    }

    /// The sizes of the two queues, in the unit whose limit is reached.
    fn sizes(&self) -> (u64, u64) {
        let [small, main] = &self.queues;
        if small.entries + main.entries >= self.limits.entries {
            (small.entries, main.entries)
        } else {
            (small.bytes, main.bytes)
        }
    }

    /// An invalidation does not visit its entries, so dead ones can be anywhere in the queues.
    fn sample_for_dead(&mut self, now: Tick) -> Option<NodeId> {
        let samples = match self.since_dead {
            0 => SAMPLES,
            evictions => usize::from(evictions.is_multiple_of(SAMPLE_INTERVAL)),
        };
        let is_dead = |id: &usize| self.nodes.get(*id).is_some_and(|node| node.entry.window(now) == Window::Expired);
        let dead = (0..samples).map(|_| self.random.usize(..self.id_bound)).find(is_dead);
        self.since_dead = if dead.is_some() { 0 } else { self.since_dead.wrapping_add(1) };
        dead.map(|id| id as NodeId)
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }

    fn ids_of(&self, key: Fingerprint) -> impl Iterator<Item = NodeId> {
        let candidates = self.by_key.iter_hash(self.hasher.hash_one(key.half())).copied();
        candidates.filter(move |id| self.node(*id).key == key.half())
    }

    fn id_of(&self, entry: &Arc<Entry>) -> Option<NodeId> {
        self.ids_of(entry.fingerprint).find(|id| Arc::ptr_eq(&self.node(*id).entry, entry))
    }

    fn take(&mut self, id: NodeId) -> Node {
        self.unlink(id);
        let node = self.nodes.remove(id as usize);
        if let Ok(row) = self.by_key.find_entry(self.hasher.hash_one(node.key), |other| *other == id) {
            row.remove();
        }
        node
    }

    fn push(&mut self, id: NodeId, which: Which) {
        let weight = self.node(id).entry.weight();
        let queue = &mut self.queues[which as usize];
        queue.entries += 1;
        queue.bytes += weight;
        let older = std::mem::replace(&mut queue.newest, id);
        match older {
            NONE => queue.oldest = id,
            _ => self.node_mut(older).newer = id,
        }
        let turn = self.turn;
        let node = self.node_mut(id);
        node.entry.set_in_main_queue(which == Which::Main);
        node.joined = turn;
        node.older = older;
        node.newer = NONE;
    }

    fn unlink(&mut self, id: NodeId) {
        let &Node { older, newer, ref entry, .. } = &self.nodes[id as usize];
        let queue = &mut self.queues[Which::of(entry) as usize];
        queue.entries -= 1;
        queue.bytes -= entry.weight();
        match older {
            NONE => queue.oldest = newer,
            _ => self.nodes[older as usize].newer = newer,
        }
        match newer {
            NONE => queue.newest = older,
            _ => self.nodes[newer as usize].older = older,
        }
    }
}
