//! What a run adds up to, per fault.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::ensure;
use comfy_table::{Table, presets};

use crate::entries::Part;
use crate::event::{Event, Moment, Span};
use crate::faults::{Deployment, Fault, Incident};
use crate::fleet::Life;
use crate::verdict::{Judge, Verdict};

/// From the start of a fault to the start of the next.
#[derive(Clone, Copy, Default)]
struct Tally {
    calls: usize,
    errors: usize,
    /// By [`Verdict`].
    reads: [usize; 4],
    loads: usize,
    longest_wait: Duration,
    recovery: Duration,
    /// From when a pod reached a store that had gone back, to the last read of something that it may have lost.
    repair: Duration,
}

#[derive(Default)]
pub struct Report {
    /// `None` is the time before the first fault.
    tallies: HashMap<Option<Fault>, Tally>,
    pub loads: usize,
    pub invalidations: usize,
    pub invalidations_during_a_load: usize,
    pub catch_ups: usize,
    /// The first pod's mean resident bytes in each third of the run.
    memory: [usize; 3],
    breaches: Vec<String>,
}

impl Report {
    pub fn new(deployment: Deployment, lives: &[Life], incidents: &[Incident]) -> Self {
        let (mut report, judge) = (Self::default(), Judge::new(deployment, lives, incidents));
        let incident_at = |at: Moment| incidents.iter().rfind(|incident| incident.span.began <= at);
        let row = |at| incident_at(at).map(|incident| incident.fault);
        let mut loads = HashMap::<_, Vec<_>>::new();
        for (life, Life { events, .. }) in lives.iter().enumerate() {
            for event in events {
                match *event {
                    Event::Read { span, ref value, .. } => {
                        let tally = report.tallies.entry(row(span.began)).or_default();
                        tally.calls += 1;
                        tally.errors += usize::from(value.is_none());
                        let verdict = value.as_ref().map_or(Verdict::Current, |value| judge.read(life, span, value));
                        tally.reads[verdict as usize] += 1;
                        let delay = value.as_ref().and_then(|value| judge.time_since_rewind(span, value));
                        tally.repair = tally.repair.max(delay.unwrap_or_default());
                        if let (Verdict::Forbidden, Some(value)) = (verdict, value) {
                            let cause = judge.explain(life, span, value);
                            let incident = incident_at(span.began);
                            report.breaches.push(format!("{event:?} is forbidden: {cause}, after {incident:?}"));
                        }
                        let tally = report.tallies.entry(row(span.ended)).or_default();
                        tally.longest_wait = tally.longest_wait.max(span.ended - span.began);
                    }
                    Event::Stuck { name, key } => report.breaches.push(format!("a call of {name:?} {key} is stuck")),
                    Event::Load { ref value, span, .. } => {
                        report.tallies.entry(row(span.began)).or_default().loads += 1;
                        report.loads += 1;
                        loads.entry(value[0].key).or_default().push((value[0], span));
                    }
                    Event::Health { at, is_connected: true } => {
                        if let Some(incident) = incident_at(at) {
                            let tally = report.tallies.entry(Some(incident.fault)).or_default();
                            tally.recovery = tally.recovery.max(at.saturating_sub(incident.span.ended));
                        }
                    }
                    _ => {}
                }
            }
        }
        for event in lives.iter().flat_map(|life| &life.events) {
            let &Event::Invalidation { scope, key, span, is_confirmed: true, .. } = event else { continue };
            // An invalidation's end says little, since it waits for the slowest pod.
            let is_around = |(loaded, load): &(Part, Span)| {
                scope.covers(loaded) && load.began < span.began && span.began < load.ended
            };
            report.invalidations += 1;
            report.invalidations_during_a_load +=
                usize::from(loads.get(&key).is_some_and(|loads| loads.iter().any(is_around)));
        }
        report.catch_ups = judge.catch_ups();
        report.note_recoveries(lives, incidents);
        report.note_memory(lives);
        report
    }

    /// Each pod must be connected again before the next fault, and at the end.
    fn note_recoveries(&mut self, lives: &[Life], incidents: &[Incident]) {
        let checks = incidents.iter().skip(1).map(|next| next.span.began).chain([Moment::MAX]);
        for (incident, deadline) in incidents.iter().zip(checks) {
            for life in lives {
                let health = life.events.iter().rev().find_map(|event| match *event {
                    Event::Health { at, is_connected } if at < deadline => Some(is_connected),
                    _ => None,
                });
                if health == Some(false) {
                    self.breaches.push(format!("pod {} did not recover from {incident:?}", life.place));
                }
            }
        }
    }

    fn note_memory(&mut self, lives: &[Life]) {
        let events = lives.iter().filter(|life| life.place == 0).flat_map(|life| &life.events);
        let samples: Vec<_> = events
            .filter_map(|event| if let Event::Memory { bytes, .. } = event { Some(*bytes) } else { None })
            .collect();
        let mut thirds =
            samples.chunks(samples.len().div_ceil(3)).map(|third| third.iter().sum::<usize>() / third.len());
        self.memory.fill_with(|| thirds.next().expect("a run lasts many seconds"));
        // The first third includes the filling of the cache. With a sample each second, a short run's pod
        // meets some faults for the first time in its last third.
        let allowed_percent = if samples.len() < 120 { 15 } else { 5 };
        if 100 * self.memory[2] > (100 + allowed_percent) * self.memory[1] {
            self.breaches
                .push(format!("memory grew by more than {allowed_percent}% from the second third to the last"));
        }
    }

    pub fn print(&self, faults: &[Fault]) {
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN).set_header([
            "fault",
            "calls",
            "errors",
            "old: lagging",
            "old: lost",
            "old: forbidden",
            "loads",
            "longest wait, ms",
            "recovery, ms",
            "repair, ms",
        ]);
        for fault in faults.iter().copied().map(Some).chain([None]) {
            let label = fault.map_or("none", Fault::label);
            let tally = self.tallies.get(&fault).copied().unwrap_or_default();
            let [_, lagging, lost, forbidden] = tally.reads;
            let counts =
                [tally.calls, tally.errors, lagging, lost, forbidden, tally.loads].map(|count| count.to_string());
            let times = [tally.longest_wait, tally.recovery, tally.repair].map(|time| time.as_millis().to_string());
            table.add_row([label.to_owned()].into_iter().chain(counts).chain(times));
        }
        println!("{table}\n");
        let Self { loads, invalidations, invalidations_during_a_load: during, .. } = self;
        println!(
            "{loads} loads. {invalidations} confirmed invalidations, {during} of them begun during a load of that entry."
        );
        if self.catch_ups > 0 {
            println!("{} calls of `catch_up` by pods that reached the store.", self.catch_ups);
        }
        println!("One pod's resident memory in each third, MB: {:.1?}", self.memory.map(|bytes| bytes as f64 / 1e6));
    }

    pub fn check(&self) -> anyhow::Result<()> {
        let breaches = &self.breaches;
        ensure!(
            breaches.is_empty(),
            "{} breaches, among them:\n{}",
            breaches.len(),
            breaches[..breaches.len().min(5)].join("\n")
        );
        Ok(())
    }
}
