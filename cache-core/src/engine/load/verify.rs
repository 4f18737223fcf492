//! Compares a cached value with the origin's answer, for `verify` and shadow mode.
//!
//! A write commits a moment before its invalidation arrives, so a difference alone proves nothing. It counts
//! only if the entry is still being served some time later.

use std::any::Any;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::batch::Batch;
use crate::engine::limits::permits::{Claim, Loan, share};
use crate::engine::request::description::Request;
use crate::engine::serve::demand::{AgeLimit, Assurance, Demand};
use crate::engine::tags::context::{self, Context};
use crate::engine::tags::scope::LoadScope;
use crate::local::Entry;
use crate::remote::{Dependency, Effect};
use crate::time::{Tick, Window};
use crate::value::Kind;

/// Pods follow an invalidation within this time.
const GRACE: Duration = Duration::from_secs(3);

/// One run of the origin, whose result is to be compared with an entry.
pub(crate) struct Check {
    request: Arc<Request>,
    pub entry: Arc<Entry>,
    /// The cached calls inside must take what they would take in a load. `None` leaves the origin part of the
    /// load around it, where the search for cycles can see what it waits for.
    context: Option<Context>,
    /// A sampled check has its entry's turn, a place under the background cap, and a permit.
    turn: Option<(Arc<OwnedSemaphorePermit>, Option<Box<Claim>>)>,
}

impl Check {
    /// For a caller in shadow mode, who runs the origin anyway.
    pub fn in_shadow(request: &Arc<Request>, entry: Arc<Entry>) -> Self {
        let context =
            context::load().is_none().then(|| Context::of_scope(LoadScope::of_check(request, Loan::default())));
        Self { request: Arc::clone(request), entry, context, turn: None }
    }

    /// `None` if the entry is being checked, or a cap has no room. A check never queues.
    pub fn sampled(request: &Arc<Request>, entry: &Arc<Entry>, batch: Option<&Batch>) -> Option<Self> {
        let slot = share(batch.map(|batch| &batch.background_slot), || take_slot(request))?;
        let claim = request.background_claim(batch.map(|batch| &batch.claim));
        if !claim.as_ref().is_none_or(|claim| claim.try_acquire()) || !entry.check().try_begin() {
            return None;
        }
        let permit = claim.as_ref().map(|claim| Loan::of(claim)).unwrap_or_default();
        if let Some(batch) = batch {
            batch.scope.lend(permit.clone());
        }
        let context = Some(Context::of_scope(LoadScope::of_check(request, permit)));
        Some(Self { request: Arc::clone(request), entry: Arc::clone(entry), context, turn: Some((slot, claim)) })
    }

    /// For an origin that borrows, and so runs as part of the load that calls it, under that load's permit.
    pub fn sampled_inside_load(request: &Arc<Request>, entry: &Arc<Entry>) -> Option<Self> {
        let slot = take_slot(request)?;
        let turn = entry.check().try_begin().then(|| (Arc::new(slot), None))?;
        Some(Self { request: Arc::clone(request), entry: Arc::clone(entry), context: None, turn: Some(turn) })
    }

    /// Runs a piece of the origin.
    pub fn enter<R>(&self, run: impl FnOnce() -> R) -> R {
        match &self.context {
            Some(context) => context.enter(run),
            None => run(),
        }
    }

    /// Runs the user's code, whose panic must not reach a caller that has its answer.
    pub fn compare(&self, answer: Result<&dyn Any, &dyn Any>) {
        let request = &self.request;
        let Ok(Some(is_same)) = catch_unwind(AssertUnwindSafe(|| self.is_same(answer))) else { return };
        request.counters().verified.increment();
        if !is_same && self.entry.check().suspect() {
            let field = || request.options.value.differing_field(self.entry.value(), answer.ok()?);
            let field = catch_unwind(AssertUnwindSafe(field)).unwrap_or_default();
            request.engine.tasks.spawn_until_stopped(confirm_difference(
                Arc::clone(request),
                Arc::clone(&self.entry),
                field,
            ));
        }
    }

    /// `None` if the answer does not tell.
    fn is_same(&self, answer: Result<&dyn Any, &dyn Any>) -> Option<bool> {
        let options = &self.request.options;
        let value = match answer {
            Ok(value) if options.value.kind_of(value) == Kind::Err => return None,
            Ok(value) => value,
            // Only a definite error, such as "deleted", says that the cached value is wrong.
            Err(error) => return options.evict_on.as_ref()?.call(error).then_some(false),
        };
        if let Some(comparison) = &options.compare {
            return Some(comparison.is_same(self.entry.value(), value));
        }
        let is_same = options.value.is_same(self.entry.value(), value);
        if is_same.is_none() {
            warn_of_no_comparison(&self.request);
        }
        is_same
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        if self.turn.is_some() {
            self.entry.check().end();
        }
    }
}

/// A place under the background cap, if the check can be made at all.
fn take_slot(request: &Request) -> Option<OwnedSemaphorePermit> {
    let engine = &request.engine;
    if !can_compare(request) || engine.tasks.stop.is_cancelled() {
        return None;
    }
    Arc::clone(&engine.background_slots).try_acquire_owned().ok()
}

fn can_compare(request: &Request) -> bool {
    let can_compare = request.options.compare.is_some() || request.options.value.can_compare();
    if !can_compare {
        warn_of_no_comparison(request);
    }
    can_compare
}

fn warn_of_no_comparison(request: &Request) {
    if request.name().warnings.is_due() {
        tracing::warn!(
            name = &*request.id.name,
            "a hit is not verified, since serde cannot compare its values; give `compare`, such as `|a, b| a == b`",
        );
    }
}

async fn confirm_difference(request: Arc<Request>, entry: Arc<Entry>, field: Option<String>) {
    tokio::time::sleep(GRACE).await;
    let engine = &request.engine;
    let now = Tick::now();
    let age = AgeLimit::up_to(Window::Due);
    let demand = Demand { age, assurance: Assurance::Strict, is_inside_load: false, asked_at: now };
    let still_stands = engine.memory.holds(&entry)
        && !entry.is_marked()
        && engine.judge().verdict(&entry, demand, now).is_within_demand();
    if !still_stands {
        return entry.check().clear_suspicion();
    }
    let late_tags = entry.dependencies().late().into_iter().flat_map(|late| late.iter()).filter(|late| late.is_tag());
    let part = field.map_or_else(|| "the value".to_owned(), |field| format!("the field `{field}`"));
    let depends_on = dependencies_of(&request, &entry);
    request.name().note_difference(format!("{part} differed, in an entry that depended on {depends_on}"));
    tracing::warn!(
        name = &*request.id.name,
        part,
        depends_on,
        digest = %request.id.digest,
        age_ms = now - entry.deadlines().born,
        tags = request.tags.digests().len() + late_tags.count(),
        "a cached value differs from the origin's, and nothing has invalidated it, so it is dropped",
    );
    engine.invalidate_soon(&request.notice(Effect::Remove));
    engine.memory.discard(&entry);
    engine.memory.edit(request.target.hash, |shard| shard.history_mut().note_removal(entry.fingerprint(), "differed"));
    request.counters().differences.increment();
}

/// Templates, tables and names. A tag's own text may have a user's data, so the others are only counted.
fn dependencies_of(request: &Request, entry: &Entry) -> String {
    let declared = (request.engine.agent.introduction.declared_templates)();
    let templates =
        declared.iter().filter(|(name, _)| *name == *request.id.name).map(|(_, template)| format!("`{template}`"));
    let mut known = BTreeSet::from_iter(templates);
    let mut other_tags = if known.is_empty() { request.tags.own_digests().len() } else { 0 };
    for dependency in entry.dependencies().late().into_iter().flat_map(|late| late.iter()) {
        match (dependency, request.watched.as_ref().and_then(|watched| watched.meaning_of(&dependency.digest()))) {
            (_, Some(meaning)) => _ = known.insert(meaning.to_owned()),
            (Dependency::Name(name), _) => _ = known.insert(format!("calls of {name}")),
            (Dependency::Tag(_), _) => other_tags += 1,
            (Dependency::Key(_), _) => {}
        }
    }
    let parts =
        Vec::from_iter(known.into_iter().chain(
            (other_tags > 0).then(|| format!("{other_tags} tags, which `explain` on its handle or layer shows")),
        ));
    if parts.is_empty() { "nothing but its key".to_owned() } else { parts.join(", ") }
}
