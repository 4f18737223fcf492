//! Invalidates from a shell. Keys in the store are digests, so `redis-cli` cannot find them.

use anyhow::Context;
use cache_core::Cache;
use clap::{Parser, Subcommand};
use example_catalog::sharing::Sharing;

/// Invalidates entries on every pod that shares a store and a namespace
#[derive(Parser)]
#[command(mut_arg("store", |store| store.required(true)))]
struct Arguments {
    #[command(flatten)]
    sharing: Sharing,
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
    let Arguments { sharing, namespace, target } = Arguments::parse();
    let cache = sharing.apply_to(Cache::builder().operator())?.namespace(&namespace).build()?;
    let (confirmation, what) = match target {
        Target::Tag { tag } => (cache.invalidate_tag(&tag).await, format!("the tag {tag:?}")),
        Target::Name { name } => (cache.invalidate_name(&name).await, format!("the name {name:?}")),
        Target::All => (cache.invalidate_all().await, "everything".to_owned()),
    };
    cache.shutdown().await;
    confirmation.context("the invalidation was not confirmed")?;
    println!("Invalidated {what} in the namespace {namespace:?}");
    Ok(())
}
