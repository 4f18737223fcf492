//! Limits and queues against models of origins, on a simulated clock. A flow is one name in one pod.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use fastrand::Rng;

use super::limit::Limit;
use super::queue::{Place, Queue};
use super::round::{Ending, Seconds, Ticket};

/// When the calm traffic gives way to the heavy one.
const FLUSH: Seconds = 60.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Origin {
    /// It serves this many at a time, in order.
    Pool(usize),
    /// All loads share this many, up to 25 for each. Further ones wait for a connection.
    Processors(usize),
    /// It begins this many a second, in order.
    RateLimit(f64),
    Unlimited,
}

#[derive(Clone, Copy, Debug)]
enum Costs {
    /// Within a fifth of the mean.
    Even,
    Exponential,
    /// This share of the keys costs a hundred times as much as the others.
    Hundredfold(f64),
    /// From the flush on, each costs this many times as much.
    Rising(f64),
}

#[derive(Clone, Copy, Debug)]
struct Scenario {
    origin: Origin,
    costs: Costs,
    mean_cost: Seconds,
    flows: usize,
    /// Loads a second, before the flush and after it.
    rates: [f64; 2],
    /// How long the heavy traffic lasts.
    length: Seconds,
    /// When a caller gives up. The origin finishes the work that it has begun.
    patience: Seconds,
}

#[derive(Debug, Default)]
struct Results {
    /// Answers a second, after the flush.
    throughput: f64,
    /// The time that the origin adds to a query, at the 99th percentile, after the flush and in its second half.
    delay: [Seconds; 2],
    /// The mean sum of the limits, in the third quarter and in the fourth.
    limits: [f64; 2],
    longest_wait: Seconds,
    mean_wait: Seconds,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival,
    Timer {
        flow: usize,
    },
    GiveUp {
        call: usize,
    },
    Done {
        call: usize,
    },
    /// For shared processors. It is void if their loads have changed since.
    Next {
        version: u64,
    },
    PlaceIsFree,
    Look,
}

struct Flow {
    limit: Limit,
    queue: Queue<usize>,
    timer: Seconds,
    /// Its clock's error.
    skew: Seconds,
}

struct Call {
    flow: usize,
    came: Seconds,
    cost: Seconds,
    place: Place,
    began: Option<Seconds>,
    ticket: Option<Ticket>,
    is_over: bool,
}

struct World {
    scenario: Scenario,
    random: Rng,
    now: Seconds,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    flows: Vec<Flow>,
    calls: Vec<Call>,
    /// The loads that wait for a pool or a rate limit.
    line: VecDeque<usize>,
    free_places: usize,
    /// With shared processors: the work that each load has had, when that was, and at how much of it each ends.
    work: (f64, Seconds),
    sharing: BinaryHeap<Reverse<(u64, usize)>>,
    version: u64,
    /// When each was asked, and how long it took beyond its cost.
    delays: Vec<(Seconds, Seconds)>,
    results: Results,
}

fn nanos(time: Seconds) -> u64 {
    (time * 1e9).ceil() as u64
}

impl World {
    fn run(scenario: Scenario, seed: u64) -> Results {
        let mut random = Rng::with_seed(seed);
        let flow = |_| Flow { limit: Limit::new(), queue: Queue::new(), timer: 0.0, skew: 1e6 + random.f64() * 0.02 };
        let free_places = match scenario.origin {
            Origin::Pool(places) => places,
            Origin::RateLimit(_) => 1,
            Origin::Processors(processors) => 25 * processors,
            Origin::Unlimited => usize::MAX,
        };
        let mut world = Self {
            flows: (0..scenario.flows).map(flow).collect(),
            scenario,
            random,
            now: 0.0,
            events: BinaryHeap::new(),
            calls: Vec::new(),
            line: VecDeque::new(),
            free_places,
            work: (0.0, 0.0),
            sharing: BinaryHeap::new(),
            version: 0,
            delays: Vec::new(),
            results: Results::default(),
        };
        world.schedule(if scenario.rates[0] > 0.0 { 0.0 } else { FLUSH }, Event::Arrival);
        (0..100)
            .for_each(|look| world.schedule(FLUSH + scenario.length * (0.5 + f64::from(look) / 200.0), Event::Look));
        while let Some(Reverse((at, event))) = world.events.pop().filter(|it| it.0.0 < nanos(FLUSH + scenario.length)) {
            world.now = at as f64 / 1e9;
            world.handle(event);
        }
        world.results.delay = [FLUSH, FLUSH + scenario.length / 2.0].map(|from| {
            let mut delays = Vec::from_iter(world.delays.iter().filter(|it| it.0 >= from).map(|it| it.1));
            delays.sort_by(f64::total_cmp);
            delays.get(delays.len() * 99 / 100).copied().unwrap_or(f64::INFINITY)
        });
        world.results
    }

    fn schedule(&mut self, at: Seconds, event: Event) {
        self.events.push(Reverse((nanos(at), event)));
    }

    fn handle(&mut self, event: Event) {
        let Scenario { rates, length, patience, .. } = self.scenario;
        match event {
            Event::Arrival => {
                let (call, flow, cost) = (self.calls.len(), self.random.usize(..self.flows.len()), self.cost());
                let Flow { limit, queue, skew, .. } = &mut self.flows[flow];
                limit.count(self.now + *skew);
                let place = queue.push(call, 1, self.now + *skew);
                self.calls.push(Call { flow, came: self.now, cost, place, began: None, ticket: None, is_over: false });
                self.admit(flow);
                let pause = -(1.0 - self.random.f64()).ln() / rates[usize::from(self.now >= FLUSH)];
                self.schedule(self.now + pause, Event::Arrival);
                self.schedule(self.now + patience, Event::GiveUp { call });
            }
            Event::Timer { flow } => self.admit(flow),
            Event::GiveUp { call } => self.end(call, Ending::Cancelled),
            Event::Done { call } => self.finish(call),
            Event::Next { version } if version == self.version => {
                self.share_work();
                let Reverse((_, call)) = self.sharing.pop().unwrap();
                self.schedule_next();
                self.handle(Event::PlaceIsFree);
                self.finish(call);
            }
            Event::Next { .. } => {}
            Event::PlaceIsFree => {
                self.free_places += 1;
                self.serve_line();
            }
            Event::Look => {
                let limits = self.flows.iter().map(|flow| flow.limit.value().unwrap_or(flow.limit.running() as f64));
                self.results.limits[usize::from(self.now >= FLUSH + 0.75 * length)] += limits.sum::<f64>() / 50.0;
            }
        }
    }

    fn cost(&mut self) -> Seconds {
        let draw = self.random.f64();
        self.scenario.mean_cost
            * match self.scenario.costs {
                Costs::Exponential => -(1.0 - draw).ln(),
                Costs::Hundredfold(share) => (if draw < share { 100.0 } else { 1.0 }) / (1.0 + 99.0 * share),
                Costs::Rising(times) if self.now >= FLUSH => times * (0.8 + 0.4 * draw),
                Costs::Even | Costs::Rising(_) => 0.8 + 0.4 * draw,
            }
    }

    fn admit(&mut self, number: usize) {
        loop {
            let Flow { limit, queue, timer, skew } = &mut self.flows[number];
            let now = self.now + *skew;
            limit.update(now, queue.len() > 0);
            let Some(call) = limit.has_room().then(|| queue.pop(now)).flatten() else {
                let next = limit.next_update(now) - *skew + 1e-6;
                if queue.oldest().is_some() && (*timer <= self.now || next < *timer) {
                    *timer = next;
                    self.schedule(next, Event::Timer { flow: number });
                }
                return;
            };
            limit.take(now);
            (self.calls[call].ticket, self.calls[call].began) = (limit.begin(now, queue.len() > 0), Some(self.now));
            self.send(call);
        }
    }

    fn send(&mut self, call: usize) {
        let came = self.calls[call].came;
        if came >= FLUSH {
            self.results.longest_wait = self.results.longest_wait.max(self.now - came);
            self.results.mean_wait += (self.now - came) / self.scenario.rates[1] / self.scenario.length;
        }
        self.line.push_back(call);
        self.serve_line();
    }

    fn serve_line(&mut self) {
        while self.free_places > 0
            && let Some(call) = self.line.pop_front()
        {
            let Call { cost, began: Some(began), is_over, .. } = self.calls[call] else { continue };
            self.delays.push((began, self.now - began + self.scenario.mean_cost * (1.0 / self.speed() - 1.0)));
            if is_over {
                continue;
            }
            self.free_places -= 1;
            if let Origin::Processors(_) = self.scenario.origin {
                self.share_work();
                self.sharing.push(Reverse((nanos(self.work.0 + cost), call)));
                self.schedule_next();
            } else {
                let hold = if let Origin::RateLimit(rate) = self.scenario.origin { 1.0 / rate } else { cost };
                self.schedule(self.now + hold, Event::PlaceIsFree);
                self.schedule(self.now + cost, Event::Done { call });
            }
        }
    }

    fn speed(&self) -> f64 {
        let Origin::Processors(processors) = self.scenario.origin else { return 1.0 };
        (processors as f64 / self.sharing.len() as f64).min(1.0)
    }

    fn share_work(&mut self) {
        self.work = (self.work.0 + (self.now - self.work.1) * self.speed(), self.now);
    }

    fn schedule_next(&mut self) {
        self.version += 1;
        if let Some(Reverse((work, _))) = self.sharing.peek() {
            let left = (*work as f64 / 1e9 - self.work.0).max(0.0);
            self.schedule(self.now + left / self.speed(), Event::Next { version: self.version });
        }
    }

    fn finish(&mut self, call: usize) {
        if !self.calls[call].is_over && self.now >= FLUSH {
            self.results.throughput += 1.0 / self.scenario.length;
        }
        self.end(call, Ending::Succeeded);
    }

    fn end(&mut self, call: usize, ending: Ending) {
        let Call { flow: number, came, place, began, ticket, is_over: false, .. } = self.calls[call] else { return };
        self.calls[call].is_over = true;
        let Flow { limit, queue, skew, .. } = &mut self.flows[number];
        match began {
            Some(began) => {
                limit.end(ticket, self.now + *skew, self.now - began, ending);
                limit.release();
            }
            None => _ = queue.remove(place),
        }
        if ending == Ending::Cancelled {
            queue.note_given_up(came + *skew, self.now + *skew);
        }
        self.admit(number);
    }
}

/// Five times what the origin can serve, after a calm time, from callers that give up after a second.
fn overload(origin: Origin, flows: usize, capacity: f64) -> Scenario {
    let rates = [capacity / 4.0, capacity * 5.0];
    Scenario { origin, costs: Costs::Even, mean_cost: 0.02, flows, rates, length: 24.0, patience: 1.0 }
}

fn origins(places: usize) -> [Origin; 3] {
    [Origin::Pool(places), Origin::Processors(places), Origin::RateLimit(places as f64 * 50.0)]
}

/// `most_delay` is in loads' times. Without a limit, every query waits until its caller gives up, which is 50 of those.
#[track_caller]
fn assert_settles(scenario: Scenario, capacity: f64, most_delay: f64, seed: u64) {
    let results = World::run(scenario, seed);
    let Results { throughput, delay, limits: [third, fourth], .. } = results;
    let (share, delay) = (throughput / capacity, delay[1] / scenario.mean_cost);
    println!(
        "{scenario:?}: {share:.2} of the best throughput, a delay of {delay:.1}, limits {third:.0} and {fourth:.0}"
    );
    // Each descent halves the limit for a moment.
    assert!(
        share > 0.85 && delay < most_delay && (0.7..1.4).contains(&(third / fourth)),
        "{scenario:?}, seed {seed}: {results:?}"
    );
}

#[test]
fn the_limit_settles_near_the_best_throughput_of_each_kind_of_origin() {
    for (flows, most_delay) in [(1, 2.0), (8, 3.0), (40, 5.0)] {
        for (origin, seed) in origins(8).into_iter().zip(0..) {
            assert_settles(overload(origin, flows, 400.0), 400.0, most_delay, seed);
        }
    }
}

#[test]
#[ignore = "takes minutes: tests/full long"]
fn at_length_it_settles_with_up_to_a_thousand_pods() {
    for (flows, places) in [(1, 8), (10, 8), (100, 40), (1_000, 200)] {
        for (origin, seed) in origins(places).into_iter().flat_map(|origin| (0..3).map(move |seed| (origin, seed))) {
            let capacity = places as f64 * 50.0;
            assert_settles(overload(origin, flows, capacity), capacity, 6.0, seed);
        }
        let unlimited = overload(Origin::Unlimited, flows, places as f64 * 50.0);
        assert!(World::run(unlimited, 0).mean_wait < 0.002, "{unlimited:?}");
    }
}

#[test]
fn it_settles_from_a_cold_start_with_uneven_costs_and_with_patient_callers() {
    for flows in [1, 8] {
        let base = overload(Origin::Pool(8), flows, 400.0);
        assert_settles(Scenario { rates: [0.0, 2_000.0], ..base }, 400.0, 4.0, 0);
        assert_settles(Scenario { costs: Costs::Exponential, ..base }, 400.0, 4.0, 0);
        assert_settles(Scenario { costs: Costs::Hundredfold(0.1), ..base }, 400.0, 8.0, 0);
        assert_settles(Scenario { patience: 60.0, ..base }, 400.0, 3.0, 0);
        assert_settles(Scenario { rates: [100.0, 480.0], ..base }, 400.0, 4.0, 0);
    }
}

#[test]
fn an_origin_that_does_not_slow_down_is_not_held_back() {
    for flows in [1, 20] {
        let base = Scenario { patience: 60.0, ..overload(Origin::Unlimited, flows, 200.0) };
        for (costs, mean_cost) in [
            (Costs::Even, 2.0),
            (Costs::Exponential, 0.05),
            (Costs::Hundredfold(0.1), 0.1),
            (Costs::Hundredfold(0.9), 0.1),
        ] {
            let results = World::run(Scenario { costs, mean_cost, ..base }, 0);
            assert!(results.mean_wait < 0.005 && results.longest_wait < 0.9, "{flows} {costs:?}: {results:?}");
        }
    }
}

/// Only a descent can tell this from an overload, and that takes a few of the slower loads' times.
#[test]
fn an_origin_that_slows_down_by_itself_is_let_go() {
    for flows in [1, 20] {
        for (times, mean_cost) in [(5.0, 0.02), (100.0, 0.01), (4.0, 0.25)] {
            let base = overload(Origin::Unlimited, flows, 0.0);
            let scenario =
                Scenario { costs: Costs::Rising(times), mean_cost, rates: [500.0; 2], patience: 60.0, ..base };
            let results = World::run(scenario, 0);
            let cost = times * mean_cost;
            assert!(results.mean_wait < cost && results.throughput > 450.0, "{scenario:?}: {results:?}");
        }
    }
}
