//! Reads the dependencies that the keys of a batch share, and checks them against the store.
//!
//! Their citations are in a record of their own under a random name, and each value's header has that name. The
//! record never changes. If it is evicted, the values that name it are invalid.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::outbox::Outbox;
use crate::key::Token;
use crate::local::SharedSet;
use crate::remote::{Change, Citation, Header, Outage, Remote};

pub(crate) fn set_record_key(id: Token) -> String {
    format!("set:{id}")
}

/// Lets the readers of one set share a check.
#[derive(Default)]
pub(crate) struct SetChecks(Mutex<HashMap<Token, Weak<Checks>>>);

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
    pub async fn check(&self, remote: &dyn Remote, outbox: &Outbox, id: Token) -> Checked {
        let checks = self.of(id);
        let begun_before = checks.begun.load(SeqCst);
        let mut state = checks.state.lock().await;
        if let Some((_, checked)) = state.last.as_ref().filter(|(number, _)| *number > begun_before) {
            return checked.clone();
        }
        // Readers whose values came in the same reply get to join.
        tokio::task::yield_now().await;
        let number = checks.begun.fetch_add(1, SeqCst) + 1;
        let checked = state.check(remote, outbox, id).await;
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
    async fn check(&mut self, remote: &dyn Remote, outbox: &Outbox, id: Token) -> Checked {
        if self.content.is_none() {
            let record = remote.control().read(&[set_record_key(id)]).await?.records.pop().flatten();
            self.content = record.and_then(|mut record| Header::take_from(&mut record.bytes)).map(|header| {
                (SharedSet::new(header.citations.iter().map(|citation| citation.dependency.clone())), header.citations)
            });
        }
        let Some((set, citations)) = &self.content else { return Ok(None) };
        Ok(Some((Arc::clone(set), outbox.changes(citations).await?)))
    }
}
