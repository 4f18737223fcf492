//! Tells which clock the cache reads in this build.

use tokio::runtime::Builder;

/// Whether anything in this build has turned on tokio's `test-util` feature. The cache then reads
/// tokio's clock, and not the coarse one that it reads in users' programs.
///
/// `Builder::start_paused` exists only under that feature, where it shadows the method of
/// `CannotPause`. Its return type tells the two apart.
pub const TOKIO_CAN_PAUSE: bool = returns_something(&Builder::start_paused);

#[allow(dead_code, reason = "shadowed whenever tokio's clock can be paused")]
trait CannotPause {
    fn start_paused(&mut self, _: bool) {}
}

impl CannotPause for Builder {}

const fn returns_something<'a, R>(_: &impl Fn(&'a mut Builder, bool) -> R) -> bool {
    size_of::<R>() > 0
}
