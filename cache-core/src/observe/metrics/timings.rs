//! The histograms of one name. Unlike counters, they are written as things happen.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::Instant;

use super::facade::{FACADES, Histogram};
use super::series::{LOAD_TIME, WAIT_TIME};

pub(crate) struct Timings(RwLock<Histograms>);

/// One of each for every release of the facade.
struct Histograms {
    load: Vec<Histogram>,
    wait: Vec<Histogram>,
}

impl Histograms {
    fn of(name: &Arc<str>) -> Self {
        let of_series = |series| FACADES.iter().map(|facade| facade.histogram(series, name)).collect();
        Self { load: of_series(LOAD_TIME), wait: of_series(WAIT_TIME) }
    }
}

impl Timings {
    pub fn of(name: &Arc<str>) -> Self {
        Self(RwLock::new(Histograms::of(name)))
    }

    /// Takes new histograms from the recorder that is installed now.
    pub fn attach(&self, name: &Arc<str>) {
        let histograms = Histograms::of(name);
        *self.0.write() = histograms;
    }

    pub fn record_load(&self, time: Duration) {
        record(&self.0.read().load, time);
    }

    pub fn record_wait(&self, began: Instant) {
        record(&self.0.read().wait, began.elapsed());
    }
}

fn record(histograms: &[Histogram], time: Duration) {
    for histogram in histograms {
        histogram(time);
    }
}
