//! `cachectl stats`

use cache_core::fleet::{Fleet, NameStatus, Pod, Survey};
use cache_core::{Counts, Mode};
use serde::Serialize;
use serde_json::json;

use crate::output::{self, Outcome, Output, or_dash};

/// One name in the fleet, or in one pod.
#[derive(Serialize)]
struct Row {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<String>,
    /// `None` if the pods differ.
    mode: Option<Mode>,
    calls: u64,
    hit_ratio: Option<f64>,
    mean_load_ms: Option<f64>,
    #[serde(flatten)]
    counts: Counts,
}

pub async fn run(fleet: &Fleet, name: Option<&str>, output: Output) -> anyhow::Result<Outcome> {
    let survey = fleet.survey().await?;
    let (label, rows) = match name {
        Some(name) => ("POD", by_pod(&survey, &survey.find_name(name)?)),
        None => ("NAME", by_name(&survey)),
    };
    let header = [
        label,
        "MODE",
        "CALLS",
        "HIT RATIO",
        "WAITED",
        "LOADS",
        "FAILED",
        "MEAN LOAD",
        "LIMIT",
        "QUEUED",
        "REJECTED",
        "VERIFIED",
        "DIFFERENCES",
    ];
    let mut text = output::table(header, rows.iter().map(Row::cells)) + &output::settings(&survey);

    let silent = Vec::from_iter(survey.pods.iter().filter(|pod| pod.status.is_none()).map(Pod::label));
    if !silent.is_empty() {
        text += &format!("These pods did not answer, and are left out: {}\n", silent.join(", "));
    }
    let omitted = survey.pods.iter().flat_map(|pod| &pod.status).map(|status| status.omitted_names).max().unwrap_or(0);
    if omitted > 0 {
        text += &format!("A pod has left out its {omitted} least busy names\n");
    }
    let json = json!({ "names": rows, "settings": survey.settings, "unanswered": silent, "omitted_names": omitted });
    output.print(&json, text)?;
    Ok(Outcome::done_if(silent.is_empty()))
}

fn by_name(survey: &Survey) -> Vec<Row> {
    let row = |(name, counts): (String, Counts)| {
        let mut modes = statuses(survey, &name).map(|(_, status)| status.mode);
        let mode = modes.next().filter(|first| modes.all(|mode| mode == *first));
        Row::new(&name, None, mode, counts)
    };
    survey.counts().into_iter().map(row).collect()
}

fn by_pod(survey: &Survey, name: &str) -> Vec<Row> {
    statuses(survey, name).map(|(pod, status)| Row::new(name, Some(pod), Some(status.mode), status.counts)).collect()
}

fn statuses<'a>(survey: &'a Survey, name: &'a str) -> impl Iterator<Item = (&'a Pod, &'a NameStatus)> {
    survey.pods.iter().filter_map(move |pod| Some((pod, pod.status.as_ref()?.names.get(name)?)))
}

impl Row {
    fn new(name: &str, pod: Option<&Pod>, mode: Option<Mode>, counts: Counts) -> Self {
        let loads = counts.loads_started;
        Self {
            name: name.to_owned(),
            pod: pod.map(|pod| pod.label().to_owned()),
            mode,
            calls: counts.calls(),
            hit_ratio: counts.hit_ratio(),
            mean_load_ms: (loads > 0).then(|| counts.load_micros as f64 / loads as f64 / 1e3),
            counts,
        }
    }

    fn cells(&self) -> [String; 13] {
        [
            self.pod.as_ref().unwrap_or(&self.name).clone(),
            self.mode.map_or_else(|| "mixed".to_owned(), |mode| mode.to_string()),
            self.calls.to_string(),
            or_dash(self.hit_ratio.map(|ratio| format!("{:.1}%", ratio * 100.0))),
            self.counts.loads_coalesced.to_string(),
            self.counts.loads_started.to_string(),
            self.counts.loads_failed.to_string(),
            or_dash(self.mean_load_ms.map(|time| format!("{time:.1} ms"))),
            or_dash(Some(self.counts.concurrency_limit).filter(|limit| *limit > 0)),
            self.counts.loads_queued.to_string(),
            self.counts.rejected.to_string(),
            self.counts.verified.to_string(),
            self.counts.differences.to_string(),
        ]
    }
}
