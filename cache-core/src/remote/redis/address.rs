//! Notices when one address has moved to another server, while the old one stays up.
//!
//! Open connections would stay on the old server for good. So the pod publishes to itself over a new
//! connection, and looks whether its subscription receives that.

use std::time::Duration;

use tokio::time::sleep;

use super::connect::{CONNECT_TIMEOUT, attempt};
use super::error::ServerError;
use super::lanes::Lane;
use super::layout::Layout;
use super::node::Node;
use crate::key::Token;
use crate::observe::Throttle;

/// Comes before the token in such a message.
pub(super) const PREFIX: &str = "address ";

/// Returns once the address has moved.
pub(super) async fn watch(node: &Node, layout: &Layout, interval: Duration) -> ServerError {
    let warnings = Throttle::default();
    loop {
        sleep(interval).await;
        let token = Token::new();
        match publish_on_new_connection(node, layout, token).await {
            Ok(()) if node.subscription.catch_up().await && !node.subscription.has_heard(token) => {
                node.reconnect();
                return ServerError::new(&node.endpoint, "the address now leads to another server");
            }
            Err(error) if node.is_up() && warnings.is_due() => {
                let reason = &*error.reason;
                tracing::warn!(reason, "no new connection to Redis opens, so a move of its address would go unnoticed");
            }
            Ok(()) | Err(_) => {}
        }
    }
}

async fn publish_on_new_connection(node: &Node, layout: &Layout, token: Token) -> Result<(), ServerError> {
    let lane = Lane::open(&node.endpoint).await?;
    let command = redis::cmd("PUBLISH").arg(layout.wakes(&node.id)).arg(format!("{PREFIX}{token}")).take();
    attempt(&node.endpoint, CONNECT_TIMEOUT, lane.call(&command)).await.map(drop)
}
