//! Gathers an [`Explanation`]. It loads nothing, and is not counted as a call.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::explanation::{Explanation, Incident, LeaseHolder, ValueState};
use crate::control::members;
use crate::engine::{Field, Place};
use crate::engine::{Request, Shared, Valid, check_stored, of_this_build};
use crate::key::Token;
use crate::local::Reason;
use crate::remote::{Dependency, Next, Outage, Want};
use crate::time::{Lifetime, Tick, Window, duration};

#[derive(Default)]
struct InStore {
    value: Option<Valid>,
    lease: Option<LeaseHolder>,
}

pub(crate) async fn explain(request: &Arc<Request>) -> Explanation {
    let engine = &request.engine;
    let read =
        of_this_build(request, |found: &InStore| found.value.as_ref(), |place| read_store(Arc::clone(request), place));
    let (in_store, store_error) = match read.await {
        Ok(in_store) => (in_store, None),
        Err(outage) => (InStore::default(), Some(outage.reason.to_string())),
    };

    let now = Tick::now();
    let entry = request.in_memory();
    let entry = entry.filter(|entry| entry.window(now) < Window::Expired);
    let memory = entry.as_ref().map(|entry| {
        let remaining = entry.deadlines().marked_stale(entry.marked_at()).map(|deadline| deadline - now);
        state_of(remaining, entry.is_marked())
    });
    let late = entry.as_ref().and_then(|entry| entry.dependencies().late());
    let late = late.or(in_store.value.as_ref().map(|valid| &valid.late));

    let dependencies = || late.into_iter().flat_map(|late| late.iter());
    let meaning_of = |dependency: &Dependency| request.watched.as_ref()?.meaning_of(&dependency.digest());

    let own_lease = request.own_lease();
    let is_own = own_lease.is_some_and(|has_lease| has_lease || in_store.lease.is_none());
    let remaining = in_store.lease.as_ref().and_then(|lease| lease.remaining);
    let own = || LeaseHolder { is_this_pod: true, pod: Some(engine.agent.introduction.pod_name.clone()), remaining };

    let history = engine.memory.read(request.target.hash, |shard| shard.history.of(request.id.digest.fingerprint()));
    let incident = |(reason, at): (Reason, Tick)| Incident { reason, ago: duration(now - at) };
    Explanation {
        name: request.id.name.to_string(),
        digest: request.id.digest.to_string(),
        mode: request.mode(),
        memory,
        store: in_store.value.as_ref().map(|valid| state_of(valid.stored.remaining, valid.stored.is_marked)),
        store_error,
        tags: request.tags.texts().map(|text| text.trim_start_matches(char::is_control).to_owned()).collect(),
        reads: BTreeSet::from_iter(dependencies().filter_map(meaning_of)).into_iter().map(str::to_owned).collect(),
        dependencies: dependencies().filter(|it| meaning_of(it).is_none()).map(describe).collect(),
        lease: is_own.then(own).or(in_store.lease),
        last_miss: history.miss.map(incident),
        last_unstored: history.unstored.map(incident),
    }
}

async fn read_store(request: Arc<Request>, place: Place) -> Result<InStore, Outage> {
    let Some((shared, field)) = request.engine.shared.as_ref().zip(Field::of(&request, place)) else {
        return Ok(InStore::default());
    };
    shared.remote.ready().await;
    let mut read = field.look(&request, Want::Value(Window::Stale));
    let mut reply = shared.outbox.read(&read).await?;
    let stored = reply.stored.take();
    if reply.next == Next::Serve {
        // The store looks at the lease only if it has no value to serve.
        read.ignored = stored.as_ref().map(|stored| stored.id);
        reply = shared.outbox.read(&read).await?;
    }
    let mut in_store = InStore::default();
    if let Some(stored) = stored
        && let Ok(valid) = check_stored(&request, shared, stored).await?
    {
        in_store.value = Some(valid);
    }
    if let Next::Wait { holder, remaining, .. } = reply.next {
        let pod = name_of_pod(shared, holder).await;
        in_store.lease = Some(LeaseHolder { is_this_pod: false, pod, remaining: Some(duration(remaining)) });
    }
    Ok(in_store)
}

async fn name_of_pod(shared: &Shared, lease: Token) -> Option<String> {
    let members = members::list(shared.remote.control()).await.ok()?;
    let mut of_process =
        members.into_iter().filter(|member| !member.is_operator && member.id.is_from_same_process(lease));
    // Several caches in one process cannot be told apart.
    of_process.next().filter(|_| of_process.next().is_none()).map(|member| member.name)
}

fn state_of(remaining: Lifetime, is_marked: bool) -> ValueState {
    ValueState {
        age: duration(-remaining.born),
        fresh_for: duration(remaining.fresh),
        stale_for: duration(remaining.stale),
        stale_if_error_for: duration(remaining.if_error),
        is_marked,
    }
}

fn describe(dependency: &Dependency) -> String {
    match dependency {
        Dependency::Tag(tag) => format!("tag {tag}"),
        Dependency::Key(key) => format!("key {} of {}", key.digest, key.name),
        Dependency::Name(name) => format!("name {name}"),
    }
}
