//! The example proxy beside nginx and Varnish: hits for each second of the proxy's own CPU time, under `wrk`.
//!
//! It reads that time from `/proc`, so it needs Linux.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use test_servers::{Process, free_port, wait_for};

use crate::harness::compare;

const ROUNDS: usize = 7;
const TICKS_PER_SECOND: f64 = 100.0;

struct Server {
    process: Process,
    port: u16,
}

pub fn run() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    // Varnish's worker runs as another user.
    fs::set_permissions(directory, fs::Permissions::from_mode(0o755)).unwrap();
    let page = format!("add_header Cache-Control max-age=3600; return 200 '{}';", "x".repeat(1 << 10));
    let upstream = nginx(directory, "upstream", "access_log upstream.log;", &page);
    let address = format!("127.0.0.1:{}", upstream.port);

    let ours = Server::start(|listen| {
        let mut command = Command::new(build_proxy());
        command.args(["--listen", listen, "--upstream", &format!("http://{address}")]);
        command.env("TOKIO_WORKER_THREADS", "1");
        command
    });
    let zone = "access_log off; proxy_cache_path pages keys_zone=pages:1m;";
    let nginx = nginx(directory, "nginx", zone, &format!("proxy_cache pages; proxy_pass http://{address};"));
    let varnish = Server::start(|listen| {
        let mut command = Command::new("varnishd");
        command.args(["-F", "-T", "none", "-a", listen, "-b", &address, "-s", "malloc,64m", "-n"]);
        command.arg(directory.join("varnish"));
        command
    });
    for server in [&ours, &nginx, &varnish] {
        server.wrk("-c1", "-d1s");
    }
    compare(
        "the proxy's CPU time for a hit of 1 KB, µs",
        ROUNDS,
        &mut || ours.round(),
        &mut [("nginx", &mut || nginx.round()), ("Varnish", &mut || varnish.round())],
    );
    let misses = fs::read_to_string(directory.join("upstream.log")).unwrap().lines().count();
    assert_eq!(misses, 3, "every timed request was a hit");
}

fn build_proxy() -> PathBuf {
    assert!(
        Command::new("cargo").args(["build", "--release", "--locked", "--bin", "proxy"]).status().unwrap().success()
    );
    "target/release/proxy".into()
}

fn nginx(directory: &Path, name: &str, http: &str, location: &str) -> Server {
    Server::start(|listen| {
        let settings = format!(
            "daemon off; master_process off; pid {name}.pid; events {{}}
             http {{ {http} keepalive_requests 1000000000; server {{ listen {listen}; location / {{ {location} }} }} }}"
        );
        fs::write(directory.join(name), settings).unwrap();
        let mut command = Command::new("nginx");
        command.args(["-e", "stderr", "-c", name, "-p"]).arg(directory);
        command
    })
}

impl Server {
    fn start(command: impl FnOnce(&str) -> Command) -> Self {
        let port = free_port();
        let process = Process::spawn(command(&format!("127.0.0.1:{port}")).stdout(Stdio::null()).stderr(Stdio::null()));
        wait_for("a server to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { process, port }
    }

    fn round(&self) -> f64 {
        let pid = self.process.0.id().to_string();
        let before = cpu_seconds(&pid);
        let requests = self.wrk("-c64", "-d2s");
        (cpu_seconds(&pid) - before) * 1e6 / requests
    }

    /// Returns the number of requests.
    fn wrk(&self, connections: &str, duration: &str) -> f64 {
        let url = format!("http://127.0.0.1:{}/products/42", self.port);
        let output = Command::new("wrk").args(["-t1", connections, duration, &url]).output().unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        assert!(!report.contains("Non-2xx"), "{report}");
        report.lines().find_map(|line| line.split_once(" requests in")?.0.trim().parse().ok()).unwrap()
    }
}

/// A kill would leave Varnish's worker behind.
impl Drop for Server {
    fn drop(&mut self) {
        self.process.interrupt();
        _ = self.process.0.wait();
    }
}

/// Of a process and its children, in the kernel too.
fn cpu_seconds(pid: &str) -> f64 {
    let read = |file: String| fs::read_to_string(format!("/proc/{file}")).unwrap_or_default();
    let fields = |pid: &str| {
        Vec::from_iter(read(format!("{pid}/stat")).rsplit(") ").next().unwrap().split(' ').map(str::to_owned))
    };
    let all = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let numbered = all.filter(|other| other.parse::<u32>().is_ok()).map(|other| (fields(&other), other));
    let family = numbered.filter(|(fields, other)| other == pid || fields.get(1).is_some_and(|parent| parent == pid));
    let ticks = family.flat_map(|(fields, _)| [11, 12].map(|index| fields[index].parse::<f64>().unwrap()));
    ticks.sum::<f64>() / TICKS_PER_SECOND
}
