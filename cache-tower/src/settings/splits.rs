//! Limits the entries into which headers split one URI, and names those headers.
//!
//! An unknown header may be a tenant's name, and may as well be an id that never comes again. So a request needs one of
//! its URI's seats before it may make an entry. The first seats go to anyone, and the later ones only to values that
//! come a second time. A seat is held for as long as its entry can live. Only misses come here.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use cache_core::raw::Millis;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::sightings::Sightings;
use crate::rules::splitting::Split;

const FREE_SEATS: usize = 32;
const SEATS: usize = 256;

/// How long a seat is held before its entry's lifetime is known. A pass marker lasts as long.
const FIRST_HOLD: Duration = Duration::from_secs(30);

/// Past this many seats in all, the URIs with the fewest are forgotten. A URI counts as `URI_WEIGHT` more.
const MAX_WEIGHT: usize = 65_536;
const URI_WEIGHT: usize = 8;

/// A client chooses the names of its headers, so these limit what is kept and logged of them.
const MAX_COMPARED_HEADERS: usize = 16;
const MAX_NAME_CHARS: usize = 48;
const MAX_NAMES_IN_WARNING: usize = 4;
const MAX_NAMED: usize = 256;

/// One split entry of one URI, each by its [`hash_of`](super::CommonSettings::hash_of).
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub(super) uri: u64,
    pub(super) entry: u64,
}

/// The names of a request's splitting headers, each with the hash of its values.
type Headers = BTreeSet<(String, u64)>;

#[derive(Default)]
pub(super) struct Splits {
    state: Mutex<State>,
    sightings: Sightings,
    hasher: RandomState,
}

#[derive(Default)]
struct State {
    uris: HashMap<u64, SplitUri>,
    /// It counts what was added since the last sweep, and not what was removed.
    weight: usize,
    /// The hashes of the pairs of a layer's name and a header's that have been in a warning.
    named: HashSet<u64>,
}

struct SplitUri {
    /// Those of the request that took the first seat. Later requests are compared with them.
    first: Vec<(String, u64)>,
    /// Each entry, and until when it holds its seat.
    seats: Vec<(u64, Instant)>,
}

impl Splits {
    /// Returns whether the request has the seat now.
    pub fn take(&self, seat: Seat, split: &Split<'_>) -> bool {
        let now = Instant::now();
        let first = Vec::from_iter(self.headers_of(split));
        let state = &mut *self.state.lock();
        if state.weight > MAX_WEIGHT {
            state.sweep(now);
        }
        let uri = state.uris.entry(seat.uri).or_insert(SplitUri { first: Vec::new(), seats: Vec::new() });
        uri.seats.retain(|(_, until)| now < *until);
        if let Some((_, until)) = uri.seats.iter_mut().find(|(entry, _)| *entry == seat.entry) {
            *until = (*until).max(now + FIRST_HOLD);
            return true;
        }
        if uri.seats.len() >= SEATS || (uri.seats.len() >= FREE_SEATS && !self.sightings.is_repeat(seat.entry)) {
            return false;
        }
        if uri.seats.is_empty() {
            uri.first = first;
            state.weight += URI_WEIGHT;
        }
        uri.seats.push((seat.entry, now + FIRST_HOLD));
        state.weight += 1;
        true
    }

    /// Keeps the seat for an entry that was stored just now, and lives this long.
    pub fn hold(&self, seat: Seat, length: Millis) {
        let end = Instant::now() + Duration::from_millis(length.try_into().unwrap_or(0));
        if let Some(uri) = self.state.lock().uris.get_mut(&seat.uri)
            && let Some((_, until)) = uri.seats.iter_mut().find(|(entry, _)| *entry == seat.entry)
        {
            *until = end;
        }
    }

    /// A warning about the headers in which this request differs from an earlier one for the URI, unless they have been
    /// named before. A header that is the same in every request splits nothing. `has_unsplit` says whether there is an
    /// entry for requests with no such header.
    pub fn warning(&self, layer: &str, uri: u64, split: &Split<'_>, has_unsplit: bool) -> Option<String> {
        let own = self.headers_of(split);
        let state = &mut *self.state.lock();
        let is_held = |uri: &&SplitUri| uri.seats.iter().any(|(_, until)| Instant::now() < *until);
        let earlier = match state.uris.get(&uri).filter(is_held) {
            Some(uri) => Headers::from_iter(uri.first.iter().cloned()),
            None if has_unsplit => Headers::new(),
            None => return None,
        };
        let differing = BTreeSet::from_iter(own.symmetric_difference(&earlier).map(|(name, _)| name));
        let is_new =
            |name: &&String| state.named.len() < MAX_NAMED && state.named.insert(self.hasher.hash_one((layer, name)));
        let names = differing.into_iter().filter(is_new).take(MAX_NAMES_IN_WARNING);
        let names = Vec::from_iter(names.map(|name| format!("`{name}`"))).join(", ");
        (!names.is_empty()).then(|| {
            format!(
                "requests for one URI get separate entries, because they differ in {names}. If the answer does not \
                 depend on a header, name it in `ignore_header`. If it does, name it in `key_header`"
            )
        })
    }

    fn headers_of(&self, split: &Split<'_>) -> Headers {
        let header =
            |lines: &[(&str, &[u8])]| (format!("{:.MAX_NAME_CHARS$}", lines[0].0), self.hasher.hash_one(lines));
        split.chunk_by(|a, b| a.0 == b.0).take(MAX_COMPARED_HEADERS).map(header).collect()
    }
}

impl State {
    /// Leaves at most half of the greatest weight, so that sweeps are rare.
    fn sweep(&mut self, now: Instant) {
        self.uris.values_mut().for_each(|uri| uri.seats.retain(|(_, until)| now < *until));
        let mut fewest = 1;
        while self.weight > MAX_WEIGHT / 2 {
            self.uris.retain(|_, uri| uri.seats.len() >= fewest);
            self.weight = self.uris.values().map(|uri| URI_WEIGHT + uri.seats.len()).sum();
            fewest *= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_uris_are_forgotten_before_a_crowded_one() {
        let (splits, split) = (Splits::default(), Split::new());
        let take = |uri, entry: u64| splits.take(Seat { uri, entry: entry << 32 }, &split);
        assert!((1..=SEATS as u64).all(|entry| take(0, entry) || take(0, entry)));
        assert!((1..30_000).all(|uri| take(uri, 1)));
        assert!(splits.state.lock().uris.len() <= MAX_WEIGHT / URI_WEIGHT);
        assert_eq!([take(0, 999), take(0, 999), take(0, 1)], [false, false, true]);
    }
}
