//! What a name's loads take when the origin is not overloaded, and how often they usually come.

use super::round::{Reading, Seconds};

/// How fast the usual level may rise, each second. Any faster, and it would keep up with a growing overload.
const DRIFT: f64 = 0.02;

#[derive(Clone, Copy)]
pub(super) struct Usual {
    pub level: f64,
    pub variance: f64,
    /// How many loads it rests on.
    count: f64,
    at: Seconds,
}

impl Usual {
    pub fn new(reading: &Reading, now: Seconds) -> Self {
        Self { level: reading.level, variance: reading.variance, count: reading.count, at: now }
    }

    pub fn time(&self) -> Seconds {
        self.level.exp()
    }

    /// How far the reading is above it, less that many standard errors.
    pub fn excess(&self, reading: &Reading, errors: f64) -> f64 {
        let variance = self.variance.max(reading.variance);
        reading.level - self.level - errors * (variance / reading.count + variance / self.count).sqrt()
    }

    /// For a round without a limit. It falls at once, and rises only slowly.
    pub fn learn(&mut self, reading: &Reading, now: Seconds) {
        let share = (reading.count / (self.count + reading.count)).max(0.2);
        let chance = 2.0 * (reading.variance.max(self.variance) / reading.count).sqrt();
        let most = DRIFT * (now - self.at) + if self.excess(reading, 2.5) > 0.0 { 0.0 } else { share * chance };
        let step = reading.level - self.level;
        self.level += if step < -chance { step + chance } else { (share * step).min(most) };
        self.variance += share * (reading.variance - self.variance);
        (self.count, self.at) = ((self.count + reading.count).min(4.0 * reading.count), now);
    }

    /// For a round under a limit, which is meant to be a little slow. The drift lets go of a level that the origin no longer
    /// reaches, and each descent takes it back if that was wrong.
    pub fn lower_to(&mut self, reading: &Reading, now: Seconds) {
        self.variance += (reading.count / 64.0).min(0.3) * (reading.variance - self.variance);
        let drifted = self.level + DRIFT / 2.0 * (now - self.at);
        (self.level, self.at) = (drifted.min(reading.level + 2.0 * (self.variance / reading.count).sqrt()), now);
    }
}

/// How many loads have come lately, and over a longer time. Each counts less as it ages.
#[derive(Default)]
pub(super) struct Arrivals {
    counts: [f64; 2],
    at: Seconds,
}

impl Arrivals {
    const SPANS: [Seconds; 2] = [2.0, 60.0];

    pub fn add(&mut self, now: Seconds) {
        self.counts = [0, 1].map(|index| 1.0 + self.counts[index] * ((self.at - now) / Self::SPANS[index]).exp());
        self.at = now;
    }

    pub fn have_jumped(&self) -> bool {
        self.counts[0] > 6.0 + 2.5 * self.counts[1] * Self::SPANS[0] / Self::SPANS[1]
    }
}
