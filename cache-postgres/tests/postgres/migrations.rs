//! Random migrations among writes and cached reads. No read may be old once the pod has caught up.
//!
//! `MIGRATION_SEEDS=17..18` runs other seeds.

use std::collections::BTreeSet;

use cache_core::{Cache, Policy, depends_on};
use fastrand::Rng;
use test_servers::{Postgres, Redis};
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::following::patient;
use crate::support::{HOUR, Pod, database, dump_and_restore, session};

const TABLES: [&str; 2] = ["ants", "bees"];
const STEPS: usize = 75;

/// `$t` is a table, `$u` the other one, and `$n` a new number. One that does not fit the schema fails, and changes nothing.
const MIGRATIONS: [&str; 20] = [
    "ALTER TABLE $t ADD extra$n int DEFAULT $n",
    "ALTER TABLE $t DROP note, ADD note text DEFAULT 'n$n'",
    "ALTER TABLE $t DROP owner, ADD owner int",
    "ALTER TABLE $t ALTER owner TYPE bigint USING owner::text::bigint",
    "ALTER TABLE $t ALTER owner TYPE text",
    "ALTER TABLE $t ALTER owner TYPE numeric USING owner::text::numeric",
    "ALTER TABLE $t ALTER owner TYPE int USING (owner::text::int + 1) % 2",
    "ALTER TABLE $t RENAME owner TO owner$n; ALTER TABLE $t ADD owner int DEFAULT 1",
    "ALTER TABLE $t RENAME id TO spare; ALTER TABLE $t RENAME owner TO id; ALTER TABLE $t RENAME spare TO owner",
    "DO $$ BEGIN EXECUTE format('ALTER TYPE mood RENAME VALUE %L TO %L', enum_first(NULL::mood), 'm$n'); END $$",
    "CREATE TABLE copy AS TABLE $t; UPDATE copy SET note = 'c$n'; DROP TABLE $t CASCADE; ALTER TABLE copy RENAME TO $t",
    "CREATE TABLE copy AS TABLE $t; ALTER TABLE $t RENAME TO old$n; ALTER TABLE copy RENAME TO $t",
    "CREATE TABLE copy (LIKE $t) PARTITION BY LIST (part); CREATE TABLE rest$n PARTITION OF copy FOR VALUES IN (0, 1);
     INSERT INTO copy SELECT * FROM $t WHERE part < 2; DROP TABLE $t CASCADE; ALTER TABLE copy RENAME TO $t",
    "CREATE TABLE part$n (LIKE $t); INSERT INTO part$n (id, part) VALUES ('1', $n); ALTER TABLE $t ATTACH PARTITION part$n FOR VALUES IN ($n)",
    "DO $$ BEGIN EXECUTE format('ALTER TABLE $t DETACH PARTITION %s', (SELECT min(inhrelid::regclass::text) FROM pg_inherits
     WHERE inhparent = '$t'::regclass HAVING count(*) > 1)); END $$",
    "ALTER TABLE $t RENAME TO spare; ALTER TABLE $u RENAME TO $t; ALTER TABLE spare RENAME TO $u",
    "ALTER TABLE $t DISABLE TRIGGER ALL",
    "CREATE TABLE child$n () INHERITS ($t); INSERT INTO child$n (id, part) VALUES ('2', 0)",
    "TRUNCATE $t",
    RESTORE,
];
const RESTORE: &str = "dump and restore";

#[tokio::test]
async fn no_read_is_old_after_random_migrations() {
    let range = std::env::var("MIGRATION_SEEDS").unwrap_or_else(|_| "0..1".to_owned());
    let (first, end) = range.split_once("..").expect("a range such as 17..18");
    let mut succeeded = BTreeSet::new();
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    for seed in seeds.clone() {
        run(seed, &mut succeeded).await;
    }
    let missing = Vec::from_iter(MIGRATIONS.iter().filter(|migration| !succeeded.contains(*migration)));
    assert!(seeds.count() < 3 || missing.is_empty(), "these never ran: {missing:?}");
}

async fn run(seed: u64, succeeded: &mut BTreeSet<&'static str>) {
    let server = database("CREATE TYPE mood AS ENUM ('calm')").await;
    let partitioned = "PARTITION BY LIST (part); CREATE TABLE rest PARTITION OF bees FOR VALUES IN (0, 1);
        CREATE TABLE part PARTITION OF bees FOR VALUES IN (-1)";
    for (table, partitioning) in TABLES.into_iter().zip(["", partitioned]) {
        server.run(&format!(
            "CREATE TABLE {table} (id int, owner int, note text, part int, moods mood[]) {partitioning};
             SELECT cache.watch('{table}', '{table}:{{id}}', '{table}-of:{{owner}}')"
        ));
    }
    let redis = Redis::start();
    let builder = if seed % 3 == 2 { Cache::builder() } else { patient().redis(redis.url()) };
    let pods = [Pod::start(builder.clone(), &server.url()).await, Pod::start(builder, &server.url()).await];
    let writers = [session(&server.url()).await, session(&server.url()).await];
    let (reader, mut random, mut history) = (session(&server.url()).await, Rng::with_seed(seed), Vec::new());
    let mut migrations = MIGRATIONS;
    random.shuffle(&mut migrations);

    for step in 0..STEPS {
        let fill = |sql: &str, [table, other]: [&str; 2]| {
            sql.replace("$t", table).replace("$u", other).replace("$n", &(step + 2).to_string())
        };
        let tables = if random.bool() { TABLES } else { [TABLES[1], TABLES[0]] };
        // The last step's transaction has stayed open during its reads.
        writers[0].batch_execute("COMMIT").await.unwrap();
        if step % 3 == 2 {
            let migration = migrations[step / 3 % migrations.len()];
            let on_either = [tables, [tables[1], tables[0]]].map(|tables| fill(migration, tables));
            if let Some(sql) = on_either.into_iter().find(|sql| migrate(&server, sql)) {
                succeeded.insert(migration);
                history.push(sql);
            }
        } else if step % 3 == 1 && random.u8(..3) > 0 {
            server.run("SELECT cache.watch_all('public')");
            history.push("watch_all".to_owned());
        }
        if random.bool() {
            let pod = &pods[random.usize(..2)];
            compare_all(pod, &reader).await.unwrap_or_else(|read| panic!("seed {seed}: {read} after {history:#?}"));
        }
        for (writer, begin) in [(&writers[1], ""), (&writers[0], "BEGIN; ")] {
            history.push(format!("{begin}{}", fill(&write(&mut random), tables)));
            writer.batch_execute(history.last().unwrap()).await.unwrap();
        }
        let pod = &pods[random.usize(..2)];
        compare_all(pod, &reader).await.unwrap_or_else(|read| panic!("seed {seed}: {read} after {history:#?}"));
    }
    // A cache that stored nothing would never be old either.
    let counts = pods[0].cache.stats().total();
    assert!(counts.loads_started * 4 < counts.calls() * 3, "seed {seed}: {counts:?}");
}

fn migrate(server: &Postgres, sql: &str) -> bool {
    if sql != RESTORE {
        return server.try_run(sql).is_ok();
    }
    dump_and_restore(server, &[], || _ = server.run("UPDATE ants SET note = 'lost'"));
    true
}

/// Its values are literals of no type, so that it fits every type that the migrations give a column.
fn write(random: &mut Rng) -> String {
    let (id, owner) = (random.u8(..3), random.choice(["'0'", "'1'", "NULL"]).unwrap());
    match random.u8(..6) {
        0..3 => format!(
            "INSERT INTO $t (id, owner, part, moods) VALUES ('{id}', {owner}, 0, ARRAY[enum_first(NULL::mood)])"
        ),
        3 => format!("UPDATE $t SET owner = {owner}, part = 1 WHERE id = '{id}'"),
        4 => format!("UPDATE $t SET note = 'w$n' WHERE id = '{id}'"),
        _ => format!("DELETE FROM $t WHERE id = '{id}'"),
    }
}

/// Lets the pod catch up first. The error names a read that differs from the database's own answer.
async fn compare_all(pod: &Pod, reader: &Client) -> Result<(), String> {
    pod.recover().await;
    for table in TABLES {
        let by_id = (0..3).map(|id| (format!("id = '{id}'"), Some(format!("{table}:{id}"))));
        let by_owner = [("= '0'", "0"), ("= '1'", "1"), ("IS NULL", "null")]
            .map(|(test, owner)| (format!("owner {test}"), Some(format!("{table}-of:{owner}"))));
        for (index, (condition, tag)) in by_id.chain(by_owner).chain([("true".to_owned(), None)]).enumerate() {
            let sql = format!("SELECT array_agg(t::text ORDER BY t::text) FROM {table} t WHERE {condition}");
            let is_late = index % 2 == 1;
            let early = tag.clone().filter(|_| !is_late);
            let entries = pod.cache.named::<String, String>("rows", Policy::new(HOUR).sync());
            let entries = entries.tags(move |_| early.clone()).tables(tag.is_none().then_some(table));
            let current = query(reader, &sql).await;
            let load = async || {
                tag.iter().filter(|_| is_late).for_each(depends_on);
                anyhow::Ok(current.clone())
            };
            let cached = entries.get_or_load_borrowed(&sql, load).await.unwrap();
            if cached != current {
                return Err(format!("{sql} gave {cached} and not {current}"));
            }
        }
    }
    Ok(())
}

async fn query(client: &Client, sql: &str) -> String {
    let text_of = |message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    };
    client.simple_query(sql).await.unwrap().into_iter().find_map(text_of).unwrap_or_default()
}
