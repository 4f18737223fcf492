//! What a mode's queries and requests add up to.

use std::time::{Duration, SystemTime};

use anyhow::ensure;
use comfy_table::{CellAlignment, Table, presets};
use example_catalog::{Mode, TTL};

use super::clients::Request;
use crate::pod::Findings;

/// The request that starts a query begins a little before it.
const LEAD: Duration = Duration::from_millis(5);

/// Covers the coarse clocks by which a value may expire early.
const CLOCK_SLACK: Duration = Duration::from_millis(100);

type Span = (SystemTime, SystemTime);

pub struct Row {
    mode: Mode,
    queries: usize,
    /// The cold start counts as one.
    expiries: usize,
    /// Queries beyond those that the mode promises.
    excess: usize,
    later_waits: u64,
    peak_waiting: u32,
    errors: usize,
    latencies: Vec<Duration>,
    miss_latencies: Vec<Duration>,
}

impl Row {
    pub fn new(mode: Mode, pods: &[Findings], requests: &[Request]) -> Self {
        let queries: Vec<_> = pods.iter().flat_map(|pod| pod.usage.queries.clone()).collect();
        let windows = miss_windows(&queries);
        let per_pod = pods.iter().map(|pod| miss_windows(&pod.usage.queries).len());
        let (expiries, allowed) = match mode {
            Mode::CheckThenLoad => (windows.len(), queries.len()),
            Mode::Local => (per_pod.clone().max().unwrap_or(0), per_pod.sum()),
            _ => (windows.len(), windows.len()),
        };
        let latencies = |includes: &dyn Fn(&&Request) -> bool| {
            let mut latencies: Vec<_> = requests.iter().filter(includes).map(|request| request.latency).collect();
            latencies.sort_unstable();
            latencies
        };
        Self {
            mode,
            queries: queries.len(),
            expiries,
            excess: queries.len() - allowed,
            later_waits: pods.iter().map(|pod| pod.later_waits).sum(),
            peak_waiting: pods.iter().map(|pod| pod.usage.peak_waiting).max().unwrap_or(0),
            errors: requests.iter().filter(|request| !request.succeeded).count(),
            latencies: latencies(&|_| true),
            miss_latencies: latencies(&|request| {
                windows.iter().any(|(from, to)| (*from - LEAD..=*to).contains(&request.began))
            }),
        }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        let (mode, Self { excess, errors, later_waits, .. }) = (label(self.mode), self);
        if self.mode != Mode::CheckThenLoad {
            ensure!(*excess == 0, "`{mode}` ran {excess} queries too many");
            ensure!(*errors == 0, "`{mode}` failed {errors} requests");
            ensure!(self.expiries > 1, "`{mode}` saw no expiry, so it shows nothing; raise --seconds");
            ensure!(
                self.mode != Mode::SyncStale || *later_waits == 0,
                "`{mode}` made {later_waits} calls wait for a refresh"
            );
        }
        Ok(())
    }
}

/// Groups queries by the expiry that caused them, and returns each group's span. A query belongs to
/// a new expiry only if it began a lifetime after the group's first answer.
fn miss_windows(queries: &[Span]) -> Vec<Span> {
    let mut queries = queries.to_vec();
    queries.sort_unstable();
    let mut groups: Vec<(Span, SystemTime)> = Vec::new();
    for (began, ended) in queries {
        match groups.last_mut() {
            Some(((_, last_end), first_end)) if began < *first_end + TTL - CLOCK_SLACK => {
                (*first_end, *last_end) = (ended.min(*first_end), ended.max(*last_end));
            }
            _ => groups.push(((began, ended), ended)),
        }
    }
    groups.into_iter().map(|(span, _)| span).collect()
}

pub fn label(mode: Mode) -> &'static str {
    match mode {
        Mode::CheckThenLoad => "check, then load",
        Mode::Local => "sync, local",
        Mode::Sync => "sync",
        Mode::SyncStale => "sync, stale",
        Mode::Layer => "layer",
    }
}

pub fn table(rows: &[Row]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header([
        "mode",
        "queries",
        "per\nexpiry",
        "peak pool\nwaiters",
        "errors",
        "all requests, ms\np50 / p95 / p99 / max",
        "begun in a miss window, ms\np50 / p95 / p99 / max",
    ]);
    for row in rows {
        table.add_row([
            label(row.mode).to_owned(),
            row.queries.to_string(),
            format!("{:.1}", row.queries as f64 / row.expiries.max(1) as f64),
            row.peak_waiting.to_string(),
            row.errors.to_string(),
            percentiles(&row.latencies),
            percentiles(&row.miss_latencies),
        ]);
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

fn percentiles(sorted: &[Duration]) -> String {
    let at = |percent: usize| match sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)) {
        Some(latency) if latency.as_millis() < 10 => format!("{:.1}", latency.as_secs_f64() * 1000.0),
        Some(latency) => latency.as_millis().to_string(),
        None => "-".to_owned(),
    };
    [50, 95, 99, 100].map(at).join(" / ")
}

#[cfg(test)]
mod tests {
    use example_catalog::database::Usage;

    use super::*;

    fn check(mode: Mode, starts_per_pod: &[&[u64]], later_waits: u64) -> Result<(), String> {
        let at = |millis| SystemTime::UNIX_EPOCH + Duration::from_millis(1000 + millis);
        let pod = |starts: &&[u64]| {
            let mut usage = Usage::default();
            usage.queries = starts.iter().map(|start| (at(*start), at(start + 30))).collect();
            Findings { usage, later_waits }
        };
        Row::new(mode, &Vec::from_iter(starts_per_pod.iter().map(pod)), &[]).check().map_err(|error| error.to_string())
    }

    #[test]
    fn a_second_query_within_a_lifetime_fails_the_run() {
        assert_eq!(check(Mode::Sync, &[&[0], &[1530]], 9), Ok(()));
        assert_eq!(check(Mode::Sync, &[&[0, 1530], &[900]], 0).unwrap_err(), "`sync` ran 1 queries too many");
        assert_eq!(check(Mode::Local, &[&[0, 1530], &[5, 1540]], 0), Ok(()));
        assert!(check(Mode::Local, &[&[0, 5, 1540]], 0).is_err());
        assert!(check(Mode::SyncStale, &[&[0, 1530]], 1).is_err());
    }
}
