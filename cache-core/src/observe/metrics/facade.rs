//! The releases of the `metrics` crate. Each has a global recorder of its own.

use std::sync::Arc;
use std::time::Duration;

use super::series::{HISTOGRAMS, Reading, Value};

pub(super) type Histogram = Box<dyn Fn(Duration) + Send + Sync>;

pub(super) trait Facade: Sync {
    fn publish(&self, readings: &[Reading]);

    /// From the recorder that is installed now.
    fn histogram(&self, series: &'static str, name: &Arc<str>) -> Histogram;
}

pub(super) static FACADES: &[&dyn Facade] = &[
    #[cfg(feature = "metrics")]
    &release_025::Release,
    #[cfg(feature = "metrics-024")]
    &release_024::Release,
];

/// The releases have the same API, apart from how they are best given a total.
macro_rules! facade {
    ($metrics:ident) => {
        pub(super) struct Release;

        impl Facade for Release {
            fn publish(&self, readings: &[Reading]) {
                for (series, description) in HISTOGRAMS {
                    $metrics::describe_histogram!(series, $metrics::Unit::Seconds, description);
                }
                for reading @ &Reading { series, description, .. } in readings {
                    let labels = &reading.labels;
                    match reading.value {
                        Value::Total(total) => {
                            $metrics::describe_counter!(series, description);
                            raise(&$metrics::counter!(series, labels), total, reading);
                        }
                        Value::Gauge(count) => {
                            $metrics::describe_gauge!(series, description);
                            $metrics::gauge!(series, labels).set(count as f64);
                        }
                        Value::Seconds(seconds) => {
                            $metrics::describe_gauge!(series, $metrics::Unit::Seconds, description);
                            $metrics::gauge!(series, labels).set(seconds);
                        }
                    }
                }
            }

            fn histogram(&self, series: &'static str, name: &Arc<str>) -> Histogram {
                let histogram = $metrics::histogram!(series, "name" => Arc::clone(name));
                Box::new(move |time| histogram.record(time))
            }
        }
    };
}

#[cfg(feature = "metrics")]
mod release_025 {
    use super::*;

    facade!(metrics);

    fn raise(counter: &metrics::Counter, total: u64, _: &Reading) {
        counter.absolute(total);
    }
}

#[cfg(feature = "metrics-024")]
mod release_024 {
    use std::collections::BTreeMap;

    use parking_lot::Mutex;

    use super::super::series::Labels;
    use super::*;

    facade!(metrics_024);

    /// The statsd exporter ignores totals, so this sends what has been added since the last time.
    fn raise(counter: &metrics_024::Counter, total: u64, reading: &Reading) {
        // By the recorder's address, so that one which is installed late gets the counts from before.
        static SENT: Mutex<BTreeMap<(usize, &str, Labels), u64>> = Mutex::new(BTreeMap::new());
        let recorder = metrics_024::with_recorder(|recorder| std::ptr::from_ref(recorder).addr());
        let sent = SENT.lock().insert((recorder, reading.series, reading.labels.clone()), total);
        let added = total.saturating_sub(sent.unwrap_or(0));
        if added > 0 {
            counter.increment(added);
        }
    }
}
