//! The tasks that a cache owns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    pub stop: CancellationToken,
}

impl Tasks {
    /// Runs a task that watches `stop` itself. Outside a runtime, as in a late `Drop`, it is dropped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = Handle::try_current() {
            self.tracker.spawn_on(task, &runtime);
        }
    }

    pub fn spawn_until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stop = self.stop.clone();
        self.spawn(async move { _ = stop.run_until_cancelled(task).await });
    }

    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// A task of which one runs at a time. A cache can outlive a runtime, so it can be started again.
#[derive(Default)]
pub(crate) struct Singleton {
    running: Arc<AtomicBool>,
}

impl Singleton {
    pub fn ensure<F: Future<Output = ()> + Send + 'static>(&self, tasks: &Tasks, task: impl FnOnce() -> F) {
        if self.running.load(SeqCst) || tasks.stop.is_cancelled() || self.running.swap(true, SeqCst) {
            return;
        }
        let running = scopeguard::guard(Arc::clone(&self.running), |running| running.store(false, SeqCst));
        let task = task();
        tasks.spawn_until_stopped(async move {
            let _running = running;
            task.await;
        });
    }
}
