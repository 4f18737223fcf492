//! Writes the probe: the statement that takes a query's own arguments, and returns the hashes of the keys that it reads.
//!
//! sqlx hides bound values, and only PostgreSQL hashes them as the trigger does. For a join the probe also looks up the keys in
//! the rows of the narrowed side. It may do so in another snapshot than the query, since a change to those rows invalidates
//! the load.

use std::collections::{BTreeMap, BTreeSet};

use super::condition::{Equality, Origin};
use super::facts::{Column, Facts, KeyColumn};
use super::narrow::{Lookup, Narrowing};
use super::walk::Use;
use crate::settings::SESSION_SQL;
use crate::text::literal;

/// With more keys than this, or more rows to take keys from, a use depends on its whole table.
pub(super) const MAX_KEYS: usize = 1_000;

/// Its columns are the id, the session, whether the connection is clean, the flags, and the hashes of each lookup. There are
/// two flags for each narrowed use: whether it has escaped its keys, and whether it has too many rows to give keys.
pub(super) fn write(facts: &Facts, uses: &[Use<'_>], narrowed: &[(usize, Narrowing<'_>)], id: &str) -> String {
    let mut wanted = BTreeMap::<usize, BTreeSet<Column>>::new();
    for place in narrowed.iter().flat_map(|(_, narrowing)| narrowing.sources()) {
        wanted.entry(place.of_use).or_default().insert(place.column);
    }
    let (mut sources, mut flags, mut hashes) = (Vec::new(), Vec::new(), String::new());
    for (of_use, narrowing) in narrowed {
        let escapes = narrowing.escapes.iter().map(|escape| format!("{} IS TRUE", escape.sql));
        flags.push(joined(escapes, " OR ", "false"));
        flags.push(match wanted.get(of_use) {
            Some(columns) => {
                sources.push(format!(
                    "rows_{of_use} AS MATERIALIZED ({})",
                    rows(facts, &uses[*of_use], narrowing, columns)
                ));
                format!("EXISTS (SELECT FROM rows_{of_use} OFFSET {MAX_KEYS})")
            }
            None => "false".to_owned(),
        });
        hashes.extend(narrowing.lookups.iter().map(|lookup| format!(", {}", hashes_of(facts, lookup))));
    }

    // A temporary table hides one with the same name, and an open transaction sees its own writes.
    let names = BTreeSet::from_iter(facts.relations.values().map(|it| literal(&format!("pg_temp.{}", it.own_name))));
    let hidden = joined(names.iter().map(|name| format!("to_regclass({name}) IS NOT NULL")), " OR ", "false");
    let is_clean = format!("pg_current_xact_id_if_assigned() IS NULL AND (pg_my_temp_schema() = 0 OR NOT ({hidden}))");
    let with = if sources.is_empty() { String::new() } else { format!("WITH {} ", sources.join(", ")) };
    format!(
        "{with}SELECT {}::text, {SESSION_SQL}, {is_clean}, ARRAY[{}]::boolean[]{hashes}",
        literal(id),
        flags.join(", ")
    )
}

/// The rows that have the keys, by the key's own equality, which may be wider than the query's.
fn rows(facts: &Facts, of_table: &Use<'_>, narrowing: &Narrowing<'_>, columns: &BTreeSet<Column>) -> String {
    let relation = of_table.relation;
    let name = |column: &Column| relation.columns.get(column).map_or("NULL", String::as_str);
    let has_value = |(column, equality): (&KeyColumn, &&Equality)| {
        let values = Values::of(facts, column, equality);
        let collation =
            facts.collations.get(&column.collation).map(|it| format!(" COLLATE {}", it.name)).unwrap_or_default();
        let operator = facts.equalities.get(&column.family).map_or("=", String::as_str);
        let own = format!("CAST(found.{} AS {}){collation}", name(&column.number), type_name(facts, column.r#type));
        match values {
            Values::One(value) => format!("{own} {operator} {value}{collation}"),
            Values::Many(query) => format!("{own} {operator} ANY (ARRAY({query}){collation})"),
        }
    };
    let has_key =
        |lookup: &Lookup<'_>| joined(lookup.key.columns.iter().zip(&lookup.values).map(has_value), " AND ", "true");
    format!(
        "SELECT {} FROM {} AS found WHERE {} LIMIT {}",
        joined(columns.iter().map(|column| format!("found.{} AS column_{column}", name(column))), ", ", ""),
        relation.name,
        joined(narrowing.lookups.iter().map(has_key), " OR ", "false"),
        MAX_KEYS + 1,
    )
}

fn hashes_of(facts: &Facts, lookup: &Lookup<'_>) -> String {
    let (mut fields, mut lists) = (Vec::new(), Vec::new());
    for (index, (column, equality)) in lookup.key.columns.iter().zip(&lookup.values).enumerate() {
        let value = match Values::of(facts, column, equality) {
            Values::One(value) => value,
            Values::Many(query) => {
                lists.push(format!("({query}) AS list_{index}"));
                format!("list_{index}.value")
            }
        };
        fields.push(value + &column.hash_collation);
    }
    let hash = format!("hash_record_extended(ROW({}), 0)", fields.join(", "));
    match lists.is_empty() {
        true => format!("ARRAY[{hash}]"),
        false => format!("ARRAY(SELECT {hash} FROM {} LIMIT {})", lists.join(", "), MAX_KEYS + 1),
    }
}

/// The values for one column of a key, in a type that hashes as the column does.
enum Values {
    One(String),
    /// A query with the column `value`.
    Many(String),
}

impl Values {
    fn of(facts: &Facts, column: &KeyColumn, equality: &Equality) -> Self {
        // Numbers of different widths hash alike, and a cast to the column's width could fail.
        let is_number = facts.types.get(&column.r#type).is_some_and(|it| it.category == 'N');
        let operator = facts.operators.get(&equality.operator).filter(|_| is_number);
        let to = type_name(facts, operator.map_or(column.r#type, |operator| operator.types[equality.side]));
        let cast = |value: &str| format!("CAST({value} AS {to})");
        if let [Origin::Constant(constant)] = &equality.origins[..] {
            return Self::One(cast(&constant.sql));
        }

        let select =
            |value: &str, from: &str| format!("SELECT {}{} AS value{from}", cast(value), column.hash_collation);
        let (mut queries, mut constants) = (Vec::new(), Vec::new());
        for origin in &equality.origins {
            match origin {
                Origin::Constant(constant) => constants.push(cast(&constant.sql)),
                Origin::Items(array) => queries.push(select(&format!("unnest({})", array.sql), "")),
                Origin::Column(it) => {
                    queries.push(select(&format!("column_{}", it.column), &format!(" FROM rows_{}", it.of_use)))
                }
            }
        }
        queries
            .extend((!constants.is_empty()).then(|| select(&format!("unnest(ARRAY[{}])", constants.join(", ")), "")));
        // No row is equal to NULL, so the rows that have one need not invalidate.
        Self::Many(format!(
            "SELECT DISTINCT value FROM ({}) AS every WHERE value IS NOT NULL",
            queries.join(" UNION ALL ")
        ))
    }
}

fn type_name(facts: &Facts, oid: u32) -> &str {
    facts.types.get(&oid).map_or("unknown", |of_type| &of_type.name)
}

fn joined(parts: impl Iterator<Item = String>, separator: &str, if_none: &str) -> String {
    parts.reduce(|all, part| all + separator + &part).unwrap_or_else(|| if_none.to_owned())
}
