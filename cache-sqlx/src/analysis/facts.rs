//! What `sql/describe.sql` says of a statement and of all that it uses. Names are ready to be put into SQL.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::tree::Tree;
use crate::settings::Session;

pub(super) type Oid = u32;

/// A column's number in its table.
pub(super) type Column = i16;

/// Lower numbers are PostgreSQL's own objects.
pub(super) const FIRST_USER_OID: Oid = 16_384;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Description {
    Facts(Box<Facts>),
    /// The SQLSTATE with which the statement did not parse.
    Error(String),
}

#[derive(Deserialize)]
pub(crate) struct Facts {
    pub session: Session,
    /// Whether the pods' last check for migrations has seen all this.
    pub is_checked: bool,
    /// What the database's own tags begin with.
    pub tag_prefix: String,
    /// A list with one list, which has the statement and `SELECT 1`.
    pub(super) statement: Tree,
    /// The role that sends the statement.
    pub(super) reader: Oid,
    /// The function whose calls stand for parameters.
    pub(super) parameter: Oid,
    pub(super) has_standard_strings: bool,
    pub(super) path: Vec<String>,
    pub(super) relations: BTreeMap<Oid, Relation>,
    pub(super) functions: BTreeMap<Oid, Function>,
    pub(super) operators: BTreeMap<Oid, Operator>,
    /// The operator of each family that a key's column belongs to.
    pub(super) equalities: BTreeMap<Oid, String>,
    pub(super) collations: BTreeMap<Oid, Collation>,
    pub(super) types: BTreeMap<Oid, Type>,
}

#[derive(Deserialize)]
pub(super) struct Relation {
    pub name: String,
    /// Without its schema.
    pub own_name: String,
    pub schema: String,
    /// As `pg_class.relkind`.
    pub kind: char,
    /// A standby cannot read such a table.
    pub is_unlogged: bool,
    /// Whether other tables inherit from it. Its unique indexes do not cover those.
    pub has_heirs: bool,
    pub may_read: bool,
    pub columns: BTreeMap<Column, String>,
    pub view: Option<Tree>,
    /// For a view, the role whose rights it uses. `None` for the caller's.
    pub reads_as: Option<Oid>,
    /// The roles that its policies apply to.
    pub secured_for: Vec<Oid>,
    pub policies: Vec<Policy>,
    pub watch: Option<Watch>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<Vec<Column>>,
    /// From the planner's statistics, where the role may see them.
    pub rows_per_value: BTreeMap<Column, f64>,
}

#[derive(Deserialize)]
pub(super) struct Policy {
    pub is_permissive: bool,
    pub condition: Tree,
    pub roles: Vec<Oid>,
}

#[derive(Deserialize)]
pub(super) struct Index {
    pub is_unique: bool,
    pub columns: Vec<Column>,
}

/// The result of `cache.watch_of`.
#[derive(Deserialize)]
pub(super) struct Watch {
    pub label: String,
    pub problem: Option<String>,
    /// False for a partition or an heir that is watched through its parent.
    pub is_own: bool,
    /// The tag of a migration or a large write.
    pub definition: String,
    /// The tag of any write.
    pub writes: String,
    pub ignored: Vec<Column>,
    pub keys: Vec<Key>,
}

#[derive(Deserialize)]
pub(super) struct Key {
    /// It is the tag of a migration or a large write. With a hash after it, it is the tag of some rows.
    pub name: String,
    pub columns: Vec<KeyColumn>,
}

#[derive(Deserialize)]
pub(super) struct KeyColumn {
    pub number: Column,
    /// The type whose hash the trigger uses.
    pub r#type: Oid,
    /// The operators whose equal values have one hash.
    pub family: Oid,
    pub collation: Oid,
    /// Empty, or a `COLLATE` clause.
    pub hash_collation: String,
}

#[derive(Deserialize)]
pub(super) struct Function {
    /// This alone has no quotes.
    pub name: String,
    pub schema: String,
    pub qualified_name: String,
    pub signature: String,
    pub is_immutable: bool,
    /// Whether it is written in C, which takes a superuser.
    pub is_compiled: bool,
    pub may_call: bool,
    pub definer: Option<Oid>,
    /// The settings in its `SET` clauses.
    pub sets: Vec<String>,
    /// If so, its names depend on its caller's search path, unless it sets one.
    pub is_parsed_at_each_call: bool,
    pub body: Option<Tree>,
    pub defaults: Option<Tree>,
    /// The functions that an aggregate is made of.
    pub parts: Option<Vec<Oid>>,
    pub declaration: Option<Declaration>,
}

/// What the user has said with `cache.function_reads`.
#[derive(Deserialize)]
pub(super) struct Declaration {
    pub definitions: Vec<String>,
    pub tables: Vec<Oid>,
    /// Those in its body, and in the bodies of the functions that it names. `None` is one that cannot be told.
    pub settings: Vec<Option<String>>,
}

#[derive(Deserialize)]
pub(super) struct Operator {
    pub types: [Oid; 2],
    /// The families of hashes for which it is the equality.
    pub families: Vec<Oid>,
}

#[derive(Deserialize)]
pub(super) struct Collation {
    pub name: String,
    pub is_deterministic: bool,
}

#[derive(Deserialize)]
pub(super) struct Type {
    pub name: String,
    /// As `pg_type.typtype`.
    pub kind: char,
    /// As `pg_type.typcategory`.
    pub category: char,
    /// Those of an enum.
    pub labels: BTreeMap<Oid, String>,
}
