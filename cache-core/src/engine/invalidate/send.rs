//! The invalidations that this pod makes.

use std::sync::Arc;

use super::apply::apply;
use super::confirm::Confirmation;
use crate::engine::flight::shared::Flight;
use crate::engine::pod::state::{Engine, Seen};
use crate::error::Error;
use crate::invalidation::Unanswered;
use crate::remote::{Notice, Outage};

impl Engine {
    /// Invalidates in this pod at once, and then in the store, even if the caller leaves. Then it waits for the other pods.
    pub async fn invalidate(self: &Arc<Self>, notice: Notice) -> Result<(), Error> {
        if self.shared.is_some() {
            return self.invalidate_all(vec![notice]).await;
        }
        self.note_own(&notice);
        apply(self, &notice, None);
        Ok(())
    }

    /// The same for many, which travel together. The error is that of the first that is not confirmed.
    pub async fn invalidate_all(self: &Arc<Self>, notices: Vec<Notice>) -> Result<(), Error> {
        self.invalidate_all_with(notices, self.confirmation()).await
    }

    pub async fn invalidate_all_with(
        self: &Arc<Self>,
        notices: Vec<Notice>,
        confirmation: Confirmation,
    ) -> Result<(), Error> {
        notices.iter().for_each(|notice| self.note_own(notice));
        let Some(remote) = self.remote().cloned() else {
            for notice in &notices {
                apply(self, notice, None);
            }
            return Ok(());
        };
        let begin = |notice: &Notice| Invalidation::begin(self, notice.clone(), None);
        let invalidations = Vec::from_iter(notices.iter().map(begin));
        let sent = self.tasks.run(async move {
            remote.ready().await;
            let (results, roll_call) = match confirmation.is_wanted() {
                true => remote.invalidate_before_roll_call(&notices).await,
                false => (remote.invalidate_all(&notices).await, None),
            };
            for (invalidation, result) in invalidations.into_iter().zip(&results) {
                if result.is_ok() {
                    invalidation.confirm();
                }
                tokio::task::consume_budget().await;
            }
            if results.iter().any(Result::is_ok) {
                confirmation.wait_for(roll_call).await;
            }
            results.into_iter().collect()
        });
        Ok(sent.await.unwrap_or_else(|| Err(Outage::runtime_ended()))?)
    }

    /// As [`invalidate`](Self::invalidate), for one who cannot wait.
    pub fn invalidate_soon(&self, notice: &Notice) {
        self.note_own(notice);
        self.owe(notice);
        apply(self, notice, None);
    }

    /// Counts an invalidation that this pod makes, and shows it to those who watch.
    pub fn note_own(&self, notice: &Notice) {
        let [key, tag, name, namespace] = &self.totals.invalidations;
        let counter = match notice {
            Notice::Key(..) => key,
            Notice::Tag(..) => tag,
            Notice::Name(..) => name,
            Notice::Namespace(_) => namespace,
        };
        counter.increment();
        self.show(|| Seen::Notice(notice.clone()));
    }

    /// For what is wrong only in this pod's memory.
    pub fn invalidate_here(&self, notice: &Notice) {
        apply(self, notice, None);
    }

    fn owe(&self, notice: &Notice) {
        if let Some(shared) = &self.shared {
            shared.outbox.add(notice.clone());
        }
    }
}

/// An invalidation on its way to the store.
///
/// It is applied in the pod when it begins. However it ends, it is applied again, because a read may have fetched the
/// old value in between. If the store has not confirmed it, the pod owes it to the store, and the outbox keeps trying.
pub(crate) struct Invalidation {
    engine: Arc<Engine>,
    notice: Notice,
    /// The flight that is to store the key's next value.
    spared: Option<Arc<Flight>>,
    is_confirmed: bool,
    /// As a field it is dropped last, after the invalidation has been applied again.
    _unanswered: Option<Unanswered>,
}

impl Invalidation {
    pub fn begin(engine: &Arc<Engine>, notice: Notice, spared: Option<&Arc<Flight>>) -> Self {
        let _unanswered = engine.shared.as_ref().map(|shared| shared.outbox.note_sending(&notice));
        apply(engine, &notice, spared.map(Arc::as_ref));
        Self { engine: Arc::clone(engine), notice, spared: spared.cloned(), is_confirmed: false, _unanswered }
    }

    pub async fn send(self) -> Result<(), Outage> {
        if let Some(remote) = self.engine.remote() {
            remote.ready().await;
            remote.invalidate(&self.notice).await?;
        }
        self.confirm();
        Ok(())
    }

    pub fn confirm(mut self) {
        self.is_confirmed = true;
    }
}

impl Drop for Invalidation {
    fn drop(&mut self) {
        if !self.is_confirmed {
            self.engine.owe(&self.notice);
        }
        apply(&self.engine, &self.notice, self.spared.as_deref());
    }
}
