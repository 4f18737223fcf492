//! The [`Roster`] in a store of records. It is spread over several, so that the pods seldom contend for one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::slot::{Attempts, Records, Slot, time_of};
use crate::key::Token;
use crate::remote::{CLOCK_TOLERANCE, LONGEST_PLACE, Listed, Outage, Roster};
use crate::time::{Millis, TEN_YEARS};

/// A part that has no pod is not written again. Its expiry would look like a loss, so no part expires.
const PARTS: u8 = 16;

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

impl Place {
    /// One that ends too far ahead is from before the store's clock went back.
    fn is_held(&self, now: Millis) -> bool {
        (now + 1..=now + LONGEST_PLACE + CLOCK_TOLERANCE).contains(&self.until)
    }
}

pub(crate) async fn enlist(records: &dyn Records, pod: Token, name: &str, time: Millis) -> Result<(), Outage> {
    let [.., lowest_byte] = pod.to_bytes();
    let mut attempts = Attempts::default();
    loop {
        attempts.next().await?;
        let (mut slot, now) = Slot::<Part>::read(records, key(lowest_byte % PARTS)).await?;
        let mut part = slot.content.take().unwrap_or_else(|| Part::new(now));
        part.places.retain(|place| place.pod != pod && place.is_held(now));
        part.places.extend((time > 0).then(|| Place { pod, name: name.into(), until: now + time }));
        if slot.write(records, &part, TEN_YEARS).await? {
            return Ok(());
        }
    }
}

/// Makes the parts that are missing.
pub(crate) async fn read(records: &dyn Records) -> Result<Roster, Outage> {
    let keys = Vec::from_iter((0..PARTS).map(key));
    let mut attempts = Attempts::default();
    loop {
        attempts.next().await?;
        let snapshot = records.read(&keys).await?;
        let now = time_of(&snapshot);
        let slots = keys.iter().zip(snapshot.records).map(|(key, record)| Slot::<Part>::new(key.clone(), record));
        let (mut parts, mut swaps) = (Vec::new(), Vec::new());
        for slot in slots {
            match slot.content {
                Some(part) => parts.push(part),
                None => swaps.push(slot.swap_for(&Part::new(now), TEN_YEARS)),
            }
        }
        if swaps.is_empty() {
            return Ok(join(parts, now));
        }
        records.swap(&swaps).await?;
    }
}

fn join(parts: Vec<Part>, now: Millis) -> Roster {
    let ids = parts.iter().map(|part| u128::from_be_bytes(part.id.to_bytes()));
    let id = Token::from_bytes(ids.fold(0, u128::wrapping_add).to_be_bytes());
    let age = parts.iter().map(|part| now.saturating_sub(part.made_at).saturating_abs()).min().unwrap_or(0);
    let places = parts.into_iter().flat_map(|part| part.places).filter(|place| place.is_held(now));
    let pods = places.map(|place| Listed { id: place.pod, name: place.name }).collect();
    Roster { id, age, pods, has_other_listeners: false }
}

fn key(part: u8) -> String {
    format!("roster:{part}")
}
