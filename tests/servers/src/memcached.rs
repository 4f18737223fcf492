use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::{Process, free_port, wait_for};

pub struct Memcached {
    pub process: Process,
    pub port: u16,
    arguments: Vec<String>,
}

impl Memcached {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// With these arguments to `memcached`.
    pub fn with(arguments: &[&str]) -> Self {
        crate::others::assert_allowed("Memcached");
        let (port, arguments) = (free_port(), Vec::from_iter(arguments.iter().map(ToString::to_string)));
        Self { process: spawn(port, &arguments), port, arguments }
    }

    pub fn url(&self) -> String {
        format!("memcached://127.0.0.1:{}", self.port)
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(self.port, &self.arguments);
    }

    pub fn flush(&self) {
        assert_eq!(self.lines("flush_all").next().unwrap(), "OK");
    }

    pub fn stat(&self, name: &str) -> u64 {
        let value = |line: String| line.strip_prefix(&format!("STAT {name} "))?.parse().ok();
        self.lines("stats").take_while(|line| line != "END").find_map(value).unwrap()
    }

    fn lines(&self, command: &str) -> impl Iterator<Item = String> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        write!(stream, "{command}\r\n").unwrap();
        BufReader::new(stream).lines().map(Result::unwrap)
    }
}

fn spawn(port: u16, arguments: &[String]) -> Process {
    let mut command = Command::new("memcached");
    // It heeds `-u` only when root starts it, and then refuses to run without.
    let process =
        Process::spawn(command.args(["-l", "127.0.0.1", "-u", "root", "-p", &port.to_string()]).args(arguments));
    wait_for("Memcached to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    process
}
