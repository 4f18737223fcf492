//! What holds through every way into the cache: no call depends on a bystander, memory is bounded,
//! and the user's own code may do what it likes.

/// Runs `async fn name(setup: Setup)` through every way in, once on each kind of fleet that is
/// listed. `alone` and `memory` are on the paused clock.
macro_rules! through_each_way {
    ($kinds:tt $($(#[$doc:meta])* async fn $name:ident($setup:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            $(#[$doc])*
            async fn run($setup: Setup<'_>) $body
            through_each_way!(@tests $kinds);
        }
    )*};
    (@tests [$($kind:ident),*]) => {$(
        through_each_way!(@test $kind);
    )*};
    (@test alone) => { through_each_way!(@paused alone); };
    (@test memory) => { through_each_way!(@paused memory); };
    (@test $kind:ident) => {
        test_servers::test_on!($kind, Setup::run_all(&Fleet::$kind(), run).await);
    };
    (@paused $kind:ident) => {
        #[cfg(feature = "paused-clock")]
        #[tokio::test(start_paused = true)]
        async fn $kind() {
            Setup::run_all(&Fleet::$kind(), run).await;
        }
    };
}

mod caller;
mod ways;

mod cycles;
mod eviction;
mod forgetting;
mod inherit;
mod late_tags;
mod marks;
mod parked;
mod parked_locks;
mod refusals;
mod runtimes;
mod storms;
mod unstorable;
mod user_code;
mod weights;
mod zeros;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cache_core::{Cache, Policy};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use self::caller::Caller;
use self::ways::{LEASE, Load, Pod, Setup, Way};
use crate::support::*;
