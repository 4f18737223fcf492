//! What kind of statements a text has, and whether they may change a watched table.

use foldhash::HashSet;

use super::tokens::{Token, tokens};

const QUERIES: [&str; 4] = ["select", "with", "values", "table"];
const CHANGES: [&str; 4] = ["insert", "update", "delete", "merge"];

/// These change no table. Any command that is in none of the lists may.
const HARMLESS: [&str; 12] = [
    "show",
    "set",
    "reset",
    "savepoint",
    "release",
    "lock",
    "listen",
    "unlisten",
    "notify",
    "close",
    "deallocate",
    "discard",
];

/// The result of `sql/writers.sql`.
#[derive(Default)]
pub(crate) struct Writers {
    /// The functions that may write, and the views that call them.
    pub writing: HashSet<String>,
    /// The tables whose writes reach no watched table.
    pub quiet: HashSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Verb {
    /// One statement that begins as a query does. PostgreSQL's parser has the last word on it.
    Query,
    /// One `INSERT`, `UPDATE`, `DELETE` or `MERGE`.
    Change,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    Begin,
    End,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Script {
    pub may_write: bool,
    /// The last statement that begins or ends a transaction.
    pub control: Option<Control>,
    /// Whether any statement ends one.
    pub has_end: bool,
}

impl Verb {
    pub fn of(sql: &str) -> Self {
        let mut rest = tokens(sql).map(|(token, _)| token);
        let verb = match rest.find(|token| *token != Token::Symbol(b'(')) {
            Some(first) if first.is_any(&QUERIES) => Self::Query,
            Some(first) if first.is_any(&CHANGES) => Self::Change,
            _ => Self::Other,
        };
        let is_end = |token: &Token<'_>| *token == Token::Symbol(b';');
        let has_more = sql.contains(';') && rest.skip_while(|token| !is_end(token)).any(|token| !is_end(&token));
        if has_more { Self::Other } else { verb }
    }
}

impl Script {
    pub fn of(sql: &str, writers: &Writers) -> Self {
        let mut script = Self::default();
        let mut statement = Vec::with_capacity(64);
        let mut is_in_body = false;
        for (token, _) in tokens(sql).chain([(Token::Symbol(b';'), 0..0)]) {
            // The statements in a function's body do not run now.
            is_in_body |= token.is("atomic") && statement.last().is_some_and(|last: &Token<'_>| last.is("begin"));
            if token != Token::Symbol(b';') {
                statement.push(token);
            } else if is_in_body {
                is_in_body = !matches!(statement[..], [.., Token::Symbol(b';'), last] if last.is("end"));
                script.may_write = true;
                statement.push(token);
                statement.retain(|_| is_in_body);
            } else {
                script.add(&statement, writers);
                statement.clear();
            }
        }
        script
    }

    fn add(&mut self, statement: &[Token<'_>], writers: &Writers) {
        let Some(first) = statement.iter().find(|token| **token != Token::Symbol(b'(')) else { return };
        let has = |keyword| statement.iter().any(|token| token.is(keyword));
        if first.is_any(&QUERIES) || first.is_any(&CHANGES) {
            self.may_write |= may_write(statement, writers);
        } else if first.is_any(&["begin", "start"]) {
            self.control = Some(Control::Begin);
        } else if first.is("rollback") && has("to") {
            // It goes back to a savepoint, so the transaction goes on.
        } else if first.is_any(&["commit", "end", "rollback", "abort"]) && !has("prepared")
            || first.is("prepare") && statement.get(1).is_some_and(|second| second.is("transaction"))
        {
            self.has_end = true;
            self.control = Some(if has("chain") && !has("no") { Control::Begin } else { Control::End });
        } else {
            self.may_write |= !first.is_any(&HARMLESS);
        }
    }
}

fn may_write(statement: &[Token<'_>], writers: &Writers) -> bool {
    let mut name = String::new();
    let mut is_among = |token: Token<'_>, names: &HashSet<String>| {
        name.clear();
        match token {
            Token::Word(word) => {
                name.push_str(word);
                name.make_ascii_lowercase();
            }
            Token::Quoted(quoted) => name = quoted.replace("\"\"", "\""),
            _ => return false,
        }
        names.contains(&name)
    };
    statement.iter().enumerate().any(|(index, token)| {
        // These words are also a part of a lock's name, of an upsert, and of the actions of a `MERGE`.
        let is_clause = || index > 0 && statement[index - 1].is_any(&["for", "key", "do", "then"]);
        if token.is_any(&CHANGES) && !is_clause() {
            return !target_of(&statement[index + 1..]).is_some_and(|target| is_among(target, &writers.quiet));
        }
        is_among(*token, &writers.writing)
    })
}

/// The table's name, without its schema.
fn target_of<'a>(mut rest: &[Token<'a>]) -> Option<Token<'a>> {
    loop {
        rest = match rest {
            [first, rest @ ..] if first.is_any(&["into", "from", "only"]) => rest,
            [_, Token::Symbol(b'.'), rest @ ..] => rest,
            _ => return rest.first().copied(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(sql: &str) -> Script {
        let names = |name: &str| HashSet::from_iter([name.to_owned()]);
        Script::of(sql, &Writers { writing: names("place_order"), quiet: names("visits") })
    }

    #[test]
    fn only_what_may_reach_a_watched_table_counts_as_a_write() {
        for sql in [
            "update t set a = 1",
            "/* x */ WITH gone AS (DELETE FROM t RETURNING *) INSERT INTO visits SELECT * FROM gone",
            "SELECT shop.Place_Order($1)",
            "SELECT 1; TRUNCATE t",
            "CALL anything()",
            "COMMIT PREPARED 'a'",
            "EXPLAIN ANALYZE DELETE FROM t",
            "INSERT INTO \"Visits\" VALUES (1)",
        ] {
            assert!(script(sql).may_write, "{sql}");
        }
        for sql in [
            "(SELECT 'delete from t', updated FROM t FOR NO KEY UPDATE)",
            "INSERT INTO public.visits VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 1",
            "DELETE FROM ONLY Visits",
            "BEGIN; SET LOCAL a.b = 1; COMMIT;",
            "",
        ] {
            assert!(!script(sql).may_write, "{sql}");
        }
    }

    #[test]
    fn a_transaction_is_followed_through_plain_sql() {
        for (sql, control) in [
            ("start transaction; UPDATE t SET a = 1", Some(Control::Begin)),
            ("BEGIN; END", Some(Control::End)),
            ("COMMIT AND CHAIN", Some(Control::Begin)),
            ("ROLLBACK TO SAVEPOINT a", None),
            ("DO $$ BEGIN NULL; END $$", None),
            ("CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END", None),
            ("CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END; BEGIN", Some(Control::Begin)),
        ] {
            assert_eq!(script(sql).control, control, "{sql}");
        }
    }
}
