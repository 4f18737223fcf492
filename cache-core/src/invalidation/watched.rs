//! What the catalogs of the followed databases mean for an entry's tags.
//!
//! A `TRUNCATE` or a migration has no rows to make tags from. So an entry with a tag that a template could have given
//! also gets that template's broad tag, and such a write invalidates that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::catalog::Catalog;
use super::pattern::{Pattern, first_word};
use super::spelling::{folded, folded_letters, placeholder_in};
use super::tag::{Tags, digest_of, table_in, table_tag};
use crate::key::{Digest, Facet};

/// Bounds the memory of the search for misspelt tags, whose first words may be users' text.
const MAX_COMPARED: usize = 4_096;

/// The databases and roles that this pod's loads have had at hand.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Sources {
    #[default]
    None,
    One(Facet),
    Several,
}

impl Sources {
    pub fn and(self, source: Facet) -> Self {
        if self == Self::None || self == Self::One(source) { Self::One(source) } else { Self::Several }
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::None => None,
            Self::One(source) => Some(source.as_bytes()),
            Self::Several => Some(b"several"),
        }
    }
}

pub(crate) struct Watched {
    /// It is in the name of each stored value's field. So a value is not read if it lacks a broad tag, or if its key left
    /// out a source that is not this pod's only one.
    pub epoch: u64,
    pub sources: Sources,
    meanings: HashMap<Digest, String>,
    patterns: Vec<Pattern>,
    /// The places of the patterns, by the word that their tags begin with.
    by_first_word: HashMap<String, Vec<usize>>,
    without_first_word: Vec<usize>,
    /// Each table's label, and one of its templates with the place of its pattern.
    templates: Vec<(String, String, usize)>,
    table_tags: HashSet<Digest>,
    former_table_tags: HashSet<Digest>,
    /// The broad tags and the tables' tags on which nothing may be cached, each with the reason.
    unlogged: BTreeMap<Digest, Arc<str>>,
    /// For the beginning of a tag that matches no pattern, the place of one that it resembles.
    compared: Mutex<HashMap<Digest, Option<usize>>>,
}

impl Watched {
    pub fn new<'a>(
        catalogs: impl Iterator<Item = &'a Catalog> + Clone,
        sources: Sources,
        earlier: Option<&Self>,
    ) -> Self {
        // Pods that have opened different tenants' databases share their values, unless those have templates.
        let with_templates =
            catalogs.clone().filter(|catalog| catalog.tables.iter().any(|table| !table.templates.is_empty()));
        let epochs =
            BTreeSet::from_iter(with_templates.map(|catalog| catalog.epoch.as_bytes()).chain(sources.as_bytes()));
        let mut watched = Self {
            epoch: Digest::of(&Vec::from_iter(epochs)).as_number(),
            sources,
            meanings: HashMap::default(),
            patterns: Vec::new(),
            by_first_word: HashMap::default(),
            without_first_word: Vec::new(),
            templates: Vec::new(),
            table_tags: HashSet::default(),
            former_table_tags: HashSet::default(),
            unlogged: BTreeMap::new(),
            compared: Mutex::default(),
        };
        let mut places = HashMap::default();
        let tables = catalogs.clone().flat_map(|catalog| &catalog.tables);
        for table in tables.clone() {
            let mut tags = Vec::from_iter(table.names.iter().map(|name| digest_of(&table_tag(name))));
            watched.table_tags.extend(&tags);
            watched.meanings.extend(table.meanings.iter().map(|(tag, meaning)| (digest_of(tag), meaning.clone())));
            for template in &table.templates {
                let pattern = Pattern::of(template);
                tags.push(pattern.broad_tag);
                let place = *places.entry(pattern.broad_tag).or_insert_with(|| watched.add(pattern));
                if !table.names.is_empty() {
                    watched.templates.push((table.label.clone(), template.clone(), place));
                }
            }
            for name in &table.shared_names {
                let reason =
                    format!("a table or view that is not watched is also called `{name}`; write `{}`", table.label);
                watched.unlogged.insert(digest_of(&table_tag(name)), reason.into());
            }
            if let Some(problem) = &table.problem {
                let reason = Arc::from(format!("{problem}; run: {}", watch_sql(&table.label)));
                watched.unlogged.extend(tags.into_iter().map(|tag| (tag, Arc::clone(&reason))));
            }
        }
        // A migration may have put its rows under another name, or behind a view.
        let logged =
            HashSet::from_iter(watched.templates.iter().map(|(_, _, place)| watched.patterns[*place].broad_tag));
        for table in tables.filter(|table| table.names.is_empty()) {
            for template in &table.templates {
                let tag = Pattern::of(template).broad_tag;
                if !logged.contains(&tag) {
                    let reason = format!(
                        "the table that had the template `{template}` is gone; watch another with it, or run: SELECT cache.forget('{}')",
                        table.label.replace('\'', "''"),
                    );
                    watched.unlogged.entry(tag).or_insert(reason.into());
                }
            }
        }
        let former = catalogs.flat_map(|catalog| &catalog.former_names).map(|name| digest_of(&table_tag(name)));
        watched.former_table_tags = former.filter(|tag| !watched.table_tags.contains(tag)).collect();
        for known in earlier.iter().flat_map(|earlier| &earlier.patterns) {
            if let Some(place) = places.get(&known.broad_tag) {
                watched.patterns[*place].is_used = Arc::clone(&known.is_used);
            }
        }
        watched
    }

    fn add(&mut self, pattern: Pattern) -> usize {
        let place = self.patterns.len();
        match pattern.first_word() {
            Some(word) => self.by_first_word.entry(word.to_owned()).or_default().push(place),
            None => self.without_first_word.push(place),
        }
        self.patterns.push(pattern);
        place
    }

    pub fn meaning_of(&self, tag: &Digest) -> Option<&str> {
        self.meanings.get(tag).map(String::as_str)
    }

    pub fn is_unlogged(&self, tag: &Digest) -> bool {
        self.unlogged.contains_key(tag) || self.former_table_tags.contains(tag)
    }

    pub fn has_unlogged(&self) -> bool {
        !self.unlogged.is_empty()
    }

    /// The tags on which entries could be cached under the earlier catalogs, and no longer can.
    pub fn withdrawn_since(&self, earlier: &Self) -> Vec<Digest> {
        let unwatched = earlier.table_tags.difference(&self.table_tags);
        Vec::from_iter(self.unlogged.keys().filter(|tag| !earlier.is_unlogged(tag)).chain(unwatched).copied())
    }

    /// Each table's label and template, and whether this pod has had one of the template's tags.
    pub fn templates(&self) -> Vec<(String, String, bool)> {
        let is_used = |place: &usize| self.patterns[*place].is_used.load(Relaxed);
        self.templates
            .iter()
            .map(|(label, template, place)| (label.clone(), template.clone(), is_used(place)))
            .collect()
    }

    fn add_implied(&self, tag: &str, implied: &mut Vec<Digest>, advise: &dyn Fn(&str)) {
        let letters = folded_letters(tag);
        let candidates = self.by_first_word.get(first_word(&letters)).into_iter().flatten();
        let patterns = candidates.chain(&self.without_first_word).map(|place| &self.patterns[*place]);
        let earlier = implied.len();
        for pattern in patterns.filter(|pattern| pattern.matches(&letters)) {
            if !pattern.is_used.load(Relaxed) {
                pattern.is_used.store(true, Relaxed);
            }
            implied.push(pattern.broad_tag);
        }
        if implied.len() == earlier {
            return self.look_for_misspelling(&letters, advise);
        }
        let folded = folded(tag);
        if folded != tag {
            implied.push(digest_of(&folded));
        }
    }

    /// The advice shows only the tag's first word, which is close to a template's, and so is no user's data.
    fn look_for_misspelling(&self, tag: &str, advise: &dyn Fn(&str)) {
        let word = first_word(tag);
        let beginning = &tag[..word.len() + tag[word.len()..].chars().next().map_or(0, char::len_utf8)];
        let mut compared = self.compared.lock();
        let (id, has_room) = (digest_of(beginning), compared.len() < MAX_COMPARED);
        let resembled = match compared.get(&id) {
            None if has_room => *compared.entry(id).or_insert(self.patterns.iter().position(|it| it.resembles(tag))),
            found => found.copied().flatten(),
        };
        drop(compared);
        if let Some(Pattern { template, .. }) = resembled.map(|place| &self.patterns[place]) {
            advise(&format!(
                "no write to the database invalidates its tag that begins with `{beginning}`; did you mean `{template}`?"
            ));
        }
    }
}

/// Adds the tags that these imply. `watched` is `None` in a pod that follows no catalog. The error says why an entry with
/// these tags must not be cached, and `advise` is told of those that look like mistakes.
pub(crate) fn complete(tags: &mut Tags, watched: Option<&Watched>, advise: &dyn Fn(&str)) -> Result<(), String> {
    if watched.is_none() && !tags.may_be_unusual() {
        return Ok(());
    }
    let mut implied = Vec::new();
    for tag in tags.texts() {
        if let Some(name) = placeholder_in(tag) {
            advise(&format!("a tag has `{{{name}}}` in it, and only the attributes fill that in; use `format!`"));
        }
        match (table_in(tag), watched) {
            (Some(table), None) => {
                return Err(format!(
                    "it depends on the table `{table}`, and this cache follows no database; call `cache_postgres::follow` and run: {}",
                    watch_sql(table),
                ));
            }
            (Some(table), Some(watched)) if !watched.table_tags.contains(&digest_of(tag)) => {
                return Err(format!(
                    "it depends on the table `{table}`, which is not watched; run: {}",
                    watch_sql(table)
                ));
            }
            (None, Some(watched)) => watched.add_implied(tag, &mut implied, advise),
            _ => {}
        }
    }
    tags.extend_with(implied);
    let unlogged = watched.and_then(|watched| tags.digests().iter().find_map(|tag| watched.unlogged.get(tag)));
    unlogged.map_or(Ok(()), |reason| Err(reason.to_string()))
}

fn watch_sql(table: &str) -> String {
    format!("SELECT cache.watch('{}')", table.replace('\'', "''"))
}
