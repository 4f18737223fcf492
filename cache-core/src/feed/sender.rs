//! Turns a stretch of the log into invalidations.
//!
//! A broad tag reaches only the entries of pods that know the templates. A pod of release 0.2 does not, nor does one that
//! follows nothing. So a record in the store says that the namespace has been invalidated since the last such pod left.
//! Without that record, the namespace is invalidated in the broad tag's place.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::source::ChangeSet;
use crate::control::members;
use crate::engine::{Confirmation, Engine};
use crate::error::Error;
use crate::key::Digest;
use crate::remote::records::Slot;
use crate::remote::store::Swap;
use crate::remote::{Effect, Notice, Outage, Remote};
use crate::time::TEN_YEARS;

/// Bounds how long the driver is busy with one step, and so how long a small write waits behind a large one.
pub(super) const NOTICES_AT_ONCE: usize = 1_024;

const EVERYTHING: Notice = Notice::Namespace(Effect::Remove);

pub(super) struct Sender {
    /// Weak, so that following does not keep a dropped cache alive.
    pub engine: Weak<Engine>,
    remote: Option<Arc<dyn Remote>>,
    record_key: String,
    /// Whether this pod has seen the record. Until then its memory may have values from those other pods.
    has_seen_record: AtomicBool,
}

impl Sender {
    pub fn new(engine: &Arc<Engine>, feed: &Digest) -> Self {
        Self {
            engine: Arc::downgrade(engine),
            remote: engine.remote().cloned(),
            record_key: format!("broad-tags:{feed}"),
            has_seen_record: AtomicBool::new(false),
        }
    }

    /// Invalidates the namespace if the changes call for that, and otherwise returns their notices for [`send`](Self::send).
    pub async fn prepare<P>(&self, changes: &mut ChangeSet<P>) -> Result<Vec<Notice>, Error> {
        let reason = match changes.reason_for_everything.take() {
            Some(reason) => reason,
            None if !changes.has_broad_tags => return Ok(changes.take_notices()),
            None => match self.do_broad_tags_reach_all().await {
                Ok(true) => return Ok(changes.take_notices()),
                Ok(false) => "the store may have values that do not say which tables they are from".to_owned(),
                // The relay reads this stretch again when the store is back, and decides for the others then.
                Err(outage) => {
                    if !self.has_seen_record.load(Relaxed) {
                        self.invalidate_memory();
                    }
                    _ = self.send(changes.take_notices()).await;
                    return Err(outage.into());
                }
            },
        };
        tracing::info!(
            reason,
            "the followed database invalidates the whole namespace, as it also does at a first start"
        );
        let do_all_know = self.do_all_pods_know_templates().await;
        self.send(vec![EVERYTHING]).await?;
        if let Some(remote) = self.remote.as_ref().filter(|_| matches!(do_all_know, Ok(true))) {
            let (slot, _) = Slot::<()>::read(remote.control(), self.record_key.clone()).await?;
            slot.write(remote.control(), &(), TEN_YEARS).await?;
        }
        Ok(Vec::new())
    }

    /// Invalidates in this pod and in the store. A failure does not keep the rest from being tried.
    ///
    /// It does not wait for the other pods, since one that is frozen would hold up the feed for all.
    pub async fn send(&self, notices: Vec<Notice>) -> Result<(), Error> {
        let mut result = Ok(());
        for notices in notices.chunks(NOTICES_AT_ONCE) {
            let engine = self.engine.upgrade().ok_or_else(|| Error::unavailable("the cache was dropped"))?;
            result = result.and(engine.invalidate_all_with(notices.to_vec(), Confirmation::NONE).await);
        }
        result
    }

    pub fn invalidate_memory(&self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.invalidate_here(&EVERYTHING);
        }
    }

    /// Call it while the pod has heard every notice.
    pub async fn look_for_record(&self) {
        if !self.has_seen_record.load(Relaxed) && matches!(self.has_record().await, Ok(true)) {
            self.has_seen_record.store(true, Relaxed);
        }
    }

    /// The relay calls it every second or so. It deletes the record if any pod does not know the templates.
    pub async fn do_all_pods_know_templates(&self) -> Result<bool, Outage> {
        let Some(remote) = &self.remote else { return Ok(true) };
        // A pod whose place has lapsed may only be stalled.
        let (live, lapsed) = members::list_with_lapsed(remote.control()).await?;
        let do_all_know = live.iter().chain(&lapsed).all(|member| member.has_broad_tags || member.is_operator);
        if !do_all_know && self.has_record().await? {
            remote.control().swap(&[Swap::Delete { key: self.record_key.clone() }]).await?;
        }
        Ok(do_all_know)
    }

    async fn do_broad_tags_reach_all(&self) -> Result<bool, Outage> {
        Ok(self.do_all_pods_know_templates().await? && self.has_record().await?)
    }

    async fn has_record(&self) -> Result<bool, Outage> {
        let Some(remote) = &self.remote else { return Ok(true) };
        Ok(Slot::<()>::read(remote.control(), self.record_key.clone()).await?.0.token.is_some())
    }
}
