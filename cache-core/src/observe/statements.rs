//! The statements that cost a pod hits, and how many loads have run each.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// A program that writes values into its statements has no end of them.
const MAX_STATEMENTS: usize = 256;

/// A statement that depends on a whole table, or that keeps its load from being stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Statement {
    /// Its beginning, without its values.
    pub text: String,
    /// Whether the loads that run it may be stored.
    pub is_stored: bool,
    /// Why it is listed, and what would mend that.
    pub cause: String,
    /// How many loads have run it.
    pub loads: u64,
}

#[derive(Default)]
pub(crate) struct Statements(Mutex<Vec<Statement>>);

impl Statements {
    /// `is_new_load` is given the statement's place in the list, and says whether this load is yet to be counted for it.
    pub fn count(&self, text: &str, is_stored: bool, cause: &str, is_new_load: impl FnOnce(usize) -> bool) {
        let mut statements = self.0.lock();
        let place = statements.iter().position(|it| it.text == text && it.cause == cause).unwrap_or(statements.len());
        if place == statements.len() && place < MAX_STATEMENTS {
            statements.push(Statement { text: text.to_owned(), is_stored, cause: cause.to_owned(), loads: 0 });
        }
        if let Some(statement) = statements.get_mut(place) {
            statement.loads += u64::from(is_new_load(place));
        }
    }

    pub fn busiest(&self, count: usize) -> Vec<Statement> {
        let mut statements = self.0.lock().clone();
        statements.sort_by_key(|statement| std::cmp::Reverse(statement.loads));
        statements.truncate(count);
        statements
    }
}
