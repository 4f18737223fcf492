//! Walks an expression, either for its value or as a condition. Each node is walked in one of the two ways.

use std::rc::Rc;

use super::cause::Cause;
use super::condition::{Condition, Equality, Origin, Place, Value};
use super::constant::Constant;
use super::facts::Column;
use super::query::{GROUP, JOIN};
use super::tree::Tree;
use super::walk::{Item, Level, Walker};

// The values of `SubLinkType`.
const EXISTS: i64 = 0;
const ANY: i64 = 2;
const SCALAR: i64 = 4;

/// The `ParamKind` that stands for a column of the subquery in `IN (SELECT …)`.
const SUBQUERY_COLUMN: i64 = 2;

/// The last `SQLValueFunctionOp` that reads the clock, as `CURRENT_DATE` does. The later ones name a role or a schema.
const LAST_CLOCK: i64 = 8;

/// The one system column that no write changes.
const TABLE_OID: Column = -6;

/// These nodes read nothing but their children. So do those whose kind begins with `JSON`.
const PLAIN_NODES: [&str; 25] = [
    "ALIAS",
    "BOOLEANTEST",
    "CASE",
    "CASETEST",
    "CASEWHEN",
    "COERCETODOMAIN",
    "COLLATE",
    "CONVERTROWTYPE",
    "FIELDSELECT",
    "GROUPINGFUNC",
    "GROUPINGSET",
    "MINMAX",
    "NAMEDARG",
    "PARAM",
    "ROW",
    "ROWCOMPARE",
    "SORTGROUPCLAUSE",
    "SUBSCRIPTINGREF",
    "TABLEFUNC",
    "TARGETENTRY",
    "WHEN",
    "WINDOWCLAUSE",
    "WINDOWFUNCRUNCONDITION",
    "XML",
    "XMLSERIALIZE",
];

impl Walker<'_> {
    /// For an expression whose rows are dropped when it is false or NULL.
    pub fn condition(&mut self, node: &Tree, level: &Level<'_>) -> Rc<Condition> {
        let clock_reads = self.clock_reads;
        let condition = self.condition_with(node, level, &[]);
        self.filters_by_clock |= self.clock_reads > clock_reads;
        condition
    }

    /// `columns` are those of the subquery that the condition compares with.
    fn condition_with(&mut self, node: &Tree, level: &Level<'_>, columns: &[Value]) -> Rc<Condition> {
        let found = self.descend(|walker| match (node.kind(), node.get("boolop").as_word(), node.list("args")) {
            ("BOOL", operator @ ("and" | "or"), parts) => {
                let was_guarded = walker.is_guarded;
                let parts = Vec::from_iter(parts.iter().map(|part| {
                    let condition = walker.condition_with(part, level, columns);
                    let tests_parameter = matches!(&*condition, Condition::Constant(it) if it.has_parameter);
                    walker.is_guarded |= tests_parameter && part.kind() != "NULLTEST";
                    condition
                }));
                walker.is_guarded = was_guarded;
                Some(Rc::new(if operator == "and" { Condition::All(parts) } else { Condition::Any(parts) }))
            }
            ("OP" | "SCALARARRAYOP", _, [left, right]) => {
                let operands = [left, right].map(|operand| walker.operand(operand, level, columns));
                walker.comparison(node, operands, level).map(Rc::new)
            }
            ("SUBLINK", ..) if node.number("subLinkType") == Some(EXISTS) => {
                walker.query(node.get("subselect"), Some(level), level.context).condition
            }
            ("SUBLINK", ..) if node.number("subLinkType") == Some(ANY) => {
                let first_use = walker.uses.len();
                let columns = walker.query(node.get("subselect"), Some(level), level.context).columns;
                let uses = first_use..walker.uses.len();
                let test = walker.condition_with(node.get("testexpr"), level, &columns);
                walker.restrict(uses, &test);
                Some(test)
            }
            _ => walker.value(node, level).constant.map(|constant| Rc::new(Condition::Constant(constant))),
        });
        found.unwrap_or_else(|| Rc::new(Condition::Unknown))
    }

    fn operand(&mut self, node: &Tree, level: &Level<'_>, columns: &[Value]) -> Value {
        let inner = if node.kind() == "RELABELTYPE" { node.get("arg") } else { node };
        if inner.kind() != "PARAM" || inner.number("paramkind") != Some(SUBQUERY_COLUMN) {
            return self.value(node, level);
        }
        Value { constant: None, ..column_in(columns, inner.number("paramid")) }
    }

    /// Whether the operator is an equality is decided for each key, since that depends on the key's type.
    fn comparison(&mut self, node: &Tree, [left, mut right]: [Value; 2], level: &Level<'_>) -> Option<Condition> {
        let arguments = [left.clone(), right.clone()];
        if let Some(constant) = self.apply(node, &arguments, level).constant {
            return Some(Condition::Constant(constant));
        }
        if node.kind() == "SCALARARRAYOP" {
            let array = right.constant.filter(|_| node.has("useOr"))?;
            right = Value { origins: Some(vec![Origin::Items(array)]), ..Value::default() };
        }
        let equality = |columns: &Value, value: &Value, side| {
            let (targets, origins) = (columns.targets.clone(), value.origins.clone()?);
            let (operator, collation) = (node.oid("opno"), node.oid("inputcollid"));
            Some(Rc::new(Condition::Equals(Equality { targets, origins, operator, side, collation })))
        };
        Some(Condition::All(equality(&left, &right, 1).into_iter().chain(equality(&right, &left, 0)).collect()))
    }

    /// It also takes a list, or any other field of a node.
    pub fn value(&mut self, node: &Tree, level: &Level<'_>) -> Value {
        match node {
            Tree::Node(..) => return self.descend(|walker| walker.value_of_node(node, level)),
            Tree::List(items) => items.iter().for_each(|item| _ = self.value(item, level)),
            Tree::Unreadable => self.refuse_node(node),
            Tree::Nothing | Tree::Word(_) | Tree::Datum(_) => {}
        }
        Value::default()
    }

    fn value_of_node(&mut self, node: &Tree, level: &Level<'_>) -> Value {
        match node.kind() {
            // A column of a subquery is no constant, since an outer join can make it NULL.
            "VAR" => Value { constant: None, ..self.column(node, level) },
            "CONST" => Value::of_constant(Constant::of_literal(node, self.facts)),
            "FUNC" | "OP" | "SCALARARRAYOP" | "DISTINCT" | "NULLIF" | "AGGREF" | "WINDOWFUNC" => self.call(node, level),
            "RELABELTYPE" | "COERCEVIAIO" | "ARRAYCOERCE" => self.cast(node, level),
            "ARRAY" => self.combination(node, "elements", ["ARRAY[", ", ", "]"], "array_typeid", level),
            "COALESCE" => self.combination(node, "args", ["COALESCE(", ", ", ")"], "coalescetype", level),
            "BOOL" | "NULLTEST" => self.test(node, level),
            "SUBLINK" => self.subquery(node, level),
            "QUERY" => {
                self.query(node, None, level.context);
                Value::default()
            }
            "SQLVALUEFUNCTION" => {
                self.clock_reads += usize::from(node.number("op") <= Some(LAST_CLOCK));
                self.variations += 1;
                Value::default()
            }
            kind => {
                if !PLAIN_NODES.contains(&kind) && !kind.starts_with("JSON") {
                    self.refuse_node(node);
                }
                node.fields().iter().for_each(|(_, field)| _ = self.value(field, level));
                Value::default()
            }
        }
    }

    fn column(&mut self, node: &Tree, level: &Level<'_>) -> Value {
        let (item, number) = (node.number("varno"), node.number("varattno"));
        let Some(home) = level.out(node.number("varlevelsup")) else {
            self.refuse_node(node);
            return Value::default();
        };
        // The columns of a join or a grouping are expressions over the other items.
        let entry = home.query.nth("rtable", item);
        if let Some(kind @ (JOIN | GROUP)) = entry.number("rtekind") {
            let field = if kind == JOIN { "joinaliasvars" } else { "groupexprs" };
            return self.value(if number == Some(0) { entry.get(field) } else { entry.nth(field, number) }, home);
        }
        let plain = Some((node.oid("vartype"), node.oid("varcollid")));
        let items = home.items.borrow();
        match (item.and_then(|item| items.get(&item)), number) {
            (Some(Item::Columns(columns)), _) => Value { plain, ..column_in(columns, number) },
            (Some(&Item::Table { of_use, is_origin }), Some(number)) => {
                let place = Place { of_use, column: number as Column };
                self.check_is_logged(place);
                let origins = (is_origin && number > 0).then(|| vec![Origin::Column(place)]);
                Value { targets: vec![place], origins, constant: None, plain }
            }
            _ => {
                self.refuse_node(node);
                Value::default()
            }
        }
    }

    /// The column 0 is the whole row.
    fn check_is_logged(&mut self, Place { of_use, column }: Place) {
        let (relation, ignored) = (self.uses[of_use].relation, &self.uses[of_use].watch.ignored);
        if ignored.contains(&column) || (column == 0 && !ignored.is_empty()) || (column < 0 && column != TABLE_OID) {
            self.refuse(Cause::IgnoredColumn(relation.name.clone()));
        }
    }

    fn cast(&mut self, node: &Tree, level: &Level<'_>) -> Value {
        let variations = self.variations;
        let inner = self.value(node.get("arg"), level);
        self.value(node.get("elemexpr"), level);
        let to = self.facts.types.get(&node.oid("resulttype"));
        // The text of a date can be `today`, and so can that of an item in an array.
        let is_repeatable = |category| "BENSU".contains(category) || node.has("elemexpr");
        if node.kind() != "RELABELTYPE" && !to.is_some_and(|to| is_repeatable(to.category)) {
            self.variations += 1;
        }
        match inner.constant {
            // The probe has no guard, and its error would put the value in the server's log.
            Some(constant) if self.is_guarded && constant.has_parameter && node.kind() == "COERCEVIAIO" => {
                Value::default()
            }
            Some(constant) => {
                let to = to.filter(|to| self.variations == variations && to.kind != 'd');
                Value::of_constant(to.and_then(|to| Constant::of_parts(&[constant], [""; 3], &to.name)))
            }
            // The value keeps its bytes. The operator that it is compared with shows whether it keeps its meaning.
            None if node.kind() == "RELABELTYPE" => Value { plain: None, ..inner },
            None => Value::default(),
        }
    }

    fn combination(&mut self, node: &Tree, parts: &str, around: [&str; 3], to: &str, level: &Level<'_>) -> Value {
        let parts = constants(&Vec::from_iter(node.list(parts).iter().map(|part| self.value(part, level))));
        let to = self.facts.types.get(&node.oid(to));
        Value::of_constant(parts.zip(to).and_then(|(parts, to)| Constant::of_parts(&parts, around, &to.name)))
    }

    fn test(&mut self, node: &Tree, level: &Level<'_>) -> Value {
        let operands = node.list("args").iter().chain(node.has("arg").then(|| node.get("arg")));
        let parts = constants(&Vec::from_iter(operands.map(|part| self.value(part, level))));
        let around = match (node.get("boolop").as_word(), node.number("nulltesttype")) {
            ("and", _) => ["", " AND ", ""],
            ("or", _) => ["", " OR ", ""],
            ("not", _) => ["NOT ", "", ""],
            (_, Some(0)) => ["", "", " IS NULL"],
            (_, Some(1)) => ["", "", " IS NOT NULL"],
            _ => return Value::default(),
        };
        Value::of_constant(parts.and_then(|parts| Constant::of_parts(&parts, around, "boolean")))
    }

    fn subquery(&mut self, node: &Tree, level: &Level<'_>) -> Value {
        self.value(node.get("testexpr"), level);
        let query = node.get("subselect");
        let first = self.query(query, Some(level), level.context).columns.into_iter().next();
        // Policies often wrap a setting in `(SELECT …)`, so that it is worked out once.
        let may_give_no_row = query.has("rtable")
            || query.get("jointree").has("quals")
            || ["limitCount", "limitOffset", "havingQual", "hasTargetSRFs"].iter().any(|field| query.has(field));
        match first.filter(|_| node.number("subLinkType") == Some(SCALAR)) {
            Some(value) if may_give_no_row || value.constant.is_none() => value.without_targets(),
            Some(value) => Value::of_constant(value.constant),
            None => Value::default(),
        }
    }
}

fn column_in(columns: &[Value], number: Option<i64>) -> Value {
    let index = number.and_then(|number| usize::try_from(number - 1).ok());
    index.and_then(|index| columns.get(index)).cloned().unwrap_or_default()
}

/// `None` unless all of them are constants.
pub(super) fn constants(values: &[Value]) -> Option<Vec<Constant>> {
    values.iter().map(|value| value.constant.clone()).collect()
}
