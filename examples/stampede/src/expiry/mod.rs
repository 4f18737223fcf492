//! The first table: one hot key that keeps expiring.

mod clients;
mod report;

use std::time::Duration;

use example_catalog::database::POOL_SIZE;
use example_catalog::{Mode, TTL};
use futures_util::future::try_join_all;

use self::report::Row;
use crate::Arguments;
use crate::pod::{Pod, Settings};

/// Fails if a mode has run more queries than it promises.
pub async fn compare(arguments: &Arguments, settings: &Settings) -> anyhow::Result<()> {
    let &Arguments { pods, clients, seconds, .. } = arguments;
    let mut modes = vec![Mode::CheckThenLoad, Mode::Local, Mode::Sync, Mode::SyncStale, Mode::Layer];
    modes.retain(|mode| *mode != Mode::Local || settings.sharing.store.is_some());
    let mut rows = Vec::new();
    for mode in modes {
        eprintln!("One hot key: {}", report::label(mode));
        let settings = settings.for_row(mode, mode != Mode::CheckThenLoad);
        let pods = try_join_all((0..pods).map(|_| Pod::start(&settings))).await?;
        let addresses: Vec<_> = pods.iter().flat_map(|pod| [pod.address].repeat(clients.into())).collect();
        let requests = clients::stampede(&addresses, Duration::from_secs(seconds)).await?;
        rows.push(Row::new(mode, &try_join_all(pods.into_iter().map(Pod::finish)).await?, &requests));
    }
    println!(
        "\nOne hot key. Pods: {pods}, each with {clients} clients and a pool of {POOL_SIZE}. TTL {TTL:?}, {seconds} s per mode.\n"
    );
    println!("{}\n", report::table(&rows));
    rows.iter().try_for_each(Row::check)
}
