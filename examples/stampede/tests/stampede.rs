//! The stampede run, as a user starts it.

use std::process::{Command, Stdio};

use test_servers::{Memcached, Moto, Postgres, Process, Redis, free_port, wait_for};

fn stampede(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stampede"));
    command.args(arguments.split_whitespace()).envs(Moto::ENVIRONMENT);
    command
}

/// The first number in one column of each row.
fn column(arguments: &str, column: usize) -> Vec<f64> {
    let output = stampede(arguments).output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{table}{}", String::from_utf8_lossy(&output.stderr));
    table.lines().filter_map(|line| line.split('|').nth(column)?.split_whitespace().next()?.parse().ok()).collect()
}

/// Each mode's queries per expiry.
fn per_expiry(arguments: &str) -> Vec<f64> {
    column(&format!("--only expiry {arguments}"), 3)
}

fn tables(postgres: &Postgres) -> String {
    let query = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1";
    String::from_utf8(Command::new("psql").args([&postgres.url(), "-Atc", query]).output().unwrap().stdout).unwrap()
}

#[test]
fn protected_modes_run_one_query_per_expiry() {
    let alone = per_expiry("--seconds 5");
    assert!(alone[0] > 10.0 && alone[1..] == [1.0; 3], "{alone:?}");
}

#[cfg(feature = "dynamodb")]
#[test]
fn two_pods_on_dynamodb_run_one_query_per_expiry() {
    let moto = Moto::start();
    let fleet = per_expiry(&format!("--pods 2 --clients 20 --store {}", moto.url()));
    assert_eq!(fleet[2..], [1.0; 3]);
}

/// One test, since each run needs the machine to itself.
#[test]
#[ignore = "takes minutes: tests/full long"]
fn at_length_a_fleet_runs_one_query_per_expiry_and_leaves_nothing_behind() {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    redis.run::<()>("SET theirs 1");
    assert!(Command::new("psql").args([&postgres.url(), "-qc", "CREATE TABLE theirs ()"]).status().unwrap().success());
    let servers = format!("--pods 8 --store {} --database {}", redis.url(), postgres.url());
    let fleet = per_expiry(&servers);
    assert!(fleet[0] > 100.0 && fleet[1] > 6.0 && fleet[2..] == [1.0; 3], "{fleet:?}");
    assert_eq!((redis.keys("[^s]*"), tables(&postgres)), (vec!["theirs".to_owned()], "theirs\n".to_owned()));

    let memcached = Memcached::start();
    for store in [String::new(), format!("--store {}", postgres.url()), format!("--store {}", memcached.url())] {
        let fleet = per_expiry(&format!("--pods 8 --clients 50 {store}"));
        assert!(fleet[1] > 6.0 && fleet[2..] == [1.0; 3], "{store}: {fleet:?}");
    }

    let answers = column(&format!("--only flush {servers}"), 2);
    assert!(answers.len() == 3 && answers[2] > 0.0, "{answers:?}");

    let subscribers = || redis.run::<Vec<String>>("PUBSUB CHANNELS *:pod:*").len();
    for is_interrupted in [true, false] {
        let mut run = Process::spawn(stampede(&servers).stderr(Stdio::null()));
        wait_for("the pods to start", || subscribers() == 8);
        if is_interrupted {
            run.interrupt();
            assert!(!run.0.wait().unwrap().success());
            assert_eq!(tables(&postgres), "theirs\n");
        }
        run.kill();
        wait_for("the pods to end", || subscribers() == 0);
    }
}

#[test]
fn a_bad_flag_or_an_unreachable_server_gets_one_line() {
    let port = free_port();
    for (arguments, cause) in [
        ("--pod 8".to_owned(), "'--pod'"),
        ("--pods many".to_owned(), "'many'"),
        ("--pods 0".to_owned(), "1..=16"),
        ("--store localhost:6379".to_owned(), "begin with redis://"),
        ("--store mysql://user:hunter2@127.0.0.1".to_owned(), "expected redis://"),
        ("--store Cargo.toml".to_owned(), "not made by cache-sqlite"),
        (format!("--store postgres://user:hunter2@127.0.0.1:{port}/shop"), "cannot use --store"),
        (format!("--store redis://:hunter2@127.0.0.1:{port}"), "cannot use --store"),
        (format!("--database postgres://user:hunter2@127.0.0.1:{port}/shop"), "cannot use --database"),
    ] {
        let output = stampede(&arguments).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.lines().count() == 1, "{arguments}: {error}");
        assert!(error.contains(cause) && !error.contains("hunter2"), "{arguments}: {error}");
    }
}
