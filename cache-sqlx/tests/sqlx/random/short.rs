//! Writes short random queries, each with one construct between a key and a table.
//!
//! In a long query a wrong rule seldom shows, since some other part depends on the whole table or leaves no rows.

use fastrand::Rng;

use super::pick;
use super::schema::NUMBERS;

const KEYS: [&str; 5] = ["id", "id", "a", "a", "b"];

pub struct Writer<'a> {
    pub random: &'a mut Rng,
    pub tables: &'a [String],
}

impl Writer<'_> {
    /// `views` are read whole or by a key, which is how their own conditions and the policies show.
    pub fn statement(&mut self, views: &[String]) -> String {
        let (table, other, key) = (self.table(), self.table(), self.key());
        let filter = self.filter("x");
        let link = match self.random.u8(..3) {
            0 => "y.s = x.s".to_owned(),
            _ => format!("y.{} = x.{}", self.key(), self.key()),
        };
        match self.random.u8(..22) {
            0..3 => format!("SELECT x.v FROM {table} AS x WHERE {}", self.comparison()),
            3..8 => {
                let (query, column) = self.summary();
                let value = if column == "s" { self.text_comparison() } else { format!("x.{column} = $1") };
                // Otherwise PostgreSQL may move the condition into the query, even where that changes the answer.
                let kind = pick(self.random, &["MATERIALIZED", "MATERIALIZED", ""]);
                format!("WITH x AS {kind} ({query}) SELECT x.v::float8 FROM x WHERE {value}")
            }
            8..10 => {
                let kind = pick(self.random, &["", "LEFT", "RIGHT", "FULL"]);
                let (side, place) = (pick(self.random, &["x", "y"]), pick(self.random, &["AND", "AND", "WHERE"]));
                let filter = self.filter(side);
                format!("SELECT x.v, y.v FROM {table} AS x {kind} JOIN {other} AS y ON {link} {place} {filter}")
            }
            10 => format!("SELECT x.v, y.v FROM {table} AS x JOIN {other} AS y ON {link} WHERE $1 IS NULL OR {filter}"),
            11..14 => {
                let test = pick(self.random, &["IN", "IN", "IN", "= ALL", "NOT IN"]);
                format!("SELECT x.v FROM {table} AS x WHERE x.{key} {test} ({})", self.values())
            }
            14 => {
                let (list, filter) = (pick(self.random, &["1", "count(*)", "count(*)"]), self.filter("y"));
                format!(
                    "SELECT x.v FROM {table} AS x WHERE EXISTS (SELECT {list} FROM {other} AS y WHERE {link} AND {filter})"
                )
            }
            15 => format!(
                "SELECT x.v FROM {table} AS x, LATERAL (SELECT x.{key} AS a UNION ALL SELECT a FROM {other}) AS y WHERE y.a = $1"
            ),
            16 | 17 => {
                let one = format!("(SELECT 1 AS one FROM {other} AS y WHERE y.{} = $2 LIMIT 1)", self.key());
                match self.random.bool() {
                    true => format!("SELECT x.v FROM {table} AS x WHERE {one} IS NULL OR {filter}"),
                    false => format!(
                        "SELECT x.v FROM {table} AS x LEFT JOIN {one} AS y ON true WHERE y.one IS NULL OR {filter}"
                    ),
                }
            }
            _ => {
                let source = if self.random.u8(..3) > 0 { self.random.choice(views).unwrap() } else { &table };
                format!(
                    "SELECT x.v::float8 FROM {source} AS x WHERE {}",
                    pick(self.random, &["true", &filter, &filter])
                )
            }
        }
    }

    pub fn policy(&mut self, table: &str) -> String {
        let key = self.key();
        match self.random.u8(..3) {
            0 if !self.tables.is_empty() => {
                format!("EXISTS (SELECT FROM {} AS y WHERE y.{} = {table}.{key})", self.table(), self.key())
            }
            1 => format!("{key} = current_setting('app.tenant')::int"),
            _ => format!("{key} = {}", self.random.u8(..NUMBERS)),
        }
    }

    /// It has the columns of a table.
    pub fn view(&mut self) -> String {
        match self.random.u8(..3) {
            0 => format!("TABLE {}", self.table()),
            _ => format!(
                "SELECT x.id, x.a, y.b, y.s, y.d, y.v FROM {} AS x JOIN {} AS y ON y.id = x.a",
                self.table(),
                self.table()
            ),
        }
    }

    fn comparison(&mut self) -> String {
        let (key, filter) = (self.key(), self.filter("x"));
        match self.random.u8(..10) {
            0 => format!("NOT ({filter})"),
            1 => format!("{filter} OR x.v % 2 = 0"),
            2 => format!("$1 IS NULL OR {filter}"),
            3 | 4 => format!("x.{key} {} ($4)", pick(self.random, &["= ANY", "= ALL", "= ALL", "<> ANY"])),
            5 => format!("x.{key} {} $1", pick(self.random, &["<", "<>", ">="])),
            6 => format!("{} = $3", pick(self.random, &["lower(x.s)", "upper(x.s)", "rtrim(x.s)"])),
            _ => self.text_comparison(),
        }
    }

    fn text_comparison(&mut self) -> String {
        let cast = pick(self.random, &["text", "text", "text", "citext", "bpchar"]);
        format!("x.s::{cast} = $3::{cast}")
    }

    /// A query whose rows each rest on several of a table's, and the column of it to filter on.
    fn summary(&mut self) -> (String, &'static str) {
        let (table, other, key) = (self.table(), self.table(), self.key());
        let query = match self.random.u8(..16) {
            0 => format!("SELECT * FROM {table} ORDER BY v LIMIT 3"),
            1 => format!("SELECT * FROM {table} ORDER BY v OFFSET 3"),
            2 => format!("SELECT {key}, sum(v) OVER () AS v FROM {table}"),
            3 => format!("SELECT DISTINCT ON (d) * FROM {table} ORDER BY d, v"),
            4 => format!(
                "WITH RECURSIVE r AS (SELECT * FROM {table} UNION SELECT id, b, a, s, d, v FROM r) SELECT * FROM r"
            ),
            // It fails once the subquery has two rows, whatever their values.
            5 | 6 => format!("SELECT (SELECT {key} FROM {table} WHERE coalesce(a, 1) = $2) AS {key}, 0 AS v"),
            7..11 => {
                let group = pick(self.random, &["s::citext", "s::citext", "s::bpchar"]);
                return (format!("SELECT {group} AS s, sum(v) AS v FROM {table} GROUP BY 1"), "s");
            }
            _ => {
                let (operator, v) = pick(self.random, &[("UNION ALL", "v"), ("UNION ALL", "v"), ("EXCEPT ALL", "0")]);
                let left = pick(self.random, &["s", "s::bpchar", "s::bpchar"]);
                return (
                    format!("SELECT {left} AS s, {v} AS v FROM {table} {operator} SELECT s, {v} FROM {other}"),
                    "s",
                );
            }
        };
        (query, key)
    }

    /// A query with one column of numbers.
    fn values(&mut self) -> String {
        match self.random.u8(..5) {
            0 => "VALUES ($1), ($2)".to_owned(),
            1 | 2 => format!("{} UNION {}", self.lookup(), self.lookup()),
            _ => self.lookup(),
        }
    }

    fn lookup(&mut self) -> String {
        format!("SELECT y.{} FROM {} AS y WHERE {}", self.key(), self.table(), self.filter("y"))
    }

    fn filter(&mut self, alias: &str) -> String {
        format!("{alias}.{} = {}", self.key(), pick(self.random, &["$1", "$1", "$2"]))
    }

    fn key(&mut self) -> &'static str {
        pick(self.random, &KEYS)
    }

    fn table(&mut self) -> String {
        self.random.choice(self.tables).unwrap().clone()
    }
}
