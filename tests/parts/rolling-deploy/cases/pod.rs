//! Talks to a pod. `pod/commands.rs` has the commands.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use test_servers::{Process, wait_for};

pub const PATIENCE: Duration = Duration::from_secs(60);

/// A command that has been sent, and whose answer has not been taken.
#[must_use]
pub struct Call(String);

pub struct Pod {
    name: String,
    pub process: Process,
    lines: Receiver<String>,
    calls_sent: u32,
    /// Answers that came while the test waited for another, by their call's number.
    answers: HashMap<String, String>,
}

impl Pod {
    /// Returns once it has connected to its store.
    pub fn start(name: String, command: &mut Command) -> Self {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));

        // A thread reads the pipe, so that waiting for an answer can have a deadline.
        let output = BufReader::new(process.0.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));

        let mut pod = Self { name, process, lines, calls_sent: 0, answers: HashMap::new() };
        pod.until("connection", "Connected");
        pod
    }

    /// The value that this pod's load of that number gives. The first is 1.
    pub fn value(&self, load: u32) -> String {
        format!("{}:{load}", self.name)
    }

    /// Sends the command without waiting for its answer.
    pub fn begin(&mut self, command: &str) -> Call {
        // A test that fails shows this conversation.
        println!("{} < {command}", self.name);
        self.calls_sent += 1;
        let input = self.process.0.stdin.as_mut().unwrap();
        writeln!(input, "{} {command}", self.calls_sent).unwrap();
        Call(self.calls_sent.to_string())
    }

    /// Waits for the answer, and fails if that is an error.
    #[track_caller]
    pub fn finish(&mut self, call: Call) -> String {
        loop {
            if let Some(answer) = self.answers.remove(&call.0) {
                println!("{} > {answer}", self.name);
                assert!(!answer.starts_with("error"), "{answer}");
                return answer;
            }
            let line = self.lines.recv_timeout(PATIENCE).expect("the pod did not answer");
            let (number, answer) = line.split_once(' ').unwrap();
            self.answers.insert(number.to_owned(), answer.to_owned());
        }
    }

    #[track_caller]
    pub fn ask(&mut self, command: &str) -> String {
        let call = self.begin(command);
        self.finish(call)
    }

    /// Runs a command that has nothing to report.
    #[track_caller]
    pub fn tell(&mut self, command: &str) {
        assert_eq!(self.ask(command), "ok", "{command}");
    }

    #[track_caller]
    pub fn count(&mut self, counter: &str) -> u32 {
        self.ask(&format!("count {counter}")).parse().unwrap()
    }

    /// Repeats the command until it gives this answer.
    pub fn until(&mut self, command: &str, answer: &str) {
        let what = format!("{} to answer {answer:?} to {command:?}", self.name);
        wait_for(&what, || self.ask(command) == answer);
    }

    /// Repeats the command until it gives another answer than this one.
    pub fn until_not(&mut self, command: &str, answer: &str) {
        let what = format!("{} to stop answering {answer:?} to {command:?}", self.name);
        wait_for(&what, || self.ask(command) != answer);
    }

    /// Returns once a `get` comes from the pod's memory, where only a notice can change it.
    #[track_caller]
    pub fn keep_in_memory(&mut self, get: &str, value: &str) {
        let hits = self.count("hits");
        wait_for("a hit in memory", || {
            assert_eq!(self.ask(get), value, "{get}");
            self.count("hits") > hits
        });
    }

    /// Checks that a `get` is answered by a load that this pod runs for it, and returns that value.
    #[track_caller]
    pub fn load(&mut self, get: &str) -> String {
        let before = self.count("loads");
        let answer = self.ask(get);
        let after = self.count("loads");
        assert!(after > before, "{get} caused no load");
        assert_eq!(answer, self.value(after), "{get}");
        answer
    }

    /// Begins a `get`, and returns once its load waits at the closed gate.
    pub fn begin_held_load(&mut self, get: &str) -> Call {
        // The heir's inner call must hit, or the gate would hold that one.
        if let Some(key) = get.strip_prefix("get heir ") {
            self.ask(&format!("get named {key}"));
        }
        let loads = self.count("loads");
        self.tell("gate close");
        let call = self.begin(get);
        self.until("count loads", &(loads + 1).to_string());
        call
    }

    /// Checks that a pod whose gate is closed serves the value while it refreshes it, and then a new one.
    #[track_caller]
    pub fn assert_stale(&mut self, get: &str, value: &str) {
        let loads = self.count("loads");
        wait_for("the pod to begin a refresh", || {
            assert_eq!(self.ask(get), value);
            self.count("loads") > loads
        });
        self.tell("gate open");
        self.until_not(get, value);
    }

    /// Runs `case`, and checks that an unrelated entry has stayed in this pod's memory. A pod that
    /// cannot read a notice drops everything, which would otherwise pass for hearing it.
    pub fn sparing_other_entries(&mut self, case: impl FnOnce(&mut Self)) {
        let unrelated = self.ask("get local 99");
        self.keep_in_memory("get local 99", &unrelated);
        case(self);
        assert_eq!(self.ask("get local 99"), unrelated, "the notice removed an unrelated entry");
    }
}
