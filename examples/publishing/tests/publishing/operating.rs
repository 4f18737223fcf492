//! Three processes of the service, and an operator with `cachectl`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use test_servers::{Postgres, Process, Redis, wait_for};

use crate::pod::{HOST, SESSIONS};

const AUTHOR: &str = "example_publishing::reads::author";

struct Deployment {
    pods: Vec<(Process, String)>,
    postgres: Postgres,
    redis: Redis,
}

impl Deployment {
    fn start() -> Self {
        let (postgres, redis) = (Postgres::start(), Redis::start());
        let start_pod = |_| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_publishing"));
            command.args(["--database", &postgres.url(), "--store", &redis.url(), "--listen", "127.0.0.1:0"]);
            let mut process = Process::spawn(command.stdout(Stdio::piped()));
            let first_line = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
            (process, first_line.strip_prefix("Listening on ").unwrap().to_owned())
        };
        let pods = (0..3).map(start_pod).collect();
        postgres.run(SESSIONS);
        Self { pods, postgres, redis }
    }

    fn cachectl(&self, arguments: &str) -> Value {
        let program = Path::new(env!("CARGO_BIN_EXE_publishing")).with_file_name("cachectl");
        let mut command = Command::new(program);
        command.args(["--store", &self.redis.url(), "--namespace", "publishing", "--json", "--timeout", "30s"]);
        let output = command.args(arguments.split(' ')).output().expect("build cachectl too, as `tests/run` does");
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{arguments}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    /// One counter of each name that has it above zero.
    fn counted(&self, counter: &str) -> Vec<(String, u64)> {
        let stats = self.cachectl("stats");
        let count = |row: &Value| (row["name"].as_str().unwrap().to_owned(), row[counter].as_u64().unwrap());
        stats["names"].as_array().unwrap().iter().map(count).filter(|(_, count)| *count > 0).collect()
    }

    fn total(&self, counter: &str) -> u64 {
        self.counted(counter).iter().map(|(_, count)| count).sum()
    }

    fn readers(&self) -> Vec<Reader> {
        self.pods.iter().map(|(_, address)| Reader(BufReader::new(TcpStream::connect(address).unwrap()))).collect()
    }

    fn rename_without_a_trace(&self, name: &str) {
        let forget = "DELETE FROM cache.log WHERE xid = pg_current_xact_id()";
        self.postgres.run(&format!("UPDATE authors SET name = '{name}' WHERE id = 2; {forget}"));
    }

    fn pages_with(&self, path: &str, words: &str) -> usize {
        self.readers().iter_mut().map(|reader| reader.send("GET", path, "")).filter(|page| page.contains(words)).count()
    }
}

/// A connection that is kept alive.
struct Reader(BufReader<TcpStream>);

impl Reader {
    fn send(&mut self, method: &str, path: &str, body: &str) -> String {
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: {HOST}\r\nAuthorization: Bearer times\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
        let head = Vec::from_iter((&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
        assert!(head[0].starts_with("HTTP/1.1 2"), "{method} {path}: {head:?}");
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut page = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut page).unwrap();
        String::from_utf8(page).unwrap()
    }
}

#[test]
fn an_operator_finds_and_mends_a_function_whose_answer_is_wrong() {
    let site = Deployment::start();
    assert_eq!(site.pages_with("/authors/2", "Alan"), 3);
    assert_eq!(site.cachectl("pods")["pods"].as_array().unwrap().len(), 3);
    site.rename_without_a_trace("Turing");
    assert_eq!(site.pages_with("/authors/2", "Alan"), 3, "the page is wrong");

    site.cachectl("verify 100%");
    wait_for("a difference is found", || site.pages_with("/authors/2", "") == 3 && site.total("differences") > 0);
    let wrong = site.counted("differences");
    assert!(wrong.iter().any(|(name, _)| name == AUTHOR), "{wrong:?}");
    assert!(!wrong.iter().any(|(name, _)| name.ends_with("by_author")), "{wrong:?}");
    site.cachectl("verify default");

    site.pages_with("/authors/2", "");
    site.rename_without_a_trace("Alan M.");
    assert_eq!(site.pages_with("/authors/2", "Alan M."), 0, "the page is wrong again");
    let switched = site.cachectl("off author");
    assert_eq!((switched["name"].as_str(), switched["confirmed"].as_u64()), (Some(AUTHOR), Some(3)));
    assert_eq!(site.cachectl("purge name author")["confirmed"], 3);
    assert_eq!(site.pages_with("/authors/2", "Alan M."), 3);
    assert_eq!(site.counted("bypassed").first().map(|(name, _)| name.as_str()), Some(AUTHOR));

    assert_eq!(site.cachectl("on author")["confirmed"], 3);
    site.postgres.run("UPDATE authors SET name = 'A. M. Turing' WHERE id = 2");
    wait_for("the pages follow", || site.pages_with("/authors/2", "A. M. Turing") == 3);
}

#[test]
fn an_operator_sees_which_statement_is_not_stored_and_the_fix() {
    let site = Deployment::start();
    assert_eq!(site.pages_with("/", "Ada"), 3);
    assert_eq!(site.cachectl("statements")["statements"], Value::Array(Vec::new()));

    site.postgres.run("SELECT cache.unwatch('papers'); UPDATE papers SET featured_id = 2");
    wait_for("the pods notice", || site.pages_with("/", "One square") == 3);
    let listed = &site.cachectl("statements")["statements"][0];
    assert_eq!((&listed["text"], &listed["is_stored"]), (&"SELECT featured_id FROM papers".into(), &false.into()));
    assert!(listed["cause"].as_str().unwrap().ends_with("SELECT cache.watch('public.papers')"), "{listed}");
    assert!(listed["share_of_loads"].as_f64().is_some_and(|share| share > 0.2 && share < 1.0), "{listed}");
}

#[test]
#[ignore = "takes minutes: tests/full long"]
fn at_length_with_the_watch_in_place_100_000_verified_hits_among_writes_show_no_difference() {
    let site = Deployment::start();
    assert_eq!(site.pages_with("/", ""), 3);
    site.cachectl("verify 1");
    let is_done = AtomicBool::new(false);
    // The threads end by themselves even if the test fails.
    let deadline = Instant::now() + Duration::from_secs(600);
    let goes_on = || !is_done.load(Relaxed) && Instant::now() < deadline;
    let writes = thread::scope(|scope| {
        for (seed, mut reader) in (0..).zip(site.readers()) {
            let mut random = fastrand::Rng::with_seed(seed);
            scope.spawn(move || {
                while goes_on() {
                    let id = random.u8(1..=3);
                    let paths = ["/".into(), "/articles".into(), format!("/articles/{id}"), format!("/authors/{id}")];
                    reader.send("GET", &random.choice(paths).unwrap(), "");
                }
            });
        }
        let writer = scope.spawn(|| {
            let (mut editors, mut writes) = (site.readers(), 0);
            while goes_on() {
                let (id, text) = (writes % 3 + 1, format!("text {writes}"));
                let path = if writes % 7 < 3 { format!("/authors/{id}/name") } else { format!("/articles/{id}/title") };
                editors[writes % 3].send("PUT", &path, &text);
                writes += 1;
                thread::sleep(Duration::from_millis(100));
            }
            writes
        });
        while goes_on() && site.total("verified") < 100_000 {}
        is_done.store(true, Relaxed);
        writer.join().unwrap()
    });

    // A difference is counted 3 s after it is seen.
    thread::sleep(Duration::from_secs(4));
    let verified = site.total("verified");
    println!("{verified} verified hits among {writes} writes");
    assert!(verified >= 100_000 && writes > 10, "{verified} verified hits among {writes} writes");
    assert_eq!(site.counted("differences"), []);
}
