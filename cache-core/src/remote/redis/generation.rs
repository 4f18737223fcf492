//! Watches for what changes a server's data and publishes nothing: a flush, and a clock that goes back.

use std::sync::Weak;
use std::time::Duration;

use tokio::time::sleep;

use super::claim::Claim;
use super::layout::Layout;
use super::node::Node;
use super::script::GENERATION;
use super::subscriber::HEARTBEAT_TIMEOUT;
use crate::key::Token;
use crate::remote::Listener;

pub(super) async fn watch(
    node: &Node,
    layout: &Layout,
    claim: &Claim,
    heartbeat: Duration,
    deadline: Duration,
    listener: &Weak<dyn Listener>,
) {
    let mut known = None;
    loop {
        // The key shows that pods use this layout, so one that is refused must leave it alone.
        if node.connection().await.is_ok()
            && claim.refusal().is_none()
            && let Some((token, has_clock_gone_back)) = read(node, layout, deadline.max(HEARTBEAT_TIMEOUT)).await
            && let Some(listener) = listener.upgrade()
        {
            if known.is_some_and(|known| known != token) {
                listener.gap();
            }
            known = Some(token);
            if has_clock_gone_back {
                tracing::warn!(server = %node.endpoint, "Redis's clock has gone back, so the namespace is invalidated");
                listener.clock_went_back();
            }
        }
        sleep(heartbeat).await;
    }
}

async fn read(node: &Node, layout: &Layout, deadline: Duration) -> Option<(String, bool)> {
    let keys = [layout.generation(node.probe_slot()?)];
    let command = |with_source| GENERATION.command(layout, with_source, &keys).arg(Token::new().to_string()).take();
    let mut reply = node.run_upkeep(deadline, command).await?;
    if layout.is_proxied() {
        let (result, _no_messages): (redis::Value, redis::Value) = redis::from_redis_value(reply).ok()?;
        reply = result;
    }
    redis::from_redis_value(reply).ok()
}
