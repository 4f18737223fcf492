//! The entries whose service has said when to ask again. Until then this pod serves their old responses.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Further entries back off as after any failure.
const MAX_PAUSES: usize = 16_384;

/// An entry is known here by its [`hash_of`](super::CommonSettings::hash_of).
#[derive(Default)]
pub(crate) struct Pauses(Mutex<State>);

#[derive(Default)]
struct State {
    ends: HashMap<u64, Instant>,
    last_sweep: Option<Instant>,
}

impl Pauses {
    pub fn add(&self, entry: u64, length: Duration) {
        let now = Instant::now();
        let state = &mut *self.0.lock();
        if state.last_sweep.is_none_or(|last| now > last + Duration::from_secs(1)) {
            state.ends.retain(|_, end| now < *end);
            state.last_sweep = Some(now);
        }
        if state.ends.len() < MAX_PAUSES {
            state.ends.insert(entry, now + length.min(LONGEST_PAUSE));
        }
    }

    pub fn end(&self, entry: u64) {
        self.0.lock().ends.remove(&entry);
    }

    pub fn has(&self, entry: u64) -> bool {
        self.0.lock().ends.get(&entry).is_some_and(|end| Instant::now() < *end)
    }
}
