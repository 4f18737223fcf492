use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{Process, free_port, wait_for};

pub struct Redis {
    pub process: Process,
    pub port: u16,
    program: String,
    directory: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    /// With these lines in its configuration.
    pub fn with(settings: &str) -> Self {
        Self::of("redis-server", settings)
    }

    pub fn of(program: &str, settings: &str) -> Self {
        Self::on(free_port(), program, settings)
    }

    pub fn on(port: u16, program: &str, settings: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let common = format!("port {port}\nbind 127.0.0.1\ndir {}\nlogfile log\n", directory.path().display());
        let storage = if program.ends_with("sentinel") { "" } else { "save \"\"\nrepl-diskless-sync-delay 0\n" };
        std::fs::write(directory.path().join("conf"), format!("{common}{storage}{settings}\n")).unwrap();
        Self { process: launch(program, &directory), port, program: program.to_owned(), directory }
    }

    /// Kills it and starts it again, with its last snapshot if it has one.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&self.program, &self.directory);
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn snapshot_path(&self) -> PathBuf {
        self.directory.path().join("dump.rdb")
    }

    pub fn connect(&self) -> RedisResult<redis::Connection> {
        let connection = redis::Client::open(self.url())?.get_connection_with_timeout(Duration::from_secs(5))?;
        connection.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(connection)
    }

    /// Runs a command whose words have no spaces.
    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut self.connect()?)
    }

    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap()
    }

    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.run(&format!("KEYS {pattern}"))
    }

    /// How often these commands have run, in scripts too.
    pub fn calls(&self, commands: &[&str]) -> u64 {
        let stats: String = self.run("INFO commandstats");
        let calls =
            |command| stats.split(&format!("cmdstat_{command}:calls=")).nth(1)?.split(',').next()?.parse::<u64>().ok();
        commands.iter().filter_map(calls).sum()
    }
}

fn launch(program: &str, directory: &TempDir) -> Process {
    let log = directory.path().join("log");
    std::fs::write(&log, "").unwrap();
    let mut process = Process::spawn(Command::new(program).arg(directory.path().join("conf")).stdin(Stdio::null()));
    wait_for("Redis to start", || {
        let log = std::fs::read_to_string(&log).unwrap();
        assert!(process.0.try_wait().unwrap().is_none(), "{program} ended: {log}");
        log.contains("Ready to accept") || log.contains("+monitor")
    });
    process
}
