//! Invalidation in Redis.
//!
//! A script changes the data and publishes the notice in one step, unless it is behind a proxy.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::gather::{Gathered, Reply};
use super::lanes::Traffic;
use super::layout::{Layout, SLOTS, Sharding};
use super::node::Node;
use super::roll_call;
use super::router::{Router, ScriptCall};
use super::script::{INVALIDATE_KEY, INVALIDATE_NAMES, MARK_NAMES, MARK_TAG, REMOVE_TAGS, Script};
use super::steps::in_steps;
use crate::key::{Digest, Token};
use crate::remote::{Effect, Message, Notice, Outage, OutageKind, Phase, RollCall};

/// How many slots are cleared in one pipeline, which bounds its memory.
const SLOTS_AT_ONCE: usize = 2_048;

/// The most tags in one script or one notice.
const TAGS_AT_ONCE: usize = 256;

/// The most tags that take their steps together, which must end before listeners give up on them.
const TAGS_IN_STEPS: usize = 4_096;

/// Returns each notice's result, in order.
pub(super) async fn invalidate_all(router: &Router, notices: &[Notice]) -> Vec<Result<(), Outage>> {
    let tags = Vec::from_iter(notices.iter().filter_map(removed_tag));
    let others = notices.iter().filter(|notice| removed_tag(notice).is_none());
    let others = join_all(others.map(|notice| invalidate(router, notice)));
    let (of_tags, of_others) = tokio::join!(remove_tags(router, &tags), others);

    let mut of_tags = of_tags.into_iter();
    let mut of_others = of_others.into_iter();
    let next_result = |notice| if removed_tag(notice).is_some() { of_tags.next() } else { of_others.next() };
    notices.iter().filter_map(next_result).collect()
}

async fn invalidate(router: &Router, notice: &Notice) -> Result<(), Outage> {
    with_notice(router, notice, |text| change(router, notice, text)).await
}

/// Runs `change`, whose script publishes the text that it is given, and sees to it that pods hear the notice.
pub(super) async fn with_notice<T, F: Future<Output = Result<T, Outage>>>(
    router: &Router,
    notice: &Notice,
    change: impl Fn(String) -> F,
) -> Result<T, Outage> {
    let text = |_, phase| Message::to_text(router.layout().pod, phase, notice);
    if router.layout().is_proxied() {
        Box::pin(in_steps(router, 1, text, || change(String::new()))).await
    } else {
        change(text(0, Phase::Whole)).await
    }
}

async fn change(router: &Router, notice: &Notice, text: String) -> Result<(), Outage> {
    let layout = router.layout();
    match notice {
        Notice::Tag(tag, Effect::Remove) => {
            let (slot, key) = layout.tag(tag);
            run_and_publish(router, &REMOVE_TAGS, slot, &[key], &[], &text).await
        }
        Notice::Tag(tag, Effect::MarkStale) => mark_tag(router, tag, &text).await,
        Notice::Key(key, effect) => {
            let entry = layout.entry(key);
            let mut keys = vec![entry.value(), entry.lock()];
            keys.extend((*effect == Effect::MarkStale).then(|| layout.marks(&key.digest).1));
            run_and_publish(router, &INVALIDATE_KEY, entry.slot, &keys, &[effect.verb()], &text).await
        }
        Notice::Name(name, Effect::Remove) => Box::pin(invalidate_names(router, Some(name), &text)).await,
        Notice::Name(name, Effect::MarkStale) => Box::pin(mark_names(router, Some(name), &text)).await,
        Notice::Namespace(Effect::Remove) => Box::pin(invalidate_names(router, None, &text)).await,
        Notice::Namespace(Effect::MarkStale) => Box::pin(mark_names(router, None, &text)).await,
    }
}

/// Returns each tag's result, in order.
async fn remove_tags(router: &Router, tags: &[Digest]) -> Vec<Result<(), Outage>> {
    let layout = router.layout();
    if layout.is_proxied() {
        let mut results = Vec::new();
        for tags in tags.chunks(TAGS_IN_STEPS) {
            results.extend(std::iter::repeat_n(remove_tags_in_steps(router, tags).await, tags.len()));
        }
        return results;
    }
    delete_tags(router, tags, |tags| Message::text_of_removed_tags(layout.pod, Phase::Whole, tags)).await
}

async fn remove_tags_in_steps(router: &Router, tags: &[Digest]) -> Result<(), Outage> {
    let batches = Vec::from_iter(tags.chunks(TAGS_AT_ONCE));
    let text = |index: usize, phase| Message::text_of_removed_tags(router.layout().pod, phase, batches[index]);
    let delete = || async { delete_tags(router, tags, |_| String::new()).await.into_iter().collect() };
    in_steps(router, batches.len(), text, delete).await
}

/// `notice` gives what the script that deletes some of the tags is to publish.
async fn delete_tags(
    router: &Router,
    tags: &[Digest],
    notice: impl Fn(&[Digest]) -> String,
) -> Vec<Result<(), Outage>> {
    let layout = router.layout();
    let groups = Vec::from_iter(tags.chunks(if layout.is_sharded() { 1 } else { TAGS_AT_ONCE }));
    let call_for = |tags: &&[Digest]| ScriptCall {
        slot: layout.tag(&tags[0]).0,
        keys: tags.iter().map(|tag| layout.tag(tag).1).collect(),
    };
    let calls = Vec::from_iter(groups.iter().map(call_for));
    let results = router.run_all(Traffic::Invalidation, &REMOVE_TAGS, &calls, |index, command, node| {
        command.arg(layout.notices(&node.id)).arg(notice(groups[index]));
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
    let verb = if name.is_some() { "HDEL" } else { "DEL" };
    for slots in slots_after_first(layout).chunks(SLOTS_AT_ONCE) {
        let clear = |index: usize, _: &Node, _| redis::cmd(verb).arg(layout.versions(slots[index])).arg(name).take();
        for reply in router.send_all(Traffic::Invalidation, slots, 1, clear).await {
            reply?;
        }
    }

    // Slot 0 and the notice come last, so that a pod that hears it finds no old value in any slot.
    run_and_publish(router, &INVALIDATE_NAMES, 0, &[layout.versions(0)], &scope_of(name), text).await
}

/// Marks one name as stale, or with `None` every name. The slots come in the same order as for a removal.
async fn mark_names(router: &Router, name: Option<&str>, text: &str) -> Result<(), Outage> {
    let layout = router.layout();
    let scope = scope_of(name);
    for slots in slots_after_first(layout).chunks(SLOTS_AT_ONCE) {
        let calls =
            Vec::from_iter(slots.iter().map(|slot| ScriptCall { slot: *slot, keys: vec![layout.versions(*slot)] }));
        let replies = router.run_all::<()>(Traffic::Invalidation, &MARK_NAMES, &calls, |_, command, _| {
            command.arg(&scope);
        });
        replies.await.into_iter().collect::<Result<(), _>>()?;
    }
    run_and_publish(router, &MARK_NAMES, 0, &[layout.versions(0)], &scope, text).await
}

fn slots_after_first(layout: &Layout) -> Vec<u16> {
    if layout.is_sharded() { Vec::from_iter(1..SLOTS) } else { Vec::new() }
}

fn scope_of(name: Option<&str>) -> [&str; 2] {
    match name {
        Some(name) => ["name", name],
        None => ["namespace", ""],
    }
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

/// Redis pays for each message to each pod, so in a large fleet the number of notices is what limits the rate.
pub(super) struct TagRemoval {
    pub tags: Vec<Digest>,
    pub wants_roll_call: bool,
}

impl TagRemoval {
    /// `None` unless they are a few removals of tags. With shards, a slow one would hold up those of the others.
    pub fn tags_of(layout: &Layout, notices: &[Notice]) -> Option<Vec<Digest>> {
        let is_suited = !layout.is_sharded() && (1..=TAGS_AT_ONCE).contains(&notices.len());
        is_suited.then(|| notices.iter().map(removed_tag).collect()).flatten()
    }
}

impl Gathered for TagRemoval {
    type Answer = Option<Arc<RollCall>>;

    const PATIENCE: Duration = Duration::MAX;

    async fn send(router: &Router, group: Vec<(Self, Reply<Self::Answer>)>) {
        let tags = Vec::from_iter(group.iter().flat_map(|(removal, _)| &removal.tags).copied());
        let answer = if tags.len() <= TAGS_AT_ONCE && group.iter().any(|(removal, _)| removal.wants_roll_call) {
            let number = Token::new();
            roll_call::call(router, Some(number), &tags).await.map(|roster| Some(Arc::new(RollCall { number, roster })))
        } else {
            remove_tags(router, &tags).await.into_iter().collect::<Result<(), _>>().map(|()| None)
        };
        for (_, reply) in group {
            _ = reply.send(answer.clone());
        }
    }
}

fn removed_tag(notice: &Notice) -> Option<Digest> {
    if let Notice::Tag(tag, Effect::Remove) = notice { Some(*tag) } else { None }
}
