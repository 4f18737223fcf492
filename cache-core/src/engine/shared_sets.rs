//! The dependencies that the keys of a batch share, in the store.
//!
//! Their citations are written once, to a record of their own under a random name, and each value's header has that
//! name. The record never changes. If it is evicted, the values that name it are invalid.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::citations;
use super::pod::Shared;
use crate::key::Token;
use crate::local::{SharedSet, WrittenSet};
use crate::remote::store::Swap;
use crate::remote::{Change, Citation, Effect, Header, Outage};
use crate::time::{Millis, Tick, duration};

/// The keys of a batch are stored one after another, and their lifetimes may differ. So the set is kept for a quarter
/// and this much longer than the first one needs.
const SPARE_TIME: Millis = 60_000;

fn record_key(id: Token) -> String {
    format!("set:{id}")
}

/// Writes the set, unless another key has done so for long enough. Versions from that earlier time will do: an
/// invalidation since then has deleted one, and every reader sees that.
pub(super) async fn write(shared: &Shared, set: &SharedSet, keep: Millis) -> WrittenSet {
    let mut written = set.written.lock().await;
    let now = Tick::now();
    if let Some(written) = written.filter(|written| written.id.is_none() || written.kept_until >= now + keep) {
        return written;
    }
    let keep = keep + keep / 4 + SPARE_TIME;
    let (id, unanswered) = write_anew(shared, set, keep).await.unzip();
    *written.insert(WrittenSet { id, kept_until: now + keep, unanswered: unanswered.flatten() })
}

async fn write_anew(shared: &Shared, set: &SharedSet, keep: Millis) -> Option<(Token, Option<Effect>)> {
    let (citations, unanswered) = citations::versions_of(shared, &set.dependencies, keep).await?;
    let bytes = Header { citations, ..Header::default() }.before(&[])?;
    let id = Token::new();
    shared.remote.control().swap(&[Swap::Insert { key: record_key(id), bytes, ttl: duration(keep) }]).await.ok()?;
    Some((id, unanswered))
}

/// Lets the readers of one set share a check.
#[derive(Default)]
pub(super) struct SetChecks(Mutex<HashMap<Token, Weak<Checks>>>);

/// The set, and what has happened to it. `None` if its record is gone or damaged.
type Checked = Result<Option<(Arc<SharedSet>, Change)>, Outage>;

#[derive(Default)]
struct Checks {
    begun: AtomicU64,
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    content: Option<(Arc<SharedSet>, Vec<Citation>)>,
    /// With its number.
    last: Option<(u64, Checked)>,
}

impl SetChecks {
    /// A reader shares only a check that begins after it has come, since an earlier one may miss an invalidation.
    pub async fn check(&self, shared: &Shared, id: Token) -> Checked {
        let checks = self.of(id);
        let begun_before = checks.begun.load(SeqCst);
        let mut state = checks.state.lock().await;
        if let Some((_, checked)) = state.last.as_ref().filter(|(number, _)| *number > begun_before) {
            return checked.clone();
        }
        // Readers whose values came in the same reply get to join.
        tokio::task::yield_now().await;
        let number = checks.begun.fetch_add(1, SeqCst) + 1;
        let checked = state.check(shared, id).await;
        state.last = Some((number, checked.clone()));
        checked
    }

    fn of(&self, id: Token) -> Arc<Checks> {
        let mut by_id = self.0.lock();
        if let Some(checks) = by_id.get(&id).and_then(Weak::upgrade) {
            return checks;
        }
        if by_id.len() == by_id.capacity() {
            by_id.retain(|_, checks| checks.strong_count() > 0);
        }
        let checks = Arc::default();
        by_id.insert(id, Arc::downgrade(&checks));
        checks
    }
}

impl State {
    async fn check(&mut self, shared: &Shared, id: Token) -> Checked {
        if self.content.is_none() {
            let record = shared.remote.control().read(&[record_key(id)]).await?.records.pop().flatten();
            self.content = record.and_then(|mut record| Header::take_from(&mut record.bytes)).map(|header| {
                (SharedSet::new(header.citations.iter().map(|citation| citation.dependency.clone())), header.citations)
            });
        }
        let Some((set, citations)) = &self.content else { return Ok(None) };
        Ok(Some((Arc::clone(set), shared.outbox.changes(citations).await?)))
    }
}
