//! One pod of the publishing service.

use std::net::SocketAddr;

use anyhow::Context;
use cache_core::Cache;
use cache_sqlx::Db;
use clap::Parser;
use example_publishing::{database, router};
use tokio::net::TcpListener;

/// Serves articles, authors, lists and a front page. Pods that get the same --database and --store share a cache
#[derive(Parser)]
struct Arguments {
    /// The public address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// A PostgreSQL database, such as postgres://localhost/news. An empty one is filled with a few articles
    #[arg(long, value_name = "URL")]
    database: String,
    #[command(flatten)]
    sharing: example_catalog::sharing::Sharing,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let pool = database::open(&arguments.database).await.context("cannot open --database")?;
    let builder = arguments.sharing.apply_to(Cache::builder().namespace("publishing")).context("cannot use --store")?;
    let cache = builder.build().context("cannot use --store")?;
    let db = Db::new(&cache, pool).await?;

    let address = arguments.listen;
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot --listen on {address}"))?;
    print_tour(listener.local_addr()?);
    axum::serve(listener, router(&db, cache.clone())).with_graceful_shutdown(interrupted()).await?;
    cache.shutdown().await;
    Ok(())
}

fn print_tour(address: SocketAddr) {
    println!("Listening on {address}");
    println!();
    println!("Sign in, read two pages, rename an author, and read them again. Cache-Status says which were hits.");
    let login = r#"{"email": "editor@times.example", "password": "secret"}"#;
    println!("  TOKEN=$(curl -s --json '{login}' {address}/session)");
    println!("  curl -i --oauth2-bearer $TOKEN {address}/articles/1 {address}/articles/2");
    println!("  curl --oauth2-bearer $TOKEN -X PUT -d 'Ada Lovelace' {address}/authors/1/name");
    println!("A write that passes no pod works too.");
    println!("  psql URL -c \"UPDATE authors SET name = 'Ada King' WHERE id = 1\"");
}

async fn interrupted() {
    tokio::signal::ctrl_c().await.expect("cannot listen for Ctrl-C");
}
