//! Stampedes the catalog service once per way of caching, and compares what the database saw.

mod clients;
mod pod;
mod report;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::{Parser, value_parser};
use example_catalog::database::{POOL_SIZE, SALES, Tables};
use example_catalog::sharing::Sharing;
use example_catalog::{Mode, TTL};
use futures_util::future::try_join_all;
use sqlx::{AnyConnection, Connection};
use tokio::time::timeout;

use crate::pod::{Pod, Settings};
use crate::report::Row;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Stampedes a catalog service once per way of caching, and compares what its database saw.
///
/// With no arguments it runs one pod on embedded SQLite.
#[derive(Parser)]
struct Arguments {
    /// How many processes serve the catalog. Without --store, several share a temporary SQLite file
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=16))]
    pods: u16,
    #[command(flatten)]
    sharing: Sharing,
    /// A PostgreSQL database, such as postgres://user@127.0.0.1/shop. The run makes and drops two tables
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// How many clients call each pod
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u16).range(1..=1000))]
    clients: u16,
    /// How long each mode runs
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u64).range(4..=600))]
    seconds: u64,
    #[arg(long, hide = true)]
    as_pod: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    sqlx::any::install_default_drivers();
    let result = match Arguments::try_parse() {
        Ok(arguments) if arguments.as_pod => pod::serve().await,
        Ok(arguments) => run(&arguments).await,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => Err(anyhow::anyhow!(
            "{} (see --help)",
            error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ")
        )),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run(arguments: &Arguments) -> anyhow::Result<()> {
    rlimit::increase_nofile_limit(u64::from(arguments.pods) * u64::from(arguments.clients) + 1024)?;
    let (directory, tables) = (tempfile::tempdir()?, Tables::random());
    let embedded = format!("sqlite://{}?mode=rwc", directory.path().join("catalog.db").display());
    let database = arguments.database.as_deref().map_or(embedded, |url| url.trim().to_owned());
    let mut sharing = arguments.sharing.clone();
    if arguments.pods > 1 && sharing.store.is_none() {
        sharing.store = Some(directory.path().join("cache.db").display().to_string());
    }
    let settings = Settings { mode: Mode::Sync, database, tables, sharing };
    settings.cache().await.context("cannot use --store")?;
    let mut connection = match timeout(CONNECT_TIMEOUT, AnyConnection::connect(&settings.database)).await {
        Ok(Ok(connection)) => connection,
        Ok(Err(error)) => bail!("cannot use --database: {error}"),
        Err(_) => bail!("cannot use --database: it does not answer"),
    };

    let compare = async {
        eprintln!("Generating {SALES} sales in {}", connection.backend_name());
        tables.create(&mut connection).await.context("cannot create tables in --database")?;
        compare_modes(arguments, settings).await
    };
    let rows = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
        rows = compare => rows,
    };
    let dropped =
        tables.drop(&mut connection).await.with_context(|| format!("cannot drop the tables {}_*", tables.prefix()));
    let rows = rows?;

    let (pods, clients, seconds) = (arguments.pods, arguments.clients, arguments.seconds);
    println!(
        "Pods: {pods}, each with {clients} clients and a pool of {POOL_SIZE}. TTL {TTL:?}, {seconds} s per mode.\n"
    );
    println!("{}", report::table(&rows));
    rows.iter().try_for_each(Row::check)?;
    dropped
}

async fn compare_modes(arguments: &Arguments, settings: Settings) -> anyhow::Result<Vec<Row>> {
    let mut modes = vec![Mode::CheckThenLoad, Mode::Local, Mode::Sync, Mode::SyncStale, Mode::Layer];
    modes.retain(|mode| *mode != Mode::Local || settings.sharing.store.is_some());
    let mut rows = Vec::new();
    for (step, &mode) in (1..).zip(&modes) {
        eprintln!("[{step}/{}] {}", modes.len(), report::label(mode));
        let settings = Settings { mode, ..settings.clone() };
        let pods = try_join_all((0..arguments.pods).map(|_| Pod::start(&settings))).await?;
        let addresses: Vec<_> = pods.iter().flat_map(|pod| [pod.address].repeat(arguments.clients.into())).collect();
        let requests = clients::stampede(&addresses, Duration::from_secs(arguments.seconds)).await?;
        rows.push(Row::new(mode, &try_join_all(pods.into_iter().map(Pod::finish)).await?, &requests));
    }
    Ok(rows)
}
