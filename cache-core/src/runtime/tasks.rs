//! Groups of tasks on the driver that stop together.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::runtime;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::driver::Driver;
use crate::error::Error;

#[derive(Clone)]
pub(crate) struct Tasks {
    pub driver: Driver,
    pub stop: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    pub fn new(driver: Driver) -> Self {
        Self { driver, stop: CancellationToken::new(), tracker: TaskTracker::new() }
    }

    /// The same group, for tasks that must go on while callers' runtimes are idle or gone.
    pub fn on_own_thread(&self) -> Result<Self, Error> {
        let driver = match &self.driver {
            Driver::Caller => Driver::thread()?,
            thread => thread.clone(),
        };
        Ok(Self { driver, ..self.clone() })
    }

    /// Runs a task that ends by itself, or watches `stop` itself.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.driver.spawn(self.tracker.track_future(task));
    }

    /// Runs a task to its end, whether or not the returned future is polled. That gives `None` if
    /// the task's runtime ends first.
    pub fn run<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        task: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let running = self.driver.spawn(self.tracker.track_future(task));
        async { running?.await.ok() }
    }

    pub fn spawn_until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stop = self.stop.clone();
        self.spawn(async move { _ = stop.run_until_cancelled(task).await });
    }

    /// Stops the tasks, and waits until they have ended.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// A task of which each runtime has at most one.
///
/// A driver with its own thread has one runtime. Otherwise every runtime that uses the cache gets
/// a copy of the task, because the one that came first may be idle or gone.
#[derive(Default)]
pub(crate) struct Singleton {
    running_on: Arc<RwLock<Vec<runtime::Id>>>,
}

impl Singleton {
    pub fn ensure<F: Future<Output = ()> + Send + 'static>(&self, tasks: &Tasks, task: impl FnOnce() -> F) {
        let Some(id) = tasks.driver.runtime().map(|runtime| runtime.id()) else { return };
        if self.running_on.read().contains(&id) || tasks.stop.is_cancelled() {
            return;
        }
        {
            let mut running_on = self.running_on.write();
            if running_on.contains(&id) {
                return;
            }
            running_on.push(id);
        }
        let registration = scopeguard::guard(Arc::clone(&self.running_on), move |running_on| {
            running_on.write().retain(|other| *other != id);
        });
        let task = task();
        tasks.spawn_until_stopped(async move {
            let _registration = registration;
            task.await;
        });
    }
}
