//! Judges each read against the origin's own versions.

use std::collections::HashMap;
use std::time::Duration;

use crate::entries::{Part, Scope};
use crate::event::{Event, Span};
use crate::faults::{Deployment, Incident, Rewind};
use crate::fleet::Life;
use crate::pod::{MAX_DISCONNECTED, MAX_LAG};

const FOLLOWS_WITHIN: Duration = Duration::from_secs(3);

/// How long a store that has gone back in time may serve what it lost, once a pod has reached it.
const REPAIRED_WITHIN: Duration = Duration::from_secs(3);

/// How long after a fault a pod may still be reconnecting.
const RECONNECTING: Duration = Duration::from_secs(3);

/// In an outage a call may join a load that is already running.
const LONGEST_LOAD: Duration = Duration::from_millis(500);

/// The cache reads a coarse clock.
const CLOCK_STEP: Duration = Duration::from_millis(10);

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Current,
    /// Older than another pod's invalidation, on a pod that is cut off from the store. Or older than a write in plain SQL
    /// that no `catch_up` has covered.
    Lagging,
    /// Older than an invalidation that the store may have lost, within the time that pods have to repeat it.
    Lost,
    Forbidden,
}

#[derive(Debug)]
struct Invalidation {
    life: usize,
    scope: Scope,
    span: Span,
    version: u64,
    is_confirmed: bool,
}

pub struct Judge<'a> {
    deployment: Deployment,
    lives: &'a [Life],
    incidents: &'a [Incident],
    /// By the key that was written, in order of version.
    invalidations: HashMap<u8, Vec<Invalidation>>,
    /// Those by pods that reached the store.
    catch_ups: Vec<Span>,
}

impl<'a> Judge<'a> {
    pub fn new(deployment: Deployment, lives: &'a [Life], incidents: &'a [Incident]) -> Self {
        let mut invalidations = HashMap::<_, Vec<_>>::new();
        for (life, Life { events, .. }) in lives.iter().enumerate() {
            for event in events {
                let &Event::Invalidation { scope, key, span, version, is_confirmed } = event else { continue };
                invalidations.entry(key).or_default().push(Invalidation { life, scope, span, version, is_confirmed });
            }
        }
        invalidations.values_mut().for_each(|list| list.sort_by_key(|invalidation| invalidation.version));
        let mut judge = Self { deployment, lives, incidents, invalidations, catch_ups: Vec::new() };
        for (life, Life { events, .. }) in lives.iter().enumerate() {
            for event in events {
                if let Event::CaughtUp(span) = *event
                    && !judge.is_cut_off(life, span)
                {
                    judge.catch_ups.push(span);
                }
            }
        }
        judge
    }

    pub fn catch_ups(&self) -> usize {
        self.catch_ups.len()
    }

    fn is_cut_off(&self, life: usize, during: Span) -> bool {
        self.incidents.iter().any(|incident| {
            let span = Span { ended: incident.span.ended + RECONNECTING, ..incident.span };
            let is_victim = incident.victim.is_none_or(|victim| victim == self.lives[life].place);
            incident.fault.cuts_off(self.deployment) && is_victim && span.overlaps(&during)
        })
    }

    /// A value is as old as the oldest of its parts.
    pub fn read(&self, life: usize, span: Span, value: &[Part]) -> Verdict {
        value.iter().map(|part| self.part(life, span, part)).max().expect("a value has its own part")
    }

    /// Names the pod, and the first invalidation that forbids the read.
    pub fn explain(&self, life: usize, span: Span, value: &[Part]) -> String {
        let mut missed = value.iter().flat_map(|part| self.missed_by(span, part));
        let first = missed.find(|invalidation| self.against(life, span, invalidation) == Verdict::Forbidden);
        format!("pod {} missed {first:?}", self.lives[life].place)
    }

    /// If the store may have lost an invalidation that the read missed: how long ago a pod first reached it again.
    pub fn time_since_rewind(&self, span: Span, value: &[Part]) -> Option<Duration> {
        let missed = value.iter().flat_map(|part| self.missed_by(span, part));
        let rewinds = missed.filter(|missed| missed.is_confirmed).filter_map(|missed| self.rewind_during(missed));
        rewinds.map(|reached_at| span.began.saturating_sub(reached_at)).max()
    }

    fn rewind_during(&self, invalidation: &Invalidation) -> Rewind {
        let mut during = self.incidents.iter().filter(|incident| incident.span.overlaps(&invalidation.span));
        during.find_map(|incident| incident.rewind)
    }

    fn part(&self, life: usize, span: Span, part: &Part) -> Verdict {
        let verdicts = self.missed_by(span, part).map(|invalidation| self.against(life, span, invalidation));
        verdicts.max().unwrap_or(Verdict::Current)
    }

    /// The invalidations of the part that had ended when the read began.
    fn missed_by(&self, read: Span, part: &Part) -> impl Iterator<Item = &Invalidation> {
        let all = self.invalidations.get(&part.key).map_or(&[][..], Vec::as_slice);
        let newer = &all[all.partition_point(|invalidation| invalidation.version <= part.version)..];
        let covering = newer.iter().filter(|invalidation| invalidation.scope.covers(part));
        covering.filter(move |invalidation| invalidation.span.ended < read.began)
    }

    fn against(&self, life: usize, read: Span, invalidation: &Invalidation) -> Verdict {
        let is_cut_off = self.is_cut_off(life, read);
        // With `max_lag`, no fault is an excuse for longer than that.
        if self.deployment == Deployment::Followed {
            let is_within_lag = read.began < invalidation.span.ended + MAX_LAG + CLOCK_STEP;
            let is_between = |span: &Span| invalidation.span.ended < span.began && span.ended < read.began;
            let is_excused = is_within_lag && (is_cut_off || !self.catch_ups.iter().any(is_between));
            return if is_excused { Verdict::Lagging } else { Verdict::Forbidden };
        }
        let (started, is_own) = (&self.lives[life].started, life == invalidation.life);
        let reached_at = self.rewind_during(invalidation);
        // A pod may be cut off by the fault that lost an invalidation, and that must not lengthen the time to repeat it.
        let allowance = match reached_at {
            // Until it has found out, a pod may be on another server than the writer.
            Some(_) => FOLLOWS_WITHIN,
            None if is_cut_off => MAX_DISCONNECTED + LONGEST_LOAD,
            None => Duration::ZERO,
        };
        if !is_own && !invalidation.is_confirmed {
            Verdict::Current
        } else if !is_own && *started < invalidation.span.ended && read.began < invalidation.span.ended + allowance {
            Verdict::Lagging
        } else if reached_at.is_some_and(|reached_at| read.began < reached_at + REPAIRED_WITHIN) {
            Verdict::Lost
        } else {
            Verdict::Forbidden
        }
    }
}
