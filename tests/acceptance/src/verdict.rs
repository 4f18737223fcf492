//! What each run must show.

use std::fmt;

use anyhow::Context;

use crate::prometheus::{Prometheus, Seconds};
use crate::run::{Kind, LENGTH, OUTAGE_LIFETIMES, PODS, Record, Run, TTL};

const P95_BUDGET_MS: f64 = 25.0;
/// A 503 must not have waited for Redis's deadline.
const PROMPT_MS: f64 = 100.0;
const RECOVERY: Seconds = 2.0;

pub struct Figures {
    requests: f64,
    errors: f64,
    queries: f64,
    pool_waits: f64,
    p95_ms: f64,
    p99_ms: f64,
    client_p95_ms: f64,
}

impl Figures {
    pub const HEADER: [&str; 8] =
        ["run", "requests", "errors", "queries", "pool waits", "p95, ms", "p99, ms", "p95 at k6, ms"];

    pub fn row(&self, run: &Run) -> Vec<String> {
        let counts = [self.requests, self.errors, self.queries, self.pool_waits].map(|count| count.to_string());
        let times = [self.p95_ms, self.p99_ms, self.client_p95_ms].map(|ms| format!("{ms:.1}"));
        [run.label.to_owned()].into_iter().chain(counts).chain(times).collect()
    }
}

#[derive(Default)]
pub struct Verdict(Vec<(bool, String)>);

impl Verdict {
    pub fn require(&mut self, holds: bool, claim: String) {
        self.0.push((holds, claim));
    }

    pub fn is_pass(&self) -> bool {
        self.0.iter().all(|(holds, _)| *holds)
    }

    pub fn judge(&mut self, prometheus: &Prometheus, record: &Record) -> anyhow::Result<Figures> {
        let (series, end) = (record.series(), record.settled);
        let total = |metric: &str, at| prometheus.number(&format!("sum({metric}{{{series}}})"), at);
        let errors = |at| {
            let query = format!("sum(catalog_request_seconds_count{{{series}, status!='200'}}) or vector(0)");
            prometheus.number(&query, at)
        };
        let latency_ms = |quantile: f64, status: &str| {
            let buckets = format!("sum by (le) (catalog_request_seconds_bucket{{{series}, status=~'{status}'}})");
            prometheus.number(&format!("1000 * histogram_quantile({quantile}, {buckets})"), end)
        };
        let figures = Figures {
            requests: total("catalog_request_seconds_count", end)?,
            errors: errors(end)?,
            queries: total("catalog_queries_total", end)?,
            pool_waits: total("catalog_pool_waits_total", end)?,
            p95_ms: latency_ms(0.95, ".*")?,
            p99_ms: latency_ms(0.99, ".*")?,
            client_p95_ms: record.client_p95_ms,
        };
        let Figures { requests, errors: failed, queries, pool_waits, .. } = figures;
        let mut require = |holds, claim: String| self.require(holds, format!("{}: {claim}", record.run.label));
        let expiries = (LENGTH / TTL).floor();
        require(queries == record.statements, format!("{queries} queries, and PostgreSQL ran {}", record.statements));
        require(requests == record.requests, format!("{requests} requests, and k6 sent {}", record.requests));

        match record.run.kind {
            Kind::Unprotected => {
                require(
                    queries >= 10.0 * (expiries + 1.0),
                    format!("10 or more queries for each of {expiries} expiries"),
                );
                require(pool_waits > 0.0, "callers waited for the pool".to_owned());
                return Ok(figures);
            }
            Kind::Protected => {
                require(
                    (7.0..=expiries + 1.0).contains(&queries),
                    format!("one query, and one for each of 6 to {expiries} expiries"),
                );
                require(pool_waits == 0.0 && failed == 0.0, "no pool wait and no error".to_owned());
                require(
                    figures.p95_ms.max(figures.client_p95_ms) <= P95_BUDGET_MS,
                    format!("p95 within {P95_BUDGET_MS} ms"),
                );
                return Ok(figures);
            }
            Kind::Bypassing | Kind::Rejecting => {}
        }

        let (stopped, restarted) = record.outage.context("Redis was not stopped")?;
        let counter = format!("catalog_queries_total{{{series}}}");
        let loads = prometheus.numbers(&format!("{counter} - {counter} @ {stopped:.3}"), restarted)?;
        let open = total("redis_breaker_open", restarted)?;
        require(open == PODS as f64, format!("{open} of {PODS} breakers opened"));
        if record.run.kind == Kind::Bypassing {
            require(loads == [OUTAGE_LIFETIMES; PODS], format!("one load per pod and expiry in the outage: {loads:?}"));
            require(failed == 0.0, "no error".to_owned());
        } else {
            let (rejected, slow) = (total_with(prometheus, &series, "503", end)?, latency_ms(0.99, "503")?);
            require(loads == [0.0; PODS], format!("no load in the outage: {loads:?}"));
            require(
                rejected == failed && slow <= PROMPT_MS,
                format!("every error is a 503, with a p99 of {slow:.1} ms"),
            );
        }

        let recovered = restarted + RECOVERY;
        let later_queries = queries - total("catalog_queries_total", recovered)?;
        let later_expiries = ((record.began + LENGTH - recovered) / TTL).ceil();
        let is_sound = total("redis_breaker_open", recovered)? == 0.0 && errors(recovered)? == failed;
        require(is_sound, format!("no open breaker and no error from {RECOVERY} s after the restart"));
        let claim = format!("then {later_queries} queries in the fleet, for at most {later_expiries} expiries");
        require((1.0..=later_expiries).contains(&later_queries), claim);
        Ok(figures)
    }
}

fn total_with(prometheus: &Prometheus, series: &str, status: &str, at: Seconds) -> anyhow::Result<f64> {
    prometheus.number(&format!("sum(catalog_request_seconds_count{{{series}, status='{status}'}})"), at)
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(holds, claim)| writeln!(f, "{} {claim}", if *holds { "ok  " } else { "FAIL" }))
    }
}
