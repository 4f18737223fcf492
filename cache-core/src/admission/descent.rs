//! The test of whether fewer loads are faster.
//!
//! Loads also get slower for reasons that no limit mends, such as costlier keys. At an origin that is overloaded, their time
//! falls as much as their number does. All the names and pods that share it see it slow down together, and so cut together.

use super::round::Reading;
use super::usual::Usual;

/// Below one, a pause follows each load. That is for an origin which has fewer places than there are pods and names.
pub(super) const LOWEST: f64 = 1.0 / 16.0;

/// A cut by a name with fewer loads than this may be lost among those of other pods.
const TELLING_CONCURRENCY: f64 = 32.0;

/// Pods begin their descents at different moments. One whose cut has not helped keeps to it for this many more rounds, so that
/// the cuts of all of them come to overlap.
const EXTRA_ROUNDS: u8 = 2;

/// The most that one round divides the limit by.
const DEEPEST_CUT: f64 = 8.0;

/// A round of two loads can show no variance at all.
const LEAST_VARIANCE: f64 = 0.06;

#[derive(Clone, Copy)]
pub(super) struct Descent {
    /// The concurrency before the first cut.
    pub start: f64,
    /// The round that later ones are compared with.
    pub from: Option<Reading>,
    /// Whether there is better evidence of an overload than slow loads.
    pub is_proven: bool,
    /// How many of the [`EXTRA_ROUNDS`] it has had since a cut last helped.
    pub extra_rounds: u8,
}

pub(super) enum Verdict {
    /// Go on with this limit.
    Cut(f64),
    /// Fewer would be no faster, so hold this limit.
    Found(f64),
    /// The loads are no longer slow, and never were for certain.
    FalseAlarm,
    /// The cuts have left them as slow as they were.
    Vain,
}

impl Descent {
    pub fn new(start: f64, is_proven: bool) -> Self {
        Self { start, from: None, is_proven, extra_rounds: 0 }
    }

    /// An origin that slows down without a jump in demand has most likely done so by itself.
    pub fn judge(&mut self, reading: &Reading, usual: Option<&Usual>, has_demand_jumped: bool) -> Verdict {
        let (is_first, from) = (self.from.is_none(), self.from.unwrap_or(*reading));
        let variance =
            usual.map_or(0.0, |usual| usual.variance).max(reading.variance.midpoint(from.variance)).max(LEAST_VARIANCE);
        let chance = 1.5 * (variance / reading.count + variance / from.count).sqrt();
        let (cut, fall) = ((from.concurrency / reading.concurrency).ln(), from.level - reading.level);

        let is_slow = usual.is_some_and(|usual| usual.excess(reading, 0.0) > target_at(self.start) + 0.3);
        let has_helped = fall > (cut / 2.0).clamp(0.2, 0.5).max(chance);
        // While the level rises, other pods have yet to cut.
        let is_rising = is_slow && -fall > 0.1 + chance;
        let is_overloaded = has_helped || is_rising || reading.has_timed_out();
        // Loads that time out all seem to take equally long, so nothing can be compared with them.
        let starts_over = is_first || is_overloaded || from.has_timed_out();
        let is_unclear = is_slow && fall + chance > cut / 2.0 - 0.1;

        self.is_proven |= has_helped || reading.has_timed_out();
        let is_likely = self.is_proven || is_slow && has_demand_jumped && self.start < TELLING_CONCURRENCY;
        let lowest = if is_likely || is_rising { LOWEST } else { 1.0 };
        if !is_likely && !is_slow {
            Verdict::FalseAlarm
        } else if is_first || (starts_over || is_unclear) && reading.concurrency > lowest {
            if starts_over {
                (self.from, self.extra_rounds) = (Some(*reading), 0);
            }
            let excess = usual.filter(|_| is_slow).map_or(0.0, |usual| usual.excess(reading, 0.0));
            let times = match reading.has_timed_out() {
                true => DEEPEST_CUT,
                false => (excess - target_at(reading.concurrency)).exp().clamp(2.0, DEEPEST_CUT),
            };
            Verdict::Cut((reading.concurrency / times).max(lowest))
        } else if starts_over {
            Verdict::Found(reading.concurrency)
        } else if is_slow && is_likely && self.start < TELLING_CONCURRENCY && self.extra_rounds < EXTRA_ROUNDS {
            self.extra_rounds += 1;
            Verdict::Cut(reading.concurrency)
        } else if is_slow {
            Verdict::Vain
        } else {
            Verdict::Found(from.concurrency)
        }
    }
}

/// The excess that a limit aims for: loads take half as long again as usual, so the origin is never idle. A small limit may have
/// more, which evens out the shares of an origin.
pub(super) fn target_at(limit: f64) -> f64 {
    1.5_f64.ln() + 0.4 / (1.0 + limit).sqrt() + 0.15 * (1.0 + 1.0 / limit).ln()
}
