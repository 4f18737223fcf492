//! Writes random queries. Each has the columns of a table, so that it can stand in for one.

use fastrand::Rng;

use super::pick;
use super::schema::{NUMBERS, TEXTS};
use crate::support::Argument;

const COLUMNS: [&str; 6] = ["id", "a", "b", "s", "d", "v"];
const NUMBER_COLUMNS: [&str; 5] = ["id", "id", "a", "a", "b"];

/// `$1` and `$2` are numbers, `$3` is text, and `$4` and `$5` are arrays of each.
pub fn arguments(random: &mut Rng, number_type: u8) -> Vec<Argument> {
    let number = |random: &mut Rng| (random.u8(..8) > 0).then(|| random.u8(..NUMBERS));
    let text = |random: &mut Rng| (random.u8(..8) > 0).then(|| pick(random, &TEXTS));
    let first = match number_type % 6 {
        0 => Argument::Small(number(random).map(Into::into)),
        1 => Argument::Big(number(random).map(Into::into)),
        2 => Argument::Float(number(random).map(|it| if it == 0 { -0.0 } else { it.into() })),
        _ => Argument::Int(number(random).map(Into::into)),
    };
    vec![
        first,
        Argument::Int(number(random).map(Into::into)),
        Argument::Text(text(random)),
        Argument::Ints((0..random.u8(..3)).map(|_| number(random).map(Into::into)).collect()),
        Argument::Texts((0..random.u8(..3)).map(|_| text(random)).collect()),
    ]
}

pub struct Writer<'a> {
    random: &'a mut Rng,
    sources: &'a [String],
    has_parameters: bool,
    has_tenant: bool,
    aliases: usize,
}

/// The aliases that a condition is about, and those of the queries around it.
#[derive(Clone, Copy)]
struct Scope<'a> {
    own: &'a [String],
    outer: &'a [String],
}

impl Scope<'_> {
    fn all(self) -> Vec<String> {
        [self.own, self.outer].concat()
    }
}

impl<'a> Writer<'a> {
    pub fn new(random: &'a mut Rng, sources: &'a [String], has_parameters: bool) -> Self {
        Self { random, sources, has_parameters, has_tenant: false, aliases: 0 }
    }

    /// Equal values come out alike, since PostgreSQL may pick any of them for a group.
    pub fn statement(&mut self) -> String {
        let depth = pick(self.random, &[1, 1, 1, 2]);
        let (from, own) = self.from(&[], depth);
        let scope = Scope { own: &own, outer: &[] };
        let columns = |it: &String| {
            format!("{it}.id::float8 + 0, {it}.a::float8 + 0, lower(rtrim({it}.s::text COLLATE \"C\")), {it}.v::float8")
        };
        let mut columns = Vec::from_iter(own.iter().map(columns));
        if self.random.u8(..6) == 0 {
            columns.push(format!("(SELECT sum(v) FROM ({}) AS q)", self.query(&own, depth - 1)));
        }
        if self.random.u8(..12) == 0 {
            columns.push(self.condition(scope, depth));
        }
        format!("SELECT {} FROM {from} WHERE {}", columns.join(", "), self.condition(scope, depth))
    }

    pub fn policy(&mut self, table: &str) -> String {
        self.has_tenant = true;
        let own = [table.to_owned()];
        let scope = Scope { own: &own, outer: &[] };
        match self.random.u8(..3) {
            0 if !self.sources.is_empty() => self.with_subquery(scope, 0),
            1 => format!("{table}.id <> {}", self.number()),
            _ => self.condition(scope, 0),
        }
    }

    pub fn query(&mut self, outer: &[String], depth: u8) -> String {
        match self.random.u8(..16) {
            0..3 => {
                let operator = pick(self.random, &["UNION", "UNION ALL", "INTERSECT", "EXCEPT", "EXCEPT ALL"]);
                let [left, right] = [(); 2].map(|()| self.select(outer, depth, true));
                format!("({left}) {operator} ({right})")
            }
            // The CTE has a table's name.
            3 => format!(
                "WITH {} AS ({}) {}",
                self.source(),
                self.select(outer, 0, false),
                self.select(outer, depth, false)
            ),
            4 => {
                let (start, table) = (self.source(), self.source());
                let condition = self.condition(Scope { own: std::slice::from_ref(&start), outer }, 0);
                format!(
                    "WITH RECURSIVE r AS (SELECT * FROM {start} WHERE {condition} UNION \
                     SELECT r.id, r.b, r.a, r.s, r.d, n.v FROM r JOIN {table} AS n ON n.id = r.a) SELECT * FROM r"
                )
            }
            _ => self.select(outer, depth, false),
        }
    }

    /// With `is_coarse`, rows differ in one column alone, so that the two sides of a set operation meet.
    fn select(&mut self, outer: &[String], depth: u8, is_coarse: bool) -> String {
        let (from, own) = self.from(outer, depth);
        let scope = Scope { own: &own, outer };
        let condition = match self.random.u8(..5) {
            0..2 if outer.is_empty() => "true".to_owned(),
            0..3 if !outer.is_empty() => self.link(&own, outer),
            _ => self.condition(scope, depth),
        };
        let rest = format!("FROM {from} WHERE {condition}");
        let [mut id, mut a, b, s, d, v] = COLUMNS.map(|column| format!("{}.{column}", self.one_of(&own)));
        match self.random.u8(..16) {
            0 => std::mem::swap(&mut id, &mut a),
            1 => a = self.number(),
            2 => a = format!("coalesce({a}, 1)"),
            3 | 4 if !outer.is_empty() => a = self.number_column(outer),
            _ => {}
        }
        let list =
            |[id, a, b, s, d, v]: [&str; 6]| format!("{id} AS id, {a} AS a, {b} AS b, {s} AS s, {d} AS d, {v} AS v");
        let all = list([&id, &a, &b, &s, &d, &v]);
        let sum = format!("sum({v})");
        let order = "ORDER BY 6, 1, 2, 3, 4, 5";
        match self.random.u8(..16) {
            0..5 if is_coarse => format!("SELECT {} {rest}", list([&a, &a, &a, "text 'a'", "NULL::date", "0"])),
            5..9 if is_coarse => format!("SELECT {} {rest}", list(["1", "1", "1", &s, "NULL::date", "0"])),
            0 => format!("SELECT DISTINCT {all} {rest}"),
            1 => format!("SELECT {all} {rest} {order} LIMIT 3"),
            2 => format!("SELECT {all} {rest} {order} OFFSET 2"),
            3 => format!("SELECT DISTINCT ON ({b}) {all} {rest} ORDER BY {b}, 6, 1, 2, 4, 5"),
            4 => format!("SELECT {} {rest}", list([&id, &a, &b, &s, &d, &format!("{sum} OVER (PARTITION BY {b})")])),
            5 | 6 => {
                let groups = pick(self.random, &["", "", "ROLLUP", "CUBE"]);
                let key = self.one_of(&["id", "a", "b"].map(|column| format!("{}.{column}", own[0])));
                format!(
                    "SELECT {} {rest} GROUP BY {groups} ({key}, {s})",
                    list([&key, &key, "count(*)", &s, "NULL::date", &sum])
                )
            }
            7 => format!(
                "SELECT {} {rest}",
                list(["count(*)", &format!("max({a})"), "1", "text 'a'", "NULL::date", &sum])
            ),
            8 => {
                let key = format!("{s}::citext");
                format!("SELECT {} {rest} GROUP BY {key}", list(["count(*)", "1", "1", &key, "NULL::date", &sum]))
            }
            _ => format!("SELECT {all} {rest}"),
        }
    }

    /// The clause, and its aliases.
    fn from(&mut self, outer: &[String], depth: u8) -> (String, Vec<String>) {
        let (mut sql, first) = self.item(outer, depth);
        let mut own = vec![first];
        for _ in 0..pick(self.random, if depth > 0 { &[0, 0, 1, 1, 1, 2] } else { &[0, 0, 0, 0, 0, 1] }) {
            let kind = pick(self.random, &["", "", "LEFT", "LEFT", "RIGHT", "FULL"]);
            let (item, alias) = match self.random.u8(..6) {
                0 if depth > 0 && ["", "LEFT"].contains(&kind) => {
                    let (item, alias) = self.subquery(&[&own, outer].concat(), depth - 1);
                    own.push(alias);
                    sql = format!("{sql} {kind} JOIN LATERAL {item} ON true");
                    continue;
                }
                _ => self.item(outer, depth),
            };
            let link = self.link(std::slice::from_ref(&alias), &own);
            own.push(alias);
            let scope = Scope { own: &own, outer };
            let condition = match self.random.u8(..8) {
                0 if own.len() == 2 => format!("USING ({})", pick(self.random, &["id", "a", "s", "a, b"])),
                1 => format!("ON {}", self.condition(scope, 0)),
                2..4 => format!("ON {link} AND {}", self.condition(scope, 0)),
                _ => format!("ON {link}"),
            };
            sql = format!("{sql} {kind} JOIN {item} {condition}");
        }
        (sql, own)
    }

    fn item(&mut self, outer: &[String], depth: u8) -> (String, String) {
        if depth > 0 && self.random.u8(..3) == 0 {
            return self.subquery(outer, depth - 1);
        }
        let (source, alias) = (self.source(), self.alias());
        let sql = match self.random.u8(..30) {
            0 => format!("{source} AS {alias} (a, id)"),
            1 => format!("ONLY {source} AS {alias}"),
            2 => {
                let rows = [(); 2].map(|()| format!("({0}, {0}, 1, {1}, NULL::date, 0)", self.number(), self.text()));
                format!("(VALUES {}) AS {alias} ({})", rows.join(", "), COLUMNS.join(", "))
            }
            3 if self.has_parameters => {
                format!("unnest($4, $4, $4, $5, '{{}}'::date[], $4) AS {alias} ({})", COLUMNS.join(", "))
            }
            _ => format!("{source} AS {alias}"),
        };
        (sql, alias)
    }

    fn subquery(&mut self, outer: &[String], depth: u8) -> (String, String) {
        let alias = self.alias();
        (format!("({}) AS {alias}", self.query(outer, depth)), alias)
    }

    /// An equality between columns of two items.
    fn link(&mut self, left: &[String], right: &[String]) -> String {
        match self.random.u8(..10) {
            0..2 => format!("{}.s = {}.s", self.one_of(left), self.one_of(right)),
            2 => format!("{}.d = {}.d", self.one_of(left), self.one_of(right)),
            _ => format!("{} = {}", self.number_column(left), self.number_column(right)),
        }
    }

    fn condition(&mut self, scope: Scope<'_>, depth: u8) -> String {
        match self.random.u8(..24) {
            0..4 => format!("({} AND {})", self.condition(scope, depth), self.condition(scope, 0)),
            4..7 => format!("({} OR {})", self.condition(scope, depth), self.condition(scope, 0)),
            7 => match self.random.u8(..4) {
                0 => format!("({}) IS NOT TRUE", self.condition(scope, depth)),
                1 => format!("CASE WHEN {} THEN false ELSE true END", self.condition(scope, depth)),
                _ => format!("NOT ({})", self.condition(scope, depth)),
            },
            8..12 if depth > 0 => self.with_subquery(scope, depth - 1),
            _ => self.comparison(scope),
        }
    }

    fn with_subquery(&mut self, scope: Scope<'_>, depth: u8) -> String {
        let outer = if self.random.bool() { scope.all() } else { Vec::new() };
        let query = self.query(&outer, depth);
        let (column, its) = (self.number_column(scope.own), pick(self.random, &NUMBER_COLUMNS));
        match self.random.u8(..10) {
            0..3 => format!("EXISTS ({query})"),
            3 => format!("NOT EXISTS ({query})"),
            4 | 5 => format!("{column} IN (SELECT {its} FROM ({query}) AS q)"),
            6 => format!(
                "{column} {} (SELECT {its} FROM ({query}) AS q)",
                pick(self.random, &["NOT IN", "= ALL", "< ANY"])
            ),
            7 => format!("{}.s IN (SELECT s FROM ({query}) AS q)", self.one_of(scope.own)),
            8 => format!("{column} = (SELECT {its} FROM ({query}) AS q ORDER BY v, 1 LIMIT 1)"),
            _ => format!("{} = (SELECT {its} FROM ({query}) AS q ORDER BY v, 1 LIMIT 1)", self.number()),
        }
    }

    fn comparison(&mut self, scope: Scope<'_>) -> String {
        let aliases = if self.random.u8(..5) == 0 { scope.all() } else { scope.own.to_vec() };
        let (column, alias) = (self.number_column(&aliases), self.one_of(&aliases));
        let (number, text) = (self.number(), self.text());
        match self.random.u8(..32) {
            0 => format!("{column} {} {number}", pick(self.random, &["<", "<>", "IS NOT DISTINCT FROM"])),
            1 => format!("{column} IS NULL"),
            2 => format!("{column} IN ({number}, {})", self.number()),
            3 | 4 if self.has_parameters => {
                format!("{column} {} ($4)", pick(self.random, &["= ANY", "= ALL", "<> ANY"]))
            }
            5 if self.has_parameters => format!("{alias}.s = ANY ($5)"),
            6 | 7 => format!("({number} IS NULL OR {column} = {number})"),
            8 => format!("{column}::{} = {number}", pick(self.random, &["int", "bigint", "numeric", "float8"])),
            9 => format!("coalesce({column}, 1) = {number}"),
            10 => format!("({alias}.a, {alias}.b) = ({number}, {})", self.number()),
            11 => self.link(&aliases, scope.own),
            12 => {
                format!("{alias}.d = make_date(2020, 1, 1 + {number}::int){}", pick(self.random, &["", "::timestamp"]))
            }
            13..16 => format!("{alias}.s = {text}"),
            16..19 => {
                let cast = pick(self.random, &["::text", "::citext", "::bpchar", " COLLATE nocase", "::char(1)"]);
                format!("{alias}.s{cast} = {text}{}", if cast.starts_with("::") { cast } else { "" })
            }
            19..21 => format!("{number} = {column}"),
            _ => format!("{column} = {number}"),
        }
    }

    fn number(&mut self) -> String {
        match self.random.u8(..8) {
            0..5 if self.has_tenant => "current_setting('app.tenant')::int".to_owned(),
            0..3 if self.has_parameters => "$1".to_owned(),
            3..5 if self.has_parameters => "$2".to_owned(),
            5 if self.has_parameters => {
                pick(self.random, &["($2 + 1)", "coalesce($2, 0)", "$2::numeric", "(SELECT $2)"]).to_owned()
            }
            _ => self.random.u8(..NUMBERS).to_string(),
        }
    }

    fn text(&mut self) -> String {
        match self.random.u8(..5) {
            0..3 if self.has_parameters => "$3".to_owned(),
            3 if self.has_parameters => "upper($3)".to_owned(),
            _ => format!("'{}'", pick(self.random, &TEXTS)),
        }
    }

    fn number_column(&mut self, aliases: &[String]) -> String {
        format!("{}.{}", self.one_of(aliases), pick(self.random, &NUMBER_COLUMNS))
    }

    fn one_of(&mut self, names: &[String]) -> String {
        self.random.choice(names).unwrap().clone()
    }

    fn source(&mut self) -> String {
        self.one_of(self.sources)
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("x{}", self.aliases)
    }
}
