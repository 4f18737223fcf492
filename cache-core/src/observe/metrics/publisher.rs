//! Finds every cache in the process, and reads its counters at intervals.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::facade::FACADES;
use super::series;
use crate::observe::sources::{CacheSource, NameSource};
use crate::observe::stats::Counts;
use crate::observe::totals::Totals;

const INTERVAL: Duration = Duration::from_millis(250);

static WATCHED: LazyLock<Mutex<Watched>> = LazyLock::new(Mutex::default);

/// Every cache in the process. Series have no label for the cache, so they hold sums.
#[derive(Default)]
struct Watched {
    engines: Vec<Weak<dyn CacheSource>>,
    names: Vec<Arc<dyn NameSource>>,
    totals: Vec<Arc<Totals>>,
    /// These two have the counts of dropped caches, so that no sum falls.
    ended: BTreeMap<Arc<str>, Counts>,
    ended_totals: Totals,
}

pub(crate) fn watch_cache(cache: Weak<dyn CacheSource>, totals: Arc<Totals>) {
    static PUBLISHER: Once = Once::new();
    WATCHED.lock().engines.push(cache);
    WATCHED.lock().totals.push(totals);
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
    let of_process = Totals::default();
    let (engines, names, mut totals) = {
        let Watched { engines, names, totals, ended, ended_totals } = &mut *WATCHED.lock();
        totals.extract_if(.., |totals| Arc::strong_count(totals) == 1).for_each(|totals| ended_totals.add(&totals));
        of_process.add(ended_totals);
        totals.iter().for_each(|totals| of_process.add(totals));
        for name in names.extract_if(.., |name| Arc::strong_count(name) == 1) {
            add(ended, &*name);
            ended.entry(Arc::clone(name.name())).and_modify(|counts| counts.concurrency_limit = 0);
        }
        engines.retain(|engine| engine.strong_count() > 0);
        (engines.clone(), names.clone(), ended.clone())
    };
    for name in &names {
        add(&mut totals, &**name);
        name.attach_to_recorder();
    }
    let mut readings = series::of_process(&Vec::from_iter(engines.iter().filter_map(Weak::upgrade)), &of_process);
    readings.extend(totals.iter().flat_map(|(name, counts)| series::of_name(name, counts)));
    for facade in FACADES {
        facade.publish(&readings);
    }
}

fn add(totals: &mut BTreeMap<Arc<str>, Counts>, name: &dyn NameSource) {
    let total = totals.entry(Arc::clone(name.name())).or_default();
    *total = total.plus(&name.counts());
}
