//! What the requests around a flush add up to.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use comfy_table::{CellAlignment, Table, presets};

use super::traffic::Request;
use super::{AFTER, BEFORE};

/// For this long after the flush, more is asked of the database than it can do, in every mode.
const OVERLOAD: Duration = Duration::from_secs(3);

/// The hit ratio is back at this share of what the modes had before the flush, over this much time.
const RECOVERED: f64 = 0.9;
const WINDOW: Duration = Duration::from_secs(1);

pub struct Row {
    label: &'static str,
    answers_per_second: f64,
    /// Those whose result some client got.
    queries_per_second: f64,
    uncached_waits: Vec<Duration>,
    hit_ratio_before: f64,
    /// For each tenth of a second after the flush, that of the last window.
    hit_ratios: Vec<(Duration, f64)>,
}

impl Row {
    pub fn new(label: &'static str, flushed_at: SystemTime, requests: &[Request], mut waits: Vec<Duration>) -> Self {
        let begun_in = |span: Range<SystemTime>| requests.iter().filter(move |request| span.contains(&request.began));
        let hit_ratio = |span: Range<SystemTime>| {
            let hits = begun_in(span.clone()).filter(|it| it.loaded_at.is_some_and(|loaded_at| loaded_at < it.began));
            hits.count() as f64 / begun_in(span).count().max(1) as f64
        };
        let moments = (0..).map(|tenth| Duration::from_millis(100 * tenth)).take_while(|it| *it + WINDOW <= AFTER);
        let hit_ratios =
            moments.map(|it| (it + WINDOW, hit_ratio(flushed_at + it..flushed_at + it + WINDOW))).collect();

        let overload = flushed_at..flushed_at + OVERLOAD;
        let loads =
            requests.iter().filter_map(|it| Some((it.customer, it.loaded_at.filter(|at| overload.contains(at))?)));
        let answers = begun_in(overload.clone()).filter(|request| request.loaded_at.is_some());
        waits.sort_unstable();
        Self {
            label,
            answers_per_second: answers.count() as f64 / OVERLOAD.as_secs_f64(),
            queries_per_second: BTreeSet::from_iter(loads).len() as f64 / OVERLOAD.as_secs_f64(),
            uncached_waits: waits,
            hit_ratio_before: hit_ratio(flushed_at - BEFORE..flushed_at),
            hit_ratios,
        }
    }
}

/// `best` is how many queries the database ends in a second when it is not overloaded.
pub fn table(rows: &[Row], best: f64) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header([
        "mode".to_owned(),
        format!("answers a second,\nfirst {OVERLOAD:?}"),
        "useful queries,\nof the best".to_owned(),
        "uncached query, ms\np50 / p99".to_owned(),
        "hit ratio\nback after".to_owned(),
    ]);
    let wanted = RECOVERED * rows.iter().map(|row| row.hit_ratio_before).sum::<f64>() / rows.len() as f64;
    for row in rows {
        let recovery = row.hit_ratios.iter().find(|(_, ratio)| *ratio >= wanted);
        let wait = |percent: usize| row.uncached_waits[row.uncached_waits.len() * percent / 100].as_millis();
        table.add_row([
            row.label.to_owned(),
            format!("{:.0}", row.answers_per_second),
            format!("{:.0}%", 100.0 * row.queries_per_second / best),
            format!("{} / {}", wait(50), wait(99)),
            recovery.map_or(format!("over {AFTER:?}"), |(time, _)| format!("{:.1}s", time.as_secs_f64())),
        ]);
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}
