//! Lets a pod that keeps losing the race for the log's head have a turn.
//!
//! An append reads the head and swaps it. A pod that is far from the store needs long for that, and beside a busy pod
//! that is near it would never succeed. So it claims a turn, and the others hold back for a moment. The turn only saves
//! work: the swap still decides.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::remote::Outage;
use crate::remote::records::{Records, Slot};
use crate::time::Millis;

/// Bounds the delay that a pod causes if it dies during its turn.
const LONGEST: Millis = 500;

#[derive(Serialize, Deserialize)]
pub(super) struct Turn {
    until: Millis,
}

/// Waits a moment if a pod has the turn, and says whether it did.
pub(super) async fn give_way(turn: &Slot<Turn>, now: Millis) -> bool {
    let is_taken = turn.content.as_ref().is_some_and(|turn| (now + 1..=now + LONGEST).contains(&turn.until));
    if is_taken {
        sleep(Duration::from_millis(fastrand::u64(2..10))).await;
    }
    is_taken
}

/// `attempt` is how long this pod's last try took. Says whether it has got the turn.
pub(super) async fn claim(
    records: &dyn Records,
    turn: &Slot<Turn>,
    now: Millis,
    attempt: Millis,
) -> Result<bool, Outage> {
    let length = (3 * attempt + 10).min(LONGEST);
    turn.write(records, &Turn { until: now + length }, length).await
}
