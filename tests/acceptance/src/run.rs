//! The runs, and the servers that they use.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;
use tempfile::TempDir;
use test_servers::{Postgres, Process, Redis, free_port, wait_for};

use crate::prometheus::{Prometheus, Seconds, now};

pub const PODS: usize = 3;
pub const LENGTH: Seconds = 45.0;
pub const TTL: Seconds = 6.0;
/// Between two expiries, so that it is plain which ones fall in the outage.
const OUTAGE_BEGINS: Seconds = 1.5 * TTL;
pub const OUTAGE_LIFETIMES: f64 = 3.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Unprotected,
    Protected,
    Bypassing,
    Rejecting,
}

pub struct Run {
    pub label: &'static str,
    pub kind: Kind,
    users: u32,
    options: &'static str,
}

pub const RUNS: [Run; 5] = [
    Run { label: "before, 200 users", kind: Kind::Unprotected, users: 200, options: "--mode check-then-load" },
    Run { label: "after, 200 users", kind: Kind::Protected, users: 200, options: "--mode sync-stale" },
    Run { label: "after, 20 users", kind: Kind::Protected, users: 20, options: "--mode sync-stale" },
    Run { label: "outage, bypassing", kind: Kind::Bypassing, users: 200, options: "--mode sync" },
    Run { label: "outage, rejecting", kind: Kind::Rejecting, users: 200, options: "--mode sync --reject-in-outage" },
];

/// When things happened, and what PostgreSQL and k6 saw for themselves.
pub struct Record {
    pub run: &'static Run,
    pub began: Seconds,
    pub outage: Option<(Seconds, Seconds)>,
    /// By now Prometheus has the final counts.
    pub settled: Seconds,
    pub statements: f64,
    pub requests: f64,
    pub client_p95_ms: f64,
}

impl Record {
    /// The label matcher for this run's series.
    pub fn series(&self) -> String {
        format!("run={:?}", self.run.label)
    }
}

pub struct Stack {
    catalog: PathBuf,
    redis: Redis,
    postgres: Postgres,
    pub prometheus: Prometheus,
    /// Each run's pods have addresses of their own, so that their counters start at zero.
    metrics: BTreeMap<&'static str, Vec<String>>,
    directory: TempDir,
}

impl Stack {
    pub fn start(catalog: PathBuf) -> anyhow::Result<Self> {
        let directory = TempDir::new()?;
        let policies = ["check_then_load", "sync", "sync_stale"].map(|name| format!("{name}.ttl = '{TTL}s'\n"));
        std::fs::write(directory.path().join("policies.toml"), policies.concat())?;
        std::fs::write(directory.path().join("users.js"), include_str!("users.js"))?;
        let postgres = Postgres::with(&["-c", "shared_preload_libraries=pg_stat_statements"]);
        postgres.run("CREATE EXTENSION pg_stat_statements");
        let addresses = || (0..PODS).map(|_| format!("127.0.0.1:{}", free_port())).collect();
        let metrics = RUNS.iter().map(|run| (run.label, addresses())).collect();
        let prometheus = Prometheus::start(&metrics)?;
        Ok(Self { catalog, redis: Redis::start(), postgres, prometheus, metrics, directory })
    }

    pub fn perform(&mut self, run: &'static Run) -> anyhow::Result<Record> {
        self.redis.run::<()>("FLUSHALL");
        let pods = self.metrics[run.label].iter().map(|metrics| self.start_pod(run, metrics));
        let (_pods, addresses): (Vec<_>, Vec<_>) = pods.collect::<anyhow::Result<_>>()?;
        let count = |query: String| self.prometheus.number(&query, now()).unwrap_or(0.0);
        let series = format!("run={:?}", run.label);
        wait_for("the first scrapes", || count(format!("count(catalog_queries_total{{{series}}})")) == PODS as f64);
        self.postgres.run("SELECT pg_stat_statements_reset()");

        let mut k6 = Command::new("k6");
        k6.current_dir(&self.directory).stdout(Stdio::null());
        k6.args(["run", "--quiet", "--no-usage-report", "--address=127.0.0.1:0", "--summary-export=summary.json"]);
        k6.arg(format!("--vus={}", run.users)).arg(format!("--duration={LENGTH}s"));
        let mut k6 = Process::spawn(k6.arg(format!("--env=PODS={}", addresses.join(","))).arg("users.js"));
        wait_for("the first query", || count(format!("sum(catalog_queries_total{{{series}}})")) > 0.0);
        let began = now();
        let outage = matches!(run.kind, Kind::Bypassing | Kind::Rejecting).then(|| self.stop_redis_for_a_while());
        ensure!(k6.0.wait()?.success(), "k6 failed");

        sleep(Duration::from_millis(1500));
        let summary: Value = serde_json::from_slice(&std::fs::read(self.directory.path().join("summary.json"))?)?;
        let of_k6 = |metric: &str, field: &str| summary["metrics"][metric][field].as_f64().context("k6's summary");
        let calls = "SELECT sum(calls) FROM pg_stat_statements WHERE query LIKE '%count(DISTINCT customer)%'";
        Ok(Record {
            run,
            began,
            outage,
            settled: now(),
            statements: self.postgres.run(calls).parse()?,
            requests: of_k6("http_reqs", "count")?,
            client_p95_ms: of_k6("http_req_duration", "p(95)")?,
        })
    }

    fn start_pod(&self, run: &Run, metrics: &str) -> anyhow::Result<(Process, String)> {
        let mut command = Command::new(&self.catalog);
        command.args(["--listen", "127.0.0.1:0", "--metrics", metrics]).args(run.options.split(' '));
        command.args(["--store", &self.redis.url(), "--database", &self.postgres.url()]);
        command.arg("--policies").arg(self.directory.path().join("policies.toml"));
        let mut pod = Process::spawn(command.stdout(Stdio::piped()));
        let line = pod.0.stdout.as_mut().and_then(|output| BufReader::new(output).lines().next());
        let address = line.context("a pod did not start")??.replace("Listening on ", "");
        Ok((pod, address))
    }

    fn stop_redis_for_a_while(&mut self) -> (Seconds, Seconds) {
        sleep(Duration::from_secs_f64(OUTAGE_BEGINS));
        self.redis.process.kill();
        let stopped = now();
        sleep(Duration::from_secs_f64(OUTAGE_LIFETIMES * TTL));
        let restarted = now();
        self.redis.restart();
        (stopped, restarted)
    }
}
