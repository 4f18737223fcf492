//! One pod of the publishing service.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use cache_core::Cache;
use clap::Parser;
use example_publishing::{database, router};
use tokio::net::TcpListener;

/// Serves articles, authors, lists and a front page. Pods that get the same --database and --redis share a cache
#[derive(Parser)]
struct Arguments {
    /// The public address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// A SQLite file, which is made if it is missing [default: a temporary one]
    #[arg(long, value_name = "FILE")]
    database: Option<PathBuf>,
    /// The Redis that pods share, such as redis://127.0.0.1
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let directory = tempfile::tempdir()?;
    let path = arguments.database.unwrap_or_else(|| directory.path().join("publishing.db"));
    let db = database::open(&path).await.with_context(|| format!("cannot open --database {path:?}"))?;

    let namespace = database::cache_namespace(&db).await.context("--database belongs to another program")?;
    let mut builder = Cache::builder().namespace(namespace);
    if let Some(url) = arguments.redis {
        builder = builder.redis(url);
    }
    let cache = builder.build()?;

    let address = arguments.listen;
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot --listen on {address}"))?;
    print_tour(listener.local_addr()?);
    axum::serve(listener, router(db, cache.clone())).with_graceful_shutdown(interrupted()).await?;

    // The server does not wait for a write whose client has left. This does.
    cache.shutdown().await;
    Ok(())
}

fn print_tour(address: SocketAddr) {
    println!("Listening on {address}");
    println!();
    println!("Read three pages, rename an author, and read them again. Cache-Status says which were hits.");
    println!("  curl -i {address}/ {address}/articles/1 {address}/articles/2");
    println!("  curl -X PUT -d 'Ada Lovelace' {address}/authors/1/name");
}

async fn interrupted() {
    tokio::signal::ctrl_c().await.expect("cannot listen for Ctrl-C");
}
