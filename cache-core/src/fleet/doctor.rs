//! Looks for the usual mistakes in a deployment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::survey::{Pod, PodStatus, Setting, Survey};
use crate::engine::Engine;
use crate::error::Error;
use crate::local::Mode;
use crate::remote::{Connection, EvictionPolicy};

/// A fifth of Redis's default timeout.
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(50);
const CLOCK_TOLERANCE_MS: u64 = 2_000;

/// As in the alert.
const LONG_LAG: Duration = Duration::from_secs(10);

/// A larger `verify` is for a search, and not to be left on.
const COSTLY_SHARE: f64 = 0.1;

/// A finding names this many pods or tables, and counts the rest.
const NAMED_ITEMS: usize = 5;

/// The result of one check of [`Fleet::doctor`](super::Fleet::doctor).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// `rights`, `connection`, `eviction`, `round-trip`, `clocks`, `releases`, `follower`, `templates`, `switches`,
    /// `differences` or `names`.
    pub check: &'static str,
    /// How bad it is.
    pub severity: Severity,
    /// What was found.
    pub detail: String,
    /// What to do about it.
    pub fix: Option<String>,
}

/// How bad a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// Nothing is wrong.
    Ok,
    /// The cache keeps its promises, but someone should know. Or the check could not be made.
    Warning,
    /// Pods may serve old values, or load more often than they should.
    Problem,
}

pub(super) struct StoreFacts {
    /// Empty unless the store is Redis.
    pub policies: Vec<(String, Option<EvictionPolicy>)>,
    pub lists_pods: bool,
}

impl Finding {
    fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, severity: Severity::Ok, detail: detail.into(), fix: None }
    }

    fn warning(check: &'static str, detail: impl Into<String>, fix: &str) -> Self {
        Self { check, severity: Severity::Warning, detail: detail.into(), fix: Some(fix.to_owned()) }
    }

    fn problem(check: &'static str, detail: impl Into<String>, fix: &str) -> Self {
        Self { severity: Severity::Problem, ..Self::warning(check, detail, fix) }
    }
}

const GRANT: &str =
    "correct the password or grant the right that is named; the manual's page on the store lists them all";

pub(super) fn without_store(engine: &Engine, error: &Error) -> Finding {
    match engine.remote().map(|remote| remote.connection()) {
        Some(Connection::Denied { reason }) => Finding::problem("rights", &*reason, GRANT),
        _ => Finding::problem("connection", error.to_string(), "check the store's address, and that it is up"),
    }
}

pub(super) fn examine(survey: &Survey, store: Option<&StoreFacts>) -> Vec<Finding> {
    let mut findings = vec![rights(survey), connection(survey)];
    let policies = store.iter().flat_map(|store| &store.policies);
    findings.extend(policies.map(|(server, policy)| eviction(server, policy.as_ref())));
    findings.extend([round_trip(survey), clocks(survey), releases(survey, store), follower(survey), switches(survey)]);
    findings.extend(templates(survey));
    findings.extend(differences(survey));
    findings.extend(advice(survey));
    findings
}

fn rights(survey: &Survey) -> Finding {
    match describe_pods(survey, |status| status.problem.clone().filter(|_| status.is_denied)) {
        Some(denied) => Finding::problem("rights", denied, GRANT),
        None => {
            Finding::ok("rights", "the store lets this connection and the pods that answered do all that they need")
        }
    }
}

fn connection(survey: &Survey) -> Finding {
    let trouble = |pod: &Pod| match &pod.status {
        None => Some("did not answer".to_owned()),
        Some(status) if status.is_denied => None,
        Some(status) => status.problem.clone().or((!status.has_caught_up).then(|| "hears no invalidations".to_owned())),
    };
    let fix = "look at that pod's log. A pod that ends without `shutdown` is listed for 15 s more";
    match list(survey, trouble) {
        Some(trouble) => Finding::problem("connection", trouble, fix),
        None => Finding::ok("connection", "every listed pod answers, and hears invalidations"),
    }
}

fn eviction(server: &str, policy: Option<&EvictionPolicy>) -> Finding {
    const CHECK: &str = "eviction";
    const FIX: &str = "set `maxmemory`, and run: CONFIG SET maxmemory-policy volatile-lru";
    let Some(EvictionPolicy { name, has_limit }) = policy else {
        let fix = "give this user `+info`, or see in your provider's console that the policy is an LRU one";
        return Finding::warning(CHECK, format!("{server} does not say what it evicts"), fix);
    };
    match name.as_str() {
        _ if !has_limit => {
            Finding::warning(CHECK, format!("{server} has no `maxmemory`, so it can fill its host"), FIX)
        }
        "allkeys-lru" | "volatile-lru" => Finding::ok(CHECK, format!("{server} has {name}")),
        "noeviction" => {
            Finding::warning(CHECK, format!("{server} has noeviction: once it is full, each pod loads for itself"), FIX)
        }
        _ => Finding::problem(CHECK, format!("{server} has {name}, which can evict a lease while its load runs"), FIX),
    }
}

fn round_trip(survey: &Survey) -> Finding {
    let slow = |status: &PodStatus| (status.round_trip > SLOW_ROUND_TRIP).then(|| format!("{:.0?}", status.round_trip));
    let slowest = survey.pods.iter().flat_map(|pod| &pod.status).map(|status| status.round_trip).max();
    let fix = "move the store closer to those pods, or see whether they are short of CPU, or raise `store_timeout`";
    match describe_pods(survey, slow) {
        Some(slow) => Finding::warning("round-trip", slow, fix),
        None => {
            Finding::ok("round-trip", format!("at most {:.1?} from a pod to the store", slowest.unwrap_or_default()))
        }
    }
}

fn clocks(survey: &Survey) -> Finding {
    let off = |status: &PodStatus| {
        let offset = status.clock_offset_ms;
        let direction = if offset > 0 { "ahead of" } else { "behind" };
        let seconds = offset.unsigned_abs() / 1_000;
        (offset.unsigned_abs() > CLOCK_TOLERANCE_MS).then(|| format!("{seconds} s {direction} the store"))
    };
    let fix = "run NTP on the pods and the store. HTTP's `Date` and `Expires` depend on it, and with Memcached or DynamoDB so do \
               lifetimes and leases, by up to 3 s";
    match describe_pods(survey, off) {
        Some(off) => Finding::warning("clocks", off, fix),
        None => Finding::ok("clocks", "the pods are within 2 s of the store"),
    }
}

fn releases(survey: &Survey, store: Option<&StoreFacts>) -> Finding {
    const CHECK: &str = "releases";
    let releases =
        Vec::from_iter(BTreeSet::from_iter(survey.pods.iter().filter_map(|pod| pod.release.as_deref()))).join(", ");
    if releases.contains(',') {
        Finding::warning(
            CHECK,
            format!("the pods run {releases}"),
            "finish the upgrade. They can share the store meanwhile",
        )
    } else if store.is_some_and(|store| !store.policies.is_empty() && !store.lists_pods) {
        let detail = format!("the listed pods run {releases}, and Redis does not say whether any others are stalled");
        Finding::warning(CHECK, detail, "give this user `+pubsub`, or confirmations may leave such pods out")
    } else {
        Finding::ok(CHECK, format!("every pod runs {releases}"))
    }
}

fn follower(survey: &Survey) -> Finding {
    const CHECK: &str = "follower";
    let lags = Vec::from_iter(survey.pods.iter().flat_map(|pod| &pod.status).filter_map(|status| status.lag));
    let Some(longest) = lags.iter().max() else { return Finding::ok(CHECK, "no pod follows a database") };
    let behind =
        |status: &PodStatus| status.lag.filter(|lag| *lag > LONG_LAG).map(|lag| format!("{} s behind", lag.as_secs()));
    let not_following = |status: &PodStatus| status.lag.is_none().then(|| "does not follow the database".to_owned());
    if let Some(problem) = describe_pods(survey, |status| status.follow_problem.clone()) {
        Finding::problem(CHECK, problem, "run `cache.watch` again for that table, with its present columns")
    } else if let Some(behind) = describe_pods(survey, behind) {
        Finding::problem(CHECK, behind, "see in those pods' logs why they cannot read the database")
    } else if let Some(pods) = describe_pods(survey, not_following) {
        Finding::warning(
            CHECK,
            pods,
            "call `follow` in every pod, or a large write or a migration invalidates the whole namespace",
        )
    } else {
        Finding::ok(CHECK, format!("the pods are at most {longest:.1?} behind the database"))
    }
}

/// One finding for each template, with the tables that have it.
fn templates(survey: &Survey) -> Vec<Finding> {
    const CHECK: &str = "templates";
    let mut all = BTreeMap::<&str, (BTreeSet<&str>, bool)>::new();
    for (table, template, is_used) in
        survey.pods.iter().flat_map(|pod| &pod.status).flat_map(|status| &status.templates)
    {
        let (tables, is_used_anywhere) = all.entry(template).or_default();
        tables.insert(table);
        *is_used_anywhere |= is_used;
    }
    let finding = |(template, (tables, is_used)): (_, (BTreeSet<&str>, _))| {
        let detail = format!("`{template}` on {}", shortened(tables.into_iter().map(str::to_owned).collect(), ", "));
        let fix = "see whether the code spells it differently. If nothing needs it, `cache.unwatch` the table and watch it anew";
        match is_used {
            true => Finding::ok(CHECK, detail),
            false => Finding::warning(CHECK, format!("{detail}: no pod has declared or made such a tag"), fix),
        }
    };
    all.into_iter().map(finding).collect()
}

fn switches(survey: &Survey) -> Finding {
    let describe = |setting: &Setting| {
        let name = setting.name.as_deref().unwrap_or("the whole cache");
        match setting.verify.filter(|share| *share > COSTLY_SHARE) {
            _ if setting.mode != Mode::On => Some(format!("{name}: {}", setting.mode)),
            share => share.map(|share| format!("{name}: {:.0}% of hits also run the origin", share * 100.0)),
        }
    };
    let described = survey.settings.iter().filter_map(describe);
    match Vec::from_iter(described).join("; ") {
        none if none.is_empty() => Finding::ok("switches", "nothing is switched off"),
        some => Finding::warning(
            "switches",
            some,
            "once it is no longer needed, run `cachectl on [NAME]` or `cachectl verify default`",
        ),
    }
}

fn differences(survey: &Survey) -> impl Iterator<Item = Finding> {
    let fix =
        "a write changes that without invalidating the entry. Send its reads through a `Db`, or add the missing tag";
    let texts =
        BTreeSet::from_iter(survey.pods.iter().flat_map(|pod| &pod.status).flat_map(|status| &status.differences));
    texts.into_iter().map(move |text| Finding::problem("differences", text, fix))
}

/// One finding for each text, however many pods have it. The text has its own fix.
fn advice(survey: &Survey) -> impl Iterator<Item = Finding> {
    let texts = BTreeSet::from_iter(survey.pods.iter().flat_map(|pod| &pod.status).flat_map(|status| &status.advice));
    texts.into_iter().map(|text| Finding { severity: Severity::Warning, ..Finding::ok("names", text) })
}

fn describe_pods(survey: &Survey, trouble: impl Fn(&PodStatus) -> Option<String>) -> Option<String> {
    list(survey, |pod| trouble(pod.status.as_ref()?))
}

/// The pods that have some trouble, each with what it is. `None` if none has.
fn list(survey: &Survey, trouble: impl Fn(&Pod) -> Option<String>) -> Option<String> {
    let lines =
        Vec::from_iter(survey.pods.iter().filter_map(|pod| Some(format!("{}: {}", pod.label(), trouble(pod)?))));
    (!lines.is_empty()).then(|| shortened(lines, "; "))
}

fn shortened(mut items: Vec<String>, separator: &str) -> String {
    if items.len() > NAMED_ITEMS {
        let more = items.split_off(NAMED_ITEMS).len();
        items.push(format!("and {more} more"));
    }
    items.join(separator)
}
