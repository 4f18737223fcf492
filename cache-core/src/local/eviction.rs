//! Chooses which entries leave a full memory.
//!
//! Entries that can never be served again go first. Among the rest the policy is S3-FIFO (Yang et
//! al., 2023): a new entry joins a small queue, and moves to the main queue only if it is read
//! there, or if its key was evicted a short while ago. So a scan does not push out what is popular.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slab::Slab;

use super::entry::Entry;
use crate::key::Fingerprint;
use crate::time::{Tick, Window};

/// The small queue keeps one part in this many.
const SMALL_SHARE: u64 = 10;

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
    queue: Which,
    older: NodeId,
    newer: NodeId,
    /// The next entry with the same half of a fingerprint. That is nearly always another version or
    /// value type of the key.
    sibling: NodeId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Which {
    Small,
    Main,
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
    /// By half of a fingerprint, which halves the table.
    by_key: HashMap<u32, NodeId>,
    queues: [Queue; 2],
    recently_evicted: Ghosts,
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
            by_key: HashMap::default(),
            queues: [Queue::EMPTY; 2],
            recently_evicted: Ghosts::default(),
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
        let queue = match replaced.and_then(|replaced| self.id_of(replaced)) {
            Some(id) => {
                let replaced = self.take(id);
                entry.set_uses(replaced.entry.uses());
                replaced.queue
            }
            None if self.recently_evicted.contains(entry.fingerprint) => Which::Main,
            None => Which::Small,
        };
        while !self.nodes.is_empty() && !self.has_room_for(&entry) {
            let id = self.choose_victim();
            evict(self.take(id).entry);
        }
        let id = self.nodes.vacant_key();
        self.id_bound = self.id_bound.max(id + 1);
        let sibling = self.by_key.insert(half(entry.fingerprint), id as NodeId).unwrap_or(NONE);
        self.nodes.insert(Node { entry, queue, older: NONE, newer: NONE, sibling });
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

    fn choose_victim(&mut self) -> NodeId {
        let now = Tick::now();
        if let Some(dead) = self.sample_for_dead(now) {
            return dead;
        }
        for _ in 0..MOST_SECOND_CHANCES {
            let queue = self.queue_to_shorten();
            let id = self.queues[queue as usize].oldest;
            let entry = &self.nodes[id as usize].entry;
            let uses = entry.uses();
            if uses == 0 && queue == Which::Small {
                self.recently_evicted.add(entry.fingerprint, self.nodes.len());
            }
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
        let [small, main] = &self.queues;
        let is_over_share = |small: u64, main: u64| small * (SMALL_SHARE - 1) >= main;
        let is_small_too_long = if small.entries + main.entries >= self.limits.entries {
            is_over_share(small.entries, main.entries)
        } else {
            is_over_share(small.bytes, main.bytes)
        };
        if is_small_too_long { Which::Small } else { Which::Main }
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
        let next = |id: &NodeId| Some(self.node(*id).sibling).filter(|sibling| *sibling != NONE);
        std::iter::successors(self.by_key.get(&half(key)).copied(), next)
    }

    fn id_of(&self, entry: &Arc<Entry>) -> Option<NodeId> {
        self.ids_of(entry.fingerprint).find(|id| Arc::ptr_eq(&self.node(*id).entry, entry))
    }

    fn take(&mut self, id: NodeId) -> Node {
        self.unlink(id);
        let key = self.node(id).entry.fingerprint;
        let next = self.node(id).sibling;
        let previous = self.ids_of(key).find(|other| self.node(*other).sibling == id);
        match previous {
            Some(previous) => self.node_mut(previous).sibling = next,
            None if next == NONE => _ = self.by_key.remove(&half(key)),
            None => _ = self.by_key.insert(half(key), next),
        }
        self.nodes.remove(id as usize)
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
        let node = self.node_mut(id);
        node.queue = which;
        node.older = older;
        node.newer = NONE;
    }

    fn unlink(&mut self, id: NodeId) {
        let &Node { queue, older, newer, ref entry, .. } = &self.nodes[id as usize];
        let queue = &mut self.queues[queue as usize];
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

fn half(key: Fingerprint) -> u32 {
    key.0 as u32
}

/// The keys that last left the small queue unread. Half of a fingerprint is enough, since a false
/// match only gives one entry a longer stay.
#[derive(Default)]
struct Ghosts {
    order: VecDeque<u32>,
    members: HashSet<u32>,
}

impl Ghosts {
    fn contains(&self, key: Fingerprint) -> bool {
        self.members.contains(&half(key))
    }

    fn add(&mut self, key: Fingerprint, capacity: usize) {
        while self.order.len() >= capacity
            && let Some(oldest) = self.order.pop_front()
        {
            self.members.remove(&oldest);
        }
        if self.members.insert(half(key)) {
            self.order.push_back(half(key));
        }
    }
}
