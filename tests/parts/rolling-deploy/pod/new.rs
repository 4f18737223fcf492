//! The pod, built against this tree.

extern crate new_core as cache_core;
extern crate new_tower as cache_tower;

mod commands;
mod late_tags;
mod origin;
mod protocol;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    protocol::serve("new", commands::run).await
}
