//! Why a load is not stored. Each text ends with the fix, and holds no value.

use crate::text::literal;

pub(crate) const MAX_STATEMENT_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Cause {
    #[error("{0} is not watched; run: SELECT cache.watch({name})", name = quoted(.0))]
    Unwatched(String),
    #[error("{problem}; run: SELECT cache.watch({name})", name = quoted(.table))]
    Unlogged { table: String, problem: String },
    #[error("{0} is {1}, whose changes no trigger sees; if the `ttl` is enough for it, read it through `db.pool()`")]
    Unwatchable(String, &'static str),
    #[error(
        "it reads a column of {0} whose changes are not logged; leave out system columns and those of `cache.ignore_columns`"
    )]
    IgnoredColumn(String),
    #[error("what {0} reads is not known; list its tables, if any: SELECT cache.function_reads({name}, 'a_table')", name = quoted(.0))]
    Function(String),
    #[error("a table is gone that {0} was declared to read; call `cache.function_reads` again")]
    Declaration(String),
    #[error("it writes or locks rows; do that outside the cached code")]
    Writes,
    #[error("it is not one query; send each query by itself, and make settings with `with_setting`")]
    NoQuery,
    #[error("it reads the setting {0}, which this `Db` lacks; give it one with `with_setting`, if only an empty one")]
    Setting(String),
    #[error(
        "it changes a setting, or reads one whose name is not a literal; use `with_setting`, and name it in the SQL"
    )]
    UnknownSetting,
    #[error(
        "it runs in a transaction that began outside the load; pass the transaction as an argument, or use the `Db`"
    )]
    Transaction,
    #[error(
        "its connection has a role, search path, time zone, temporary table or open transaction that the `Db` does not know \
         of; use `with_setting` and `begin`"
    )]
    Session,
    #[error("its `Db` was made for another `Cache`; give both the same one")]
    OtherCache,
    #[error("a cached call gets its `Db` in a task that is not part of the load; start that with `cache_core::spawn`")]
    OtherTask,
    #[error("it is longer than 256 KiB, nests over 200 deep, or uses tables over 256 times; split it, or bind arrays")]
    TooLarge,
    #[error("the analysis does not know PostgreSQL's {0}; if the `ttl` is enough for it, send it through `db.pool()`")]
    Unsupported(String),
    #[error("the analysis failed with SQLSTATE {0}; {fix}", fix = fix_for(.0))]
    Failed(String),
    #[error("the analysis got no answer in time; it is tried again")]
    Unanswered,
}

impl Cause {
    /// Whether the answer may differ for another caller with the same key. Whatever is not known may read a setting.
    pub fn is_private(&self) -> bool {
        !matches!(
            self,
            Self::Unwatched(_)
                | Self::Unlogged { .. }
                | Self::Unwatchable(..)
                | Self::IgnoredColumn(_)
                | Self::Writes
                | Self::OtherCache
                | Self::OtherTask
        )
    }
}

fn quoted(name: &str) -> String {
    let literal = literal(name);
    if name.contains('\\') { literal } else { literal[1..].to_owned() }
}

fn fix_for(code: &str) -> &'static str {
    match code {
        "42501" | "25006" => {
            "the role must be able to write, and needs TEMP on the database and USAGE on the schema `cache`"
        }
        "55P03" | "57014" => "a table was locked, and it is tried again",
        _ => "if the statement itself works, and the `ttl` is enough for it, send it through `db.pool()`",
    }
}
