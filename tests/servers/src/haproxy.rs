use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{Process, free_port, wait_for};

/// One address in front of a Redis.
pub struct Haproxy {
    port: u16,
    _process: Process,
    directory: TempDir,
}

impl Haproxy {
    pub fn to(upstream: u16) -> Self {
        crate::others::assert_allowed("HAProxy");
        let directory = TempDir::new().unwrap();
        let port = free_port();
        let admin = directory.path().join("admin");
        let settings = format!(
            "global\n  stats socket {} level admin\n  maxconn 500\n  nbthread 1\n\
             listen redis\n  mode tcp\n  bind 127.0.0.1:{port}\n  server primary 127.0.0.1:{upstream}\n\
             \x20 timeout connect 10s\n  timeout client 1h\n  timeout server 1h\n",
            admin.display()
        );
        let file = directory.path().join("conf");
        std::fs::write(&file, settings).unwrap();
        let process = Process::spawn(Command::new("haproxy").args(["-db", "-f"]).arg(file).stdin(Stdio::null()));
        wait_for("HAProxy to start", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok() && admin.exists());
        Self { port, _process: process, directory }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// New connections go to this server. Those that are open stay where they are.
    pub fn move_to(&self, upstream: u16) {
        let mut admin = UnixStream::connect(self.directory.path().join("admin")).unwrap();
        writeln!(admin, "set server redis/primary addr 127.0.0.1 port {upstream}").unwrap();
        let mut answer = String::new();
        admin.read_to_string(&mut answer).unwrap();
        assert!(answer.contains("port changed"), "{answer}");
    }
}
