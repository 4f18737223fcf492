//! One pod of the catalog.

use std::path::PathBuf;

use anyhow::Context;
use cache_core::OnOutage;
use cache_examples::grpc;
use cache_examples::serving::Serving;
use clap::Parser;
use example_catalog::database::{Database, Tables};
use example_catalog::{Catalog, Mode};
use sqlx::{AnyConnection, Connection};

/// Serves GET and PUT /products/{id} for the tenant in X-Tenant: acme, the default, or globex
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    serving: Serving,
    /// A PostgreSQL database, which gets two tables of generated data [default: a temporary SQLite file]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// How the read is cached
    #[arg(long, value_enum, ignore_case = true, default_value = "sync-stale")]
    mode: Mode,
    /// Serves proto/shop.proto over gRPC instead
    #[arg(long, conflicts_with = "mode")]
    grpc: bool,
    /// A TOML file of new durations by name, such as `sync_stale = { ttl = "45s" }`
    #[arg(long, value_name = "FILE")]
    policies: Option<PathBuf>,
    /// Answers a miss with 503 while the store is down
    #[arg(long)]
    reject_in_outage: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    arguments.serving.observe()?;
    let on_outage = if arguments.reject_in_outage { OnOutage::Reject } else { OnOutage::Bypass };
    let cache = arguments.serving.cache("catalog")?.on_outage(on_outage).build()?;
    if let Some(path) = &arguments.policies {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read --policies {path:?}"))?;
        cache.set_overrides(toml::from_str(&text).with_context(|| format!("cannot use --policies {path:?}"))?)?;
    }

    sqlx::any::install_default_drivers();
    let directory = tempfile::tempdir()?;
    let sqlite = || format!("sqlite://{}/catalog.db?mode=rwc", directory.path().display());
    let url = arguments.database.unwrap_or_else(sqlite);
    let mut connection = AnyConnection::connect(&url).await.context("cannot connect to --database")?;
    Tables::Catalog.create(&mut connection).await.context("cannot create tables in --database")?;
    connection.close().await?;
    let catalog = Catalog { cache, database: Database::connect(&url, Tables::Catalog).await? };

    let listener = arguments.serving.listen()?;
    let serve = async {
        if arguments.grpc {
            return Ok(grpc::serve(catalog, listener).await?);
        }
        Ok(axum::serve(listener, example_catalog::router(catalog, arguments.mode)).await?)
    };
    tokio::select! {
        ended = serve => ended,
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}
