//! The [`steps`](crate::remote::steps) of an invalidation behind a proxy, where a script cannot publish.

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::lanes::Traffic;
use super::node::Node;
use super::router::Router;
use crate::key::Token;
use crate::remote::{LONGEST_STEPS, MAX_STEP_ATTEMPTS, Outage, Phase};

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
    for _ in 0..MAX_STEP_ATTEMPTS {
        let began = Instant::now();
        let ids = Vec::from_iter((0..messages).map(|_| Token::new()));
        let texts =
            |phase: fn(Token) -> Phase| Vec::from_iter((0..messages).map(|index| text(index, phase(ids[index]))));
        publish_all(router, texts(Phase::Begun)).await.map_err(Outage::perhaps_sent)?;
        let changed = change().await;
        // Also after a failure, since a part of the data may have changed.
        let ending = tokio::try_join!(publish_all(router, texts(Phase::Ended)), read_latest_subscriber(router));
        let output = changed.map_err(Outage::perhaps_sent)?;
        let ((), subscriber_after) = ending.map_err(Outage::perhaps_sent)?;
        if subscriber_after == subscriber_before && began.elapsed() < LONGEST_STEPS {
            return Ok(output);
        }
        subscriber_before = subscriber_after;
    }
    Err(Outage::steps_overtaken())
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
