//! Invalidation in Redis.
//!
//! Where it can, a script changes the data and publishes the notice in one step. Behind a proxy, or for
//! one notice about several slots, it cannot. There the invalidation is announced first, so that every
//! pod has heard of it before the data changes, and the notice follows after the change.

use futures_util::future::{join_all, try_join_all};

use super::lanes::Traffic;
use super::layout::{SLOTS, Sharding};
use super::node::Node;
use super::router::{Router, ScriptCall};
use super::script::{INVALIDATE_KEY, INVALIDATE_NAMES, MARK_TAG, REMOVE_TAGS, Script};
use crate::key::{Digest, Token};
use crate::remote::{Effect, Message, Notice, Outage, OutageKind, Phase};

/// How many slots are cleared in one pipeline, which bounds its memory.
const SLOTS_AT_ONCE: usize = 2_048;

/// The most tags in one script or one notice.
const TAGS_AT_ONCE: usize = 256;

/// Returns each notice's result, in order.
pub(super) async fn invalidate_all(router: &Router, notices: &[Notice]) -> Vec<Result<(), Outage>> {
    let removed_tag = |notice: &Notice| if let Notice::Tag(tag, Effect::Remove) = notice { Some(*tag) } else { None };
    let tags = Vec::from_iter(notices.iter().filter_map(removed_tag));
    let others = notices.iter().filter(|notice| removed_tag(notice).is_none());
    let others = join_all(others.map(|notice| invalidate(router, notice)));
    let (of_tags, of_others) = tokio::join!(remove_tags(router, &tags), others);

    let mut of_tags = of_tags.into_iter();
    let mut of_others = of_others.into_iter();
    let next_result = |notice| if removed_tag(notice).is_some() { of_tags.next() } else { of_others.next() };
    notices.iter().filter_map(next_result).collect()
}

pub(super) async fn invalidate(router: &Router, notice: &Notice) -> Result<(), Outage> {
    let layout = router.layout();
    match notice {
        Notice::Tag(tag, Effect::Remove) => remove_tags(router, &[*tag]).await.into_iter().collect(),
        Notice::Tag(tag, Effect::MarkStale) => mark_tag(router, tag, &announce(router, notice).await?).await,
        Notice::Key(key, effect) => {
            let text = announce(router, notice).await?;
            let entry = layout.entry(key);
            let mut keys = vec![entry.value(), entry.lock()];
            keys.extend((*effect == Effect::MarkStale).then(|| layout.marks(&key.digest).1));
            run_and_publish(router, &INVALIDATE_KEY, entry.slot, &keys, &[effect.verb()], &text).await
        }
        Notice::Name(name) => invalidate_names(router, Some(name), &announce(router, notice).await?).await,
        Notice::Namespace => invalidate_names(router, None, &announce(router, notice).await?).await,
    }
}

/// Announces the invalidation if its script cannot publish. Returns the text of the notice to follow.
pub(super) async fn announce(router: &Router, notice: &Notice) -> Result<String, Outage> {
    let sender = router.layout().pod;
    let text = |phase| Message::to_text(sender, phase, notice);
    if !router.layout().is_proxied() {
        return Ok(text(Phase::Whole));
    }
    let id = Token::new();
    publish(router, 0, &text(Phase::Begun(id))).await?;
    Ok(text(Phase::Ended(id)))
}

/// Returns each tag's result, in order.
async fn remove_tags(router: &Router, tags: &[Digest]) -> Vec<Result<(), Outage>> {
    let layout = router.layout();
    let is_batch = layout.batches_notices && tags.len() > 1;
    if layout.is_proxied() || (is_batch && layout.is_sharded()) {
        return vec![remove_tags_in_steps(router, tags).await; tags.len()];
    }
    delete_tags(router, tags, |tags| {
        let text = |tags| Message::text_of_removed_tags(layout.pod, Phase::Whole, tags);
        tags.chunks(if is_batch { TAGS_AT_ONCE } else { 1 }).map(text).collect()
    })
    .await
}

async fn remove_tags_in_steps(router: &Router, tags: &[Digest]) -> Result<(), Outage> {
    let layout = router.layout();
    let batches = Vec::from_iter(tags.chunks(TAGS_AT_ONCE).map(|tags| (Token::new(), tags)));
    let publish_all = |phase: fn(Token) -> Phase| {
        try_join_all(batches.iter().map(move |(id, tags)| async move {
            publish(router, layout.tag(&tags[0]).0, &Message::text_of_removed_tags(layout.pod, phase(*id), tags)).await
        }))
    };
    publish_all(Phase::Begun).await?;
    let deleted: Result<(), Outage> = delete_tags(router, tags, |_| Vec::new()).await.into_iter().collect();
    // Also after a failure, since some of the tags are gone.
    publish_all(Phase::Ended).await?;
    deleted
}

/// `notices` gives what the script that deletes some of the tags is to publish.
async fn delete_tags(
    router: &Router,
    tags: &[Digest],
    notices: impl Fn(&[Digest]) -> Vec<String>,
) -> Vec<Result<(), Outage>> {
    let layout = router.layout();
    let groups = Vec::from_iter(tags.chunks(if layout.is_sharded() { 1 } else { TAGS_AT_ONCE }));
    let call_for = |tags: &&[Digest]| ScriptCall {
        slot: layout.tag(&tags[0]).0,
        keys: tags.iter().map(|tag| layout.tag(tag).1).collect(),
    };
    let calls = Vec::from_iter(groups.iter().map(call_for));
    let results = router.run_all(Traffic::Invalidation, &REMOVE_TAGS, &calls, |index, command, node| {
        command.arg(layout.notices(&node.id)).arg(notices(groups[index]));
    });
    let results = results.await.into_iter().zip(&groups);
    results.flat_map(|(result, tags)| std::iter::repeat_n(result, tags.len())).collect()
}

async fn mark_tag(router: &Router, tag: &Digest, text: &str) -> Result<(), Outage> {
    let layout = router.layout();
    let (slot, key) = layout.tag(tag);
    let keys = [key, layout.marks(tag).1];
    match run_and_publish(router, &MARK_TAG, slot, &keys, &[], text).await {
        // While a slot moves, a script gets its keys only if one node has them all. Without the history,
        // a stale window may end early, and never late.
        Err(outage) if outage.kind == OutageKind::Refused && layout.sharding == Sharding::Cluster => {
            run_and_publish(router, &MARK_TAG, slot, &keys[..1], &[], text).await
        }
        result => result,
    }
}

/// Deletes the version of one name, or with `None` of every name. A sharded Redis has versions in every slot.
async fn invalidate_names(router: &Router, name: Option<&str>, text: &str) -> Result<(), Outage> {
    let layout = router.layout();
    let other_slots = if layout.is_sharded() { Vec::from_iter(1..SLOTS) } else { Vec::new() };
    let verb = if name.is_some() { "HDEL" } else { "DEL" };
    for slots in other_slots.chunks(SLOTS_AT_ONCE) {
        let clear = |index: usize, _: &Node, _| redis::cmd(verb).arg(layout.versions(slots[index])).arg(name).take();
        for reply in router.send_all(Traffic::Invalidation, slots, 1, clear).await {
            reply?;
        }
    }

    // Slot 0 and the notice come last, so that a pod that hears it finds no old value in any slot.
    let arguments = match name {
        Some(name) => ["name", name],
        None => ["namespace", ""],
    };
    run_and_publish(router, &INVALIDATE_NAMES, 0, &[layout.versions(0)], &arguments, text).await
}

/// Runs a script whose last two arguments are the channel and the notice to publish there.
async fn run_and_publish(
    router: &Router,
    script: &Script,
    slot: u16,
    keys: &[String],
    arguments: &[&str],
    text: &str,
) -> Result<(), Outage> {
    let call = router.run(Traffic::Invalidation, script, slot, keys, |command, node| {
        command.arg(arguments).arg(router.layout().notices(&node.id)).arg(text);
    });
    call.await
}

/// Publishes on the node that serves the slot. Every pod listens to every node.
async fn publish(router: &Router, slot: u16, text: &str) -> Result<(), Outage> {
    let command = |node: &Node, _| redis::cmd("PUBLISH").arg(router.layout().notices(&node.id)).arg(text).take();
    router.send(Traffic::Invalidation, slot, command).await
}
