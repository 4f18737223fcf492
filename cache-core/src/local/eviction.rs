//! Chooses which entries leave a full shard.
//!
//! Entries that can never be served again go first. Among the rest the policy is S3-FIFO (Yang et
//! al., 2023): a new entry joins a small queue, and moves to the main queue only if it is read
//! there, or if its key was evicted a short while ago. So a scan does not push out what is popular.
//!
//! Two rules keep a loop over more keys than fit from evicting each just before its next use. The main queue is
//! filled first, while there is room. And an evicted key returns to it only if that key was in use more recently
//! than the entry whose place it would take.

use std::collections::VecDeque;

use super::entry::Entry;
use super::ghosts::Ghosts;
use super::index::{Index, Place};
use super::key::KeyHash;
use super::size::{Size, Unit};
use crate::time::{Tick, Window};

/// The small queue keeps one part in this many.
const SMALL_SHARE: u64 = 50;

/// Bounds the time of one eviction when nearly all entries have been read.
const MOST_SECOND_CHANCES: usize = 1024;

/// How many entries are sampled for a dead one, as long as such a search keeps succeeding.
const SAMPLES: usize = 96;

/// Otherwise one entry is sampled once in this many evictions.
const SAMPLE_INTERVAL: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Which {
    Small,
    Main,
}

impl Which {
    /// The lowest bit of a ticket says which queue it is for. The others count up.
    pub fn of(ticket: u32) -> Self {
        if ticket & 1 == Self::Main as u32 { Self::Main } else { Self::Small }
    }
}

#[derive(Default)]
struct Queue {
    /// Oldest first. An entry that leaves out of turn leaves its place behind, which is skipped later.
    places: VecDeque<Place>,
    size: Size,
}

pub(super) struct Eviction {
    queues: [Queue; 2],
    /// The most that the main queue is filled with directly.
    main_share: Size,
    recently_evicted: Ghosts,
    last_ticket: u32,
    /// Seeded, so that a test can be replayed.
    random: fastrand::Rng,
    /// Evictions since a search last found a dead entry.
    since_dead: u32,
}

impl Eviction {
    /// `share` is the shard's part of the cache's limits.
    pub fn new(share: Size) -> Self {
        Self {
            queues: Default::default(),
            main_share: share.map(|limit| limit - limit.div_ceil(SMALL_SHARE)),
            recently_evicted: Ghosts::default(),
            last_ticket: 0,
            random: fastrand::Rng::with_seed(0),
            since_dead: 0,
        }
    }

    pub fn size(&self) -> Size {
        self.queues[0].size + self.queues[1].size
    }

    /// The queue for a new key. `lacking` is the unit in which memory has no room for it, if there is one.
    pub fn queue_for(&mut self, index: &Index, entry: &Entry, lacking: Option<Unit>) -> Which {
        let main = self.queues[Which::Main as usize].size;
        let has_room_in_main = lacking.is_none() && (main + Size::of(entry)).fits_in(self.main_share);
        if has_room_in_main || self.deserves_return(index, entry, lacking) { Which::Main } else { Which::Small }
    }

    pub fn add(&mut self, hash: KeyHash, entry: &Entry, which: Which) {
        self.push(hash.low(), entry, which);
    }

    /// For an entry that has just left the index.
    pub fn note_removed(&mut self, index: &Index, entry: &Entry) {
        let queue = &mut self.queues[Which::of(entry.ticket()) as usize];
        queue.size = queue.size - Size::of(entry);
        if queue.places.front().is_some_and(|oldest| oldest.ticket == entry.ticket()) {
            queue.places.pop_front();
        } else if queue.places.len() as u64 > 2 * queue.size.entries {
            queue.places.retain(|place| index.at(*place).is_some());
        }
    }

    /// `None` if the shard is empty. `unit` is the one in which memory lacks room.
    pub fn choose_victim(&mut self, index: &Index, unit: Unit) -> Option<Place> {
        if self.size().entries == 0 {
            return None;
        }
        if let Some(dead) = self.sample_for_dead(index) {
            return Some(dead);
        }
        let (place, entry) = self.next_victim(index, |own| own.queue_to_shorten(unit))?;
        if Which::of(place.ticket) == Which::Small {
            self.recently_evicted.add(entry.fingerprint(), place.ticket, self.size().entries as usize);
        }
        Some(place)
    }

    /// Whether the key was evicted lately, and was in use after the main queue's next victim was.
    fn deserves_return(&mut self, index: &Index, entry: &Entry, lacking: Option<Unit>) -> bool {
        let Some(last_use) = self.recently_evicted.get(entry.fingerprint()) else { return false };
        // The small queue can hold more than its share, and then it gives way.
        if lacking.is_none_or(|unit| self.is_small_past_share(unit)) {
            return true;
        }
        // Tickets wrap around.
        let is_older = |victim: Place| victim.ticket.wrapping_sub(last_use).cast_signed() <= 0;
        self.next_victim(index, |_| Which::Main).is_none_or(|(victim, _)| is_older(victim))
    }

    /// Gives the entries that have been read another round in the main queue, until it meets one that has not.
    fn next_victim<'a>(&mut self, index: &'a Index, choose: impl Fn(&Self) -> Which) -> Option<(Place, &'a Entry)> {
        for _ in 0..MOST_SECOND_CHANCES {
            let which = choose(self);
            let (place, entry) = self.oldest(index, which)?;
            let uses = entry.status().get().uses();
            if uses == 0 || entry.window(Tick::now()) == Window::Expired {
                return Some((place, entry));
            }
            entry.status().set_uses(if which == Which::Small { 0 } else { uses - 1 });
            self.note_removed(index, entry);
            self.push(place.hash, entry, Which::Main);
        }
        self.oldest(index, Which::Main)
    }

    fn oldest<'a>(&mut self, index: &'a Index, which: Which) -> Option<(Place, &'a Entry)> {
        let places = &mut self.queues[which as usize].places;
        loop {
            let place = *places.front()?;
            if let Some(entry) = index.at(place) {
                return Some((place, entry));
            }
            places.pop_front();
        }
    }

    fn queue_to_shorten(&self, unit: Unit) -> Which {
        let [small, main] = self.sizes(unit);
        if small * (SMALL_SHARE - 1) >= main { Which::Small } else { Which::Main }
    }

    fn is_small_past_share(&self, unit: Unit) -> bool {
        let [small, main] = self.sizes(unit);
        let entries = self.queues[Which::Small as usize].size.entries;
        // Its oldest entry is about to leave, and is taken to be of the mean size.
        entries > 0 && (small - small / entries) * (SMALL_SHARE - 1) > main
    }

    fn sizes(&self, unit: Unit) -> [u64; 2] {
        self.queues.each_ref().map(|queue| queue.size.get(unit))
    }

    /// An invalidation does not visit its entries, so dead ones can be anywhere in the queues.
    fn sample_for_dead(&mut self, index: &Index) -> Option<Place> {
        let samples = match self.since_dead {
            0 => SAMPLES,
            evictions => usize::from(evictions.is_multiple_of(SAMPLE_INTERVAL)),
        };
        let [small, main] = self.queues.each_ref().map(|queue| &queue.places);
        let sample = |_| {
            let position = self.random.usize(..small.len() + main.len());
            small.get(position).copied().unwrap_or_else(|| main[position - small.len()])
        };
        let is_dead = |place: &Place| index.at(*place).is_some_and(|it| it.window(Tick::now()) == Window::Expired);
        let dead = (0..samples).map(sample).find(is_dead);
        self.since_dead = if dead.is_some() { 0 } else { self.since_dead.wrapping_add(1) };
        dead
    }

    fn push(&mut self, hash: u32, entry: &Entry, which: Which) {
        self.last_ticket = self.last_ticket.wrapping_add(2);
        let ticket = self.last_ticket | which as u32;
        entry.set_ticket(ticket);
        let queue = &mut self.queues[which as usize];
        queue.places.push_back(Place { hash, ticket });
        queue.size = queue.size + Size::of(entry);
    }
}
