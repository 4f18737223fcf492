//! The work that no caller waits for: the watchdog's rounds, and the sweep that frees dead entries.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::state::Engine;
use super::watchdog::Watchdog;
use crate::local::Sequence;

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// Call it from a caller's task, before that caller may add an entry or wait for a flight.
pub(crate) fn start(engine: &Arc<Engine>) {
    engine.tasks.driver.prepare_for_value();
    engine.agent.start();
    engine.upkeep.ensure(&engine.upkeep_tasks, || {
        let watch = watch_flights(Arc::downgrade(engine), Arc::clone(&engine.watchdog));
        let sweep = engine.tasks.stop.clone().run_until_cancelled_owned(sweep_at_intervals(Arc::downgrade(engine)));
        async { _ = futures_util::future::join(watch, sweep).await }
    });
}

/// Call it with the number of each invalidation. It sweeps one shard now and then, so that every entry and flight is
/// checked before the log forgets what they have yet to see.
pub(crate) fn after_invalidation(engine: &Engine, number: Sequence) {
    let shards = engine.memory.shard_count() as u64;
    let step = (engine.log.check_interval() / shards).max(1);
    if number.is_multiple_of(step) {
        let shard = (number / step % shards) as usize;
        engine.memory.flights_of(shard, |flights| flights.all().for_each(|flight| flight.keep_checked()));
        engine.memory.sweep(shard);
    }
}

async fn watch_flights(engine: Weak<Engine>, watchdog: Arc<Watchdog>) {
    loop {
        watchdog.until_due().await;
        let Some(engine) = engine.upgrade() else { return };
        watchdog.make_round(&engine.memory).await;
    }
}

async fn sweep_at_intervals(engine: Weak<Engine>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(engine) = engine.upgrade() else { return };
        for shard in 0..engine.memory.shard_count() {
            engine.memory.sweep(shard);
            if engine.memory.len() > 0 {
                tokio::task::yield_now().await;
            }
        }
    }
}
