//! Eight pods on one Redis that follow PostgreSQL.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::{Cache, Named, Policy};
use test_servers::{Postgres, Redis};
use tokio::time::{interval, sleep};
use tokio_postgres::Client;

use crate::TTL;
use crate::harness::{RUNTIME, compare, on_worker, print_alone, session};

const PODS: usize = 8;
const COMMITS: usize = 500;
const IDLE: Duration = Duration::from_secs(20);

/// The kernel counts a process's time in these.
const MILLIS_PER_TICK: f64 = 10.0;

pub fn run() {
    // Unlike in the tests, a commit waits for the disk.
    let server = Postgres::with(&["-c", "fsync=on"]);
    let redis = Redis::start();
    server.run(cache_postgres::FOLLOW_SQL);
    server.run(
        "CREATE TABLE plain (id int PRIMARY KEY, price int NOT NULL DEFAULT 0);
         INSERT INTO plain SELECT generate_series(0, 100000);
         CREATE TABLE watched (LIKE plain INCLUDING ALL);
         INSERT INTO watched TABLE plain;
         SELECT cache.watch('watched', 'item:{id}')",
    );
    server.run("VACUUM ANALYZE");
    let start = |_| {
        let cache = Cache::builder().redis(redis.url()).store_timeout(Duration::from_secs(5)).build().unwrap();
        RUNTIME.block_on(cache_postgres::follow(&cache, server.url()).into_future()).unwrap();
        cache
    };
    let pods = Vec::from_iter((0..PODS).map(start));

    idle_cost(&server, "8 idle pods");
    let client = Arc::new(session(&server.url()));
    print_delays("from a commit to the last of 8 pods", &pods, &client);
    for tags_per_second in [5_000, 20_000] {
        under_load(&server, tags_per_second, || {
            print_delays(&format!("the same beside {tags_per_second} tags a second"), &pods, &client)
        });
    }
    for (work, options) in [("", ""), (", no wait for the disk", "-c synchronous_commit=off")] {
        compare(
            &format!("32 writers of single rows{work}, commits a second, unwatched"),
            5,
            &mut || write_rate(&server, "plain", options),
            &mut [("watched and followed", &mut || write_rate(&server, "watched", options))],
        );
    }
    server.run(
        "DO $$ BEGIN FOR i IN 2..1000 LOOP
             EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, a text, b text, c int, d int, e date, f date, g bool)', i);
             PERFORM cache.watch(format('t%s', i), format('t%s:{id}', i));
             COMMIT;
         END LOOP; END $$",
    );
    // Otherwise the pods would still be trimming what the writers have logged.
    server.run("TRUNCATE cache.log; ANALYZE");
    idle_cost(&server, "the same with 1,000 watched tables");
    print_delays("from a commit to the last of 8 pods, with 1,000 watched tables", &pods, &client);
    pods.iter().for_each(|pod| RUNTIME.block_on(pod.shutdown()));
}

fn print_delays(work: &str, pods: &[Cache], client: &Arc<Client>) {
    let probe = |pod: &Cache| pod.named_local::<(), ()>("probe", Policy::new(TTL)).tags(|()| ["item:0"]);
    let mut delays = on_worker(delays(pods.iter().map(probe).collect(), Arc::clone(client)));
    delays.sort_by(f64::total_cmp);
    print_alone(&format!("{work}, median, ms"), delays[COMMITS / 2]);
    print_alone(&format!("{work}, p99, ms"), delays[COMMITS * 99 / 100]);
}

/// Each is the time from the return of a commit until no pod has the entry. They are looked at once a millisecond.
async fn delays(probes: Vec<Named<(), ()>>, client: Arc<Client>) -> Vec<f64> {
    let mut delays = Vec::new();
    for round in 0..COMMITS as u64 {
        // Varied, so that commits do not fall in step with the relay's polling.
        sleep(Duration::from_millis(round * 7 % 26)).await;
        for probe in &probes {
            while probe.peek(&()).await.unwrap().is_none() {
                probe.get_or_load(&(), || async { std::io::Result::Ok(()) }).await.unwrap();
            }
        }
        client.batch_execute("UPDATE watched SET price = price + 1 WHERE id = 0").await.unwrap();
        let committed = Instant::now();
        for probe in &probes {
            while probe.peek(&()).await.unwrap().is_some() {
                sleep(Duration::from_micros(100)).await;
            }
        }
        delays.push(committed.elapsed().as_secs_f64() * 1e3);
    }
    delays
}

/// A hundred commits a second change that many different rows, while `measure` runs.
fn under_load(server: &Postgres, tags_per_second: u64, measure: impl FnOnce()) {
    let client = session(&server.url());
    let rows = tags_per_second / 100;
    let (stop, mut stopped) = tokio::sync::oneshot::channel::<()>();
    let writer = RUNTIME.spawn(async move {
        let began = Instant::now();
        let mut ticks = interval(Duration::from_millis(10));
        let mut written = 0;
        while stopped.try_recv().is_err() {
            ticks.tick().await;
            let first = 1 + written % 100_000;
            let update = format!("UPDATE watched SET price = price + 1 WHERE id >= {first} AND id < {first} + {rows}");
            client.batch_execute(&update).await.unwrap();
            written += rows;
        }
        written as f64 / began.elapsed().as_secs_f64()
    });
    measure();
    stop.send(()).unwrap();
    print_alone("tags a second that were written meanwhile", RUNTIME.block_on(writer).unwrap());
}

pub fn write_rate(server: &Postgres, table: &str, options: &str) -> f64 {
    let script = tempfile::NamedTempFile::new().unwrap();
    let text = format!("\\set id random(1, 100000)\nUPDATE {table} SET price = price + 1 WHERE id = :id;\n");
    std::fs::write(&script, text).unwrap();
    let mut pgbench = Command::new("pgbench");
    pgbench.args(["-n", "-c", "32", "-T", "5", "-M", "prepared", "-f"]).arg(script.path()).arg(server.url());
    let report = String::from_utf8(pgbench.env("PGOPTIONS", options).output().unwrap().stdout).unwrap();
    report.split("tps = ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok()).expect("pgbench gives a rate")
}

fn idle_cost(server: &Postgres, work: &str) {
    // A pod replaces each connection after a minute, and the time of one that has ended could not be read.
    server.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'cache-postgres'");
    // A new session's first calls are not part of idling.
    std::thread::sleep(Duration::from_secs(5));
    let cpu_millis = |pid: &str| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let ticks = status.rsplit(')').next()?.split(' ').skip(12).take(2).map(|ticks| ticks.parse::<f64>().unwrap());
        Some((pid.to_owned(), ticks.sum::<f64>() * MILLIS_PER_TICK))
    };
    let backends = || {
        let pids = server.run("SELECT pid FROM pg_stat_activity WHERE application_name = 'cache-postgres'");
        HashMap::<_, _>::from_iter(pids.lines().filter_map(cpu_millis))
    };
    let number = |query: &str| server.run(query).parse::<f64>().unwrap();
    let totals = || {
        let transactions = number("SELECT xact_commit FROM pg_stat_database WHERE datname = 'postgres'");
        (transactions, backends(), number("SELECT pg_snapshot_xmax(pg_current_snapshot())"))
    };
    let before = totals();
    std::thread::sleep(IDLE);
    let after = totals();
    // A pod may close a spare connection meanwhile, which has been idle and so has cost nothing.
    let cpu = after.1.iter().map(|(pid, millis)| millis - before.1.get(pid).unwrap_or(&0.0)).sum();
    print_alone(&format!("{work}: connections"), after.1.len() as f64);
    for (what, total) in [
        ("transactions", after.0 - before.0),
        ("ms of the server's CPU", cpu),
        ("transactions that write", after.2 - before.2),
    ] {
        print_alone(&format!("{work}: {what}, each second"), total / IDLE.as_secs_f64());
    }
}
