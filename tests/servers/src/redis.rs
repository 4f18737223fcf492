use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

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

    /// The oldest release that the cache supports.
    pub fn oldest() -> Self {
        Self::of("redis-server-6.2", "")
    }

    /// A server whose wall clock [`set_clock`](Self::set_clock) can move. It is the oldest release, because
    /// libfaketime clashes with the shared allocator of Debian's build.
    pub fn with_own_clock(settings: &str) -> Self {
        let directory = TempDir::new().unwrap();
        std::fs::write(directory.path().join("clock"), "+0").unwrap();
        Self::in_directory(directory, free_port(), "redis-server-6.2", settings)
    }

    /// Sets the clock this many seconds ahead of the machine's.
    pub fn set_clock(&self, seconds: i64) {
        let draft = self.directory.path().join("next-clock");
        std::fs::write(&draft, format!("{seconds:+}")).unwrap();
        std::fs::rename(draft, self.directory.path().join("clock")).unwrap();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed();
        let (shown, _micros): (i64, i64) = self.run("TIME");
        assert!((shown - now - seconds).abs() < 30, "libfaketime did not move the clock");
    }

    pub fn on(port: u16, program: &str, settings: &str) -> Self {
        Self::in_directory(TempDir::new().unwrap(), port, program, settings)
    }

    fn in_directory(directory: TempDir, port: u16, program: &str, settings: &str) -> Self {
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

    /// The commands that it runs from now on, as `MONITOR` prints them.
    pub fn monitor(&self) -> impl Iterator<Item = String> + use<> {
        let mut connection = self.connect().unwrap();
        redis::cmd("MONITOR").exec(&mut connection).unwrap();
        std::iter::repeat_with(move || redis::from_redis_value(connection.recv_response().unwrap()).unwrap())
    }

    /// Waits until a replica has all that this primary has written so far.
    pub fn wait_for_replica(&self) {
        let mut connection = self.connect().unwrap();
        redis::cmd("PUBLISH").arg("any").arg("write").exec(&mut connection).unwrap();
        let replicas: u32 = redis::cmd("WAIT").arg(1).arg(25_000).query(&mut connection).unwrap();
        assert_eq!(replicas, 1);
    }

    /// Keeps this replica from getting any more of its primary's writes.
    pub fn cut_off_from(&self, primary: &Self) {
        self.run::<()>("CONFIG SET masterauth wrong masteruser nobody");
        primary.run::<()>("CLIENT KILL TYPE replica");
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
    let mut command = match program {
        // It is the server in another mode, which saves installing a package.
        "redis-sentinel" | "redis-server" => Command::new("redis-server"),
        other => {
            crate::others::assert_allowed(other);
            Command::new(other)
        }
    };
    command.arg(directory.path().join("conf")).args((program == "redis-sentinel").then_some("--sentinel"));
    let clock = directory.path().join("clock");
    if clock.exists() {
        command.env("LD_PRELOAD", libfaketime()).env("FAKETIME_TIMESTAMP_FILE", clock);
        command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    }
    let mut process = Process::spawn(command.stdin(Stdio::null()));
    wait_for("Redis to start", || {
        let log = std::fs::read_to_string(&log).unwrap();
        assert!(process.0.try_wait().unwrap().is_none(), "{program} ended: {log}");
        log.contains("Ready to accept") || log.contains("+monitor")
    });
    process
}

/// The `faketime` program is only asked for the library's path, since killing it would leave the server running.
fn libfaketime() -> String {
    let output = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
