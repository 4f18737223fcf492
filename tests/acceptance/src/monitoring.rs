//! Runs every query of the shipped dashboard and alerts.

use std::collections::BTreeSet;
use std::convert::Infallible;

use anyhow::{Context, anyhow};
use promql_parser::parser::{Expr, MatrixSelector, VectorSelector, parse};
use promql_parser::util::{ExprVisitor, walk_expr};
use serde_json::Value;

use crate::prometheus::{Prometheus, now};
use crate::verdict::Verdict;

pub const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../monitoring");

/// It has a series for each pod that has delayed a write, and these runs have no writes. The suite's `telemetry` tests read it.
const ONLY_WITH_A_SLOW_POD: &str = "cache_writes_delayed_total";

pub fn check(prometheus: &Prometheus, verdict: &mut Verdict) -> anyhow::Result<()> {
    let dashboard: Value = serde_json::from_slice(&std::fs::read(format!("{DIRECTORY}/dashboard.json"))?)?;
    let rules = prometheus.ask("rules", &[])?;
    let panels = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let alerts = items(&rules["groups"]).flat_map(|group| items(&group["rules"]));
    let variables = items(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query");
    let of_variable = |variable: &Value| {
        let (series, _label) = variable["query"].as_str()?.strip_prefix("label_values(")?.rsplit_once(',')?;
        Some(series.to_owned())
    };
    let sources: [(_, Option<Vec<_>>); 3] = [
        ("panels", panels.map(|target| target["expr"].as_str().map(str::to_owned)).collect()),
        ("variables", variables.map(of_variable).collect()),
        ("alerts", alerts.map(|rule| rule["query"].as_str().map(str::to_owned)).collect()),
    ];

    for (source, queries) in sources {
        let (queries, mut named) = (queries.context("a query is not text")?, Selectors::default());
        for query in &queries {
            let query = query.replace("$__rate_interval", "1m").replace("$job", "catalog").replace("$name", ".*");
            prometheus.numbers(&query, now())?;
            let Ok(_) = walk_expr(&mut named, &parse(&query).map_err(|error| anyhow!("{query}: {error}"))?);
        }
        let is_absent = |series: &&String| prometheus.number(&format!("last_over_time({series}[1h])"), now()).is_err();
        let absent = Vec::from_iter(named.0.iter().filter(is_absent));
        let claim = format!("the {} queries of the {source} run, and lack no series: {absent:?}", queries.len());
        verdict.require(!named.0.is_empty() && absent.is_empty(), claim);
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[derive(Default)]
struct Selectors(BTreeSet<String>);

impl ExprVisitor for Selectors {
    type Error = Infallible;

    fn pre_visit(&mut self, expression: &Expr) -> Result<bool, Infallible> {
        if let Expr::VectorSelector(vs) | Expr::MatrixSelector(MatrixSelector { vs, .. }) = expression {
            // An offset may reach back to before the run began.
            let series = VectorSelector { offset: None, ..vs.clone() };
            if series.name.as_deref() != Some(ONLY_WITH_A_SLOW_POD) {
                self.0.insert(series.to_string());
            }
        }
        Ok(true)
    }
}
