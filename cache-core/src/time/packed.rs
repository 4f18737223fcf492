//! Deadlines as an entry keeps them, in two thirds of the space.

use super::clock::Tick;
use super::window::{Deadlines, Windows};

pub(crate) struct PackedDeadlines {
    /// The only one that a plain hit reads, so it is kept as it is.
    refresh: Tick,
    others: Others,
}

enum Others {
    /// In milliseconds from `refresh`, which reaches 24 days.
    Near {
        born: i32,
        fresh: i32,
        stale: i32,
        if_error: i32,
        kept: i32,
    },
    Far(Box<Deadlines>),
}

impl PackedDeadlines {
    pub fn new(deadlines: Deadlines) -> Self {
        let refresh = deadlines.refresh;
        let Windows { born, fresh, stale, if_error, kept, .. } = deadlines.map(|deadline| (deadline - refresh) as i32);
        let near = Self { refresh, others: Others::Near { born, fresh, stale, if_error, kept } };
        if near.unpack() == deadlines { near } else { Self { refresh, others: Others::Far(Box::new(deadlines)) } }
    }

    #[inline]
    pub fn refresh(&self) -> Tick {
        self.refresh
    }

    pub fn unpack(&self) -> Deadlines {
        match self.others {
            Others::Near { born, fresh, stale, if_error, kept } => {
                Windows { born, refresh: 0, fresh, stale, if_error, kept }.map(|offset| self.refresh + offset.into())
            }
            Others::Far(ref deadlines) => **deadlines,
        }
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
                assert_eq!(PackedDeadlines::new(deadlines).unpack(), deadlines);
            }
        }
    }
}
