//! When something was marked as stale.
//!
//! An entry's stale window counts from the first mark after its load began. Entries of all ages share
//! a tag, so the tag must remember more than its last mark.

use std::ops::Sub;

use serde::{Deserialize, Serialize};

use super::clock::{Millis, Tick};

/// `scripts/marks.lua` has the same limit.
const MAX_RUNS: usize = 64;

/// Marks, oldest first. Past a limit, neighbours are merged and count from the earlier one's time.
/// That can shorten a stale window, and never lengthens one.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct MarkHistory<T = Tick>(Vec<Run<T>>);

/// One or more marks in a row.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Run<T> {
    last_number: u64,
    first_at: T,
}

impl<T> Default for MarkHistory<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + Sub<Output = Millis>> MarkHistory<T> {
    /// The numbers must grow.
    pub fn add(&mut self, number: u64, at: T) {
        self.0.push(Run { last_number: number, first_at: at });
        if self.0.len() > MAX_RUNS {
            let merged = self.cheapest_merge(at);
            self.0[merged].last_number = self.0.remove(merged + 1).last_number;
        }
    }

    /// The time of the first mark with a higher number.
    pub fn first_after(&self, number: u64) -> Option<T> {
        self.0.iter().find(|run| run.last_number > number).map(|run| run.first_at)
    }

    /// The run that, merged with the next, would cover the smallest share of its own age.
    fn cheapest_merge(&self, now: T) -> usize {
        let cost = |index: usize| {
            let start = self.0[index].first_at;
            (self.0[index + 2].first_at - start) as f64 / (now - start + 1) as f64
        };
        (0..self.0.len() - 2).min_by(|a, b| cost(*a).total_cmp(&cost(*b))).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_an_hour_of_marks_each_is_dated_no_later_than_it_was_and_not_much_earlier() {
        let start = Tick::now();
        let time_of = |number: u64| start + 100 * number.cast_signed();
        let mut history = MarkHistory::default();
        for number in 1..=36_000 {
            history.add(number, time_of(number));
        }
        assert_eq!(history.0.len(), MAX_RUNS);
        for number in 1..=36_000 {
            let error = time_of(number) - history.first_after(number - 1).unwrap();
            let age = time_of(36_000) - time_of(number);
            assert!((0..=age / 3).contains(&error), "mark {number} is {age} ms old, and off by {error}");
        }
        assert_eq!(history.first_after(36_000), None);
    }
}
