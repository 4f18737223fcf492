//! Where the cache's own work runs, and what keeps users' code out of it.

mod backlog;
mod disposal;
mod driver;
mod sync;
mod tasks;
mod waits;
mod worker;

pub(crate) use self::disposal::{InlineValue, LockHeld, UserValue};
pub(crate) use self::driver::Driver;
#[cfg(test)]
pub(crate) use self::sync::scheduler;
pub(crate) use self::sync::{Mutex, RwLock, preemption_point};
pub(crate) use self::tasks::{Singleton, Tasks};
pub(crate) use self::waits::{Backoff, lenient_timeout};
pub(crate) use self::worker::{Liveness, Worker};

scoped_tls::scoped_thread_local! {
    /// Set while this thread waits for the cache in code that is not async.
    pub(crate) static IN_BLOCKING_CALL: ()
}
