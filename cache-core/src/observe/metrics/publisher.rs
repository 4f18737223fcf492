//! Finds every cache in the process, and reads its counters at intervals.

use std::collections::BTreeMap;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::facade::FACADES;
use super::series;
use crate::observe::sources::{CacheSource, NameSource};
use crate::observe::stats::Counts;

const INTERVAL: Duration = Duration::from_millis(250);

static WATCHED: Mutex<Watched> = Mutex::new(Watched { engines: Vec::new(), names: Vec::new(), ended: BTreeMap::new() });

/// Every cache in the process. Series have no label for the cache, so they hold sums.
struct Watched {
    engines: Vec<Weak<dyn CacheSource>>,
    names: Vec<Arc<dyn NameSource>>,
    /// The counts of dropped caches, which keep totals from falling.
    ended: BTreeMap<Arc<str>, Counts>,
}

pub(crate) fn watch_cache(cache: Weak<dyn CacheSource>) {
    static PUBLISHER: Once = Once::new();
    WATCHED.lock().engines.push(cache);
    PUBLISHER.call_once(|| {
        let publisher = std::thread::Builder::new().name("cache-metrics".into()).spawn(|| {
            loop {
                publish_metrics();
                std::thread::sleep(INTERVAL);
            }
        });
        if let Err(error) = publisher {
            tracing::error!(%error, "the thread that publishes the cache's metrics did not start");
        }
    });
}

pub(crate) fn watch_name(name: Arc<dyn NameSource>) {
    WATCHED.lock().names.push(name);
}

/// Brings the `metrics` recorder up to date with every cache in the process.
///
/// A thread does this every 250 ms. Call it where a reading must be exact: in a test, or before a
/// short program exits.
pub fn publish_metrics() {
    // Or an older reading could overwrite a newer one.
    static PUBLISHING: Mutex<()> = Mutex::new(());
    let _publishing = PUBLISHING.lock();
    let (engines, names, mut totals) = {
        let Watched { engines, names, ended } = &mut *WATCHED.lock();
        for name in names.extract_if(.., |name| Arc::strong_count(name) == 1) {
            add(ended, &*name);
        }
        engines.retain(|engine| engine.strong_count() > 0);
        (engines.clone(), names.clone(), ended.clone())
    };
    for name in &names {
        add(&mut totals, &**name);
        name.attach_to_recorder();
    }
    let mut readings = series::of_process(&Vec::from_iter(engines.iter().filter_map(Weak::upgrade)));
    readings.extend(totals.iter().flat_map(|(name, counts)| series::of_name(name, counts)));
    for facade in FACADES {
        facade.publish(&readings);
    }
}

fn add(totals: &mut BTreeMap<Arc<str>, Counts>, name: &dyn NameSource) {
    let total = totals.entry(Arc::clone(name.name())).or_default();
    *total = total.plus(&name.counts());
}
