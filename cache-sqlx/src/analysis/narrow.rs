//! Picks, for each use of a table, the keys outside which no row can affect the answer.
//!
//! A use is narrowed by constants, or by the values in the rows of uses that were narrowed before it. That order is what
//! makes it sound. Leaving out the first use's other rows does not change the answer, and then neither does leaving out the
//! second's. Any choice here is right, so the estimates only decide how many writes an entry outlasts.

use std::rc::Rc;

use super::condition::{Condition, Equality, Origin, Place};
use super::constant::Constant;
use super::facts::{Facts, Key, KeyColumn, Oid, Relation};
use super::walk::Use;

const TEXT_EQUALS: Oid = 98;

/// Each lookup is a column of the probe, and PostgreSQL allows 1,664.
const MAX_LOOKUPS_OF_USE: usize = 64;
const MAX_LOOKUPS: usize = 1_000;

// How many rows one value is taken to have, without statistics.
const FOREIGN_KEY_ROWS: f64 = 10.0;
const OTHER_KEY_ROWS: f64 = 30.0;

/// The first column of a longer index, a literal and a policy each tend to match many rows, such as all of a tenant's.
const COARSE: f64 = 30.0;

/// Of two equal choices, the one that needs no look at another table is cheaper.
const JOIN: f64 = 1.5;

/// The rows that have, in each column of a key, a value from its origins.
pub(super) struct Lookup<'a> {
    pub key: &'a Key,
    /// One for each column.
    pub values: Vec<&'a Equality>,
}

#[derive(Default)]
pub(super) struct Narrowing<'a> {
    pub lookups: Vec<Lookup<'a>>,
    /// If one of these is true, any row may matter after all.
    pub escapes: Vec<&'a Constant>,
    rows: f64,
}

impl Narrowing<'_> {
    /// The columns of other uses that give it values.
    pub fn sources(&self) -> impl Iterator<Item = Place> {
        let origins = self.lookups.iter().flat_map(|lookup| &lookup.values).flat_map(|equality| &equality.origins);
        origins.filter_map(|origin| if let Origin::Column(place) = origin { Some(*place) } else { None })
    }
}

/// Each use that can be narrowed, after all those that it takes values from.
pub(super) fn narrow<'a>(facts: &'a Facts, uses: &'a [Use<'a>]) -> Vec<(usize, Narrowing<'a>)> {
    let mut rows = vec![None; uses.len()];
    let (mut narrowed, mut lookups) = (Vec::new(), 0);
    loop {
        let open = (0..uses.len()).filter(|of_use| rows[*of_use].is_none());
        let choices = open.filter_map(|of_use| Some((of_use, Chooser { facts, uses, rows: &rows, of_use }.choose()?)));
        let Some((of_use, narrowing)) = choices.min_by(|a, b| a.1.rows.total_cmp(&b.1.rows)) else { return narrowed };
        lookups += narrowing.lookups.len();
        if lookups > MAX_LOOKUPS {
            return narrowed;
        }
        rows[of_use] = Some(narrowing.rows);
        narrowed.push((of_use, narrowing));
    }
}

/// A condition, and whether it comes from a policy.
type Term<'a> = (&'a Condition, bool);

struct Chooser<'a, 'b> {
    facts: &'a Facts,
    uses: &'a [Use<'a>],
    /// For each use that has been narrowed, about how many rows it has left.
    rows: &'b [Option<f64>],
    of_use: usize,
}

impl<'a> Chooser<'a, '_> {
    fn choose(&self) -> Option<Narrowing<'a>> {
        let Use { conditions, policies, .. } = &self.uses[self.of_use];
        let mut terms = Vec::new();
        flatten(conditions, false, &mut terms);
        flatten(policies, true, &mut terms);
        self.best(&terms, &[])
    }

    /// For terms that must all be true. So must the equalities from `around` them.
    fn best(&self, terms: &[Term<'a>], around: &[(&'a Equality, bool)]) -> Option<Narrowing<'a>> {
        let mut equalities = around.to_vec();
        equalities.extend(terms.iter().filter_map(|(term, is_policy)| match term {
            Condition::Equals(it) if it.targets.iter().any(|it| it.of_use == self.of_use) => Some((it, *is_policy)),
            _ => None,
        }));
        let by_key = self.uses[self.of_use].watch.keys.iter().filter_map(|key| self.by_key(key, &equalities));
        let by_branches = terms.iter().filter_map(|(term, is_policy)| match term {
            Condition::Any(branches) if !branches.is_empty() => self.by_branches(branches, *is_policy, &equalities),
            _ => None,
        });
        by_key.chain(by_branches).min_by(|a, b| a.rows.total_cmp(&b.rows))
    }

    /// An `OR` narrows only if each of its branches does, or is switched off by a constant.
    fn by_branches(
        &self,
        branches: &'a [Rc<Condition>],
        is_policy: bool,
        around: &[(&'a Equality, bool)],
    ) -> Option<Narrowing<'a>> {
        let mut all = Narrowing::default();
        for branch in branches {
            let mut terms = Vec::new();
            flatten(std::slice::from_ref(branch), is_policy, &mut terms);
            let escape = terms.iter().find_map(|(term, _)| match term {
                Condition::Constant(it) => Some(Narrowing { escapes: vec![it], rows: COARSE, ..Narrowing::default() }),
                _ => None,
            });
            let one = self.best(&terms, around).or(escape)?;
            all.lookups.extend(one.lookups);
            all.escapes.extend(one.escapes);
            all.rows += one.rows;
        }
        (all.lookups.len() + all.escapes.len() <= MAX_LOOKUPS_OF_USE).then_some(all)
    }

    fn by_key(&self, key: &'a Key, equalities: &[(&'a Equality, bool)]) -> Option<Narrowing<'a>> {
        let width = rows_per_value(self.uses[self.of_use].relation, key);
        let (mut values, mut count, mut has_own_value) = (Vec::new(), 1.0_f64, false);
        for column in &key.columns {
            let fitting = equalities.iter().filter(|(equality, _)| self.fits(equality, column));
            let counted =
                fitting.filter_map(|(equality, is_policy)| Some((*equality, *is_policy, self.count(equality)?)));
            let (equality, is_policy, its_count) = counted.min_by(|a, b| a.2.total_cmp(&b.2))?;
            let is_literal =
                |origin: &Origin| matches!(origin, Origin::Constant(it) | Origin::Items(it) if !it.has_parameter);
            has_own_value |= !equality.origins.iter().all(is_literal) && !is_policy;
            count = count.max(its_count);
            values.push(equality);
        }
        let rows = count * width * if has_own_value || width == 1.0 { 1.0 } else { COARSE };
        Some(Narrowing { lookups: vec![Lookup { key, values }], escapes: Vec::new(), rows })
    }

    /// Whether all the values that the equality takes for equal have one hash in this column.
    fn fits(&self, equality: &Equality, column: &KeyColumn) -> bool {
        let Facts { operators, collations, types, .. } = self.facts;
        let compares_bytes =
            equality.collation == 0 || collations.get(&equality.collation).is_some_and(|it| it.is_deterministic);
        let is_own_equality = operators.get(&equality.operator).is_some_and(|it| it.families.contains(&column.family));
        // Text with the same bytes is equal as `citext` and as `char(n)` too.
        let is_same_text =
            equality.operator == TEXT_EQUALS && types.get(&column.r#type).is_some_and(|it| it.category == 'S');
        equality.targets.contains(&Place { of_use: self.of_use, column: column.number })
            && (is_own_equality && (compares_bytes || equality.collation == column.collation)
                || is_same_text && compares_bytes)
    }

    /// About how many values it has. `None` if the probe cannot find them all.
    fn count(&self, equality: &Equality) -> Option<f64> {
        let count = |origin: &Origin| match origin {
            Origin::Constant(_) => Some(1.0),
            Origin::Items(_) => Some(FOREIGN_KEY_ROWS),
            Origin::Column(Place { of_use, .. }) => {
                self.rows[*of_use].filter(|_| self.uses[*of_use].can_be_probed).map(|rows| rows * JOIN)
            }
        };
        equality.origins.iter().map(count).sum()
    }
}

fn flatten<'a>(conditions: &'a [Rc<Condition>], is_policy: bool, terms: &mut Vec<Term<'a>>) {
    for condition in conditions {
        match &**condition {
            Condition::All(parts) => flatten(parts, is_policy, terms),
            term => terms.push((term, is_policy)),
        }
    }
}

fn rows_per_value(relation: &Relation, key: &Key) -> f64 {
    let is_key = |columns: &[_]| columns.iter().all(|number| key.columns.iter().any(|it| it.number == *number));
    if relation.indexes.iter().any(|index| index.is_unique && is_key(&index.columns)) {
        return 1.0;
    }
    let measured = key.columns.iter().filter_map(|column| relation.rows_per_value.get(&column.number).copied());
    measured.min_by(f64::total_cmp).map(|rows| rows.max(2.0)).unwrap_or_else(|| {
        let is_foreign = relation.foreign_keys.iter().any(|columns| is_key(columns));
        let leads = |columns: &[_]| key.columns.len() == 1 && columns.len() > 1 && is_key(&columns[..1]);
        let leads_any = relation.indexes.iter().any(|index| index.is_unique && leads(&index.columns));
        (if is_foreign { FOREIGN_KEY_ROWS } else { OTHER_KEY_ROWS }) * if leads_any { COARSE } else { 1.0 }
    })
}
