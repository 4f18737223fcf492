//! Finds out, before a connection is used, whether the server can do what the cache needs.

use std::time::Duration;

use redis::{RedisResult, Value};

use super::connect::attempt;
use super::endpoint::Endpoint;
use super::error::{SHARDED, ServerError};
use super::lanes::{Lane, Lanes};
use super::layout::{Layout, Sharding};
use super::script::PROBE;

/// Connects, and checks that the server is a primary on which this user may run the scripts. A Cluster
/// node that serves no slot cannot be checked.
pub(super) async fn connect_and_probe(
    endpoint: &Endpoint,
    layout: &Layout,
    slot: Option<u16>,
    deadline: Duration,
) -> Result<Lanes, ServerError> {
    let lanes = Lanes::open(endpoint).await?;
    let Some(slot) = slot else { return Ok(lanes) };
    // A server that wants a password closes the connection on a long command, and only a short one gets the reason.
    attempt(endpoint, deadline, lanes.urgent.call(&redis::cmd("PING"))).await?;
    let has_every_key = attempt(endpoint, deadline, probe(&lanes.urgent, layout, slot)).await?;
    // Some proxies run a script on the shard of its first key, whatever its other keys are. A tag would
    // then be written on one shard, and invalidated on another.
    if has_every_key { Ok(lanes) } else { Err(ServerError::denial(endpoint, SHARDED)) }
}

/// Says whether the keys that a script wrote were there afterwards.
async fn probe(lane: &Lane, layout: &Layout, slot: u16) -> RedisResult<bool> {
    let scattered = if layout.is_sharded() { Vec::new() } else { layout.scattered_probes() };
    let keys = [vec![layout.probe(slot)], scattered.clone()].concat();
    let mut pipeline = redis::pipe();
    // `EVAL` and `EVALSHA` are separate permissions, and both are needed.
    for with_source in [true, false] {
        pipeline.add_command(PROBE.command(layout, with_source, &keys)).arg(layout.probe_channel());
    }
    for key in &scattered {
        pipeline.del(key);
    }
    let deletions = 2..pipeline.len();
    // Here the script has not published. And a Cluster node would redirect some of these keys.
    if layout.is_proxied() {
        pipeline.publish(layout.probe_channel(), "");
        for key in layout.scattered_probes() {
            pipeline.get(key);
        }
    }

    let mut has_every_key = true;
    for (index, reply) in lane.call_all(&pipeline).await?.into_iter().enumerate() {
        match reply.extract_error() {
            Ok(deleted) if deletions.contains(&index) => has_every_key &= deleted == Value::Int(1),
            Ok(_) => {}
            // A redirect only means that the slot is moving. The server itself is healthy.
            Err(error) if layout.sharding == Sharding::Cluster && error.redirect_node().is_some() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(has_every_key)
}
