//! The [`Roster`] in a store of records. It is spread over several, so that the pods seldom contend for one.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::slot::{Attempts, Records, Slot, time_of};
use crate::key::Token;
use crate::remote::store::Snapshot;
use crate::remote::{CLOCK_TOLERANCE, LONGEST_PLACE, Listed, Outage, Roster};
use crate::time::{Millis, TEN_YEARS, Tick};

/// A part that has no pod is not written again. Its expiry would look like a loss, so no part expires.
const PARTS: u8 = 16;

/// A place that has not changed for this long has been taken off the roster.
const FORGOTTEN_AFTER: Millis = 60_000;

#[derive(Serialize, Deserialize)]
struct Part {
    id: Token,
    made_at: Millis,
    places: Vec<Place>,
}

#[derive(Serialize, Deserialize)]
struct Place {
    pod: Token,
    name: Arc<str>,
    until: Millis,
}

impl Part {
    fn new(now: Millis) -> Self {
        Self { id: Token::new(), made_at: now, places: Vec::new() }
    }
}

/// One pod's way to the roster.
///
/// Without a clock that the pods share, no time in a record says when a place ends. But each renewal changes it. So a place
/// has ended once this pod has seen it unchanged for as long as any lasts, and the roster's age is counted in the same way.
#[derive(Default)]
pub(crate) struct Registrar {
    /// Each pod's `until`, and when that was first seen.
    places: Mutex<HashMap<Token, (Millis, Tick)>>,
    /// The same for the roster's id.
    id: Mutex<Option<(Token, Tick)>>,
}

impl Registrar {
    pub async fn enlist(&self, records: &dyn Records, pod: Token, name: &str, time: Millis) -> Result<(), Outage> {
        let [.., lowest_byte] = pod.to_bytes();
        let mut attempts = Attempts::default();
        loop {
            attempts.next().await?;
            let asked_at = Tick::now();
            let (mut slot, snapshot) = Slot::<Part>::read_with_snapshot(records, key(lowest_byte % PARTS)).await?;
            let now = time_of(&snapshot);
            let mut part = slot.content.take().unwrap_or_else(|| Part::new(now));
            part.places.retain(|place| place.pod != pod && self.is_held(place, &snapshot, asked_at));
            part.places.extend((time > 0).then(|| Place { pod, name: name.into(), until: now + time }));
            if slot.write(records, &part, TEN_YEARS).await? {
                return Ok(());
            }
        }
    }

    /// Makes the parts that are missing.
    pub async fn read(&self, records: &dyn Records) -> Result<Roster, Outage> {
        let keys = Vec::from_iter((0..PARTS).map(key));
        let mut attempts = Attempts::default();
        loop {
            attempts.next().await?;
            let asked_at = Tick::now();
            let mut snapshot = records.read(&keys).await?;
            let (mut parts, mut swaps) = (Vec::new(), Vec::new());
            for (key, record) in keys.iter().zip(std::mem::take(&mut snapshot.records)) {
                let mut slot = Slot::<Part>::new(key.clone(), record);
                let Some(mut part) = slot.content.take() else {
                    swaps.push(slot.swap_for(&Part::new(time_of(&snapshot)), TEN_YEARS));
                    continue;
                };
                let listed = part.places.len();
                part.places.retain(|place| self.is_held(place, &snapshot, asked_at));
                // Otherwise each new pod would have to find out for itself, and its first write would wait.
                if part.places.len() < listed && !snapshot.has_shared_clock {
                    swaps.push(slot.swap_for(&part, TEN_YEARS));
                }
                parts.push(part);
            }
            if !swaps.is_empty() {
                records.swap(&swaps).await?;
            }
            if parts.len() == keys.len() {
                return Ok(self.join(parts, &snapshot, asked_at));
            }
        }
    }

    /// Whether it finds the end of a place only by reading the roster again.
    pub fn needs_watching(&self) -> bool {
        self.id.lock().is_some()
    }

    fn is_held(&self, place: &Place, snapshot: &Snapshot, asked_at: Tick) -> bool {
        if snapshot.has_shared_clock {
            // One that ends too far ahead is from before the store's clock went back.
            let now = time_of(snapshot);
            return (now + 1..=now + LONGEST_PLACE + CLOCK_TOLERANCE).contains(&place.until);
        }
        let mut places = self.places.lock();
        let seen = places.entry(place.pod).or_insert((place.until, Tick::now()));
        if seen.0 != place.until {
            *seen = (place.until, Tick::now());
        }
        asked_at - seen.1 <= LONGEST_PLACE
    }

    fn join(&self, parts: Vec<Part>, snapshot: &Snapshot, asked_at: Tick) -> Roster {
        let ids = parts.iter().map(|part| u128::from_be_bytes(part.id.to_bytes()));
        let id = Token::from_bytes(ids.fold(0, u128::wrapping_add).to_be_bytes());
        let age = if snapshot.has_shared_clock {
            parts.iter().map(|part| time_of(snapshot).saturating_sub(part.made_at).saturating_abs()).min().unwrap_or(0)
        } else {
            self.places.lock().retain(|_, (_, seen_at)| asked_at - *seen_at < FORGOTTEN_AFTER);
            let mut known = self.id.lock();
            known.take_if(|(known, _)| *known != id);
            (asked_at - known.get_or_insert((id, Tick::now())).1).max(0)
        };
        let places = parts.into_iter().flat_map(|part| part.places);
        let pods = places.map(|place| Listed { id: place.pod, name: place.name }).collect();
        Roster { id, age, pods, has_other_listeners: false }
    }
}

fn key(part: u8) -> String {
    format!("roster:{part}")
}
