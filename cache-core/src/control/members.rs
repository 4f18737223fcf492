//! The list of live pods. It is spread over several records, so that a large fleet seldom contends for one.

use serde::{Deserialize, Serialize};

use crate::key::Token;
use crate::remote::Outage;
use crate::remote::records::{Attempts, Records, Slot, time_of};
use crate::time::Millis;

const RECORDS: u8 = 32;

pub(crate) const RENEWAL_INTERVAL: Millis = 5_000;

/// A pod that ends without `shutdown` is listed for this long.
const LIFETIME: Millis = 15_000;

/// After that its name is kept for this long, in case it is stalled and not gone.
const REMEMBERED: Millis = 10 * 60_000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub id: Token,
    pub name: String,
    /// Of this crate.
    pub release: String,
    /// It serves no calls, so nobody waits for its report. It is listed so as not to be taken for a stalled pod.
    pub is_operator: bool,
    pub listed_until: Millis,
    /// Whether its entries have the broad tags of a followed database's templates, or else have no tags at all.
    #[serde(default)]
    pub has_broad_tags: bool,
}

pub(crate) async fn list(records: &dyn Records) -> Result<Vec<Member>, Outage> {
    Ok(list_with_lapsed(records).await?.0)
}

/// The live members, and those that have stopped renewing their place.
pub(crate) async fn list_with_lapsed(records: &dyn Records) -> Result<(Vec<Member>, Vec<Member>), Outage> {
    let keys = Vec::from_iter((0..RECORDS).map(key));
    let snapshot = records.read(&keys).await?;
    let now = time_of(&snapshot);
    let slots = keys.into_iter().zip(snapshot.records).map(|(key, record)| Slot::<Vec<Member>>::new(key, record));
    Ok(slots.flat_map(|slot| slot.content.unwrap_or_default()).partition(|member| member.listed_until > now))
}

pub(crate) async fn renew(records: &dyn Records, member: &Member) -> Result<(), Outage> {
    replace(records, member.id, Some(member)).await
}

pub(crate) async fn leave(records: &dyn Records, id: Token) -> Result<(), Outage> {
    replace(records, id, None).await
}

async fn replace(records: &dyn Records, id: Token, member: Option<&Member>) -> Result<(), Outage> {
    let [.., lowest_byte] = id.to_bytes();
    let mut attempts = Attempts::default();
    loop {
        attempts.next().await?;
        let (mut slot, now) = Slot::<Vec<Member>>::read(records, key(lowest_byte % RECORDS)).await?;
        let mut members = slot.content.take().unwrap_or_default();
        members.retain(|other| other.id != id && other.listed_until > now - REMEMBERED);
        members.extend(member.map(|member| Member { listed_until: now + LIFETIME, ..member.clone() }));
        if slot.write(records, &members, LIFETIME + REMEMBERED).await? {
            return Ok(());
        }
    }
}

fn key(number: u8) -> String {
    format!("members:{number}")
}
