//! The fleet's switches, and the revision by which operators ask for reports.

use serde::{Deserialize, Serialize};

use crate::local::Switches;
use crate::remote::Outage;
use crate::remote::records::{Attempts, Records, Slot};
use crate::time::{Millis, TEN_YEARS};

const KEY: &str = "orders";

/// Without a switch there is nothing that a later pod must learn.
const LIFETIME_WITHOUT_SWITCHES: Millis = 60 * 60 * 1_000;

pub(crate) type Change = dyn Fn(&mut Switches) + Send + Sync;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Orders {
    /// It is at least the store's time, so it goes on growing after the store has lost the record.
    pub revision: Millis,
    pub switches: Switches,
    /// The revision that last changed the switches. A question that is asked just after a flush has a newer
    /// revision than the lost record had, and must not pass for switching everything on.
    pub switched_at: Millis,
}

impl Orders {
    fn lifetime(&self) -> Millis {
        if self.switches == Switches::default() { LIFETIME_WITHOUT_SWITCHES } else { TEN_YEARS }
    }
}

/// For a pod that has seen `known`. If the store has lost those, by a flush or a failover, it writes them back, so
/// that nothing is switched on by accident. Returns the store's time too.
pub(crate) async fn read(records: &dyn Records, known: Orders) -> Result<(Orders, Millis), Outage> {
    let (mut slot, now) = Slot::<Orders>::read(records, KEY.to_owned()).await?;
    let found = slot.content.take().unwrap_or_default();
    if found.revision >= known.revision && found.switched_at >= known.switched_at {
        return Ok((found, now));
    }
    let revision = found.revision.max(known.revision);
    let last_switched = if found.switched_at > known.switched_at { found } else { known };
    let restored = Orders { revision, ..last_switched };
    slot.write(records, &restored, restored.lifetime()).await?;
    Ok((restored, now))
}

/// For an operator. Every pod will answer the revision that this returns, or a later one.
pub(crate) async fn revise(records: &dyn Records, change: Option<&Change>) -> Result<Orders, Outage> {
    let mut attempts = Attempts::default();
    loop {
        attempts.next().await?;
        let (mut slot, now) = Slot::<Orders>::read(records, KEY.to_owned()).await?;
        let mut orders = slot.content.take().unwrap_or_default();
        orders.revision = orders.revision.saturating_add(1).max(now);
        if let Some(change) = change {
            change(&mut orders.switches);
            orders.switched_at = orders.revision;
        }
        if slot.write(records, &orders, orders.lifetime()).await? {
            return Ok(orders);
        }
    }
}
