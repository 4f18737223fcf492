//! A busy runtime, and an idle one that is driven only now and then. Both run on this thread and
//! never at once, which keeps a run replayable.

use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::yield_now;
use tokio::time::{Instant, advance, sleep};

use crate::support::ms;

pub struct Runtimes {
    busy: Runtime,
    idle: Runtime,
}

impl Runtimes {
    pub fn new() -> Self {
        let paused = || Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        // Each clock starts at the real time, and its timers round to milliseconds from there. They
        // round the same way in every run only if the two starts are within the same millisecond.
        loop {
            let idle = paused();
            let busy = paused();
            let gap = now_on(&busy) - now_on(&idle);
            if !gap.is_zero() && gap < ms(1) {
                return Self { busy, idle };
            }
        }
    }

    pub fn busy(&self) -> &Handle {
        self.busy.handle()
    }

    pub fn idle(&self) -> &Handle {
        self.idle.handle()
    }

    /// Runs the busy runtime for this long.
    pub fn pass(&self, time: Duration) {
        self.busy.block_on(async { sleep(time).await });
    }

    /// Sets the idle runtime's clock to the busy one's, and runs what is ready on it. No time passes.
    pub fn drive_idle(&self) {
        let behind = now_on(&self.busy) - now_on(&self.idle);
        self.idle.block_on(async {
            advance(behind).await;
            // A task may wake another, and each yield runs those that are ready.
            for _ in 0..10 {
                yield_now().await;
            }
        });
    }
}

fn now_on(runtime: &Runtime) -> Instant {
    let _inside = runtime.enter();
    Instant::now()
}
