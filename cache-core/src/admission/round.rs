//! A sample of consecutive loads, which shows how fast the origin is at present.
//!
//! Its loads are picked as they begin. Picking them as they end would favour the quick ones.

/// A time or a moment.
pub(super) type Seconds = f64;

/// It is added to each time, so that the scheduler's noise is not taken for a slow origin.
const NOISE: Seconds = 0.002;

/// Times are compared by their logarithms, so that a few costly keys do not outweigh all the others.
pub(super) fn level_of(time: Seconds) -> f64 {
    (time + NOISE).ln()
}

/// A load's place in a round.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    round: u64,
    index: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Succeeded,
    Failed,
    /// Its caller gave up, so it would have taken longer.
    Cancelled,
}

#[derive(Default)]
pub(super) struct Round {
    number: u64,
    size: usize,
    loads: Vec<Timed>,
}

struct Timed {
    spent: Seconds,
    /// `None` while its clock is stopped.
    since: Option<Seconds>,
    ending: Option<Ending>,
    /// How many loads were running as it began, itself included.
    company: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// The mean of the loads' levels. A running one counts with its time so far.
    pub level: f64,
    pub variance: f64,
    pub count: f64,
    pub concurrency: f64,
    pub longest: Seconds,
    /// The share whose callers have given up, though it had taken its usual time.
    pub timed_out: f64,
    pub is_complete: bool,
}

impl Round {
    /// Begins the next one.
    pub fn restart(&mut self, size: usize) {
        self.loads.clear();
        (self.number, self.size) = (self.number + 1, size);
    }

    pub fn add(&mut self, now: Seconds, company: f64) -> Option<Ticket> {
        let index = self.loads.len();
        (index < self.size).then(|| {
            self.loads.push(Timed { spent: 0.0, since: Some(now), ending: None, company });
            Ticket { round: self.number, index }
        })
    }

    /// Stops or starts a load's clock.
    pub fn set_running(&mut self, ticket: Ticket, now: Seconds, is_running: bool) {
        if let Some(load) = self.load_of(ticket) {
            (load.spent, load.since) = (load.time(now), is_running.then_some(now));
        }
    }

    pub fn end(&mut self, ticket: Ticket, now: Seconds, ending: Ending) {
        self.set_running(ticket, now, false);
        if let Some(load) = self.load_of(ticket) {
            load.ending = Some(ending);
        }
    }

    fn load_of(&mut self, ticket: Ticket) -> Option<&mut Timed> {
        self.loads.get_mut(ticket.index).filter(|_| ticket.round == self.number)
    }

    /// `usual` is the level of a load that is not slowed.
    pub fn read(&self, now: Seconds, usual: Option<f64>) -> Option<Reading> {
        let (ended, running) =
            (self.loads.iter().filter(|it| it.ending.is_some()), self.loads.iter().filter(|it| it.ending.is_none()));
        let longest = ended.clone().map(|load| load.spent).fold(0.0, f64::max);
        // A few that hang must not hold up the round.
        let is_complete = self.loads.len() == self.size
            && ended.count() >= self.size - self.size / 8
            && running.into_iter().all(|load| load.time(now) > (2.0 * longest).max(1.0));
        Reading::of(&self.loads, now, usual, is_complete)
    }

    /// Only the loads after the first that still runs. Earlier ones may be from before a change, and that one may be costly.
    pub fn read_latest(&self, now: Seconds, usual: Option<f64>) -> Option<Reading> {
        let first = self.loads.iter().position(|load| load.ending.is_none())?;
        Reading::of(&self.loads[first + 1..], now, usual, false)
    }
}

impl Reading {
    fn of(loads: &[Timed], now: Seconds, usual: Option<f64>, is_complete: bool) -> Option<Self> {
        let floor = usual.unwrap_or(f64::NEG_INFINITY);
        let [mut count, mut sum, mut steps, mut company, mut longest, mut timed_out] = [0.0; 6];
        let (mut previous, mut has_answer) = (None, false);
        for load in loads {
            let time = load.time(now);
            let level = match (load.ending, level_of(time)) {
                (None, level) if !is_complete && level < floor + 0.5 => continue,
                (Some(Ending::Succeeded), level) => level,
                // A quick refusal does not show that the origin is quick.
                (_, level) => level.max(floor),
            };
            has_answer |= matches!(load.ending, Some(Ending::Succeeded | Ending::Failed));
            timed_out +=
                f64::from(load.ending == Some(Ending::Cancelled) && level_of(time) > floor - 0.2 && time > 0.1);
            steps += previous.replace(level).map_or(0.0, |previous| (level - previous).powi(2));
            (count, sum, company, longest) = (count + 1.0, sum + level, company + load.company, time.max(longest));
        }
        (count >= 2.0).then(|| Reading {
            level: sum / count,
            // It is taken between neighbours, so that a trend adds little to it.
            variance: steps / 2.0 / (count - 1.0),
            count,
            concurrency: company / count,
            longest,
            timed_out: if usual.is_some() || !has_answer { timed_out / count } else { 0.0 },
            is_complete,
        })
    }

    pub fn has_timed_out(&self) -> bool {
        self.timed_out >= 0.6
    }
}

impl Timed {
    fn time(&self, now: Seconds) -> Seconds {
        self.spent + self.since.map_or(0.0, |since| (now - since).max(0.0))
    }
}
