//! The pod, built against release 0.1.0.

extern crate old_core as cache_core;
extern crate old_tower as cache_tower;

mod commands;
#[path = "no_late_tags.rs"]
mod late_tags;
mod origin;
mod protocol;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    protocol::serve("old", commands::run).await
}
