//! The state of a walk over a statement, and what it finds behind a table's name: a watch, a view or policies.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use super::cause::Cause;
use super::condition::{Condition, Value};
use super::facts::{FIRST_USER_OID, Facts, Oid, Relation, Watch};
use super::tree::{MAX_DEPTH, Tree};

/// A view or a CTE is walked once for each reference, so their uses can multiply.
const MAX_USES: usize = 256;
const MAX_STEPS: usize = 500_000;

/// One use of a table. A table that a statement names twice has two, with conditions of their own.
pub(super) struct Use<'a> {
    pub relation: &'a Relation,
    pub watch: &'a Watch,
    /// A row that fails one of these cannot affect the answer.
    pub conditions: Vec<Rc<Condition>>,
    /// The same, from its policies.
    pub policies: Vec<Rc<Condition>>,
    /// Whether the probe sees every row of the table that this use sees.
    pub can_be_probed: bool,
}

/// Whose rights and settings a part of the statement has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Context {
    /// The role with whose rights tables are read. Inside a view it is the owner.
    pub role: Oid,
    /// The `current_user`, which only a definer changes.
    pub user: Oid,
    /// Whether a function around this has changed what names mean.
    pub has_other_path: bool,
    /// Whether one has changed any other setting.
    pub has_other_settings: bool,
}

/// One level of queries. A column is named by how many levels out it is, its item there, and its number.
pub(super) struct Level<'a> {
    pub query: &'a Tree,
    /// By their number in the query's range table.
    pub items: RefCell<BTreeMap<i64, Item>>,
    pub outer: Option<&'a Level<'a>>,
    pub context: Context,
}

/// Something in a `FROM`.
pub(super) enum Item {
    Table {
        of_use: usize,
        is_origin: bool,
    },
    /// Nothing is known of the columns that are missing here.
    Columns(Vec<Value>),
}

pub(super) struct Walker<'a> {
    pub facts: &'a Facts,
    pub uses: Vec<Use<'a>>,
    /// The tags of the roles, schemas, views and functions that the statement depends on.
    pub definitions: BTreeSet<String>,
    pub settings: BTreeSet<String>,
    /// The first reason not to store. The walk goes on, since a later one may make the answer private.
    pub cause: Option<Cause>,
    pub is_private: bool,
    /// Counts whatever may give another value the next time, such as a table or the clock.
    pub variations: usize,
    /// The functions that have been walked, and whether each varies.
    pub calls: BTreeMap<(Oid, Context), bool>,
    pub schemas: BTreeSet<&'a str>,
    /// Whether an earlier test of a parameter decides if this part is evaluated, as in `$1 ~ '^\d+$' AND id = $1::int`.
    pub is_guarded: bool,
    /// How many times the clock is read, and whether it decides which rows count.
    pub clock_reads: usize,
    pub filters_by_clock: bool,
    depth: usize,
    steps: usize,
}

impl<'a> Level<'a> {
    pub fn new(query: &'a Tree, outer: Option<&'a Self>, context: Context) -> Self {
        Self { query, items: RefCell::default(), outer, context }
    }

    /// For an expression that is part of no query.
    pub fn empty(context: Context) -> Self {
        Self::new(&Tree::Nothing, None, context)
    }

    pub fn out(&self, levels: Option<i64>) -> Option<&Self> {
        std::iter::successors(Some(self), |level| level.outer).nth(levels?.try_into().ok()?)
    }
}

impl<'a> Walker<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        Self {
            facts,
            uses: Vec::new(),
            definitions: BTreeSet::from([format!("role {}", facts.reader)]),
            settings: BTreeSet::new(),
            cause: None,
            is_private: false,
            variations: 0,
            calls: BTreeMap::new(),
            schemas: BTreeSet::new(),
            is_guarded: false,
            clock_reads: 0,
            filters_by_clock: false,
            depth: 0,
            steps: 0,
        }
    }

    pub fn statement(&mut self) {
        let Facts { statement, reader, has_standard_strings, .. } = self.facts;
        let context = Context { role: *reader, user: *reader, has_other_path: false, has_other_settings: false };
        match statement.items().first().map(Tree::items) {
            _ if !has_standard_strings => self.refuse(Cause::Unsupported("standard_conforming_strings = off".into())),
            Some([query, _select_one]) => _ = self.query(query, None, context),
            Some(_) => self.refuse(Cause::NoQuery),
            None => self.refuse(Cause::TooLarge),
        }
    }

    /// Adds the schemas in which a new name could hide one that the statement uses. The role's tag stands for `$user`.
    pub fn finish(mut self) -> Self {
        let path = &self.facts.path;
        let is_used = |name: &String| self.schemas.contains(name.as_str());
        let is_elsewhere = |schema: &&str| !path.iter().any(|name| name == schema);
        let own_place = path.iter().position(|name| name == "$user").filter(|_| self.schemas.iter().any(is_elsewhere));
        let earlier = &path[..path.iter().rposition(is_used).max(own_place).unwrap_or(0)];
        self.definitions.extend(earlier.iter().filter(|name| *name != "$user").map(|name| format!("schema {name}")));
        if self.facts.types.keys().any(|oid| *oid >= FIRST_USER_OID) {
            self.definitions.insert("types".to_owned());
        }
        self
    }

    pub fn refuse(&mut self, cause: Cause) {
        self.is_private |= cause.is_private();
        self.variations += 1;
        self.cause.get_or_insert(cause);
    }

    pub fn refuse_node(&mut self, node: &Tree) {
        self.refuse(match node {
            Tree::Unreadable => Cause::TooLarge,
            node => Cause::Unsupported(format!("node {}", node.kind())),
        });
    }

    /// Every step into a part of the tree goes through this, which bounds the stack and the time.
    pub fn descend<T: Default>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        self.steps += 1;
        if self.depth >= MAX_DEPTH || self.steps > MAX_STEPS || self.uses.len() > MAX_USES {
            self.refuse(Cause::TooLarge);
            return T::default();
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }

    /// Notes that the rows of these uses matter only where the condition is true.
    pub fn restrict(&mut self, uses: Range<usize>, condition: &Rc<Condition>) {
        self.uses[uses].iter_mut().for_each(|it| it.conditions.push(Rc::clone(condition)));
    }

    pub fn relation(&mut self, oid: Oid, context: Context) -> Item {
        self.variations += 1;
        let Some(relation) = self.facts.relations.get(&oid) else {
            self.refuse(Cause::TooLarge);
            return Item::Columns(Vec::new());
        };
        self.schemas.insert(&relation.schema);
        if !relation.watch.as_ref().is_some_and(|watch| watch.is_own) {
            self.definitions.insert(format!("relation {oid}"));
        }
        if let Some(view) = &relation.view {
            let role = relation.reads_as.unwrap_or(context.user);
            self.definitions.insert(format!("role {role}"));
            return Item::Columns(
                self.query(view.items().first().unwrap_or(view), None, Context { role, ..context }).columns,
            );
        }

        let of_use = watch_of(oid, relation).map_err(|cause| self.refuse(cause)).ok().map(|watch| {
            let reader = self.facts.reader;
            let sees_the_same = (context.role, context.user) == (reader, reader) && !context.has_other_settings;
            let can_be_probed = relation.may_read && (sees_the_same || !relation.secured_for.contains(&reader));
            self.uses.push(Use { relation, watch, conditions: Vec::new(), policies: Vec::new(), can_be_probed });
            self.uses.len() - 1
        });
        if relation.secured_for.contains(&context.role) {
            self.descend(|walker| walker.policies(relation, of_use, context));
        }
        of_use.map_or(Item::Columns(Vec::new()), |of_use| Item::Table { of_use, is_origin: true })
    }

    /// A row is seen if any permissive policy lets it through, and every restrictive one does.
    fn policies(&mut self, relation: &Relation, of_use: Option<usize>, context: Context) {
        let level = Level::empty(context);
        // The probe finds only the rows that are seen now. A policy's own tables decide about the others too.
        let item = of_use.map_or(Item::Columns(Vec::new()), |of_use| Item::Table { of_use, is_origin: false });
        level.items.borrow_mut().insert(1, item);
        let (mut all, mut any) = (Vec::new(), Vec::new());
        for policy in relation.policies.iter().filter(|policy| policy.roles.contains(&context.role)) {
            let condition = self.condition(&policy.condition, &level);
            if policy.is_permissive { any.push(condition) } else { all.push(condition) }
        }
        all.push(if any.len() == 1 { any.remove(0) } else { Rc::new(Condition::Any(any)) });
        if let Some(of_use) = of_use {
            self.uses[of_use].policies = all;
        }
    }
}

fn watch_of(oid: Oid, relation: &Relation) -> Result<&Watch, Cause> {
    let kind = match (relation.kind, &relation.watch) {
        _ if oid < FIRST_USER_OID => "a catalog",
        (_, Some(Watch { label, problem: Some(problem), .. })) => {
            return Err(Cause::Unlogged { table: label.clone(), problem: problem.clone() });
        }
        (_, Some(watch)) => return Ok(watch),
        ('r' | 'p', None) => return Err(Cause::Unwatched(relation.name.clone())),
        ('f', _) => "a foreign table",
        ('m', _) => "a materialized view",
        _ => "a sequence",
    };
    Err(Cause::Unwatchable(relation.name.clone(), kind))
}
