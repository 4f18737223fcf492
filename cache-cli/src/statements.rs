//! `cachectl statements`

use cache_core::fleet::{Fleet, Pod, Statement};
use serde::Serialize;
use serde_json::json;

use crate::output::{Outcome, Output};

#[derive(Serialize)]
struct Row {
    share_of_loads: f64,
    #[serde(flatten)]
    statement: Statement,
}

pub async fn run(fleet: &Fleet, output: Output) -> anyhow::Result<Outcome> {
    let survey = fleet.survey().await?;
    // A run of the origin for `verify` counts for its statements too.
    let loads =
        survey.counts().values().map(|counts| counts.loads_started as f64 + counts.verified as f64).sum::<f64>();
    let row = |statement: Statement| Row { share_of_loads: (statement.loads as f64 / loads).min(1.0), statement };
    let rows = Vec::from_iter(survey.statements().into_iter().map(row));

    let mut text = String::from_iter(rows.iter().map(Row::paragraph));
    if rows.is_empty() {
        text += "No statement has depended on a whole table, or kept its load from being stored\n";
    }
    let silent = Vec::from_iter(survey.pods.iter().filter(|pod| pod.status.is_none()).map(Pod::label));
    if !silent.is_empty() {
        text += &format!("These pods did not answer, and are left out: {}\n", silent.join(", "));
    }
    output.print(&json!({ "statements": rows, "unanswered": silent }), text)?;
    Ok(Outcome::done_if(silent.is_empty()))
}

impl Row {
    fn paragraph(&self) -> String {
        let Statement { text, is_stored, cause, .. } = &self.statement;
        let kind = if *is_stored { "whole table" } else { "not stored" };
        format!("{:.1}% of loads, {kind}: {cause}\n    {text}\n\n", self.share_of_loads * 100.0)
    }
}
