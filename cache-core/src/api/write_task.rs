//! Writes that run to their end whatever their caller does, and then invalidate.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::Instrument;

use crate::engine::{CarriedContext, Engine};
use crate::invalidation::Confirm;
use crate::key::Digest;
use crate::remote::{Effect, Notice};

pub(crate) struct Written {
    pub output: Box<dyn Any + Send>,
    /// The tags that come from the output.
    pub tags: Vec<Digest>,
}

/// Runs `write` on a task of its own, and returns its output once the invalidations are confirmed or
/// owed. A panic goes on in the caller after that.
pub(crate) fn run_write(
    engine: Arc<Engine>,
    tags: Vec<Digest>,
    mut write: BoxFuture<'static, Written>,
) -> BoxFuture<'static, Box<dyn Any + Send>> {
    Box::pin(async move {
        // Inside a load the write is part of it, so that its cached calls never wait for that load.
        let carried = CarriedContext::current();
        let write = poll_fn(move |context| carried.enter(|| write.as_mut().poll(context)));
        let tracker = engine.writes.clone();
        let mut due = DueInvalidations { engine, tags };
        let task = async move {
            let ending = AssertUnwindSafe(write).catch_unwind().await.map(|written| {
                due.tags.extend(written.tags);
                written.output
            });
            due.send().await;
            ending
        };
        let ending =
            tracker.spawn(Confirm::carry(task).in_current_span()).await.expect("the runtime ended during a write");
        ending.unwrap_or_else(|panic| resume_unwind(panic))
    })
}

/// If the write's runtime ends first, dropping this leaves the invalidations to the driver.
struct DueInvalidations {
    engine: Arc<Engine>,
    tags: Vec<Digest>,
}

impl DueInvalidations {
    async fn send(&mut self) {
        self.tags.sort_unstable();
        self.tags.dedup();
        // One that the store does not confirm is owed, so its error needs no handling.
        _ = self.engine.invalidate_all(self.tags.iter().map(|tag| Notice::Tag(*tag, Effect::Remove)).collect()).await;
        self.tags.clear();
    }
}

impl Drop for DueInvalidations {
    fn drop(&mut self) {
        for tag in &self.tags {
            self.engine.invalidate_soon(&Notice::Tag(*tag, Effect::Remove));
        }
    }
}
