//! How many loads of one name may run, as a pure function of how long they take.
//!
//! ```text
//! Open ⇄ Surging → Descending ⇄ Holding → Open
//! ```
//!
//! The constants here and in `descent.rs` were chosen with `simulation.rs`.

use std::collections::VecDeque;

use super::descent::{Descent, LOWEST, Verdict, target_at};
use super::round::{Ending, Reading, Round, Seconds, Ticket, level_of};
use super::usual::{Arrivals, Usual};

/// How many loads may run without being a surge, until the name has been seen to bear more. Every pod and name has this many
/// before any of them has seen the origin slow down, so it is small.
const ALLOWANCE: f64 = 2.0;

/// A surge is held back this long at most, unless its loads slow down.
const PATIENCE: Seconds = 0.4;

/// In a large fleet a pod's few loads can all take long, so a stall tells something only with this many.
const TELLING_STALL: f64 = 8.0;

// How many times as long as usual loads take.
const SLOW: f64 = 3.0;
const SLOWING: f64 = 1.5;

/// A limit that has delayed nothing for this long goes.
const CALM: Seconds = 5.0;

/// The shortest time between two descents of a limit that holds.
const SHORTEST_PERIOD: Seconds = 8.0;

/// If loads slow down again this soon after a descent has given up, that was wrong to.
const PROBATION: Seconds = 30.0;

#[derive(Clone, Copy)]
enum Phase {
    /// There is no limit, but more loads than the allowance are a surge.
    Open,
    /// The allowance grows with each round that is not slower. `last` is the latest of those.
    Surging { since: Seconds, last: Option<Reading> },
    /// The limit falls for as long as that makes loads faster.
    Descending(Descent),
    /// The limit keeps loads at their target, until the next descent.
    Holding { until: Seconds },
}

pub(super) struct Limit {
    phase: Phase,
    /// The limit, or the allowance.
    value: f64,
    running: usize,
    /// Until when each of some places stays empty, soonest first.
    resting: VecDeque<Seconds>,
    usual: Option<Usual>,
    /// The usual level before a descent gave up on it, and when that was.
    former: Option<(f64, Seconds)>,
    arrivals: Arrivals,
    round: Round,
    round_began: Seconds,
    /// The longest time since the last round began.
    longest: Seconds,
    /// When a load last ended, or began with none running.
    progress_at: Seconds,
    /// When a load last had to wait.
    full_at: Seconds,
}

impl Limit {
    pub fn new() -> Self {
        let mut round = Round::default();
        round.restart(ALLOWANCE as usize);
        Self {
            phase: Phase::Open,
            value: ALLOWANCE,
            running: 0,
            resting: VecDeque::new(),
            usual: None,
            former: None,
            arrivals: Arrivals::default(),
            round,
            round_began: 0.0,
            longest: 0.0,
            progress_at: 0.0,
            full_at: f64::NEG_INFINITY,
        }
    }

    /// `None` unless the origin has slowed down.
    pub fn value(&self) -> Option<f64> {
        matches!(self.phase, Phase::Descending(_) | Phase::Holding { .. }).then_some(self.value)
    }

    /// Whether no load has had to wait for so long that a limit is no longer needed.
    pub fn is_calm(&self, now: Seconds) -> bool {
        now > self.full_at + CALM.max(4.0 * self.longest)
    }

    pub fn running(&self) -> usize {
        self.running
    }

    pub fn has_room(&self) -> bool {
        self.taken() < self.value.round().max(1.0)
    }

    fn taken(&self) -> f64 {
        (self.running + self.resting.len()) as f64
    }

    /// For a load that no caller waits for. It takes no place that a caller is about to need.
    pub fn try_take_spare(&mut self, now: Seconds) -> bool {
        match self.value() {
            Some(limit) if self.taken() >= limit / 2.0 => self.full_at = now,
            limit => {
                self.take(now);
                self.value = limit.unwrap_or(self.value.max(self.taken() + ALLOWANCE));
                return true;
            }
        }
        false
    }

    /// A load comes.
    pub fn count(&mut self, now: Seconds) {
        self.arrivals.add(now);
    }

    /// A load takes a place, or takes it back.
    pub fn take(&mut self, now: Seconds) {
        if self.running == 0 {
            self.progress_at = now;
        }
        self.running += 1;
    }

    pub fn release(&mut self) {
        self.running -= 1;
    }

    /// The origin is called. While others wait, the loads that fill a raised limit do not show yet what that does.
    pub fn begin(&mut self, now: Seconds, do_others_wait: bool) -> Option<Ticket> {
        let company = if self.value < 1.0 { self.value } else { self.taken() };
        if do_others_wait && company < (0.75 * self.value).floor() { None } else { self.round.add(now, company) }
    }

    /// Stops or starts a load's clock.
    pub fn set_running(&mut self, ticket: Ticket, now: Seconds, is_running: bool) {
        self.round.set_running(ticket, now, is_running);
    }

    pub fn end(&mut self, ticket: Option<Ticket>, now: Seconds, time: Seconds, ending: Ending) {
        if let Some(ticket) = ticket {
            self.round.end(ticket, now, ending);
        }
        if ending != Ending::Cancelled {
            self.progress_at = now;
        }
        self.longest = self.longest.max(time);
        let Some(limit) = self.value() else { return };
        let slow = SLOW * self.usual.map_or(time, |usual| usual.time());
        let rest = match ending {
            // The origin most likely goes on with it.
            Ending::Cancelled => time.max(slow) / limit.min(1.0),
            _ => time.min(slow) * (1.0 / limit - 1.0),
        };
        if rest > 0.0 {
            let until = now + rest.min(CALM);
            self.resting.insert(self.resting.partition_point(|other| *other <= until), until);
        }
    }

    /// When to [`update`](Self::update) it, if loads are waiting and none ends before.
    pub fn next_update(&self, now: Seconds) -> Seconds {
        let deadline = match self.phase {
            Phase::Surging { since, .. } if now < since + PATIENCE => since + PATIENCE,
            Phase::Surging { .. } => now + PATIENCE / 20.0,
            _ => self.resting.front().copied().unwrap_or(f64::INFINITY),
        };
        deadline.min(now + PATIENCE / 4.0)
    }

    /// Call it whenever a load comes or ends.
    pub fn update(&mut self, now: Seconds, is_wanted: bool) {
        self.resting.drain(..self.resting.partition_point(|until| *until <= now));
        if let Some(reading) = self.round.read(now, self.usual_level()) {
            self.judge(&reading, now);
        }
        let is_full = is_wanted && !self.has_room();
        match self.phase {
            // Such loads would show nothing in time.
            Phase::Open if is_full && self.usual_level() > Some(level_of(PATIENCE / 2.0)) => self.value = f64::INFINITY,
            Phase::Open if is_full => self.phase = Phase::Surging { since: now, last: None },
            Phase::Surging { since, .. } if now >= since + PATIENCE && !is_wanted => self.phase = Phase::Open,
            Phase::Surging { since, last } if now >= since + PATIENCE => self.end_surge(since, last, now),
            Phase::Open | Phase::Surging { .. } => {}
            _ if self.is_calm(now) => self.open(self.value, now),
            _ if is_full => self.check_for_stall(now),
            _ => {}
        }
        if is_full {
            self.full_at = now;
        }
    }

    fn end_surge(&mut self, since: Seconds, last: Option<Reading>, now: Seconds) {
        let readings = [last, self.round.read(now, self.usual_level())];
        let is_slowing = |errors| readings.iter().flatten().any(|reading| self.excess(reading, errors) > SLOWING.ln());
        match self.usual {
            _ if is_slowing(2.5) => self.descend(now),
            // The round under way is about to tell.
            Some(usual) if now < self.round_began + 2.0 * usual.time() && self.round_began < since + PATIENCE => {}
            _ if is_slowing(0.0) => (self.phase, self.value) = (Phase::Surging { since: now, last }, 2.0 * self.value),
            _ => (self.phase, self.value) = (Phase::Open, f64::INFINITY),
        }
    }

    /// An origin that is merely overloaded still ends loads. One that ends none has costlier ones, or they wait for others.
    fn check_for_stall(&mut self, now: Seconds) {
        let stalled = now - self.progress_at;
        let one_by_one = self.running as f64 * self.usual.map_or(0.0, |usual| usual.time());
        // After a jump in demand, the loads may be waiting behind those of all the other pods.
        let patience = if self.arrivals.have_jumped() { 2.0 * PATIENCE } else { PATIENCE };
        match self.phase {
            _ if self.running == 0 || stalled < patience.max(one_by_one) => {}
            Phase::Descending(Descent { from: None, is_proven: false, start, .. })
                if self.progress_at <= self.round_began =>
            {
                if start < TELLING_STALL {
                    (self.value, self.progress_at) = (TELLING_STALL, now);
                    self.phase = Phase::Descending(Descent::new(TELLING_STALL, false));
                    return self.restart_round(now);
                }
                self.former = self.usual.take().map(|usual| (usual.level, now));
                self.open(f64::INFINITY, now);
            }
            _ if stalled < (8.0 * one_by_one).max(4.0 * self.longest).max(2.0) => {}
            _ => (self.value, self.progress_at) = (2.0 * self.running as f64, now),
        }
    }

    fn judge(&mut self, reading: &Reading, now: Seconds) {
        // This is asked after every load, so chance gets a wide margin, except during a surge.
        let errors = if matches!(self.phase, Phase::Surging { .. }) { 2.0 } else { 3.5 };
        let is_alarming = |it: &Reading| it.has_timed_out() || self.running >= 2 && self.excess(it, errors) > SLOW.ln();
        let latest = || self.usual.and_then(|usual| self.round.read_latest(now, Some(usual.level)));
        let is_outgrown = self.usual.is_some() && self.running as f64 > 4.0 + 2.0 * reading.concurrency;
        match self.phase {
            Phase::Open | Phase::Surging { .. }
                if is_alarming(reading) || latest().as_ref().is_some_and(is_alarming) =>
            {
                return self.descend(now);
            }
            // A few costly loads must not keep it from seeing newer ones.
            Phase::Open if !reading.is_complete && is_outgrown => {}
            _ if !reading.is_complete => return,
            Phase::Open | Phase::Surging { .. } => self.learn(reading, now),
            Phase::Descending(descent) => self.go_on_descending(descent, reading, now),
            Phase::Holding { until } => self.hold(until, reading, now),
        }
        self.longest = reading.longest;
        self.restart_round(now);
    }

    fn learn(&mut self, reading: &Reading, now: Seconds) {
        let running = self.running as f64;
        let borne = match &mut self.phase {
            Phase::Surging { last, .. } => 3.0 * last.insert(*reading).concurrency.max(running),
            _ if self.value.is_infinite() => 2.0 * reading.concurrency.max(running),
            _ => 2.0 * reading.concurrency,
        };
        if self.excess(reading, 0.0) < SLOWING.ln() {
            self.value = borne.max(ALLOWANCE).max(if self.value.is_finite() { self.value } else { 0.0 });
        }
        match &mut self.usual {
            Some(usual) => usual.learn(reading, now),
            None => self.usual = Some(Usual::new(reading, now)),
        }
    }

    /// The first round gives the level that the first cut is compared with, so it only stops the growth. Loads that time out
    /// give no such level, and are of no use to anybody.
    fn descend(&mut self, now: Seconds) {
        let former = self.former.take().filter(|(_, at)| now < at + PROBATION);
        if let Some((usual, (level, _))) = self.usual.as_mut().zip(former) {
            usual.level = usual.level.min(level);
        }
        (self.value, self.full_at) = (self.running.max(1) as f64, now);
        let has_timed_out = self.round.read(now, self.usual_level()).is_some_and(|it| it.has_timed_out());
        self.phase = Phase::Descending(Descent::new(self.value, former.is_some() || has_timed_out));
        if has_timed_out {
            self.value /= 4.0;
        }
        self.restart_round(now);
    }

    fn go_on_descending(&mut self, mut descent: Descent, reading: &Reading, now: Seconds) {
        let reading = &Reading { concurrency: reading.concurrency.min(self.value), ..*reading };
        let verdict = descent.judge(reading, self.usual.as_ref(), self.arrivals.have_jumped());
        if !reading.has_timed_out() {
            self.usual.get_or_insert(Usual::new(reading, now)).lower_to(reading, now);
        }
        match verdict {
            Verdict::Cut(limit) => (self.phase, self.value) = (Phase::Descending(descent), limit),
            Verdict::Found(limit) => {
                let period = (16.0 * (now - self.round_began)).max(SHORTEST_PERIOD).log2().ceil().exp2();
                // All pods count from the same moment, so their descents fall together.
                let until = ((now / period).round() + 1.0) * period;
                (self.phase, self.value) = (Phase::Holding { until }, limit);
            }
            Verdict::Vain => {
                self.former =
                    self.usual.as_mut().map(|usual| (std::mem::replace(&mut usual.level, reading.level), now));
                self.open(descent.start, now);
            }
            Verdict::FalseAlarm => self.open(descent.start, now),
        }
    }

    fn hold(&mut self, until: Seconds, reading: &Reading, now: Seconds) {
        let (target, is_wanted) = (target_at(self.value), self.full_at >= self.round_began);
        if self.excess(reading, 2.5) > target + 2_f64.ln() || reading.has_timed_out() || is_wanted && now >= until {
            return self.go_on_descending(Descent::new(self.value, true), reading, now);
        }
        self.usual.get_or_insert(Usual::new(reading, now)).lower_to(reading, now);
        let excess = self.excess(reading, 0.0);
        // Rounds with pauses are long, so an origin that has recovered would wait long for small steps.
        let step = if self.value < 0.5 && excess < 0.1 { 1.4 } else { ((target - excess) / 2.0).clamp(-0.5, 0.7) };
        if is_wanted || step < 0.0 {
            self.value = (self.value * step.exp()).max(LOWEST);
        }
    }

    fn usual_level(&self) -> Option<f64> {
        self.usual.map(|usual| usual.level)
    }

    fn excess(&self, reading: &Reading, errors: f64) -> f64 {
        self.usual.map_or(0.0, |usual| usual.excess(reading, errors))
    }

    fn open(&mut self, allowance: f64, now: Seconds) {
        (self.phase, self.value) = (Phase::Open, allowance.max(ALLOWANCE));
        self.resting.clear();
        self.restart_round(now);
    }

    /// The more that times vary, the more loads it takes to tell a change from chance. A descent looks for a large change,
    /// and must be quick.
    fn restart_round(&mut self, now: Seconds) {
        let turns = match self.phase {
            Phase::Descending(Descent { from: None, .. }) => 2.0,
            Phase::Descending(_) => 4.0,
            _ => 8.0,
        };
        let for_variance =
            self.usual.map_or(0.0, |usual| 25.0 * usual.variance).min(turns * self.value.clamp(1.0, 16.0));
        self.round.restart(self.value.clamp(2.0, 8.0).max(for_variance) as usize);
        self.round_began = now;
    }
}
