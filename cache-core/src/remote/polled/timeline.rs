//! Tells a store that is a much older copy from one whose log has only moved on without this pod.
//!
//! In both, the pod finds no batch that it knows. So the pods keep the store's time in a record, and whoever finds
//! that time far behind notes the stretch between the two as a silence. A pod that saw the record being written
//! within a silence knows that the store has lost that write.

use serde::{Deserialize, Serialize};

use crate::key::Token;
use crate::remote::Outage;
use crate::remote::records::{Attempts, Layout, Records, Slot, namespace_version, time_of};
use crate::time::{Millis, TEN_YEARS};

/// How often the record is written. Each pod reads it twice as often.
pub(super) const INTERVAL: Millis = 2_000;

/// A copy that is less old than this still has batches that the pod knows.
const SHORTEST_SILENCE: Millis = 5_000;

const KEPT_SILENCES: usize = 32;

#[derive(Serialize, Deserialize)]
struct Record {
    made_at: Millis,
    written_at: Millis,
    /// The times of two writes with none between them, oldest first.
    silences: Vec<(Millis, Millis)>,
}

/// What a pod has seen of the store at one moment.
pub(super) struct Sighting {
    record: Record,
    /// Every valid value depends on this version, and a store that is emptied gets a new one.
    namespace: Option<Token>,
}

impl Sighting {
    /// Writes the record too, if that is due.
    pub async fn take(records: &dyn Records, layout: &Layout) -> Result<Self, Outage> {
        let mut attempts = Attempts::default();
        loop {
            attempts.next().await?;
            let keys = [layout.timeline(), layout.namespace_version()];
            let mut snapshot = records.read(&keys).await?;
            let now = time_of(&snapshot);
            let namespace = namespace_version(snapshot.records.pop().flatten());
            let mut slot = Slot::<Record>::new(layout.timeline(), snapshot.records.pop().flatten());
            let record = match slot.content.take() {
                Some(record) if record.written_at.abs_diff(now) < INTERVAL.unsigned_abs() => {
                    return Ok(Self { record, namespace });
                }
                Some(record) => record.written_again(now),
                None => Record { made_at: now, written_at: now, silences: Vec::new() },
            };
            if slot.write(records, &record, TEN_YEARS).await? {
                return Ok(Self { record, namespace });
            }
        }
    }

    /// Whether the store has lost what was seen earlier, and may have values from before that.
    pub fn is_older_than(&self, earlier: &Self) -> bool {
        let seen_at = earlier.record.written_at;
        // A copy from before any pod kept the record has none, as an emptied store has none.
        let lost_only_the_record = self.record.made_at != earlier.record.made_at
            && self.namespace.is_some()
            && self.namespace == earlier.namespace;
        let mut new_silences = self.record.silences.iter().filter(|silence| !earlier.record.silences.contains(silence));
        lost_only_the_record || new_silences.any(|(from, until)| *from < seen_at && seen_at <= *until)
    }
}

impl Record {
    fn written_again(mut self, now: Millis) -> Self {
        if now.saturating_sub(self.written_at) >= SHORTEST_SILENCE {
            self.silences.push((self.written_at, now));
            self.silences.drain(..self.silences.len().saturating_sub(KEPT_SILENCES));
        }
        Self { written_at: now, ..self }
    }
}
