//! The two Redis steps of a miss: [`read`] the value or take its lease, then [`commit`] what was loaded.
//!
//! Each is one Lua script, so it is atomic. In a Cluster an entry's tags are in other slots, which
//! the script cannot reach. There the tags are read first, and the script gets that snapshot.

use super::invalidate::with_notice;
use super::lanes::{LARGEST_SMALL_VALUE, Traffic};
use super::layout::Layout;
use super::router::{Router, unexpected_reply};
use super::script::{COMMIT, READ, or_empty};
use super::states::{self, IfMissing, State};
use crate::key::{Digest, Token};
use crate::remote::header::MAX_HEADER_BYTES;
use crate::remote::{
    Change, Citation, Commit, Committed, Dependency, Effect, Format, MAX_WAIT_CHAIN, Marked, Next, Notice, Outage,
    OutageKind, Read, Reply, Stored, TagVersions, Want,
};
use crate::time::{LONGEST_BACKOFF, Lifetime, Millis, TEN_YEARS, Window};
use crate::value::MAX_VALUE_BYTES;

/// A read is repeated only when an invalidation or a load ran between its snapshot and its script.
const MAX_ATTEMPTS: usize = 8;

/// The largest value, with its header and checksum.
pub(super) const MAX_STORED_BYTES: usize = MAX_HEADER_BYTES + MAX_VALUE_BYTES + size_of::<u32>();

/// What `read.lua` returns: the next step, its details, and the stored value's header and bytes.
type RawReply = (String, Vec<String>, Option<RawHeader>, Option<Vec<u8>>);

/// A value's id, the time left in each window of its [`Lifetime`], its format, and whether it is marked.
type RawHeader = (String, Millis, Millis, Millis, Millis, Millis, Millis, String, bool);

/// Returns the value if it is good enough, else takes the lease, else says who has it.
pub(super) async fn read(router: &Router, read: &Read<'_>) -> Result<Reply, Outage> {
    if read.want != Want::Replace {
        return run_read(router, read, None).await;
    }
    // Replacing a value invalidates it, and the other pods must hear of that.
    let notice = Notice::Key(read.key.clone(), Effect::Remove);
    Box::pin(with_notice(router, &notice, |text| run_read(router, read, Some(text)))).await
}

async fn run_read(router: &Router, read: &Read<'_>, notice: Option<String>) -> Result<Reply, Outage> {
    let layout = router.layout();
    let entry = layout.entry(read.key);
    let mut keys = vec![entry.value(), entry.lock(), entry.outcome(), layout.versions(entry.slot)];
    keys.extend(tag_keys(layout, read.tags));

    let token = read.request.map(|request| request.token);
    let lease = read.request.map_or(0, |request| request.lease);
    let has_stale_window = read.request.is_some_and(|request| request.has_stale_window);
    let if_missing = if token.is_some() { IfMissing::Create } else { IfMissing::LeaveOut };
    // The commit checks the versions of the name and the tags, so they must outlast the load.
    let keep_versions = read.request.map_or(0, |request| request.load_limit + request.lease);
    // The script takes the name of the deadline that must not have passed.
    let want = match read.want {
        Want::Value(Window::Fresh) => "refresh",
        Want::Value(Window::Due) => "fresh",
        Want::Value(_) => "stale",
        Want::Refresh => "background",
        Want::Replace => "replace",
    };

    // The ids of the value and the lease that did not match the previous snapshot of the tags.
    let mut mismatched = vec![String::new(); 2];
    let mut marked = read.marked;
    // The value whose first mark has been looked up.
    let mut dated = None;
    let mut ignored = read.ignored;
    // Only the reply says how large the value is. A large one is asked for again, as bulk.
    let mut traffic = Traffic::Small;
    for _ in 0..MAX_ATTEMPTS {
        let snapshot = snapshot_tags(router, Traffic::Small, read.tags, if_missing, keep_versions).await?;
        let max_bytes = if traffic == Traffic::Small { LARGEST_SMALL_VALUE } else { MAX_STORED_BYTES };
        let call = router.run(traffic, &READ, entry.slot, &keys, |command, node| {
            let wake_channel = read.waits.then(|| layout.wakes(&node.id));
            let notice_channel = notice.is_some().then(|| layout.notices(&node.id));
            command.arg(&*read.key.name).arg(read.field).arg(want).arg(read.takes_marked);
            command.arg(or_empty(token)).arg(lease).arg(keep_versions).arg(has_stale_window);
            command.arg(or_empty(wake_channel)).arg(or_empty(ignored)).arg(max_bytes);
            command.arg(or_empty(marked.map(|marked| marked.value))).arg(marked.map_or(0, |marked| marked.ago));
            command.arg(or_empty(dated));
            command.arg(or_empty(notice_channel)).arg(or_empty(notice.as_ref()));
            // Each attempt has its own, so a retry cannot bring back a version that was deleted meanwhile.
            command.arg(or_empty(token.is_some().then(Token::new)));
            command.arg(read.fallback_field.unwrap_or_default()).arg(&mismatched).arg(&snapshot);
        });
        let (next, details, header, bytes): RawReply = call.await?;

        // A value or lease that does not match the snapshot may just be newer than it. The script
        // treats it as invalidated only if it does not match a later snapshot either.
        if next == "recheck" {
            mismatched = details;
            continue;
        }

        if next == "large" {
            match parse_large_value(&details).ok_or_else(unexpected_reply)? {
                (value, size) if size > MAX_STORED_BYTES => ignored = Some(value),
                (_, size) => traffic = Traffic::Bulk(size),
            }
            continue;
        }

        if next == "date-marks" {
            let (value, citations) = parse_marked_value(&details, read.tags).ok_or_else(unexpected_reply)?;
            if let Change::Marked { ago } = states::changes(router, &citations).await? {
                let known = marked.filter(|marked| marked.value == value).map_or(0, |marked| marked.ago);
                marked = Some(Marked { value, ago: ago.max(known) });
            }
            dated = Some(value);
            continue;
        }

        let reply = parse_reply((next, details, header, bytes), read).ok_or_else(unexpected_reply)?;
        if let Next::Refused(reason) = &reply.next {
            router.report_refusal(reason.as_str().into()).count(&router.totals);
        }
        return Ok(reply);
    }
    Err(OutageKind::Refused.because("the entry's tags keep changing"))
}

/// The value's id and its size.
fn parse_large_value(details: &[String]) -> Option<(Token, usize)> {
    let [value, size] = details else { return None };
    Some((value.parse().ok()?, size.parse().ok()?))
}

/// The value's id, and its tags with the versions that it was stored with.
fn parse_marked_value(details: &[String], tags: &[Digest]) -> Option<(Token, Vec<Citation>)> {
    let [value, states] = details else { return None };
    let mut citations = Vec::new();
    for (tag, state) in tags.iter().zip(states.split(',')) {
        citations.push(Citation { dependency: Dependency::Tag(*tag), version: states::parse_version(state)? });
    }
    Some((value.parse().ok()?, citations))
}

/// `None` if the reply is malformed, or does not answer this read. Acting on such a reply could make
/// the caller repeat the read forever.
fn parse_reply((next, details, header, bytes): RawReply, read: &Read<'_>) -> Option<Reply> {
    let stored = match header {
        None => None,
        Some((id, born, refresh, fresh, stale, if_error, kept, format, is_marked)) => {
            let remaining = within_bounds(Lifetime { born, refresh, fresh, stale, if_error, kept });
            let format = [Format::Plain, Format::WithHeader].into_iter().find(|known| known.number() == format)?;
            Some(Stored { id: id.parse().ok()?, remaining, is_marked, format, bytes: bytes? })
        }
    };
    let next = match (next.as_str(), details.as_slice()) {
        ("serve", []) if Some(stored.as_ref()?.id) != read.ignored => Next::Serve,
        ("unleased", []) if read.request.is_none() => Next::Unleased,
        ("load", _) if read.request.is_some() => Next::Load(TagVersions(details)),
        ("refused", [reason]) => Next::Refused(reason.clone()),
        ("back-off", [pause]) => Next::BackOff(pause.parse().unwrap_or(Millis::MAX).min(LONGEST_BACKOFF)),
        ("wait", [holder, remaining, failed_load, wait_chain]) => Next::Wait {
            holder: holder.parse().ok()?,
            remaining: remaining.parse::<Millis>().ok()?.min(TEN_YEARS),
            failed_load: failed_load.parse().ok(),
            wait_chain: wait_chain.split(',').filter_map(|load| load.parse().ok()).take(MAX_WAIT_CHAIN).collect(),
        },
        _ => return None,
    };
    Some(Reply { stored, next })
}

/// Bounds the times that Redis gives, so that no sum of them overflows.
pub(super) fn within_bounds(remaining: Lifetime) -> Lifetime {
    remaining.map(|ms| ms.clamp(-TEN_YEARS, 3 * TEN_YEARS))
}

/// Stores the loaded value and ends the lease.
pub(super) async fn commit(router: &Router, commit: &Commit<'_>) -> Result<Committed, Outage> {
    let layout = router.layout();
    let mut lifetime = commit.lifetime;

    // In a Cluster the script cannot check the tags, so they are checked here. A value is valid only
    // while its tags exist, so the same call makes them outlast it.
    let keep_tags = lifetime.end() + router.deadline().as_millis() as Millis;
    let current = snapshot_tags(router, Traffic::Expedited, commit.tags, IfMissing::LeaveOut, keep_tags).await?;
    let mut is_marked = false;
    for ((state, _), state_at_lease) in current.iter().zip(&commit.snapshot.0) {
        match (states::parse_version(state), states::parse_version(state_at_lease)) {
            (Some(now), Some(then)) if now.token == then.token => is_marked |= now.marks != then.marks,
            _ => return Ok(Committed::Refused),
        }
    }
    if is_marked {
        lifetime = lifetime.marked_stale(0);
    }

    let entry = layout.entry(commit.key);
    let mut keys = vec![entry.value(), entry.lock(), layout.versions(entry.slot)];
    keys.extend(tag_keys(layout, commit.tags));
    let windows = [lifetime.born, lifetime.refresh, lifetime.fresh, lifetime.stale, lifetime.if_error, lifetime.kept];
    let call = router.run(Traffic::of_commit(commit.bytes.len()), &COMMIT, entry.slot, &keys, |command, _| {
        command.arg(&*commit.key.name).arg(commit.field).arg(commit.format.number());
        command.arg(commit.token.to_string()).arg(commit.bytes).arg(&windows);
    });
    let reply: String = call.await?;
    match reply.as_str() {
        "stored" if !is_marked => Ok(Committed::Stored),
        "stored" | "stale" => Ok(Committed::StoredAsStale),
        "refused" => Ok(Committed::Refused),
        _ => Err(unexpected_reply()),
    }
}

/// The keys of the tags that a script can read for itself, which is none in a Cluster.
fn tag_keys(layout: &Layout, tags: &[Digest]) -> impl Iterator<Item = String> {
    let reachable = if layout.is_sharded() { &[] } else { tags };
    reachable.iter().map(|tag| layout.tag(tag).1)
}

/// In a Cluster, reads each tag's state and how long ago it was marked stale, and keeps the tag for at
/// least `keep`. Elsewhere it returns nothing, since the scripts read the tags themselves.
async fn snapshot_tags(
    router: &Router,
    traffic: Traffic,
    tags: &[Digest],
    if_missing: IfMissing,
    keep: Millis,
) -> Result<Vec<State>, Outage> {
    if !router.layout().is_sharded() {
        return Ok(Vec::new());
    }
    let tags = Vec::from_iter(tags.iter().copied().map(Dependency::Tag));
    states::read(router, traffic, &tags, if_missing, keep).await
}
