//! `cachectl pods`

use std::time::Duration;

use cache_core::fleet::{Fleet, Pod};
use serde::Serialize;
use serde_json::json;

use crate::output::{self, Outcome, Output, or_dash};

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    id: &'a str,
    release: Option<&'a str>,
    healthy: bool,
    problem: Option<&'a str>,
    lag_ms: Option<u128>,
    round_trip_ms: Option<f64>,
    entries: Option<u64>,
    delayed_writes: u64,
}

pub async fn run(fleet: &Fleet, output: Output) -> anyhow::Result<Outcome> {
    let survey = fleet.survey().await?;
    let rows = Vec::from_iter(survey.pods.iter().map(Row::of));
    let header = ["POD", "RELEASE", "LAG", "ROUND TRIP", "ENTRIES", "DELAYED WRITES", "HEALTH"];
    let text = output::table(header, rows.iter().map(Row::cells)) + &output::settings(&survey);
    output.print(&json!({ "pods": rows, "settings": survey.settings }), text)?;
    Ok(Outcome::done_if(survey.is_confirmed()))
}

impl<'a> Row<'a> {
    fn of(pod: &'a Pod) -> Self {
        let status = pod.status.as_ref();
        let reported = status.and_then(|status| status.problem.as_deref().or(status.follow_problem.as_deref()));
        let problem = output::why_unconfirmed(pod).or(reported);
        Self {
            name: pod.label(),
            id: &pod.id,
            release: pod.release.as_deref(),
            healthy: problem.is_none(),
            problem,
            lag_ms: status.and_then(|status| status.lag).as_ref().map(Duration::as_millis),
            round_trip_ms: status.map(|status| status.round_trip.as_micros() as f64 / 1e3),
            entries: status.map(|status| status.entries),
            delayed_writes: pod.delayed_writes,
        }
    }

    fn cells(&self) -> [String; 7] {
        [
            self.name.to_owned(),
            or_dash(self.release),
            or_dash(self.lag_ms.map(|lag| format!("{lag} ms"))),
            or_dash(self.round_trip_ms.map(|time| format!("{time:.1} ms"))),
            or_dash(self.entries),
            self.delayed_writes.to_string(),
            self.problem.unwrap_or("ok").to_owned(),
        ]
    }
}
