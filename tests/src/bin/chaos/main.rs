//! Real pods under load while they and their Redis suffer faults. `tests/chaos` runs it.

mod event;
mod fleet;
mod pod;
mod report;
mod verdict;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::{Parser, Subcommand};
use test_servers::TOKIO_CAN_PAUSE;

use crate::fleet::{Fault, Fleet};
use crate::report::Report;

const CALM: Duration = Duration::from_secs(5);

/// Runs pods under load through every fault, and checks each read against the origin's versions.
#[derive(Parser)]
struct Arguments {
    /// Each fault once, in about a minute. Otherwise at least three times, and for five minutes
    #[arg(long)]
    short: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Pod(pod::Settings),
}

fn main() -> anyhow::Result<()> {
    let Arguments { short, role } = Arguments::parse();
    ensure!(!TOKIO_CAN_PAUSE, "this build has tokio's `test-util`, so its clock is not users'. Run tests/chaos");
    if let Some(Role::Pod(settings)) = role {
        return tokio::runtime::Runtime::new()?.block_on(pod::run(settings));
    }
    let (rounds, length, scale) = if short { (1, Duration::ZERO, 10) } else { (3, Duration::from_secs(300), 1) };
    let (mut fleet, mut incidents, start) = (Fleet::start()?, Vec::new(), Instant::now());
    sleep(CALM);
    for round in (0..).take_while(|round| *round < rounds || start.elapsed() < length) {
        for fault in Fault::ALL {
            eprintln!("[{:>3} s] {}", start.elapsed().as_secs(), fault.label());
            incidents.push(fleet.inflict(fault, round)?);
            sleep(CALM);
        }
    }
    let report = Report::new(&fleet.stop()?, &incidents);
    println!("{} s, each fault {} times.\n", start.elapsed().as_secs(), incidents.len() / Fault::ALL.len());
    report.print();
    report.check()?;
    ensure!(
        report.loads >= 50_000 / scale
            && report.invalidations >= 10_000 / scale
            && report.invalidations_during_a_load >= 1_000 / scale,
        "too few loads or invalidations to show anything"
    );
    Ok(())
}
