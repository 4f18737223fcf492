//! Stampedes the catalog service once per way of caching, and compares what the database saw.

mod expiry;
mod flush;
mod pod;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::{Parser, ValueEnum, value_parser};
use example_catalog::Mode;
use example_catalog::database::{SALES, Tables};
use example_catalog::sharing::Sharing;
use sqlx::{AnyConnection, Connection};
use tokio::time::timeout;

use crate::pod::Settings;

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
    /// How many clients call each pod for the hot key
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u16).range(1..=1000))]
    clients: u16,
    /// How long each mode runs for the hot key
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u64).range(4..=600))]
    seconds: u64,
    /// Prints just one of the two tables
    #[arg(long, value_name = "TABLE", ignore_case = true)]
    only: Option<Table>,
    #[arg(long, hide = true)]
    as_pod: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Table {
    /// One hot key that keeps expiring
    Expiry,
    /// Many keys, and a flush
    Flush,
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
    rlimit::increase_nofile_limit(u64::from(arguments.pods) * u64::from(arguments.clients) + 8192)?;
    let (directory, tables) = (tempfile::tempdir()?, Tables::random());
    let embedded = format!("sqlite://{}?mode=rwc", directory.path().join("catalog.db").display());
    let database = arguments.database.as_deref().map_or(embedded, |url| url.trim().to_owned());
    let mut sharing = arguments.sharing.clone();
    if arguments.pods > 1 && sharing.store.is_none() {
        sharing.store = Some(directory.path().join("cache.db").display().to_string());
    }
    let settings = Settings { mode: Mode::Sync, is_adaptive: true, row: 0, database, tables, sharing };
    settings.cache().await.context("cannot use --store")?;
    let mut connection = match timeout(CONNECT_TIMEOUT, AnyConnection::connect(&settings.database)).await {
        Ok(Ok(connection)) => connection,
        Ok(Err(error)) => bail!("cannot use --database: {error}"),
        Err(_) => bail!("cannot use --database: it does not answer"),
    };

    let compare = async {
        eprintln!("Generating {SALES} sales in {}", connection.backend_name());
        tables.create(&mut connection).await.context("cannot create tables in --database")?;
        if arguments.only != Some(Table::Flush) {
            expiry::compare(arguments, &settings).await?;
        }
        if arguments.only != Some(Table::Expiry) {
            flush::compare(arguments.pods, &settings).await?;
        }
        Ok(())
    };
    let compared = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
        compared = compare => compared,
    };
    let dropped =
        tables.drop(&mut connection).await.with_context(|| format!("cannot drop the tables {}_*", tables.prefix()));
    compared.and(dropped)
}
