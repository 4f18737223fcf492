//! The runtime on which a cache talks to its store, renews leases and keeps deadlines.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::backlog::{Backlog, drop_quietly};
use super::disposal;
use crate::error::Error;

/// Tasks that other threads spawn wait in tokio's global queue, which by default gets one poll in 31. The commits of
/// a burst would wait there, while the reads that have begun take ever more leases.
const GLOBAL_QUEUE_INTERVAL: u32 = 2;

#[derive(Clone)]
pub(crate) enum Driver {
    /// The runtime of whoever calls. It follows a paused clock, and costs no thread.
    Caller,
    /// A thread that goes on whatever callers and their runtimes do. It ends with the last clone.
    Thread(Arc<DriverThread>),
}

pub(crate) struct DriverThread {
    runtime: Handle,
    callers_runtime: CallersRuntime,
    backlog: Arc<Backlog>,
    _stop_on_drop: oneshot::Sender<()>,
}

/// The runtime that a value's `Drop` finds itself in, since it may spawn a task.
type CallersRuntime = Arc<Mutex<Option<Handle>>>;

impl Driver {
    pub fn thread() -> Result<Self, Error> {
        Self::start_threads().map_err(|error| Error::unavailable(format!("the cache's thread did not start: {error}")))
    }

    fn start_threads() -> io::Result<Self> {
        let callers_runtime = CallersRuntime::default();
        let backlog = Arc::<Backlog>::default();
        let (garbage, to_drop) = (Arc::clone(&backlog), Arc::clone(&backlog));
        let context = Arc::clone(&callers_runtime);
        thread::Builder::new().name("cache-drop".into()).spawn(move || drop_values(&to_drop, &context))?;

        // The runtime is made on its own thread, because dropping one inside another panics.
        let (started, has_started) = mpsc::channel();
        let (stop, is_stopped) = oneshot::channel();
        let spawned = thread::Builder::new().name("cache-driver".into()).spawn(move || {
            disposal::forward_to(garbage);
            match Builder::new_current_thread().global_queue_interval(GLOBAL_QUEUE_INTERVAL).enable_all().build() {
                Ok(runtime) => {
                    _ = started.send(Ok(runtime.handle().clone()));
                    _ = runtime.block_on(is_stopped);
                }
                Err(error) => _ = started.send(Err(error)),
            }
        });
        spawned.inspect_err(|_| backlog.close())?;
        let runtime = has_started.recv().map_err(io::Error::other)??;
        Ok(Self::Thread(Arc::new(DriverThread { runtime, callers_runtime, backlog, _stop_on_drop: stop })))
    }

    /// `None` outside any runtime, as in a late `Drop`.
    pub fn runtime(&self) -> Option<Handle> {
        match self {
            Self::Caller => Handle::try_current().ok(),
            Self::Thread(thread) => Some(thread.runtime.clone()),
        }
    }

    /// Without a runtime, the task is dropped.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> Option<JoinHandle<T>> {
        let runtime = self.runtime()?;
        // The caller's subscriber may be one that only its own thread has.
        let has_subscriber = tracing::dispatcher::get_default(|dispatch| !dispatch.is::<NoSubscriber>());
        Some(if has_subscriber { runtime.spawn(task.with_current_subscriber()) } else { runtime.spawn(task) })
    }

    /// Call it from a caller's task, before the cache takes a value of that caller's.
    pub fn prepare_for_value(&self) {
        if let Self::Thread(thread) = self {
            *thread.callers_runtime.lock() = Handle::try_current().ok();
            thread.backlog.help();
        }
    }
}

fn drop_values(backlog: &Backlog, callers_runtime: &CallersRuntime) {
    while let Some(value) = backlog.next() {
        let runtime = callers_runtime.lock().clone();
        let _inside = runtime.as_ref().map(Handle::enter);
        drop_quietly(value);
    }
}
