//! Deadlines as an entry keeps them, in 28 bytes instead of 48.

use super::clock::Tick;
use super::window::{Deadlines, Windows};

/// The others are counted in milliseconds from `refresh`, which reaches 24 days.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub(crate) struct PackedDeadlines {
    /// The only one that a plain hit reads, so it is kept as it is.
    refresh: Tick,
    born: i32,
    fresh: i32,
    stale: i32,
    if_error: i32,
    kept: i32,
}

impl PackedDeadlines {
    /// The second part has the deadlines if they are too far apart. Only `refresh` is then right in the first.
    pub fn new(deadlines: Deadlines) -> (Self, Option<Deadlines>) {
        let refresh = deadlines.refresh;
        let Windows { born, fresh, stale, if_error, kept, .. } = deadlines.map(|deadline| (deadline - refresh) as i32);
        let packed = Self { refresh, born, fresh, stale, if_error, kept };
        (packed, (packed.unpack() != deadlines).then_some(deadlines))
    }

    #[inline]
    pub fn refresh(self) -> Tick {
        self.refresh
    }

    #[inline]
    pub fn unpack(self) -> Deadlines {
        let Self { refresh, born, fresh, stale, if_error, kept } = self;
        Windows { born, refresh: 0, fresh, stale, if_error, kept }.map(|offset| refresh + offset.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{Lifetime, Millis, TEN_YEARS};

    #[test]
    fn deadlines_come_back_exactly_however_far_they_are() {
        let limit = Millis::from(i32::MAX);
        for ms in [0, 1, -1, limit, limit + 1, -limit - 1, -limit - 2, 1 << 32, 3 * TEN_YEARS, Millis::MAX] {
            let only_kept = Lifetime { kept: ms, ..Lifetime::exactly(5) };
            let only_born = Lifetime { born: -ms, ..Lifetime::exactly(5) };
            for lifetime in [Lifetime::exactly(ms), only_kept, only_born] {
                let deadlines = lifetime.starting(Tick::now());
                let (packed, far) = PackedDeadlines::new(deadlines);
                assert_eq!(far.unwrap_or(packed.unpack()), deadlines);
            }
        }
    }
}
