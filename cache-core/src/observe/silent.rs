//! Takes the place of `metrics` when no feature asks for it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::sources::{CacheSource, NameSource};
use super::totals::Totals;

pub(crate) struct Timings;

impl Timings {
    pub fn of(_: &Arc<str>) -> Self {
        Self
    }

    pub fn attach(&self, _: &Arc<str>) {}

    pub fn record_load(&self, _: Duration) {}

    pub fn record_wait(&self, _: Instant) {}
}

pub(crate) fn watch_cache(_: Weak<dyn CacheSource>, _: Arc<Totals>) {}

pub(crate) fn watch_name(_: Arc<dyn NameSource>) {}
