//! Invalidation behind a proxy, where a script cannot publish.
//!
//! A change of the data and its notice are then two steps. Between them a pod could build an old value
//! from its memory into a new entry. So a third step comes first: an announcement, after which pods
//! store nothing that depends on what it names, until the notice follows.
//!
//! That fails for a pod that has given up on the notice, or that subscribed after the announcement. The
//! sender can tell both, and then starts over, which removes whatever such a pod has stored.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::lanes::Traffic;
use super::node::Node;
use super::router::Router;
use crate::key::Token;
use crate::remote::{Outage, OutageKind, Phase};

/// A listener takes an announcement with no notice after this long to be from a pod that died.
pub(super) const ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_secs(10);

/// The same for the sender, less a margin for the two clocks.
const LONGEST_STEPS: Duration = Duration::from_secs(9);

const MAX_ATTEMPTS: usize = 4;

/// Runs `change` between the announcements and their notices. `text` makes the message with the given index.
pub(super) async fn in_steps<T, F: Future<Output = Result<T, Outage>>>(
    router: &Router,
    messages: usize,
    text: impl Fn(usize, Phase) -> String,
    change: impl Fn() -> F,
) -> Result<T, Outage> {
    let known = router.latest_subscriber().clone();
    let mut subscriber_before = match known {
        Some(known) => known,
        None => read_latest_subscriber(router).await?,
    };
    for _ in 0..MAX_ATTEMPTS {
        let began = Instant::now();
        let ids = Vec::from_iter((0..messages).map(|_| Token::new()));
        let texts =
            |phase: fn(Token) -> Phase| Vec::from_iter((0..messages).map(|index| text(index, phase(ids[index]))));
        publish_all(router, texts(Phase::Begun)).await.map_err(as_sent)?;
        let changed = change().await;
        // Also after a failure, since a part of the data may have changed.
        let ending = tokio::try_join!(publish_all(router, texts(Phase::Ended)), read_latest_subscriber(router));
        let output = changed.map_err(as_sent)?;
        let ((), subscriber_after) = ending.map_err(as_sent)?;
        if subscriber_after == subscriber_before && began.elapsed() < LONGEST_STEPS {
            return Ok(output);
        }
        subscriber_before = subscriber_after;
    }
    Err(OutageKind::NoReply.because("the invalidation's steps keep being too slow, or overtaken by new pods"))
}

/// An earlier step or attempt may have run, so the caller must not take this for a call that was never sent.
fn as_sent(outage: Outage) -> Outage {
    if outage.kind == OutageKind::NotSent { OutageKind::NoReply.because(outage.reason) } else { outage }
}

async fn publish_all(router: &Router, texts: Vec<String>) -> Result<(), Outage> {
    let mut publications = Vec::new();
    for text in &texts {
        let command =
            move |node: &Node, _| redis::cmd("PUBLISH").arg(router.layout().notices(&node.id)).arg(text).take();
        publications.push(router.send::<()>(Traffic::Invalidation, 0, command));
    }
    try_join_all(publications).await.map(drop)
}

async fn read_latest_subscriber(router: &Router) -> Result<String, Outage> {
    let command = |_: &Node, _| redis::cmd("GET").arg(router.layout().latest_subscriber()).take();
    let token: Option<String> = router.send(Traffic::Invalidation, 0, command).await?;
    let token = token.unwrap_or_default();
    *router.latest_subscriber() = Some(token.clone());
    Ok(token)
}
