//! `cachectl doctor`

use cache_core::fleet::{Finding, Fleet, Severity};
use serde_json::json;

use crate::output::{Outcome, Output};

pub async fn run(fleet: &Fleet, output: Output) -> anyhow::Result<Outcome> {
    let findings = fleet.doctor().await?;
    output.print(&json!({ "findings": findings }), String::from_iter(findings.iter().map(describe)))?;
    Ok(Outcome::done_if(findings.iter().all(|finding| finding.severity < Severity::Problem)))
}

fn describe(finding: &Finding) -> String {
    let severity = match finding.severity {
        Severity::Ok => "ok",
        Severity::Warning => "warning",
        _ => "PROBLEM",
    };
    let fix = finding.fix.as_ref().map(|fix| format!("{:21}fix: {fix}\n", "")).unwrap_or_default();
    format!("{severity:9}{:12}{}\n{fix}", finding.check, finding.detail)
}
