//! A Prometheus that scrapes the pods and has the shipped alerts.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::UNIX_EPOCH;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_servers::{Process, free_port, wait_for};

use crate::monitoring::DIRECTORY;

pub type Seconds = f64;

pub fn now() -> Seconds {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

pub struct Prometheus {
    _process: Process,
    address: String,
    client: ureq::Agent,
    _directory: TempDir,
}

impl Prometheus {
    pub fn start(pods_by_run: &BTreeMap<&str, Vec<String>>) -> anyhow::Result<Self> {
        let (directory, address) = (TempDir::new()?, format!("127.0.0.1:{}", free_port()));
        let targets = pods_by_run.iter().map(|(run, pods)| json!({ "targets": pods, "labels": { "run": run } }));
        let settings = json!({
            "global": { "scrape_interval": "250ms", "evaluation_interval": "5s" },
            "rule_files": [format!("{DIRECTORY}/alerts.yml")],
            "scrape_configs": [{ "job_name": "catalog", "static_configs": Vec::from_iter(targets) }],
        });
        std::fs::write(directory.path().join("prometheus.yml"), settings.to_string())?;
        let mut command = Command::new("prometheus");
        command.current_dir(&directory).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        let process = Process::spawn(command.args(["--log.level=error", "--web.listen-address", &address]));
        let client = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let prometheus = Self { _process: process, address, client, _directory: directory };
        wait_for("Prometheus to start", || prometheus.number("vector(1)", now()).is_ok());
        Ok(prometheus)
    }

    pub fn ask(&self, path: &str, parameters: &[(&str, &str)]) -> anyhow::Result<Value> {
        let request = self.client.get(format!("http://{}/api/v1/{path}", self.address));
        let mut reply: Value = request.query_pairs(parameters.iter().copied()).call()?.body_mut().read_json()?;
        ensure!(reply["status"] == "success", "{parameters:?}: {}", reply["error"]);
        Ok(reply["data"].take())
    }

    /// One for each series.
    pub fn numbers(&self, query: &str, at: Seconds) -> anyhow::Result<Vec<f64>> {
        let data = self.ask("query", &[("query", query), ("time", &at.to_string())])?;
        data["result"].as_array().into_iter().flatten().map(|series| Ok(sample(&series["value"])?.1)).collect()
    }

    pub fn number(&self, query: &str, at: Seconds) -> anyhow::Result<f64> {
        self.numbers(query, at)?.first().copied().with_context(|| format!("no series for {query}"))
    }

    pub fn range(&self, query: &str, from: Seconds, to: Seconds) -> anyhow::Result<Vec<(Seconds, f64)>> {
        let (from, to) = (from.to_string(), to.to_string());
        let data = self.ask("query_range", &[("query", query), ("start", &from), ("end", &to), ("step", "0.25")])?;
        data["result"][0]["values"]
            .as_array()
            .with_context(|| format!("no series for {query}"))?
            .iter()
            .map(sample)
            .collect()
    }
}

fn sample(pair: &Value) -> anyhow::Result<(Seconds, f64)> {
    let (time, value) = pair[0].as_f64().zip(pair[1].as_str()).context("expected a sample")?;
    Ok((time, value.parse()?))
}
