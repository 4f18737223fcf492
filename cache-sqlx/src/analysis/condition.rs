//! What is known of a value, and what a condition asks of a table's rows.

use std::rc::Rc;

use super::constant::Constant;
use super::facts::{Column, Oid};

/// A column in one use of a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    /// An index into the walk's uses.
    pub of_use: usize,
    pub column: Column,
}

/// Where a value may come from.
#[derive(Clone)]
pub(super) enum Origin {
    Column(Place),
    Constant(Constant),
    /// The items of an array.
    Items(Constant),
}

/// The default knows nothing, which is always safe.
#[derive(Clone, Default)]
pub(super) struct Value {
    /// The columns that it stands for. A row of theirs matters only if a condition on this value holds for it.
    pub targets: Vec<Place>,
    /// If it is not NULL, it comes from one of these.
    pub origins: Option<Vec<Origin>>,
    /// Set if it is the same for every row, and the probe can work it out.
    pub constant: Option<Constant>,
    /// Its type and collation, if it is a column as it is, without a cast.
    pub plain: Option<(Oid, Oid)>,
}

impl Value {
    pub fn of_constant(constant: Option<Constant>) -> Self {
        Self { origins: constant.clone().map(|it| vec![Origin::Constant(it)]), constant, ..Self::default() }
    }

    /// The same values, where a condition on them says nothing about which rows matter.
    pub fn without_targets(self) -> Self {
        Self { origins: self.origins, ..Self::default() }
    }

    /// A value that comes from either.
    pub fn or(mut self, other: Self) -> Self {
        self.targets.extend(other.targets);
        let origins = self.origins.zip(other.origins).map(|(mut ours, theirs)| {
            ours.extend(theirs);
            ours
        });
        Self { targets: self.targets, origins, ..Self::default() }
    }
}

/// What must be so for a condition to be true. It may leave anything out.
pub(super) enum Condition {
    Unknown,
    All(Vec<Rc<Condition>>),
    Any(Vec<Rc<Condition>>),
    Equals(Equality),
    /// It does not depend on any row, like the `$1 IS NULL` of an optional filter.
    Constant(Constant),
}

/// Says that columns equal a value from one of the origins. It is never true of a NULL, so it also rejects the rows that
/// an outer join makes up.
pub(super) struct Equality {
    pub targets: Vec<Place>,
    pub origins: Vec<Origin>,
    pub operator: Oid,
    /// The operator's side that the value is on.
    pub side: usize,
    pub collation: Oid,
}
