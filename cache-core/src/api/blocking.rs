//! The cache for code that is not async.
//!
//! Its timers and background loads run on one runtime for the whole process. Whatever is about to block that
//! runtime's worker first hands the other tasks to a new thread.

use std::cell::Cell;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::block_in_place;
use tokio::task::coop::unconstrained;

use crate::runtime::IN_BLOCKING_CALL;

/// Loads wait for each other, so a load that waited for a thread could wait for ever. The cache's own limits bound them.
const MAX_THREADS: usize = 1 << 20;

static SHARED: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).max_blocking_threads(MAX_THREADS).enable_all();
    builder.thread_name("cache-blocking").on_thread_start(|| IS_SHARED_THREAD.set(true));
    builder.build().expect("the operating system starts the thread for blocking calls")
});

thread_local! {
    static IS_SHARED_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Runs one of the cache's async methods from code that is not async, with or without a runtime.
///
/// It blocks the thread. The cache's timers and tasks run on a thread of their own meanwhile, so this also
/// works on a runtime's own thread. It is not for futures that need the runtime which it blocks.
///
/// ```
/// use cache_core::{Cache, block_on, cached};
///
/// #[cached(blocking, sync, ttl = "45s", tags("product:{id}"))]
/// fn title(id: u64) -> String {
///     format!("product {id}")
/// }
///
/// assert_eq!(title(42), "product 42");
/// block_on(Cache::global().invalidate_tag("product:42"))?;
/// # Ok::<(), cache_core::Error>(())
/// ```
///
/// # Panics
///
/// If the operating system refuses to start that thread.
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    run_blocking(|| {
        let _inside = SHARED.enter();
        // A task that has used up its budget would wait for its runtime, which this blocks.
        IN_BLOCKING_CALL.set(&(), || pollster::block_on(unconstrained(future.into_future())))
    })
}

/// The runtime that a blocking function was called in, if any. Its body finds itself there, as without the cache.
pub struct CallersRuntime(Option<Handle>);

impl CallersRuntime {
    /// Call it before [`block_on`].
    pub fn current() -> Self {
        Self(Handle::try_current().ok())
    }

    /// Runs the body.
    pub fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        run_blocking(|| {
            let _inside = self.0.as_ref().map(Handle::enter);
            body()
        })
    }
}

fn run_blocking<R>(work: impl FnOnce() -> R) -> R {
    if IS_SHARED_THREAD.get() { block_in_place(work) } else { work() }
}
