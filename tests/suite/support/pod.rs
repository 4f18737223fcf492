use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStdout, Command, Stdio};

use test_servers::{Process, Redis};

/// The `pod` binary, as a process of its own.
pub struct PodProcess {
    pub process: Process,
    lines: Lines<BufReader<ChildStdout>>,
}

impl PodProcess {
    pub fn start(redis: &Redis, task: &[&str]) -> Self {
        Self::under(Command::new("env"), redis, task)
    }

    /// As the last arguments of `wrapper`.
    pub fn under(mut wrapper: Command, redis: &Redis, task: &[&str]) -> Self {
        let mut process =
            Process::spawn(wrapper.arg(env!("CARGO_BIN_EXE_pod")).arg(redis.url()).args(task).stdout(Stdio::piped()));
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    #[track_caller]
    pub fn expect(&mut self, line: &str) {
        assert_eq!(self.lines.next().expect("the pod ended").unwrap(), line);
    }
}
