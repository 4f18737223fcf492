//! The pod, built against the last release.

extern crate old_core as cache_core;
extern crate old_postgres as cache_postgres;
extern crate old_sqlite as cache_sqlite;
extern crate old_tower as cache_tower;

mod commands;
mod entries;
mod operator;
mod origin;
mod protocol;

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    protocol::serve().await
}
