//! Starts the pods and talks to them. `pod/commands.rs` has the commands.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use test_servers::{Process, Redis, wait_for};

pub const PATIENCE: Duration = Duration::from_secs(60);

/// The names whose entries go to Redis.
pub const SHARED_NAMES: [&str; 3] = ["attribute", "named", "http"];

/// Runs the case twice, each time on a new Redis with new pods: first with the old pod as its first
/// argument, and then with the new one there.
pub fn in_both_directions(case: impl Fn(&mut Pod, &mut Pod, &Redis)) {
    for old_is_first in [true, false] {
        let redis = Redis::start();
        let mut old = Pod::old(&redis);
        let mut new = Pod::new(&redis);
        if old_is_first {
            case(&mut old, &mut new, &redis);
        } else {
            case(&mut new, &mut old, &redis);
        }
    }
}

/// Runs the case on a new Redis, with an old pod as its first argument and a new one as its second.
pub fn with_old_and_new(case: impl FnOnce(&mut Pod, &mut Pod, &Redis)) {
    let redis = Redis::start();
    case(&mut Pod::old(&redis), &mut Pod::new(&redis), &redis);
}

/// Runs `case`, and checks that an unrelated entry has stayed in the listener's memory. A pod that
/// cannot read a notice drops everything, which would otherwise pass for hearing it.
pub fn sparing_other_entries(listener: &mut Pod, case: impl FnOnce(&mut Pod)) {
    let unrelated = listener.ask("get local 99");
    listener.keep_in_memory("get local 99", &unrelated);
    case(listener);
    assert_eq!(listener.ask("get local 99"), unrelated, "the notice removed an unrelated entry");
}

/// A command that has been sent, and whose answer has not been taken.
#[must_use]
pub struct Call(String);

pub struct Pod {
    name: &'static str,
    pub process: Process,
    lines: Receiver<String>,
    calls_sent: u32,
    /// Answers that came while the test waited for another, by their call's number.
    answers: HashMap<String, String>,
}

impl Pod {
    pub fn old(redis: &Redis) -> Self {
        Self::start("old", env!("CARGO_BIN_EXE_old-pod"), redis)
    }

    pub fn new(redis: &Redis) -> Self {
        Self::start("new", env!("CARGO_BIN_EXE_new-pod"), redis)
    }

    fn start(name: &'static str, program: &str, redis: &Redis) -> Self {
        let mut command = Command::new(program);
        command.arg(redis.url()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command);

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

    #[track_caller]
    pub fn finish(&mut self, call: Call) -> String {
        loop {
            if let Some(answer) = self.answers.remove(&call.0) {
                println!("{} > {answer}", self.name);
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
        let what = format!("the {} pod to answer {answer:?} to {command:?}", self.name);
        wait_for(&what, || self.ask(command) == answer);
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
        let loads = self.count("loads");
        self.tell("gate close");
        let call = self.begin(get);
        self.until("count loads", &(loads + 1).to_string());
        call
    }
}
