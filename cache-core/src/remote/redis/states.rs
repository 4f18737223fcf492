//! The versions of tags, keys and names, read apart from any entry's own script.
//!
//! The calls for one list are sent together, so they cost one round trip.

use std::collections::BTreeMap;

use foldhash::HashMap;
use futures_util::future::try_join_all;

use super::gather::{Gathered, Reply};
use super::lanes::Traffic;
use super::layout::Layout;
use super::router::{Router, ScriptCall};
use super::script::{FIRST_MARK, MAX_PER_SCRIPT, STATES, or_empty};
use crate::key::Token;
use crate::remote::{Change, Citation, Dependency, Outage, OutageKind, Version};
use crate::time::{Millis, TEN_YEARS};

/// The text `version:marks`, which is empty if there is none, and how long ago the last mark came.
pub(super) type State = (String, Millis);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfMissing {
    Create,
    LeaveOut,
}

pub(super) async fn versions(
    router: &Router,
    dependencies: &[Dependency],
    keep: Millis,
) -> Result<Vec<Version>, Outage> {
    // The entry's lifetime starts with its commit, which is up to three round trips away.
    let keep = keep + 3 * router.deadline().as_millis() as Millis;
    let states = read(router, Traffic::Expedited, dependencies, IfMissing::Create, keep).await?;
    let versions: Option<_> = states.iter().map(|(state, _)| parse_version(state)).collect();
    versions.ok_or_else(|| OutageKind::Refused.because("Redis could not store the version of a tag"))
}

/// Asks for the present states of what a value cites. Values that are read at one time often cite the same things.
pub(super) struct Cited(pub Vec<Dependency>);

impl Gathered for Cited {
    type Answer = Vec<State>;

    async fn send(router: &Router, group: Vec<(Self, Reply<Vec<State>>)>) {
        let (mut distinct, mut positions) = (Vec::new(), HashMap::default());
        let mut position_of = |dependency| {
            *positions.entry(dependency).or_insert_with(|| {
                distinct.push(dependency);
                distinct.len() - 1
            })
        };
        let wanted =
            Vec::from_iter(group.iter().map(|(cited, _)| Vec::from_iter(cited.0.iter().map(&mut position_of))));
        let states = read(router, Traffic::Small, distinct, IfMissing::LeaveOut, 0).await;
        for ((_, reply), wanted) in group.into_iter().zip(wanted) {
            let own = |states: &Vec<State>| wanted.iter().map(|position| states[*position].clone()).collect();
            _ = reply.send(states.as_ref().map(own).map_err(Outage::clone));
        }
    }
}

pub(super) async fn changes(router: &Router, citations: &[Citation]) -> Result<Change, Outage> {
    let dependencies = citations.iter().map(|citation| &citation.dependency);
    compare(router, citations, read(router, Traffic::Small, dependencies, IfMissing::LeaveOut, 0).await?).await
}

/// `states` are the present ones of what is cited.
pub(super) async fn compare(router: &Router, citations: &[Citation], states: Vec<State>) -> Result<Change, Outage> {
    let mut marks = Vec::new();
    let mut marked_often = Vec::new();
    for (citation, (state, last_mark_ago)) in citations.iter().zip(states) {
        let Some(current) = parse_version(&state).filter(|current| current.token == citation.version.token) else {
            return Ok(Change::Invalidated);
        };
        match current.marks.saturating_sub(citation.version.marks) {
            0 => {}
            1 => marks.push(last_mark_ago),
            _ => marked_often.push(first_mark(router, citation)),
        }
    }
    marks.extend(try_join_all(marked_often).await?);
    Ok(marks.into_iter().max().map_or(Change::None, |ago| Change::Marked { ago: ago.clamp(0, TEN_YEARS) }))
}

pub(super) fn parse_version(state: &str) -> Option<Version> {
    let (token, marks) = state.split_once(':')?;
    Some(Version { token: token.parse().ok()?, marks: marks.parse().ok()? })
}

/// Returns each dependency's state, and makes it last at least `keep`.
pub(super) async fn read(
    router: &Router,
    traffic: Traffic,
    dependencies: impl IntoIterator<Item = &Dependency>,
    if_missing: IfMissing,
    keep: Millis,
) -> Result<Vec<State>, Outage> {
    let mut by_slot = BTreeMap::<u16, Vec<Place>>::new();
    for (index, dependency) in dependencies.into_iter().enumerate() {
        let (slot, place) = Place::of(router.layout(), index, dependency);
        by_slot.entry(if router.layout().is_sharded() { slot } else { 0 }).or_default().push(place);
    }
    let mut calls = Vec::new();
    let mut groups = Vec::new();
    for (slot, places) in &by_slot {
        for places in places.chunks(MAX_PER_SCRIPT) {
            calls.push(ScriptCall { slot: *slot, keys: places.iter().map(|place| place.key.clone()).collect() });
            groups.push(places);
        }
    }
    let replies = router.run_all::<Vec<State>>(traffic, &STATES, &calls, |call, command, _| {
        // Each attempt has its own token, so a retry cannot bring back a version that was deleted meanwhile.
        command.arg(or_empty((if_missing == IfMissing::Create).then(Token::new))).arg(keep);
        for place in groups[call] {
            command.arg(&place.kind);
        }
    });

    let mut states = vec![State::default(); by_slot.values().map(Vec::len).sum()];
    for (reply, places) in replies.await.into_iter().zip(&groups) {
        for (state, place) in reply?.into_iter().zip(*places) {
            states[place.index] = state;
        }
    }
    Ok(states)
}

/// Where a dependency's state is.
struct Place {
    /// In the caller's list.
    index: usize,
    key: String,
    /// As the script takes it.
    kind: String,
}

impl Place {
    fn of(layout: &Layout, index: usize, dependency: &Dependency) -> (u16, Self) {
        match dependency {
            Dependency::Tag(tag) => {
                let (slot, key) = layout.tag(tag);
                (slot, Self { index, key, kind: "t".to_owned() })
            }
            Dependency::Key(key) => {
                let entry = layout.entry(key);
                (entry.slot, Self { index, key: entry.value(), kind: "k".to_owned() })
            }
            // A name has a version in every slot. Slot 0's is deleted in one step with the notice.
            Dependency::Name(name) => (0, Self { index, key: layout.versions(0), kind: format!("n{name}") }),
        }
    }
}

/// How long ago the first mark after the cited version came.
async fn first_mark(router: &Router, Citation { dependency, version }: &Citation) -> Result<Millis, Outage> {
    let (slot, key) = router.layout().marks(&dependency.digest());
    let keys = [key];
    let call = router.run(Traffic::Small, &FIRST_MARK, slot, &keys, |command, _| {
        command.arg(version.token.to_string()).arg(version.marks);
    });
    call.await
}
