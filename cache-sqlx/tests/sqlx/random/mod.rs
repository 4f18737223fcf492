//! Random schemas, queries and writes. After each write, every answer that is still cached must be the database's.
//!
//! `SQL_SEEDS=17..18` runs other seeds. `tests/full narrowing` checks that this fails when a rule is made too eager.

mod query;
mod schema;
mod short;

use std::collections::HashSet;
use std::ops::Range;

use cache_core::Cache;
use fastrand::Rng;
use sqlx::{Connection, PgConnection};
use test_servers::Postgres;

use self::schema::Schema;
use crate::support::*;

const ENTRIES_OF_QUERY: usize = 3;

/// Long queries combine the rules for narrowing. Short ones put each rule to the test by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Length {
    Long,
    Short,
}

#[derive(Debug, Default)]
struct Tally {
    /// Of a cached answer and a write that it has outlasted.
    pairs: usize,
    /// Those in which the write was to a table that the entry depends on by key.
    narrowed_pairs: usize,
    queries: usize,
}

#[tokio::test]
async fn cached_answers_to_long_queries_never_differ_from_the_database() {
    let tally = run(Length::Long, seeds(0..2), usize::MAX).await;
    assert!(tally.pairs > 5_000 && tally.narrowed_pairs > 1_000, "{tally:?}");
}

#[tokio::test]
async fn cached_answers_to_short_queries_never_differ_from_the_database() {
    let tally = run(Length::Short, seeds(0..2), usize::MAX).await;
    assert!(tally.pairs > 5_000 && tally.narrowed_pairs > 1_000, "{tally:?}");
}

#[tokio::test]
#[ignore = "takes minutes: tests/full narrowing"]
async fn at_length_a_million_cached_answers_do_not_differ() {
    let tally = run(Length::Long, seeds(3..1_000), 1_000_000).await;
    assert!(tally.pairs >= 1_000_000 && tally.narrowed_pairs > 100_000, "{tally:?}");
}

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("SQL_SEEDS") else { return default };
    let (start, end) = range.split_once("..").expect("a range such as 17..18");
    start.parse().unwrap()..end.parse().unwrap()
}

async fn run(length: Length, seeds: Range<u64>, enough_pairs: usize) -> Tally {
    // Another plan may pick another of two equal values, such as `a` and `A`.
    let server = Postgres::with(&["-c", "autovacuum=off", "-c", "plan_cache_mode=force_generic_plan", "-c", "jit=off"]);
    server.run("CREATE ROLE reader");
    let mut tally = Tally::default();
    for seed in seeds {
        server.run("CREATE DATABASE random");
        run_seed(&server, length, seed, &mut tally).await;
        server.run("DROP DATABASE random WITH (FORCE)");
        println!("after seed {seed}: {tally:?}");
        if tally.pairs >= enough_pairs {
            break;
        }
    }
    tally
}

struct Entry {
    sql: String,
    arguments: Vec<Argument>,
    /// As `explain` gave them when it was last loaded.
    reads: String,
}

async fn run_seed(server: &Postgres, length: Length, seed: u64, tally: &mut Tally) {
    let mut random = Rng::with_seed(seed);
    let url = format!("{}?statement-cache-capacity=1000", server.url_of("random"));
    let mut oracle = PgConnection::connect(&url).await.unwrap();
    let schema = Schema::create(&mut random, length, &mut oracle).await;
    fill(&url, "").await;
    let owner = Pod::start(Cache::default(), &url).await;
    let mut pod = owner.clone();
    if schema.has_policies {
        pod = owner.with(owner.db.with_setting("role", "reader").with_setting("app.tenant", 1));
        execute(&mut oracle, "SET ROLE reader; SET app.tenant = 1").await.unwrap();
    }

    let (mut entries, mut drawn) = (Vec::new(), HashSet::new());
    let (queries, writes) = if length == Length::Long { (60, 80) } else { (100, 30) };
    while entries.len() < queries * ENTRIES_OF_QUERY {
        let sql = schema.statement(&mut random);
        let number_type = random.u8(..);
        let all = Vec::from_iter((0..ENTRIES_OF_QUERY).map(|_| query::arguments(&mut random, number_type)));
        // sqlx prepares a text once, with the types of its first arguments.
        let is_new = drawn.insert(sql.clone());
        // PostgreSQL refuses some, such as a full join that has no equality.
        if is_new && fetch(&mut oracle, &sql, &all[0]).await.is_ok() {
            entries.extend(all.into_iter().map(|arguments| Entry {
                sql: sql.clone(),
                arguments,
                reads: String::new(),
            }));
            tally.queries += 1;
        }
    }

    let mut last_write = (String::new(), String::new());
    for step in 0..=writes {
        for Entry { sql, arguments, reads } in &mut entries {
            let (table, write) = &last_write;
            if let Some(cached) = pod.peek(sql, arguments).await {
                let found = fetch(&mut oracle, sql, arguments).await.map_err(|error| error.to_string());
                let context = format_args!("{}\n{sql}\n{arguments:?}\nreads {reads}\nafter {write}", schema.sql);
                assert!(
                    found.as_ref() == Ok(&cached),
                    "an answer differs, seed {seed}:\n{context}\n{cached:?}\n{found:?}"
                );
                tally.pairs += 1;
                tally.narrowed_pairs += usize::from(reads.contains(&format!("rows of public.{table} by")));
            } else if step == 0 || reads.contains(" by ") || random.u8(..4) == 0 {
                if let Err(error) = pod.try_read(sql, arguments).await {
                    assert!(fetch(&mut oracle, sql, arguments).await.is_err(), "{error}, seed {seed}: {sql}");
                    continue;
                }
                pod.store(sql, arguments).await;
                *reads = pod.explain(sql, arguments).await.reads.join(", ");
            }
        }
        // A write that breaks a constraint or finds no row is made anew.
        last_write = schema.write(&mut random);
        while !execute(&owner.db, &last_write.1).await.is_ok_and(|rows| rows > 0) {
            last_write = schema.write(&mut random);
        }
    }
    owner.db.close().await;
    owner.cache.shutdown().await;
}

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}
