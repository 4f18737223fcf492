//! What is kept of an analysis, and how it turns the probe's answer into tags.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::Facts;
use super::narrow::narrow;
use super::probe::{self, MAX_KEYS};
use super::walk::Use;

/// Left for the tags of a load's later statements, which then depend on whole tables.
const SPARE_TAGS: usize = 1_024;

pub(crate) struct Plan {
    pub probe: String,
    /// The tags of the definitions that each load depends on.
    definitions: Vec<String>,
    pub needs_primary: bool,
    /// Each table whose rows it cannot tell, with its tag and the reason.
    whole: Vec<(String, String)>,
    /// In the order of the probe's columns.
    narrowed: Vec<Narrowed>,
}

struct Narrowed {
    table: String,
    /// The tag of any write to the table.
    writes: String,
    /// The tag of a migration of the table, for a load that has none of its keys.
    definition: String,
    /// For each lookup, what the tags of its rows begin with. A migration invalidates that as a tag too.
    keys: Vec<String>,
    /// The earlier ones that give it values.
    sources: BTreeSet<usize>,
}

/// The probe's answer.
pub(crate) struct Findings {
    pub flags: Vec<bool>,
    pub hashes: Vec<Vec<i64>>,
}

/// What one run of a statement depends on.
pub(crate) struct Reads {
    pub tags: Vec<String>,
    /// Why it depends on whole tables. It is empty if it does not.
    pub whole_tables: String,
}

impl Plan {
    pub(super) fn new(facts: &Facts, uses: &[Use<'_>], mut definitions: BTreeSet<String>, id: &str) -> Self {
        let tag = |name: &String| format!("{}{name}", facts.tag_prefix);
        let chosen = narrow(facts, uses);
        let place_of = |wanted: usize| chosen.iter().position(|(of_use, _)| *of_use == wanted);

        let mut narrowed = Vec::new();
        for (of_use, narrowing) in &chosen {
            let Use { relation, watch, .. } = &uses[*of_use];
            narrowed.push(Narrowed {
                table: relation.name.clone(),
                writes: tag(&watch.writes),
                definition: tag(&watch.definition),
                keys: narrowing.lookups.iter().map(|lookup| tag(&lookup.key.name)).collect(),
                sources: narrowing.sources().filter_map(|source| place_of(source.of_use)).collect(),
            });
        }
        let mut whole = Vec::new();
        for (_, Use { relation, watch, .. }) in
            uses.iter().enumerate().filter(|(of_use, _)| place_of(*of_use).is_none())
        {
            definitions.insert(watch.definition.clone());
            let reason = match watch.keys.is_empty() {
                true => {
                    format!("{} has no key that is logged (add an index, and call `cache.watch_all`)", relation.name)
                }
                false => format!("no `=` on a key narrows {}", relation.name),
            };
            whole.push((tag(&watch.writes), reason));
        }
        Self {
            probe: probe::write(facts, uses, &chosen, id),
            definitions: definitions.iter().map(tag).collect(),
            needs_primary: uses.iter().any(|it| it.relation.is_unlogged),
            whole,
            narrowed,
        }
    }

    /// The tags whose invalidation may change this plan. Whichever migration does that, each of its loads has one that it reaches.
    pub fn guards(&self) -> impl Iterator<Item = &String> {
        self.definitions.iter().chain(self.narrowed.iter().flat_map(|it| it.keys.iter().chain([&it.definition])))
    }

    /// `room` is how many more tags the load can take. `None` if the findings are not from this plan's probe.
    pub fn reads(&self, findings: &Findings, room: usize) -> Option<Reads> {
        let mut room = room.saturating_sub(SPARE_TAGS);
        let mut whole = BTreeMap::from_iter(self.whole.iter().map(|(tag, reason)| (tag, reason.clone())));
        let (mut flags, mut hashes) = (findings.flags.iter().copied(), findings.hashes.as_slice());
        // Whether the probe has found all the rows that matter, for each use so far.
        let mut is_complete = Vec::new();
        let mut by_key = Vec::new();
        for it in &self.narrowed {
            let (has_escaped, has_more_rows) = (flags.next()?, flags.next()?);
            let own = hashes.split_off(..it.keys.len())?;
            let has_all_keys = it.sources.iter().all(|source| is_complete[*source]);
            is_complete.push(has_all_keys && !has_escaped && !has_more_rows);

            let count: usize = own.iter().map(Vec::len).sum();
            let reason = match () {
                () if has_escaped => "an optional filter on {} is not set",
                () if !has_all_keys => "{} is joined to a whole table, or to over 1,000 rows",
                () if count > MAX_KEYS.min(room) => "the load reads {} by too many keys",
                () => {
                    room -= count;
                    by_key.push((it, own));
                    continue;
                }
            };
            whole.entry(&it.writes).or_insert_with(|| reason.replace("{}", &it.table));
        }

        let mut tags = Vec::from_iter(whole.keys().copied().chain(&self.definitions).cloned());
        let is_whole = |it: &Narrowed| whole.contains_key(&it.writes);
        tags.extend(
            self.narrowed.iter().filter(|it| is_whole(it) || it.keys.is_empty()).map(|it| it.definition.clone()),
        );
        for (it, hashes) in by_key.into_iter().filter(|(it, _)| !is_whole(it)) {
            for (key, hashes) in it.keys.iter().zip(hashes) {
                tags.extend(hashes.iter().map(|hash| format!("{key} {hash}")).chain([key.clone()]));
            }
        }
        Some(Reads { tags, whole_tables: Vec::from_iter(whole.into_values()).join("; ") })
    }
}
