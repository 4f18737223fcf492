//! A client writes on one pod, follows the redirect to another, and must see its write there.

mod client;
mod fleet;
mod pod;

use std::time::Instant;

use anyhow::ensure;
use clap::{Parser, Subcommand, ValueEnum};
use tokio::runtime::Runtime;

use crate::fleet::Fleet;
use crate::pod::{Store, Way};

/// Enough to show that the run finds old reads when nothing prevents them.
const ROUNDS_WITHOUT_WAITING: usize = 400;

/// Runs rounds of write, redirect and read on another pod, and fails if any read is old.
#[derive(Parser)]
struct Arguments {
    /// For each store and each way to invalidate
    #[arg(long, default_value_t = 10_000)]
    rounds: usize,
    /// How many write and read at once
    #[arg(long, default_value_t = client::CLIENTS as u8)]
    clients: u8,
    /// Runs on this store alone
    #[arg(long, ignore_case = true)]
    only: Option<Store>,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Pod(pod::Settings),
}

fn main() -> anyhow::Result<()> {
    let Arguments { rounds, clients, only, role } = Arguments::parse();
    let clients = usize::from(clients).clamp(1, client::CLIENTS);
    let runtime = Runtime::new()?;
    if let Some(Role::Pod(settings)) = role {
        return runtime.block_on(pod::run(settings));
    }
    println!("| Store | Way | Old reads | With `Confirm::Store` | Seconds |\n|---|---|---|---|---|");
    for store in Store::value_variants().iter().filter(|store| only.is_none_or(|only| only == **store)) {
        for way in Way::value_variants() {
            let fleet = runtime.block_on(Fleet::start(*store, *way))?;
            let began = Instant::now();
            let old = client::count_old_reads(&fleet.addresses, "items", rounds, clients)?;
            let seconds = began.elapsed().as_secs();
            let unwaited = client::count_old_reads(&fleet.addresses, "hasty", ROUNDS_WITHOUT_WAITING, clients)?;
            println!(
                "| {store:?} | {way:?} | {old} of {rounds} | {unwaited} of {ROUNDS_WITHOUT_WAITING} | {seconds} |"
            );
            ensure!(old == 0, "a read did not see the write before it");
            ensure!(unwaited > 0, "no read was old without the wait either, so the run shows nothing");
        }
    }
    Ok(())
}
