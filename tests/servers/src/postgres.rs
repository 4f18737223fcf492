use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::unistd::{Uid, User, chown};
use tempfile::TempDir;

use crate::{Process, free_port, wait_for};

pub struct Postgres {
    process: Process,
    pub port: u16,
    _directory: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// With these arguments to `postgres`.
    pub fn with(arguments: &[&str]) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        // PostgreSQL refuses to run as root.
        let user = Uid::effective().is_root().then(|| User::from_name("nobody").unwrap().unwrap());
        if let Some(user) = &user {
            chown(directory.path(), Some(user.uid), Some(user.gid)).unwrap();
        }
        let command = |program: &str| {
            let mut command = Command::new(program);
            command.current_dir(directory.path()).stdin(Stdio::null()).stdout(Stdio::null()).args(["-D", "data"]);
            if let Some(user) = &user {
                command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
            }
            command
        };
        let mut initdb =
            Process::spawn(command("initdb").args(["--no-sync", "--auth=trust", "--username=postgres", "--locale=C"]));
        assert!(initdb.0.wait().unwrap().success(), "initdb failed");

        let log = directory.path().join("log");
        let settings = ["-h", "127.0.0.1", "-k", "", "-F", "-p", &port.to_string()];
        let errors = std::fs::File::create(&log).unwrap();
        let process = Process::spawn(command("postgres").args(settings).args(arguments).stderr(errors));
        wait_for("PostgreSQL to start", || {
            std::fs::read_to_string(&log).unwrap().contains("ready to accept connections")
        });
        Self { process, port, _directory: directory }
    }

    /// What `psql` prints for it.
    pub fn run(&self, sql: &str) -> String {
        let output = Command::new("psql").args(["-XAt", "-c", sql, &self.url()]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Postgres {
    /// A kill would leave its backends and shared memory behind.
    fn drop(&mut self) {
        self.process.interrupt();
        _ = self.process.0.wait();
    }
}
