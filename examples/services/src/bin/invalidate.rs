//! Invalidates from a shell. Keys in Redis are digests, so `redis-cli` cannot find them.

use anyhow::Context;
use cache_core::Cache;
use clap::{Parser, Subcommand};

/// Invalidates entries on every pod that shares a Redis and a namespace
#[derive(Parser)]
struct Arguments {
    /// The pods' Redis, with their database number
    #[arg(long, value_name = "URL")]
    redis: String,
    /// The pods' namespace, in the same letter case
    #[arg(long)]
    namespace: String,
    #[command(subcommand)]
    target: Target,
}

#[derive(Subcommand)]
enum Target {
    /// Every entry that carries the tag
    Tag { tag: String },
    /// Every entry of a function, a layer or a `Named`
    Name { name: String },
    /// Every entry in the namespace
    All,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments { redis, namespace, target } = Arguments::parse();
    let cache = Cache::builder().redis(redis).namespace(&namespace).build()?;
    let (confirmation, what) = match target {
        Target::Tag { tag } => (cache.invalidate_tag(&tag).await, format!("the tag {tag:?}")),
        Target::Name { name } => (cache.invalidate_name(&name).await, format!("the name {name:?}")),
        Target::All => (cache.invalidate_all().await, "everything".to_owned()),
    };
    confirmation.context("the invalidation was not confirmed")?;
    println!("Invalidated {what} in the namespace {namespace:?}");
    Ok(())
}
