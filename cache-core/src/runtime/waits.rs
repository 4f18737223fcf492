//! The timeout and the back-off of calls to other servers.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

/// A timeout that allows for stalls of this process. Returns `None` if the call takes too long.
///
/// A timer that fires late shows that this process was not running, and the reply may be waiting
/// unread in the socket. The call then gets more time, so that a healthy server is not taken for down.
pub(crate) async fn lenient_timeout<T>(limit: Duration, call: impl Future<Output = T>) -> Option<T> {
    const STALL: Duration = Duration::from_millis(40);
    const MAX_EXTENSIONS: usize = 3;
    let mut call = std::pin::pin!(call);
    for _ in 0..=MAX_EXTENSIONS {
        let deadline = Instant::now() + limit;
        match timeout_at(deadline, &mut call).await {
            Ok(done) => return Some(done),
            Err(_) if deadline.elapsed() < STALL => break,
            Err(_) => {}
        }
    }
    None
}

/// Pauses that double from 100 ms to 1 s, with jitter so that a fleet does not reconnect at once.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    pub async fn pause(&mut self) {
        let longest = (200 << self.failures.min(3)).min(1_000);
        self.failures = self.failures.saturating_add(1);
        sleep(Duration::from_millis(fastrand::u64(longest / 2..=longest))).await;
    }
}
