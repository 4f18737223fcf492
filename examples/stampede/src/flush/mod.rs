//! The second table: many keys, more traffic than the database can serve, and a flush.

mod report;
mod service;
mod traffic;

use std::time::{Duration, SystemTime};

use example_catalog::Mode;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use self::report::Row;
pub use self::service::router;
use self::traffic::{PATIENCE, Service};
use crate::pod::{Pod, Settings};

const MODES: [(&str, Mode, bool); 3] = [
    ("check, then load", Mode::CheckThenLoad, false),
    ("single flight alone", Mode::Sync, false),
    ("default", Mode::Sync, true),
];

// Both are in proportion to the queries that the database ends in a second, so that the run is alike on any machine.
const REQUESTS: f64 = 5.0;
const CUSTOMERS: f64 = 12.0;

const GAUGING: Duration = Duration::from_secs(1);
const WARMING: Duration = Duration::from_secs(4);

// The time before and after the flush.
const BEFORE: Duration = Duration::from_secs(2);
const AFTER: Duration = Duration::from_secs(10);

pub async fn compare(pods: u16, settings: &Settings) -> anyhow::Result<()> {
    let (mut rows, mut capacity, mut best) = (Vec::new(), 0.0, 0.0);
    for (label, mode, is_adaptive) in MODES {
        eprintln!("A flush: {label}");
        let settings = settings.for_row(mode, is_adaptive);
        let pods = try_join_all((0..pods).map(|_| Pod::start(&settings))).await?;
        let service = Service::new(pods.iter().map(|pod| pod.address).collect());
        if rows.is_empty() {
            capacity = service.warm(30_000, GAUGING).await?;
        }
        let (customers, rate) = ((CUSTOMERS * capacity).ceil() as usize, REQUESTS * capacity);

        // Hits take processor time from the database too, so its best is measured beside as many.
        let (warmed, ..) =
            tokio::join!(service.warm(0, WARMING), service.zipf(1, rate, WARMING), service.uncached_queries(WARMING));
        best += warmed? / MODES.len() as f64;

        let flush = async {
            sleep(BEFORE).await;
            let flushed_at = SystemTime::now();
            let (flushed, waits) = tokio::join!(service.get::<()>("/flush"), service.uncached_queries(AFTER));
            flushed.map(|()| (flushed_at, waits))
        };
        let (requests, flushed) = tokio::join!(service.zipf(customers, rate, BEFORE + AFTER), flush);
        let (flushed_at, waits) = flushed?;
        rows.push(Row::new(label, flushed_at, &requests, waits));
        try_join_all(pods.into_iter().map(Pod::finish)).await?;
    }
    println!(
        "\nA flush. Pods: {pods}. {:.0} requests a second over {:.0} keys, by Zipf's law. Clients retry after {PATIENCE:?}.",
        REQUESTS * capacity,
        (CUSTOMERS * capacity).ceil(),
    );
    println!("At its best the database ends {best:.0} queries a second.\n\n{}", report::table(&rows, best));
    Ok(())
}
