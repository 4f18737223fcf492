//! The CPU time that one annotated function adds to a build.
//!
//! Each variant is a program of 20 functions with a value type each. It is built without
//! incremental compilation, on dependencies that are already built. What it takes beyond the plain
//! variant, linking included, is shared out among the functions.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::harness::{compare, summary};

const FUNCTIONS: usize = 20;
const ROUNDS: usize = 3;

const OUR_ATTRIBUTE: &str =
    r#"#[cache_core::cached(sync, ttl = "45s", jitter = "15s", stale = "15m", tags("product:{id}"))]"#;

const PEER_ATTRIBUTE: &str = r#"#[cached::macros::cached(
    ttl_secs = 45, sync_writes = "by_key", key = "(String, u64)", convert = { (tenant.to_owned(), id) }
)]"#;

struct Variant {
    directory: PathBuf,
    attribute: &'static str,
}

impl Variant {
    /// Writes its package. The benchmark's lock file gives it the same versions as the other rows.
    fn new(name: &str, dependency: &str, attribute: &'static str) -> Self {
        let directory = Path::new("target/build-time").join(name);
        let manifest = format!(
            r#"[package]
name = "build-time-{name}"
edition = "2024"

[workspace]

[dependencies]
serde = {{ version = "1", features = ["derive"] }}
{dependency}
"#
        );
        fs::create_dir_all(directory.join("src")).unwrap();
        fs::write(directory.join("Cargo.toml"), manifest).unwrap();
        fs::copy("tests/bench/Cargo.lock", directory.join("Cargo.lock")).expect("run it from the repository's root");
        Self { directory, attribute }
    }

    /// With no functions, which builds the dependencies and little else.
    fn prepare(&self, profile: &str) {
        self.build(profile, "fn main() {}");
    }

    fn time(&self, profile: &str) -> f64 {
        self.build(profile, &program(self.attribute))
    }

    /// Milliseconds of CPU time. Writing the source anew makes cargo compile it again.
    fn build(&self, profile: &str, source: &str) -> f64 {
        fs::write(self.directory.join("src/main.rs"), source).unwrap();
        let mut cargo = Command::new("cargo");
        cargo.args(["build", "--quiet", "--profile", profile, "--target-dir", "target/build-time/target"]);
        cargo.arg("--manifest-path").arg(self.directory.join("Cargo.toml"));
        // A wrapper such as sccache would answer from its cache, or compile in another process.
        cargo.env("CARGO_INCREMENTAL", "0").env("RUSTC_WRAPPER", "");
        let before = cpu_time_of_children();
        assert!(cargo.status().unwrap().success(), "{} does not build", self.directory.display());
        cpu_time_of_children() - before
    }
}

/// User and system time, in milliseconds, of the processes that have ended and of their own children.
fn cpu_time_of_children() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e3
}

/// `main` polls each function, or the compiler would generate no code for it.
fn program(attribute: &str) -> String {
    let mut items = String::new();
    let mut calls = String::new();
    for n in 0..FUNCTIONS {
        writeln!(
            items,
            "#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Value{n} {{ id: u64, text: String }}

{attribute}
async fn function{n}(tenant: &str, id: u64) -> std::io::Result<Value{n}> {{
    Ok(Value{n} {{ id: id + {n}, text: tenant.to_owned() }})
}}
"
        )
        .unwrap();
        writeln!(calls, r#"    _ = black_box(Box::pin(function{n}(black_box("acme"), 1)).as_mut().poll(context));"#)
            .unwrap();
    }
    format!(
        "use std::hint::black_box;

{items}
fn main() {{
    let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
{calls}}}
"
    )
}

/// `is_quick` leaves out all rounds but one.
pub fn run(is_quick: bool) {
    let plain = Variant::new("plain", "", "");
    let ours = Variant::new("main", r#"cache-core.path = "../../../cache-core""#, OUR_ATTRIBUTE);
    let cached = Variant::new("cached", r#"cached = { version = "4.2", features = ["async"] }"#, PEER_ATTRIBUTE);
    let rounds = if is_quick { 1 } else { ROUNDS };

    for (build, profile) in [("debug", "dev"), ("release", "release")] {
        for variant in [&plain, &ours, &cached] {
            variant.prepare(profile);
        }
        let (baseline, _) = summary((0..ROUNDS).map(|_| plain.time(profile)).collect());
        let added = |variant: &Variant| (variant.time(profile) - baseline) / FUNCTIONS as f64;
        compare(
            &format!("CPU time that a function adds to a {build} build, ms"),
            rounds,
            &mut || added(&ours),
            &mut [(r#"`cached`, `sync_writes = "by_key"`"#, &mut || added(&cached))],
        );
    }
}
