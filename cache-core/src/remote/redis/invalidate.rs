//! Invalidation in Redis. Each script changes the data and publishes the notice in one step.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::layout::SLOTS;
use super::router::Router;
use super::script::{INVALIDATE_KEY, INVALIDATE_NAMES, INVALIDATE_TAG, Script};
use crate::remote::{Effect, Notice, Outage};

/// How many slots are cleared concurrently. It is small, so that each is answered well within the deadline.
const SLOTS_AT_ONCE: usize = 128;

pub(super) async fn invalidate(router: &Router, notice: &Notice) -> Result<(), Outage> {
    match notice {
        Notice::Key(key, effect) => {
            let entry = router.layout().entry(key);
            let keys = [entry.value(), entry.lock(), router.layout().marks(&key.digest).1];
            run_and_publish(router, &INVALIDATE_KEY, entry.slot, &keys, &[verb(*effect)], notice).await
        }
        Notice::Tag(tag, effect) => {
            let (slot, key) = router.layout().tag(tag);
            let keys = [key, router.layout().marks(tag).1];
            run_and_publish(router, &INVALIDATE_TAG, slot, &keys, &[verb(*effect)], notice).await
        }
        Notice::Name(name) => invalidate_names(router, Some(name), notice).await,
        Notice::Namespace => invalidate_names(router, None, notice).await,
    }
}

/// Deletes the version of one name, or with `None` of every name. A Cluster has versions in every slot.
async fn invalidate_names(router: &Router, name: Option<&str>, notice: &Notice) -> Result<(), Outage> {
    let layout = router.layout();
    let other_slots = if layout.is_cluster { 1..SLOTS } else { 0..0 };
    let clear = |slot| {
        router.send::<()>(slot, move |_, _| {
            let mut command = redis::cmd(if name.is_some() { "HDEL" } else { "DEL" });
            command.arg(layout.versions(slot)).arg(name);
            command
        })
    };
    stream::iter(other_slots).map(clear).buffer_unordered(SLOTS_AT_ONCE).try_collect::<()>().await?;

    // Slot 0 and the notice come last, so that a pod that hears it finds no old value in any slot.
    let arguments = match name {
        Some(name) => ["name", name],
        None => ["namespace", ""],
    };
    run_and_publish(router, &INVALIDATE_NAMES, 0, &[layout.versions(0)], &arguments, notice).await
}

/// Runs a script whose last two arguments are the channel and the notice to publish there.
async fn run_and_publish(
    router: &Router,
    script: &Script,
    slot: u16,
    keys: &[String],
    arguments: &[&str],
    notice: &Notice,
) -> Result<(), Outage> {
    let layout = router.layout();
    let text = notice.to_text(layout.pod);
    let call = router.run(script, slot, keys, |command, node| {
        command.arg(arguments).arg(layout.notices(&node.id)).arg(&text);
    });
    call.await
}

fn verb(effect: Effect) -> &'static str {
    match effect {
        Effect::Remove => "remove",
        Effect::MarkStale => "stale",
    }
}
