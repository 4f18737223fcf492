//! What the pods answer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::error::FleetError;
use super::names;
use crate::control::members::Member;
use crate::control::report::Report;
use crate::invalidation::Pattern;
use crate::key::Token;
use crate::local::{Mode, Switch, Switches};
use crate::observe::{Counts, Statement};
use crate::time::duration;

/// The pods' answers to one operation of a [`Fleet`](super::Fleet).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// Every pod that the store knows of, by name.
    pub pods: Vec<Pod>,
    /// What is set for the whole fleet.
    pub settings: Vec<Setting>,
    /// The whole name that the operation was for, if it was for one.
    pub name: Option<String>,
}

/// One pod.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pod {
    /// It changes when the pod restarts.
    pub id: String,
    /// Its [name](crate::CacheBuilder::pod_name). `None` for a pod that listens for invalidations and is not in the
    /// list of members: it has been stalled for ten minutes.
    pub name: Option<String>,
    /// The version of `cache-core` in it. `None` as for `name`.
    pub release: Option<String>,
    /// `None` if it did not answer in time.
    pub status: Option<PodStatus>,
    /// How many writes have had to wait for it, as the pods that answered have counted since they started.
    pub delayed_writes: u64,
}

/// What a pod says of itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PodStatus {
    /// Whether it has applied every invalidation from before the question.
    pub(super) has_caught_up: bool,
    /// What is wrong with its link to the store.
    pub problem: Option<String>,
    /// Whether that is a wrong password or a missing right.
    pub(super) is_denied: bool,
    /// As [`Health::lag`](crate::Health::lag).
    pub lag: Option<Duration>,
    /// As [`Health::follow_problem`](crate::Health::follow_problem).
    pub follow_problem: Option<String>,
    /// How long its last read of the store took.
    pub round_trip: Duration,
    /// How far its wall clock is ahead of the store's, in milliseconds.
    pub(super) clock_offset_ms: i64,
    /// The entries in its memory.
    pub entries: u64,
    /// Its functions, layers and `Named` parts. It reports the busiest 1,000.
    pub names: BTreeMap<String, NameStatus>,
    /// How many more it has.
    pub omitted_names: u64,
    /// What costs its names their hits.
    pub(super) advice: Vec<String>,
    /// Each watched table and template, and whether the pod has any of its tags.
    pub(super) templates: Vec<(String, String, bool)>,
    /// What `verify` has found in the last hour.
    pub(super) differences: Vec<String>,
    own_templates: Vec<String>,
    slow_pods: Vec<(Token, u64)>,
    statements: Vec<Statement>,
}

/// One name in one pod.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NameStatus {
    /// After the fleet's settings and the pod's own.
    pub mode: Mode,
    /// Since the pod started.
    pub counts: Counts,
}

/// What an operator has set for the fleet.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// `None` is the whole cache.
    pub name: Option<String>,
    /// From [`Fleet::set_mode`](super::Fleet::set_mode).
    pub mode: Mode,
    /// From [`Fleet::set_verify`](super::Fleet::set_verify).
    pub verify: Option<f64>,
}

impl Survey {
    pub(super) fn new(mut pods: Vec<Pod>, switches: &Switches) -> Self {
        pods.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        let mut delays = BTreeMap::<String, u64>::new();
        for (id, writes) in pods.iter().flat_map(|pod| &pod.status).flat_map(|status| &status.slow_pods) {
            let sum = delays.entry(id.to_string()).or_default();
            *sum = sum.saturating_add(*writes);
        }
        for pod in &mut pods {
            pod.delayed_writes = delays.remove(&pod.id).unwrap_or(0);
        }
        let of_names = switches.names.iter().map(|(name, switch)| (Some(name.clone()), *switch));
        let set = [(None, switches.all)].into_iter().chain(of_names).filter(|(_, switch)| *switch != Switch::default());
        let setting = |(name, switch): (_, Switch)| Setting {
            name,
            mode: switch.mode,
            verify: switch.verify.map(|share| share.as_f64()),
        };
        Self { pods, settings: set.map(setting).collect(), name: None }
    }

    /// Whether every pod has [confirmed](Pod::has_confirmed).
    pub fn is_confirmed(&self) -> bool {
        self.pods.iter().all(Pod::has_confirmed)
    }

    /// Each name's counts, summed over the pods that answered.
    pub fn counts(&self) -> BTreeMap<String, Counts> {
        let mut sums = BTreeMap::<String, Counts>::new();
        for (name, status) in self.statuses().flat_map(|status| &status.names) {
            let sum = sums.entry(name.clone()).or_default();
            *sum = sum.plus(&status.counts);
        }
        sums
    }

    /// The statements that depend on a whole table or are not stored, the busiest first. Each pod reports up to 64.
    pub fn statements(&self) -> Vec<Statement> {
        let mut sums = BTreeMap::new();
        for statement in self.statuses().flat_map(|status| &status.statements) {
            let sum = sums
                .entry((&statement.text, &statement.cause))
                .or_insert_with(|| Statement { loads: 0, ..statement.clone() });
            sum.loads = sum.loads.saturating_add(statement.loads);
        }
        let mut statements = Vec::from_iter(sums.into_values());
        statements.sort_by_key(|statement| std::cmp::Reverse(statement.loads));
        statements
    }

    /// The known name that is meant: this one, or the only one that differs just in letter case or by a longer path.
    ///
    /// # Errors
    ///
    /// [`FleetError::UnknownName`] or [`FleetError::AmbiguousName`], which list the names.
    pub fn find_name(&self, name: &str) -> Result<String, FleetError> {
        let mut known: BTreeSet<_> =
            self.statuses().flat_map(|status| status.names.keys()).map(String::as_str).collect();
        let unanswered = self.pods.iter().filter(|pod| pod.status.is_none()).count();
        match names::resolve(name, &known, unanswered) {
            // A name that is only in the settings comes second, since it may be a mistake that was forced.
            Err(FleetError::UnknownName { .. }) => {
                known.extend(self.settings.iter().filter_map(|setting| setting.name.as_deref()));
                names::resolve(name, &known, unanswered)
            }
            found => found,
        }
    }

    /// The templates of tags that the pods know, from `#[cached]` and from a followed database.
    pub fn templates(&self) -> BTreeSet<&str> {
        let of_code = self.statuses().flat_map(|status| &status.own_templates);
        let of_database = self.statuses().flat_map(|status| &status.templates).map(|(_, template, _)| template);
        of_code.chain(of_database).map(String::as_str).collect()
    }

    /// Whether one of [those](Self::templates) could give this tag. If not, only code that makes tags itself can have it.
    pub fn has_template_for(&self, tag: &str) -> bool {
        self.templates().into_iter().any(|template| Pattern::of(template).could_give(tag))
    }

    fn statuses(&self) -> impl Iterator<Item = &PodStatus> {
        self.pods.iter().flat_map(|pod| &pod.status)
    }
}

impl Pod {
    pub(super) fn of_member(member: Member, report: Option<Report>) -> Self {
        let status = report.map(PodStatus::of);
        Self { name: Some(member.name), release: Some(member.release), status, ..Self::unlisted(member.id) }
    }

    pub(super) fn unlisted(id: Token) -> Self {
        Self { id: id.to_string(), name: None, release: None, status: None, delayed_writes: 0 }
    }

    /// Whether it has applied the operation, and every invalidation before it.
    pub fn has_confirmed(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.has_caught_up)
    }

    /// Its name, or else its id.
    pub fn label(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.id)
    }
}

impl PodStatus {
    fn of(report: Report) -> Self {
        let name_status = |(name, (mode, counts)): (_, (_, Vec<u64>))| {
            (name, NameStatus { mode, counts: Counts::from_list(&counts) })
        };
        Self {
            has_caught_up: report.has_caught_up,
            problem: report.problem,
            is_denied: report.is_denied,
            lag: report.lag.map(duration),
            follow_problem: report.follow_problem,
            round_trip: Duration::from_micros(report.round_trip_micros),
            clock_offset_ms: report.clock_offset,
            entries: report.entries,
            names: report.names.into_iter().map(name_status).collect(),
            omitted_names: report.omitted_names,
            advice: report.advice,
            templates: report.templates,
            differences: report.differences,
            own_templates: report.own_templates,
            slow_pods: report.slow_pods,
            statements: report.statements,
        }
    }
}
