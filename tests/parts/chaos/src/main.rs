//! Real pods under load while they and their servers suffer faults. `tests/parts/chaos/run` runs it.

mod databases;
mod entries;
mod event;
mod faults;
mod fleet;
mod late;
mod origin;
mod pod;
mod report;
mod servers;
mod verdict;
mod writer;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::{Parser, Subcommand, ValueEnum};
use test_servers::TOKIO_CAN_PAUSE;
use tokio::runtime::Runtime;

use crate::faults::Deployment;
use crate::fleet::Fleet;
use crate::late::LateCounts;
use crate::report::Report;

const CALM: Duration = Duration::from_secs(5);

/// Runs pods under load through every fault, and checks each read against the origin's versions.
#[derive(Parser)]
struct Arguments {
    /// Each fault once, on every deployment but `hosted`, in about five minutes. Otherwise at least three times, and five minutes for each deployment
    #[arg(long)]
    short: bool,
    /// Runs on this deployment alone
    #[arg(long)]
    only: Option<Deployment>,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Pod(pod::Settings),
    #[command(hide = true)]
    Writer { url: String },
}

fn main() -> anyhow::Result<()> {
    let Arguments { short, only, role } = Arguments::parse();
    ensure!(
        !TOKIO_CAN_PAUSE,
        "this build has tokio's `test-util`, so its clock is not users'. Run tests/parts/chaos/run"
    );
    match role {
        Some(Role::Pod(settings)) => return Runtime::new()?.block_on(pod::run(settings)),
        Some(Role::Writer { url }) => return Runtime::new()?.block_on(writer::run(&url)),
        None => {}
    }
    let is_chosen = |deployment: &Deployment| match only {
        Some(only) => *deployment == only,
        None => *deployment != Deployment::Dynamodb && (!short || *deployment != Deployment::Hosted),
    };
    for deployment in Deployment::value_variants().iter().copied().filter(is_chosen) {
        run(deployment, short)?;
    }
    Ok(())
}

fn run(deployment: Deployment, is_short: bool) -> anyhow::Result<()> {
    let (rounds, length, scale) = if is_short { (1, Duration::ZERO, 10) } else { (3, Duration::from_secs(300), 1) };
    // In the other deployments each call costs more, and a short run is shorter.
    let scale = match deployment {
        Deployment::Single => scale,
        Deployment::Dynamodb => 40 * scale,
        _ => 4 * scale,
    };
    // moto is so slow that one round would show too little.
    let rounds = if deployment == Deployment::Dynamodb { 3 } else { rounds };
    let faults = deployment.faults();
    let mut fleet = Fleet::start(deployment)?;
    let mut incidents = Vec::new();
    let start = Instant::now();
    sleep(CALM);
    for round in (0..).take_while(|round| *round < rounds || start.elapsed() < length) {
        for fault in faults {
            eprintln!("[{:>3} s] {}", start.elapsed().as_secs(), fault.label());
            incidents.push(fleet.inflict(*fault, round)?);
            sleep(CALM);
        }
    }
    let lives = fleet.stop()?;
    let seconds = start.elapsed().as_secs();
    let report = Report::new(deployment, &lives, &incidents);
    let late = LateCounts::new(&lives);
    println!("{}: {seconds} s, each fault {} times.\n", deployment.label(), incidents.len() / faults.len());
    report.print(faults);
    println!("{late}\n");
    report.check()?;
    ensure!(
        report.loads >= 50_000 / scale
            && report.invalidations >= 10_000 / scale
            && report.invalidations_during_a_load >= 1_000 / scale,
        "too few loads or invalidations to show anything"
    );
    ensure!(
        deployment != Deployment::Followed || report.catch_ups >= 20,
        "too few calls of `catch_up` to show anything"
    );
    late.check(deployment == Deployment::Followed)
}
