//! Every table and view has the same columns, so that any can stand wherever another does. Their types differ.
//!
//! `id`, `a` and `b` are numbers, `s` is text, `d` is a time, and `v` changes with each write.

use fastrand::Rng;
use sqlx::PgConnection;

use super::query::Writer;
use super::{Length, pick, short};
use crate::support::execute;

const TABLES: usize = 3;
const VIEWS: usize = 3;

/// There are few values, so that rows meet.
pub const NUMBERS: u8 = 6;
pub const TEXTS: [&str; 6] = ["a", "A", "a ", "b", "B", "c"];

const INTEGER_TYPES: [&str; 5] = ["int", "int", "bigint", "smallint", "whole"];
const NUMBER_TYPES: [&str; 8] = ["int", "int", "int", "bigint", "smallint", "whole", "numeric", "float8"];
const TEXT_TYPES: [&str; 7] = ["text", "text", "varchar(4)", "citext", "citext", "char(3)", "text COLLATE nocase"];
const SHORT_TEXT_TYPES: [&str; 6] = ["text", "varchar(4)", "varchar(4)", "citext", "char(3)", "text COLLATE nocase"];
const TIME_TYPES: [&str; 3] = ["date", "timestamp", "timestamptz"];

pub struct Schema {
    pub sql: String,
    /// The names that a query may read from.
    sources: Vec<String>,
    pub has_policies: bool,
    length: Length,
}

impl Schema {
    pub async fn create(random: &mut Rng, length: Length, connection: &mut PgConnection) -> Self {
        let mut schema = Self { sql: String::new(), sources: Vec::new(), has_policies: random.u8(..3) == 0, length };
        let icu = "CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";
        if !schema.try_add(connection, icu).await {
            println!("this server lacks ICU, so no collation ignores case");
            schema.add(connection, "CREATE COLLATION nocase FROM \"C\"").await;
        }
        schema.add(connection, "CREATE EXTENSION citext; CREATE DOMAIN whole AS int").await;
        for number in 0..TABLES {
            schema.add_table(random, connection, number).await;
        }
        while schema.sources.len() < TABLES * 3 + VIEWS {
            let name = format!("w{}", schema.sources.len());
            let options = pick(random, &["", "", "WITH (security_barrier)", "WITH (security_invoker)"]);
            let query = match schema.has_policies && random.bool() {
                _ if length == Length::Short => short::Writer { random, tables: &schema.sources[..TABLES * 3] }.view(),
                // Through it, the reader follows a key from rows that it may not see.
                true => format!(
                    "SELECT x.id, x.a, y.b, y.s, y.d, y.v FROM t{} AS x JOIN t{} AS y ON y.id = x.a",
                    random.usize(..TABLES),
                    random.usize(..TABLES)
                ),
                false => Writer::new(random, &schema.sources, false).query(&[], 1),
            };
            if schema.try_add(connection, &format!("CREATE VIEW {name} {options} AS {query}; TABLE {name}")).await {
                schema.sources.push(name);
            }
        }
        schema.add(connection, "GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader").await;
        schema
    }

    async fn add_table(&mut self, random: &mut Rng, connection: &mut PgConnection, number: usize) {
        let name = format!("t{number}");
        let texts: &[_] = if self.length == Length::Short { &SHORT_TEXT_TYPES } else { &TEXT_TYPES };
        let (id, s, d) = (pick(random, &INTEGER_TYPES), pick(random, texts), pick(random, &TIME_TYPES));
        let (a, b) = (pick(random, &NUMBER_TYPES), pick(random, &NUMBER_TYPES));
        let table = format!("CREATE TABLE {name} (id {id} PRIMARY KEY, a {a}, b {b}, s {s}, d {d}, v int)");
        let (sql, part) = match random.u8(..6) {
            0 => (
                format!(
                    "{table} PARTITION BY RANGE (id); CREATE TABLE {name}_part PARTITION OF {name} FOR VALUES FROM (0) TO (3);
                     CREATE TABLE {name}_rest PARTITION OF {name} DEFAULT"
                ),
                format!("{name}_part"),
            ),
            1 => (format!("{table}; CREATE TABLE {name}_part () INHERITS ({name})"), format!("{name}_part")),
            _ => (table, name.clone()),
        };
        self.add(connection, &sql).await;
        for columns in ["a", "a", "b, a", "s", "s", "d"] {
            if random.bool() || self.length == Length::Short {
                self.add(connection, &format!("CREATE INDEX ON {name} ({columns})")).await;
            }
        }
        if random.u8(..4) == 0 {
            let columns = pick(random, &["a, b", "s, a"]);
            self.try_add(connection, &format!("CREATE UNIQUE INDEX ON {name} ({columns})")).await;
        }
        if number > 0 && random.u8(..3) == 0 {
            let key =
                format!("ALTER TABLE {name} ADD FOREIGN KEY (b) REFERENCES t0 ON DELETE SET NULL ON UPDATE CASCADE");
            self.try_add(connection, &key).await;
        }
        for _ in 0..12 {
            let table = pick(random, &[&name, &name, &part]);
            _ = execute(&mut *connection, &format!("INSERT INTO {table} VALUES ({})", row(random))).await;
        }
        if self.has_policies && random.u8(..4) > 0 {
            self.add(connection, &format!("ALTER TABLE {name} ENABLE ROW LEVEL SECURITY")).await;
            for (policy, kind) in
                ["PERMISSIVE", "PERMISSIVE", "RESTRICTIVE"].iter().enumerate().take(random.usize(1..=3))
            {
                let condition = match self.length {
                    Length::Long => Writer::new(random, &self.sources, false).policy(&name),
                    Length::Short => short::Writer { random, tables: &self.sources }.policy(&name),
                };
                self.try_add(connection, &format!("CREATE POLICY p{policy} ON {name} AS {kind} USING ({condition})"))
                    .await;
            }
        }
        let part = if random.bool() { part } else { name.clone() };
        self.sources.extend([name.clone(), name, part]);
    }

    async fn add(&mut self, connection: &mut PgConnection, sql: &str) {
        assert!(self.try_add(connection, sql).await, "{sql}");
    }

    async fn try_add(&mut self, connection: &mut PgConnection, sql: &str) -> bool {
        let is_done = execute(connection, sql).await.is_ok();
        self.sql.extend(is_done.then(|| format!("{sql};\n")));
        is_done
    }

    pub fn statement(&self, random: &mut Rng) -> String {
        let (tables, views) = self.sources.split_at(TABLES * 3);
        match self.length {
            Length::Long => Writer::new(random, &self.sources, true).statement(),
            Length::Short => short::Writer { random, tables }.statement(views),
        }
    }

    /// A table, and a statement that writes to it.
    pub fn write(&self, random: &mut Rng) -> (String, String) {
        let name = &self.sources[random.usize(..TABLES * 3)];
        let id = value(random, "id");
        let column = pick(random, &["id", "a", "a", "b", "s", "d", "v", "v"]);
        let change = match column {
            "v" => "v = v + 1".to_owned(),
            _ => format!("{column} = {}, v = v + 1", value(random, column)),
        };
        let sql = match random.u8(..12) {
            0..4 => format!("INSERT INTO {name} VALUES ({})", row(random)),
            4 => format!(
                "INSERT INTO {name} VALUES ({}) ON CONFLICT (id) DO UPDATE SET a = excluded.a, v = excluded.v",
                row(random)
            ),
            5 => format!("DELETE FROM {name} WHERE id = {id}"),
            6 => format!("UPDATE {name} SET {change} WHERE a = {id}"),
            _ => format!("UPDATE {name} SET {change} WHERE id = {id}"),
        };
        (name[..2].to_owned(), sql)
    }
}

fn row(random: &mut Rng) -> String {
    ["id", "a", "b", "s", "d", "v"].map(|column| value(random, column)).join(", ")
}

fn value(random: &mut Rng, column: &str) -> String {
    match column {
        "id" => random.u8(..NUMBERS + 3).to_string(),
        "v" => random.u16(..).to_string(),
        _ if random.u8(..8) == 0 => "NULL".to_owned(),
        "s" => format!("'{}'", pick(random, &TEXTS)),
        "d" => format!("'2020-01-0{} {}'", random.u8(1..4), pick(random, &["00:00", "00:00", "12:00"])),
        _ => format!("{}{}", random.u8(..NUMBERS), pick(random, &["", "", "", ".0", ".00", ".4"])),
    }
}
