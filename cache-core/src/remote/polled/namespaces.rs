//! The list of namespaces that have pods. A store cannot list its keys, so pods keep it in one record.

use std::collections::BTreeMap;

use crate::remote::Outage;
use crate::remote::records::{Records, Slot};
use crate::time::Millis;

/// No namespace is empty, so none has this key.
const KEY: &str = "#1:namespaces";
const LIFETIME: Millis = 60_000;

/// Each with the time until which it counts.
type Namespaces = BTreeMap<String, Millis>;

pub(super) async fn list(records: &dyn Records) -> Result<Vec<String>, Outage> {
    let (slot, now) = Slot::<Namespaces>::read(records, KEY.to_owned()).await?;
    let live = slot.content.into_iter().flatten().filter(|(_, until)| *until > now);
    Ok(live.map(|(namespace, _)| namespace).collect())
}

/// It writes only when half the lifetime has passed. If another pod's write comes first, the next call tries again.
pub(super) async fn announce(records: &dyn Records, namespace: &str) -> Result<(), Outage> {
    let (mut slot, now) = Slot::<Namespaces>::read(records, KEY.to_owned()).await?;
    let mut namespaces = slot.content.take().unwrap_or_default();
    if namespaces.get(namespace).is_none_or(|until| *until < now + LIFETIME / 2) {
        namespaces.retain(|_, until| *until > now);
        namespaces.insert(namespace.to_owned(), now + LIFETIME);
        slot.write(records, &namespaces, LIFETIME).await?;
    }
    Ok(())
}
