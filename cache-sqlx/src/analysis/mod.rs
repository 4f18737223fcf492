//! Works out what a statement reads, from the tree that PostgreSQL's own parser makes of it.
//!
//! In that tree every name, type, operator and collation is resolved, so nothing here has to guess what SQL means. Whatever
//! is not recognised depends on its whole table, or keeps the load from being stored.
//!
//! | File | Job |
//! |---|---|
//! | `facts`, `tree` | read what `sql/describe.sql` returns |
//! | `walk`, `query`, `expression`, `call` | find each use of a table, and the conditions that its rows must meet |
//! | `narrow` | picks a key for each use |
//! | `probe` | writes the statement that asks for the tags of those keys |
//! | `plan` | turns the probe's answer into tags |

mod call;
mod cause;
mod condition;
mod constant;
mod expression;
mod facts;
mod narrow;
mod plan;
mod probe;
mod query;
mod tree;
mod walk;

use std::collections::BTreeSet;

pub(crate) use self::cause::{Cause, MAX_STATEMENT_BYTES};
pub(crate) use self::facts::{Description, Facts};
pub(crate) use self::plan::{Findings, Plan};
use self::walk::Walker;

pub(crate) struct Analysis {
    pub plan: Result<Plan, Cause>,
    /// Whether the answer may depend on something of the caller's that no key has.
    pub is_private: bool,
    /// The settings that the statement reads.
    pub settings: BTreeSet<String>,
    /// Whether a condition has the time in it, so that the answer can change with no write.
    pub filters_by_clock: bool,
}

impl Analysis {
    /// `id` tells this statement's probe from any other.
    pub fn of(facts: &Facts, id: &str) -> Self {
        let mut walker = Walker::new(facts);
        walker.statement();
        let Walker { uses, definitions, cause, is_private, settings, filters_by_clock, .. } = walker.finish();
        let plan = cause.map_or_else(|| Ok(Plan::new(facts, &uses, definitions, id)), Err);
        Self { plan, is_private, settings, filters_by_clock }
    }

    pub fn refused(cause: Cause) -> Self {
        Self { is_private: cause.is_private(), plan: Err(cause), settings: BTreeSet::new(), filters_by_clock: false }
    }
}
