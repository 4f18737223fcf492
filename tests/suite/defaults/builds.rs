//! Two builds of one service, side by side as in a rolling deploy. Their source is in `standalone/builds`.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Command, Stdio};

use test_servers::{Process, Redis};

use super::*;

struct Pod {
    process: Process,
    answers: Lines<BufReader<ChildStdout>>,
    /// What its code adds to each answer.
    mark: &'static str,
}

impl Pod {
    fn start(redis: &Redis, (program, mark): (&str, &'static str)) -> Self {
        let mut command = Command::new(program);
        let mut process = Process::spawn(command.arg(redis.url()).stdin(Stdio::piped()).stdout(Stdio::piped()));
        Self { answers: BufReader::new(process.0.stdout.take().unwrap()).lines(), process, mark }
    }

    fn ask(&mut self, command: &str) -> String {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{command}").unwrap();
        self.answers.next().expect("the pod ended").unwrap()
    }

    /// Says whether every answer is from the row `expected`, when the database has `row`. Each must be this build's.
    fn has(&mut self, expected: &str, row: &str) -> bool {
        let ways = ["function", "named", "above", "page"];
        let paths = ways.iter().flat_map(|way| ["user", "titles"].map(|what| format!("{way} {what} {row}")));
        let answers = Vec::from_iter(paths.map(|path| (self.ask(&path), path)));
        for (answer, path) in &answers {
            assert_eq!(answer.contains("banned"), self.mark == "new", "{path}: {answer}");
        }
        answers.iter().all(|(answer, _)| answer.contains(expected))
    }
}

const OLD: (&str, &str) = (env!("CARGO_BIN_EXE_old-build"), "old");
const NEW: (&str, &str) = (env!("CARGO_BIN_EXE_new-build"), "new");

#[tokio::test]
async fn no_pod_gives_the_other_builds_answer_or_misses_its_invalidation() {
    let redis = Redis::start();
    let mut pods = [OLD, NEW].map(|build| Pod::start(&redis, build));
    assert!(pods.iter_mut().all(|pod| pod.has("first", "first")));
    // Neither has overwritten the other's values.
    assert!([OLD, NEW].iter().all(|build| Pod::start(&redis, *build).has("first", "second")));

    for (round, command) in
        ["invalidate tag", "invalidate tag", "invalidate keys", "invalidate keys"].iter().enumerate()
    {
        let (row, sender) = (format!("row-{round}"), round % 2);
        assert_eq!(pods[sender].ask(command), "done");
        assert!(pods[sender].has(&row, &row) && Pod::start(&redis, [NEW, OLD][sender]).has(&row, &row));
        until("the other build has heard", || pods[1 - sender].has(&row, &row)).await;
    }
}

#[test]
fn a_change_to_comments_and_layout_keeps_the_cache_warm() {
    let redis = Redis::start();
    for (way, first, second) in [("above", OLD, NEW), ("page", NEW, OLD), ("function", OLD, NEW)] {
        assert_eq!(Pod::start(&redis, first).ask(&format!("{way} motto first")), "first!");
        let mut later = Pod::start(&redis, second);
        assert_eq!([later.ask(&format!("{way} motto second")), later.ask("count loads")], ["first!", "0"]);
    }
}
