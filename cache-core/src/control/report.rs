//! A pod's answer to a revision of the orders.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::key::Token;
use crate::local::Mode;
use crate::observe::Statement;
use crate::remote::Outage;
use crate::remote::records::{Records, Slot};
use crate::time::Millis;

const LIFETIME: Millis = 30_000;

/// Bounds a report's size. A pod with more names reports the busiest.
pub(crate) const MAX_NAMES: usize = 1_000;

/// The same for the templates of a followed database.
pub(crate) const MAX_TEMPLATES: usize = 4_000;

/// The same for its advice.
pub(crate) const MAX_ADVICE: usize = 64;

/// The same for the statements that cost it hits.
pub(crate) const MAX_STATEMENTS: usize = 64;

/// Bounds the size of one reply.
const READ_AT_ONCE: usize = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    /// The revision whose switches it has applied.
    pub revision: Millis,
    /// Whether it has handled every notice from before that revision.
    pub has_caught_up: bool,
    /// Why it is not fully connected.
    pub problem: Option<String>,
    pub is_denied: bool,
    pub lag: Option<Millis>,
    pub follow_problem: Option<String>,
    pub round_trip_micros: u64,
    /// How far its wall clock is ahead of the store's.
    pub clock_offset: Millis,
    pub entries: u64,
    /// Each with its counts, in the order in which they are declared.
    pub names: BTreeMap<String, (Mode, Vec<u64>)>,
    pub omitted_names: u64,
    /// What costs names their hits. Each text begins with its name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<String>,
    /// Each watched table and template, and whether the pod has any of its tags.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub templates: Vec<(String, String, bool)>,
    /// Each pod that its writes have had to wait for, and how many did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slow_pods: Vec<(Token, u64)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub statements: Vec<Statement>,
    /// What `verify` has found lately. Each text begins with its name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<String>,
    /// The templates in its attributes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub own_templates: Vec<String>,
}

pub(crate) async fn write(records: &dyn Records, pod: Token, report: &Report) -> Result<bool, Outage> {
    let (slot, _) = Slot::<Report>::read(records, key(pod)).await?;
    slot.write(records, report, LIFETIME).await
}

/// Returns one for each pod, in their order.
pub(crate) async fn read(records: &dyn Records, pods: &[Token]) -> Result<Vec<Option<Report>>, Outage> {
    let mut reports = Vec::new();
    for pods in pods.chunks(READ_AT_ONCE) {
        let keys = Vec::from_iter(pods.iter().copied().map(key));
        let snapshot = records.read(&keys).await?;
        reports.extend(keys.into_iter().zip(snapshot.records).map(|(key, record)| Slot::new(key, record).content));
    }
    Ok(reports)
}

fn key(pod: Token) -> String {
    format!("report:{pod}")
}
