//! The fleet's switches, and the revision by which operators ask for reports.

use serde::{Deserialize, Serialize};

use crate::local::Switches;
use crate::remote::Outage;
use crate::remote::records::{Attempts, Records, Slot};
use crate::time::{Millis, TEN_YEARS, duration};

const KEY: &str = "orders";

/// Without a switch there is nothing that a later pod must learn.
const LIFETIME_WITHOUT_SWITCHES: Millis = 60 * 60 * 1_000;

pub(crate) type Change = dyn Fn(&mut Switches) + Send + Sync;

/// How long pods need to reconnect, read the orders, and put their switches and themselves back.
const RECOVERY: Millis = 2_500;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Orders {
    /// It is at least the store's time, so it goes on growing after the store has lost the record.
    pub revision: Millis,
    pub switches: Switches,
    /// The revision that last changed the switches. A question that is asked just after a flush has a newer
    /// revision than the lost record had, and must not pass for switching everything on.
    pub switched_at: Millis,
    /// When the record was made. A change shows a pod that the store has lost its records, and an operator that
    /// the pods may not have written them back yet.
    pub created_at: Millis,
}

impl Orders {
    fn created(now: Millis) -> Self {
        Self { created_at: now, ..Self::default() }
    }

    fn lifetime(&self) -> Millis {
        if self.switches == Switches::default() { LIFETIME_WITHOUT_SWITCHES } else { TEN_YEARS }
    }
}

/// Returns the store's time too.
pub(crate) async fn read(records: &dyn Records) -> Result<(Orders, Millis), Outage> {
    let (slot, now) = Slot::<Orders>::read(records, KEY.to_owned()).await?;
    Ok((slot.content.unwrap_or_default(), now))
}

/// For a pod that has seen `known`. If the store has lost those, by a flush or a failover, it writes them back, so
/// that nothing is switched on by accident.
pub(crate) async fn read_and_restore(records: &dyn Records, known: Orders) -> Result<(Orders, Millis), Outage> {
    let (mut slot, now) = Slot::<Orders>::read(records, KEY.to_owned()).await?;
    let found = match slot.content.take() {
        Some(found) if found.revision >= known.revision && found.switched_at >= known.switched_at => {
            return Ok((found, now));
        }
        found => found.unwrap_or_else(|| Orders::created(now)),
    };
    let revision = found.revision.max(known.revision);
    let created_at = found.created_at;
    let last_switched = if found.switched_at > known.switched_at { found } else { known };
    let restored = Orders { revision, created_at, ..last_switched };
    slot.write(records, &restored, restored.lifetime()).await?;
    Ok((restored, now))
}

/// For an operator. Just after a flush it would find no pods, and would build on switches that are not back yet.
pub(crate) async fn wait_for_recovery(records: &dyn Records) -> Result<(), Outage> {
    let (orders, now) = read(records).await?;
    let age = if orders.created_at == 0 { 0 } else { now.saturating_sub(orders.created_at).max(0) };
    tokio::time::sleep(duration(RECOVERY - age)).await;
    Ok(())
}

/// For an operator. Every pod will answer the revision that this returns, or a later one.
pub(crate) async fn revise(records: &dyn Records, change: Option<&Change>) -> Result<Orders, Outage> {
    let mut attempts = Attempts::default();
    loop {
        attempts.next().await?;
        let (mut slot, now) = Slot::<Orders>::read(records, KEY.to_owned()).await?;
        let mut orders = slot.content.take().unwrap_or_else(|| Orders::created(now));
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
