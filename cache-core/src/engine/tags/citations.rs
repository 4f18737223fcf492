//! Late dependencies in the store: how a commit cites them, and how a read checks them.
//!
//! The danger is an invalidation during a load, of a tag that the load names only at its end. The
//! tag's version is then missing, just as if the tag had never been used. So a commit takes these steps:
//!
//! 1. Get or make the versions. Any later invalidation deletes one, and readers see that.
//! 2. Wait for the notices that are on their way. Any earlier invalidation is then in the log.
//! 3. Store the value with those versions, unless the log has one of them or notices may have been lost.

use futures_util::future::OptionFuture;

use crate::engine::pod::state::{Engine, Shared};
use crate::engine::request::description::Request;
use crate::invalidation::{Watched, set_record_key};
use crate::key::Token;
use crate::local::{Entry, LateDependencies, SharedSet, WrittenSet};
use crate::remote::store::Swap;
use crate::remote::{Change, Citation, Dependency, Effect, Format, Header, Outage, Stored};
use crate::time::{Millis, Tick, duration};

/// The keys of a batch are stored one after another, and their lifetimes may differ. So the set is kept for a quarter
/// and this much longer than the first one needs.
const SPARE_TIME: Millis = 60_000;

pub(crate) enum Cited {
    /// These may be stored, unless the entry is invalidated.
    Versions(Header),
    /// The value may be older than an invalidation that the log does not have.
    PerhapsInvalidated,
    /// The store or the subscription does not answer.
    Unavailable,
}

/// Takes the first two steps for an entry whose versions must last `keep`.
pub(crate) async fn cite(engine: &Engine, shared: &Shared, entry: &Entry, keep: Millis) -> Cited {
    let Some(late) = entry.dependencies().late() else { return Cited::PerhapsInvalidated };
    if late.is_empty() {
        return Cited::Versions(Header::default());
    }
    let own = async {
        if late.own.is_empty() { Some((Vec::new(), None)) } else { versions_of(shared, &late.own, keep).await }
    };
    let set = OptionFuture::from(late.shared.as_ref().map(|set| write_set(shared, set, keep)));
    let (Some((citations, unanswered)), set) = tokio::join!(own, set) else { return Cited::Unavailable };
    if set.is_some_and(|set| set.id.is_none()) {
        return Cited::Unavailable;
    }
    if engine.trust.has_gap_since(entry.verified()) {
        return Cited::PerhapsInvalidated;
    }
    // A removal compares as less than a mark.
    match unanswered.into_iter().chain(set.and_then(|set| set.unanswered)).min() {
        Some(Effect::Remove) => return Cited::PerhapsInvalidated,
        Some(Effect::MarkStale) => entry.mark_stale(Tick::now()),
        None => {}
    }
    let shared_set = set.and_then(|set| set.id);
    let executable = engine.names.code.executable.filter(|_| !late.code.is_empty());
    Cited::Versions(Header { citations, shared_set, code: late.code.clone(), executable, ..Header::default() })
}

/// The first two steps. `None` if the store or the subscription does not answer.
///
/// It also gives the effect of any invalidation of these that this pod has under way. A pod does not listen to its own
/// notices. One of its invalidations may have run in the store after a call in this load read the old value, and it
/// is added to the log again only once it is answered.
async fn versions_of(
    shared: &Shared,
    dependencies: &[Dependency],
    keep: Millis,
) -> Option<(Vec<Citation>, Option<Effect>)> {
    let versions = shared.remote.versions(dependencies, keep).await.ok()?;
    if !shared.remote.catch_up().await {
        return None;
    }
    let citation = |(dependency, version)| Citation { dependency, version };
    let citations = dependencies.iter().cloned().zip(versions).map(citation).collect();
    Some((citations, shared.outbox.unanswered_effect(dependencies)))
}

/// Writes what the keys of a batch share to a record of its own, unless another key has done so for long enough. Versions from that earlier time will do: an
/// invalidation since then has deleted one, and every reader sees that.
async fn write_set(shared: &Shared, set: &SharedSet, keep: Millis) -> WrittenSet {
    let mut written = set.written.lock().await;
    let now = Tick::now();
    if let Some(written) = written.filter(|written| written.id.is_none() || written.kept_until >= now + keep) {
        return written;
    }
    let keep = keep + keep / 4 + SPARE_TIME;
    let (id, unanswered) = write_set_anew(shared, set, keep).await.unzip();
    *written.insert(WrittenSet { id, kept_until: now + keep, unanswered: unanswered.flatten() })
}

async fn write_set_anew(shared: &Shared, set: &SharedSet, keep: Millis) -> Option<(Token, Option<Effect>)> {
    let (citations, unanswered) = versions_of(shared, &set.dependencies, keep).await?;
    let bytes = Header { citations, ..Header::default() }.before(&[])?;
    let id = Token::new();
    shared.remote.control().swap(&[Swap::Insert { key: set_record_key(id), bytes, ttl: duration(keep) }]).await.ok()?;
    Some((id, unanswered))
}

/// A value from the store, without its header.
pub(crate) struct Valid {
    /// Its lifetime is cut short if something that it cites was marked.
    pub stored: Stored,
    pub late: LateDependencies,
    pub terms: Option<u64>,
    /// When that mark came. The store's read did not know of it.
    pub marked_at: Option<Tick>,
}

/// The id of a value that must not be used. Something that it cites was invalidated, its header is damaged, or the pod
/// is too far behind its database to tell.
pub(crate) struct Invalid(pub Token);

/// Costs a round trip only if the value cites something.
pub(crate) async fn check(
    request: &Request,
    shared: &Shared,
    mut stored: Stored,
) -> Result<Result<Valid, Invalid>, Outage> {
    let header = match stored.format {
        Format::Plain => Some(Header::default()),
        Format::WithHeader => Header::take_from(&mut stored.bytes),
    };
    let Some(Header { was_marked, citations, shared_set, code, executable, terms }) = header else {
        return Ok(Err(Invalid(stored.id)));
    };
    let has_tags = !citations.is_empty() || shared_set.is_some() || !request.tags.digests().is_empty();
    if has_tags && !request.engine.trust.lag().allows_store(|| shared.remote.session()) {
        return Ok(Err(Invalid(stored.id)));
    }
    let mut change = if was_marked { Change::Marked { ago: 0 } } else { Change::None };
    if !citations.is_empty() {
        change = change.max(shared.outbox.changes(&citations).await?);
    }
    let mut set = None;
    if let Some(id) = shared_set {
        let Some((found, its_change)) = Box::pin(shared.set_checks.check(&*shared.remote, &shared.outbox, id)).await?
        else {
            return Ok(Err(Invalid(stored.id)));
        };
        (set, change) = (Some(found), change.max(its_change));
    }
    let mut marked_at = None;
    match change {
        Change::None => {}
        Change::Marked { ago } => {
            // The store may know only that the mark came after some earlier moment.
            let ago = ago.min(-stored.remaining.born);
            stored.remaining = stored.remaining.marked_stale(ago);
            stored.is_marked = true;
            marked_at = Some(Tick::now() + -ago);
        }
        Change::Invalidated => return Ok(Err(Invalid(stored.id))),
    }
    let late = LateDependencies {
        own: citations.into_iter().map(|citation| citation.dependency).collect(),
        shared: set,
        code,
        executable,
    };
    let is_unlogged =
        |watched: &Watched| late.iter().any(|it| matches!(it, Dependency::Tag(tag) if watched.is_unlogged(tag)));
    if request.has_outdated_catalogs() || request.watched.as_deref().is_some_and(is_unlogged) {
        return Ok(Err(Invalid(stored.id)));
    }
    Ok(Ok(Valid { stored, late, terms, marked_at }))
}
