//! A followed feed's position, on each primary.
//!
//! A replica gets a primary's writes in order. So if a cursor is written after some invalidations, and over
//! the same connection, then any copy of the data that has the cursor has those invalidations too.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::layout::{Layout, SLOTS};
use super::node::Node;
use super::router::{Router, unexpected_reply};
use super::script::{ADVANCE_CURSOR, READ_CURSOR};
use super::topology::Topology;
use crate::key::Digest;
use crate::remote::{CURSOR_LIFETIME, Cursor, Outage};

/// A proxy does not say where its shards begin and end, so this many cursors are spread over the slots.
const CURSORS_BEHIND_PROXY: usize = 16;

pub(super) async fn read(router: &Router, topology: &Topology, feed: &Digest) -> Result<Vec<Cursor>, Outage> {
    let layout = router.layout();
    let shards = topology.wait_for_shards().await?;
    let read_one = async |node: Arc<Node>, slot: u16| {
        let keys = [layout.cursor(slot, feed)];
        let command = |with_source| READ_CURSOR.command(layout, with_source, &keys);
        let (connection, reply) = router.run_on(&node, None, command).await?;
        let position = redis::from_redis_value(reply).map_err(|_| unexpected_reply())?;
        Ok(Cursor { slot, position, connection })
    };
    let mut reads = Vec::new();
    for shard in &shards.0 {
        for slot in cursor_slots(layout, &shard.slots) {
            reads.push(read_one(Arc::clone(&shard.node), slot));
        }
    }
    try_join_all(reads).await
}

pub(super) async fn advance(
    router: &Router,
    topology: &Topology,
    feed: &Digest,
    cursors: &[Cursor],
    position: &str,
) -> Result<(), Outage> {
    let layout = router.layout();
    let shards = topology.wait_for_shards().await?;
    let mut writes = Vec::new();
    for cursor in cursors {
        let Some(node) = shards.node_of(cursor.slot) else { continue };
        let keys = [layout.cursor(cursor.slot, feed)];
        let expected = cursor.position.as_deref().unwrap_or_default();
        let command = move |with_source| {
            ADVANCE_CURSOR.command(layout, with_source, &keys).arg(expected).arg(position).arg(CURSOR_LIFETIME).take()
        };
        writes.push(router.run_on(node, Some(cursor.connection), command));
    }
    try_join_all(writes).await.map(drop)
}

fn cursor_slots(layout: &Layout, served: &[RangeInclusive<u16>]) -> Vec<u16> {
    if layout.is_proxied() {
        return (0..SLOTS).step_by(usize::from(SLOTS) / CURSORS_BEHIND_PROXY).collect();
    }
    // The slot with the most trailing zeros. Unlike a node's first or last, it seldom changes when slots move.
    let roundest = served.iter().map(roundest_of).max_by_key(|slot| (slot.trailing_zeros(), *slot));
    Vec::from_iter(roundest)
}

fn roundest_of(slots: &RangeInclusive<u16>) -> u16 {
    let mut slot = *slots.end();
    // Each step clears the lowest bit that is set.
    while slot > 0 && slots.contains(&(slot & (slot - 1))) {
        slot &= slot - 1;
    }
    slot
}
