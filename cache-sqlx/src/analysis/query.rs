//! Walks a query: its `FROM`, its conditions, and what it passes on to the query around it.

use std::rc::Rc;

use super::cause::Cause;
use super::condition::{Condition, Origin, Value};
use super::tree::Tree;
use super::walk::{Context, Item, Level, Walker};

const SELECT: i64 = 1;

// The values of `JoinType`.
const INNER: i64 = 0;
const LEFT: i64 = 1;
const RIGHT: i64 = 3;

// The values of `RTEKind`.
const RELATION: i64 = 0;
const SUBQUERY: i64 = 1;
pub(super) const JOIN: i64 = 2;
const FUNCTION: i64 = 3;
const TABLE_FUNCTION: i64 = 4;
const VALUES: i64 = 5;
const CTE: i64 = 6;
pub(super) const GROUP: i64 = 9;

/// These are reached through the references to them. Every other field is walked, including any that a later release adds.
const WALKED_ELSEWHERE: [&str; 6] = ["cteList", "rtable", "rteperminfos", "jointree", "targetList", "setOperations"];

/// With one of these, a row of the result depends on rows that have other values in its columns.
const MIXES_ROWS: [&str; 5] = ["limitCount", "limitOffset", "hasWindowFuncs", "hasDistinctOn", "groupingSets"];

/// With one of these, a query may give a row though none has met its `WHERE`.
const MAKES_ROWS: [&str; 3] = ["hasAggs", "havingQual", "groupingSets"];

#[derive(Default)]
pub(super) struct Output {
    pub columns: Vec<Value>,
    /// What must be true for it to give any row.
    pub condition: Option<Rc<Condition>>,
}

impl Walker<'_> {
    pub fn query(&mut self, query: &Tree, outer: Option<&Level<'_>>, context: Context) -> Output {
        if query.kind() != "QUERY" {
            self.refuse_node(query);
        } else if query.number("commandType") != Some(SELECT) || query.has("hasModifyingCTE") || query.has("rowMarks") {
            self.refuse(Cause::Writes);
        } else {
            return self.descend(|walker| walker.select(&Level::new(query, outer, context)));
        }
        Output::default()
    }

    fn select(&mut self, level: &Level<'_>) -> Output {
        let (query, first_use) = (level.query, self.uses.len());
        let mut output = match query.get("setOperations") {
            Tree::Nothing => self.plain_select(level),
            operation => Output { columns: self.set_operation(operation, level), condition: None },
        };
        for (_, field) in query.fields().iter().filter(|(name, _)| !WALKED_ELSEWHERE.contains(&&**name)) {
            self.value(field, level);
        }

        let mixes_rows = MIXES_ROWS.iter().any(|field| query.has(field));
        for column in &mut output.columns {
            // A cast may make a group of rows whose own values differ.
            let passes_conditions = column.plain.is_some() && !mixes_rows;
            column.targets.retain(|target| {
                // So may grouping by a primary key that does not hold among heirs.
                let has_loose_groups = query.has("groupClause") && self.uses[target.of_use].relation.has_heirs;
                // A column of an outer query also has rows that do not come through this one.
                passes_conditions && !has_loose_groups && target.of_use >= first_use
            });
        }
        output
    }

    fn plain_select(&mut self, level: &Level<'_>) -> Output {
        let (query, first_use) = (level.query, self.uses.len());
        for item in query.get("jointree").list("fromlist") {
            self.source(item, level);
        }
        let uses = first_use..self.uses.len();
        let condition = self.condition(query.get("jointree").get("quals"), level);
        self.restrict(uses, &condition);

        let columns = Vec::from_iter(query.list("targetList").iter().map(|entry| self.value(entry.get("expr"), level)));
        Output { columns, condition: (!MAKES_ROWS.iter().any(|field| query.has(field))).then_some(condition) }
    }

    /// A condition on the result of `UNION`, `INTERSECT` or `EXCEPT` may as well be put on each side.
    fn set_operation(&mut self, node: &Tree, level: &Level<'_>) -> Vec<Value> {
        if node.kind() == "RANGETBLREF" {
            let side = level.query.nth("rtable", node.number("rtindex")).get("subquery");
            return self.query(side, Some(level), level.context).columns;
        }
        let [left, right] = ["larg", "rarg"].map(|side| self.descend(|it| it.set_operation(node.get(side), level)));
        // A list of numbers begins with a letter.
        let oids = |field| node.list(field).iter().skip(1).map(|oid| oid.as_word().parse().unwrap_or(0));
        let combine = |((left, right), kind): ((Value, Value), _)| {
            // A side is cast without a trace in its own tree.
            let unless_cast = |side: Value| if side.plain == Some(kind) { side } else { Value::default() };
            Value { plain: Some(kind), ..unless_cast(left).or(unless_cast(right)) }
        };
        left.into_iter().zip(right).zip(oids("colTypes").zip(oids("colCollations"))).map(combine).collect()
    }

    fn source(&mut self, node: &Tree, level: &Level<'_>) {
        match (node.kind(), node.number("rtindex")) {
            ("JOIN", _) => self.descend(|walker| walker.join(node, level)),
            ("RANGETBLREF", Some(number)) => {
                let item = self.item(level.query.nth("rtable", Some(number)), level);
                level.items.borrow_mut().insert(number, item);
            }
            _ => self.refuse_node(node),
        }
    }

    fn join(&mut self, node: &Tree, level: &Level<'_>) {
        let start = self.uses.len();
        self.source(node.get("larg"), level);
        let middle = self.uses.len();
        self.source(node.get("rarg"), level);
        let end = self.uses.len();
        let condition = self.condition(node.get("quals"), level);
        // An outer join keeps the rows of its preserved side, whether or not they meet the condition.
        match node.number("jointype") {
            Some(INNER) => self.restrict(start..end, &condition),
            Some(LEFT) => self.restrict(middle..end, &condition),
            Some(RIGHT) => self.restrict(start..middle, &condition),
            _ => {}
        }
    }

    fn item(&mut self, entry: &Tree, level: &Level<'_>) -> Item {
        Item::Columns(match entry.number("rtekind") {
            Some(RELATION) => {
                self.value(entry.get("tablesample"), level);
                return self.relation(entry.oid("relid"), level.context);
            }
            Some(SUBQUERY) => self.query(entry.get("subquery"), Some(level), level.context).columns,
            Some(CTE) => self.cte(entry, level),
            Some(FUNCTION) => self.functions(entry.list("functions"), level),
            Some(VALUES) => self.rows(entry.list("values_lists"), level),
            Some(TABLE_FUNCTION) => {
                self.value(entry.get("tablefunc"), level);
                Vec::new()
            }
            _ => {
                self.refuse_node(entry);
                Vec::new()
            }
        })
    }

    /// Each reference is walked as if it were a subquery, since each puts its own conditions on the rows.
    fn cte(&mut self, entry: &Tree, level: &Level<'_>) -> Vec<Value> {
        if entry.has("self_reference") {
            return Vec::new();
        }
        let home = level.out(entry.number("ctelevelsup"));
        let is_named = |cte: &&Tree| cte.get("ctename").as_word() == entry.get("ctename").as_word();
        let cte = home.and_then(|home| home.query.list("cteList").iter().find(is_named)).unwrap_or(&Tree::Nothing);
        let columns = self.query(cte.get("ctequery"), home, level.context).columns;
        // A row that fails a condition may still lead to rows that meet it.
        if cte.has("cterecursive") { Vec::new() } else { columns }
    }

    /// Only the `unnest` of a constant tells what its column has.
    fn functions(&mut self, functions: &[Tree], level: &Level<'_>) -> Vec<Value> {
        let mut columns = Vec::from_iter(functions.iter().map(|function| self.value(function.get("funcexpr"), level)));
        if !columns.iter().all(|column| matches!(column.origins.as_deref(), Some([Origin::Items(_)]))) {
            columns.clear();
        }
        columns
    }

    fn rows(&mut self, rows: &[Tree], level: &Level<'_>) -> Vec<Value> {
        let values_of =
            |row: &Tree| Vec::from_iter(row.items().iter().map(|it| self.value(it, level).without_targets()));
        let merge = |all: Vec<Value>, row: Vec<Value>| all.into_iter().zip(row).map(|(all, one)| all.or(one)).collect();
        rows.iter().map(values_of).reduce(merge).unwrap_or_default()
    }
}
