//! The pod, built against this tree.

extern crate new_core as cache_core;
extern crate new_postgres as cache_postgres;
extern crate new_sqlite as cache_sqlite;
extern crate new_tower as cache_tower;

mod commands;
mod entries;
mod operator;
mod origin;
mod protocol;

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    protocol::serve().await
}
