use std::fs::File;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User, chown};
use tempfile::TempDir;

use crate::{Process, free_port, wait_for};

pub struct Postgres {
    process: Process,
    pub port: u16,
    arguments: Vec<String>,
    home: Home,
}

/// A folder, and the user that runs programs in it. PostgreSQL and PgBouncer refuse to run as root.
pub(crate) struct Home {
    directory: TempDir,
    user: Option<User>,
}

impl Postgres {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// With these arguments to `postgres`.
    pub fn with(arguments: &[&str]) -> Self {
        // `initdb` takes a second of CPU, so each test program runs it once.
        static NEW_DATA: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let home = Home::new();
            let arguments = "-D data --no-sync --auth=trust --username=postgres --locale=C -E UTF8 --wal-segsize=1";
            home.run("initdb", &Vec::from_iter(arguments.split(' ')));
            home.run("tar", &["-cf", "data.tar", "data"]);
            std::fs::read(home.path("data.tar")).unwrap()
        });
        let home = Home::new();
        let mut tar = Process::spawn(home.command("tar").args(["-xf", "-"]).stdin(Stdio::piped()));
        tar.0.stdin.take().unwrap().write_all(&NEW_DATA).unwrap();
        assert!(tar.0.wait().unwrap().success(), "tar failed");
        Self::launch(home, arguments.iter().map(ToString::to_string).collect())
    }

    /// A standby that streams from this server.
    pub fn standby(&self) -> Self {
        let home = Home::new();
        home.run("pg_basebackup", &["-D", "data", "--no-sync", "-R", "--checkpoint=fast", "-d", &self.url()]);
        Self::launch(home, self.arguments.clone())
    }

    fn launch(home: Home, arguments: Vec<String>) -> Self {
        let port = free_port();
        Self { process: spawn(&home, port, &arguments), port, arguments, home }
    }

    pub fn promote(&self) {
        assert_eq!(self.run("SELECT pg_promote()"), "t");
    }

    pub fn stop(&mut self) {
        self.end_with(Signal::SIGINT);
    }

    /// Ends it without a checkpoint, so that the next start is a recovery.
    pub fn crash(&mut self) {
        self.end_with(Signal::SIGQUIT);
    }

    pub fn start_again(&mut self) {
        self.process = spawn(&self.home, self.port, &self.arguments);
    }

    /// A kill would leave its backends and shared memory behind.
    fn end_with(&mut self, signal: Signal) {
        if self.process.0.try_wait().unwrap().is_none() {
            self.process.signal(signal);
            _ = self.process.0.wait();
        }
    }

    /// Writes a file of its data folder, such as `pg_hba.conf`.
    pub fn write_file(&self, name: &str, text: &str) {
        self.home.write(&format!("data/{name}"), text);
    }

    /// What `psql` prints for it.
    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        self.try_run(sql).unwrap()
    }

    pub fn try_run(&self, sql: &str) -> Result<String, String> {
        let output = Command::new("psql").args(["-XAtq", "-c", sql, &self.url()]).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    pub fn url_of(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

fn spawn(home: &Home, port: u16, arguments: &[String]) -> Process {
    let mut command = home.command("postgres");
    command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-F", "-p", &port.to_string()]).args(arguments);
    home.spawn_until_logged(&mut command, "ready to accept")
}

impl Home {
    pub fn new() -> Self {
        let user = Uid::effective().is_root().then(|| User::from_name("nobody").unwrap().unwrap());
        let home = Self { directory: TempDir::new().unwrap(), user };
        home.give_to_user(home.directory.path());
        home
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        self.give_to_user(&path);
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory.path()).stdin(Stdio::null()).stdout(Stdio::null());
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    pub fn spawn_until_logged(&self, command: &mut Command, words: &str) -> Process {
        let log = self.path("log");
        let mut process = Process::spawn(command.stderr(File::create(&log).unwrap()));
        wait_for("a server to start", || {
            let log = std::fs::read_to_string(&log).unwrap();
            assert!(process.0.try_wait().unwrap().is_none(), "{command:?} ended: {log}");
            log.contains(words)
        });
        process
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        let mut process = Process::spawn(self.command(program).args(arguments));
        assert!(process.0.wait().unwrap().success(), "{program} failed");
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn give_to_user(&self, path: &Path) {
        if let Some(user) = &self.user {
            chown(path, Some(user.uid), Some(user.gid)).unwrap();
        }
    }
}
